"""Run the named benchmarks, or all, and write their rows into the manual."""

import re
import sys
from importlib import import_module

from benchmarks.harness import ROOT, SCRATCH

PAGES = [ROOT / "docs/performance.md", ROOT / "docs/accuracy.md"]
COLUMNS = ("Work", "pass-ray", "Peer", "Result", "Target", "Quality and notes")


def section(name):
    return re.compile(rf"(?<=<!-- benchmark: {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def line(cells, columns):
    """Prints a row whole, and gives it as the manual has it: without targets."""
    print(f"| {' | '.join(cells)} |", flush=True)
    kept = (cell for cell, column in zip(cells, columns, strict=True) if column != "Target")
    return f"| {' | '.join(kept)} |\n".replace(" (missed)", "")


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    text = "".join(page.read_text() for page in PAGES)
    for name in sys.argv[1:] or re.findall(r"<!-- benchmark: (\w+) -->", text):
        benchmark = import_module(f"benchmarks.{name}")
        columns = getattr(benchmark, "COLUMNS", COLUMNS)
        table = line(columns, columns) + line(["---"] * len(columns), columns)
        table += "".join(line(row, columns) for row in benchmark.measure())
        for page in PAGES:
            page.write_text(section(name).sub(table, page.read_text(), count=1))
