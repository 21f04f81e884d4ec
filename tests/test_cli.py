import subprocess
import sys

PROGRAM = """
import sys
from pass_ray.cli import main
assert main(["--help"]) == main(["synth", "--help"]) == 0
assert not {"ray", "torch", "numba", "pandas"} & set(sys.modules)
"""


def test_help_loads_nothing_heavy():
    assert "--per-class" in subprocess.check_output([sys.executable, "-c", PROGRAM], text=True)
