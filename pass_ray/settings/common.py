"""Options that every job takes, and the checks that settings share."""

from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pass_ray.messages import require, require_extra

MAX_SIZE = 4096
MAX_PER_CLASS = 1_000_000
Precision = Literal["auto", "full", "int8"]


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Where and how a job runs. A stopped job may resume with other options."""

    workers: int | None = None
    """The most workers to use. By default, one for each CPU."""
    address: str | None = None
    """A Ray cluster to attach to. By default a submitted job uses its own cluster, and any other
    starts a private Ray on this machine."""
    overwrite: bool = False
    """Replace an earlier run in OUT. Its results stay until the new ones are ready, and only
    files that pass-ray wrote and that are unchanged are removed."""
    verbose: bool = False
    """Show Ray's own messages."""
    reader: Literal["auto", "openslide", "cucim"] = "auto"
    """What reads slides. auto takes the fastest that comes with pass-ray. cucim is an extra."""

    def __post_init__(self) -> None:
        require_choices(self)
        require_range(self, "workers", 1, 100_000)
        if self.reader == "cucim":
            require_extra("cucim", "cucim")


@dataclass(frozen=True, kw_only=True)
class DeviceOptions(RunOptions):
    """Where a job that may run a neural network runs."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    """auto gives a neural network GPUs if the cluster has some or can scale to some."""


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(DeviceOptions):
    """Where a job that applies a neural network runs."""

    batch_size: int | None = None
    """The most patches that a network takes at once. By default, what suits the device. It shrinks
    if memory runs out, and does not change the results."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "batch_size", 1, 65_536)


def batch_size_of(options: RunOptions) -> int | None:
    """Jobs also take plain DeviceOptions, which leave the batch size to the device."""
    return options.batch_size if isinstance(options, InferenceOptions) else None


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def require_range(settings: Any, name: str, lowest: float, highest: float) -> None:
    """Check a number, or each of several. Whole bounds ask for whole numbers. None passes."""
    value = getattr(settings, name)
    whole = isinstance(lowest, int)
    for number in value if isinstance(value, tuple) else (value,):
        require(
            number is None
            or (isinstance(number, int if whole else (int, float)) and lowest <= number <= highest),
            f"{flag(name)} must be a {'whole ' * whole}number from {lowest:,} to {highest:,}, "
            f"not {number!r}.",
        )


def require_choices(settings: Any) -> None:
    """Check each field whose type lists its values, as the command line would."""
    for name, hint in get_type_hints(type(settings)).items():
        value = getattr(settings, name)
        several = get_origin(hint) is tuple
        listing = get_args(hint)[0] if several else hint
        if get_origin(listing) is Literal:
            for choice in value if several else (value,):
                choices = ", ".join(map(str, get_args(listing)))
                require(
                    choice in get_args(listing), f"{flag(name)} takes {choices}, not {choice!r}."
                )


def require_several(settings: Any, *names: str) -> None:
    for name in names:
        values = getattr(settings, name)
        require(isinstance(values, tuple) and values, f"{flag(name)} takes a tuple of values.")
        require(len(set(values)) == len(values), f"{flag(name)} repeats a value.")


def require_stitching(settings: Any) -> None:
    require_choices(settings)
    require_range(settings, "parts", 2, 256)
    require_range(settings, "size", 16, MAX_SIZE)
    require_range(settings, "seed", 0, 2**32 - 1)
    if settings.per_class != "balance":
        require_range(settings, "per_class", 1, MAX_PER_CLASS)
