"""Run by `make package`, with the Python of an environment that holds only the wheel."""

import io
from contextlib import redirect_stderr
from importlib.util import find_spec
from pathlib import Path

import pass_ray
from pass_ray.cli import main

if __name__ == "__main__":
    assert "site-packages" in pass_ray.__file__
    assert not find_spec("torch")
    assert main(["demo", "demo"]) == 0
    assert Path("demo/synth/preview.png").exists()
    with redirect_stderr(io.StringIO()) as said:
        assert main(["train", "demo/patches", "model"]) == 2
    assert "`train` extra" in said.getvalue()
