"""What `pass-ray check` prints."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from pass_ray.io.names import in_natural_order, in_split_order
from pass_ray.messages import counted, name_some, printable, say
from pass_ray.tiling.tile_labels import outline_notes

_MOST_LINES = 200


@dataclass(frozen=True)
class Findings:
    """What `check` found."""

    sizes: Counter[str] = field(default_factory=Counter)
    """How many patches there are of each size."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """Why a job would reject each patch or slide, by its path."""
    leaks: list[str] = field(default_factory=list)
    identical: list[dict[str, str]] = field(default_factory=list)
    """{path: split} for each set of identical pictures that spans splits."""
    slides: list[dict[str, Any]] = field(default_factory=list)
    """What is known of each slide, if the data are slides."""

    def print(self) -> None:
        """Name each fault, or say that there are none."""
        if not self.slides:
            sizes = [f"{size} px ({count:,})" for size, count in self.sizes.most_common()]
            say(f"Sizes: {name_some(sizes) or 'none'}")
        rejected = (
            "Slides that can't be used" if self.slides else "Unreadable (jobs leave these out)"
        )
        faults = {
            rejected: [f"{path}: {why}" for path, why in self.unreadable.items()],
            "Leaks (keep each in one split)": self.leaks,
            "Identical pictures in two splits (keep one of each)": [
                " = ".join(f"{path} ({split})" for path, split in same.items())
                for same in self.identical
            ],
        }
        for title, lines in faults.items():
            if lines:
                say(f"{title}:\n  " + name_some(lines, _MOST_LINES, "\n  "))
        if any(faults.values()):
            return
        if self.slides:
            say("Every slide opens, and no patient is in two splits.")
        else:
            say("No unreadable files, leaks or identical pictures in two splits.")


def print_slides(slides: list[dict[str, Any]]) -> None:
    """A line for each record of `inspect_slide`, and notes on their annotation files."""
    columns = ["slide", "reader", "levels", "size", "mpp", "label", "group", "split", "outlines"]
    cells = [[printable(str(slide.get(name) or "-")) for name in columns] for slide in slides]
    table = pd.DataFrame(cells, columns=columns).rename(
        columns={"mpp": "µm/px", "group": "patient"}
    )
    say(f"{counted(len(slides), 'slide')}\n\n{table.to_string(index=False)}\n")
    for note in outline_notes(slides):
        say(note)


def print_counts(rows: pd.DataFrame) -> None:
    """Tables of how many patches each class and each group has in each split."""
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
