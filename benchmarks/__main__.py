"""Run the named benchmarks, or all, and write their rows into docs/performance.md."""

import re
import sys
from dataclasses import astuple
from importlib import import_module

from benchmarks.harness import ROOT, SCRATCH

PAGE = ROOT / "docs/performance.md"
HEADER = (
    "| Work | pass-ray | Peer | Result | Target | Quality and notes |\n|---|---|---|---|---|---|\n"
)


def section(name):
    return re.compile(rf"(?<=<!-- benchmark: {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


if __name__ == "__main__":
    SCRATCH.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or re.findall(r"<!-- benchmark: (\w+) -->", PAGE.read_text()):
        table = HEADER
        for row in import_module(f"benchmarks.{name}").measure():
            line = f"| {' | '.join(astuple(row))} |"
            print(line, flush=True)
            table += line + "\n"
        PAGE.write_text(section(name).sub(table, PAGE.read_text(), count=1))
