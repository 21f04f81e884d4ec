import shutil
import subprocess
import sys

import pass_ray
from tests.making import ROOT, crop

PROGRAM = """
import sys, numpy, pass_ray
from pass_ray.kernels import slic
pass_ray.stitch(numpy.zeros((2, 64, 64, 3), "uint8"))
print(slic.__file__, len(slic._cluster.stats.cache_hits), {"ray", "torch"} & set(sys.modules))
"""


def test_a_copy_elsewhere_reuses_compiled_kernels_and_needs_no_ray(tmp_path):
    pass_ray.slic(crop(0))
    shutil.copytree(ROOT / "pass_ray", tmp_path / "pass_ray")
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    assert printed.split() == [str(tmp_path / "pass_ray/kernels/slic.py"), "1", "set()"]
