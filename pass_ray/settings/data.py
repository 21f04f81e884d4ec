"""How a job reads the tables and file names that it is given."""

import re
from dataclasses import dataclass

from pass_ray.messages import InputError, require

ROLES = ("path", "label", "split", "group", "slide", "mpp")


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """What the columns and file names of DATA mean, for any job that reads it."""

    group_pattern: str | None = None
    """A regular expression whose first capture, in each file's path, is its patient or slide."""
    column: tuple[str, ...] = ()
    """ROLE=NAME names the table's column for path, label, split, group, slide or mpp. ROLE= uses
    no column for that role."""

    def __post_init__(self) -> None:
        require(isinstance(self.column, tuple), "--column takes a tuple of ROLE=NAME.")
        for pair in self.column:
            role, equals, _ = pair.partition("=")
            require(
                equals and role in ROLES,
                f"--column takes ROLE=NAME, not {pair!r}. The roles are {', '.join(ROLES)}.",
            )
        require(len(self.chosen_columns) == len(self.column), "--column repeats a role.")
        if self.group_pattern is not None:
            _require_capture(self.group_pattern)

    @property
    def chosen_columns(self) -> dict[str, str]:
        """The name that --column gives to each role. "" stands for no column."""
        return {role: name for role, _, name in (pair.partition("=") for pair in self.column)}


def _require_capture(pattern: str) -> None:
    try:
        captures = re.compile(pattern).groups
    except re.error as error:
        raise InputError(f"--group-pattern is not a regular expression: {error}.") from None
    require(captures, r"--group-pattern needs brackets around the group, as in 'HE-(\d+)'.")
