"""Run the named benchmarks, or all, and write their rows into docs/performance.md."""

import re
import sys
from importlib import import_module

from benchmarks.harness import ROOT, SCRATCH

PAGE = ROOT / "docs/performance.md"
COLUMNS = ("Work", "pass-ray", "Peer", "Result", "Target", "Quality and notes")


def section(name):
    return re.compile(rf"(?<=<!-- benchmark: {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def line(cells):
    print(text := f"| {' | '.join(cells)} |", flush=True)
    return text + "\n"


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or re.findall(r"<!-- benchmark: (\w+) -->", PAGE.read_text()):
        benchmark = import_module(f"benchmarks.{name}")
        columns = getattr(benchmark, "COLUMNS", COLUMNS)
        table = line(columns) + line(["---"] * len(columns))
        table += "".join(map(line, benchmark.measure()))
        PAGE.write_text(section(name).sub(table, PAGE.read_text(), count=1))
