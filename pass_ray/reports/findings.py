"""What `pass-ray check` prints."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from pass_ray.io.names import in_natural_order, in_split_order
from pass_ray.messages import counted, name_some, printable, say

_MOST_LINES = 200


@dataclass(frozen=True)
class Findings:
    """Counts by size, reasons by unreadable path, leaks, and {path: split} for identical sets."""

    sizes: Counter[str]
    unreadable: dict[str, str]
    leaks: list[str]
    identical: list[dict[str, str]]

    def print(self) -> None:
        sizes = [f"{size} px ({count:,})" for size, count in self.sizes.most_common()]
        say(f"Sizes: {name_some(sizes) or 'none'}")
        faults = {
            "Unreadable (jobs leave these out)": [
                f"{p}: {why}" for p, why in self.unreadable.items()
            ],
            "Leaks (keep each in one split)": self.leaks,
            "Identical pictures in two splits (keep one of each)": [
                " = ".join(f"{path} ({split})" for path, split in same.items())
                for same in self.identical
            ],
        }
        for title, lines in faults.items():
            if lines:
                say(f"{title}:\n  " + name_some(lines, _MOST_LINES, "\n  "))
        if not any(faults.values()):
            say("No unreadable files, leaks or identical pictures in two splits.")


def print_counts(rows: pd.DataFrame) -> None:
    say(f"{counted(len(rows), 'patch')}\n")
    for column, title in (("label", "class"), ("group", "group")):
        if (rows[column] == "").all():
            say(f"No patch has a {title}.\n")
            continue
        table = rows.groupby([column, "split"]).size().unstack(fill_value=0)
        table = table.loc[in_natural_order(table.index), in_split_order(table.columns)]
        table = table.rename(index={"": f"(no {title})"}).rename(index=printable)
        if column == "label":
            table = pd.concat([table, table.sum().to_frame("(all)").T])
        say(table.rename_axis(index=None, columns=title).to_string(max_rows=_MOST_LINES) + "\n")
