#!/usr/bin/env python3
"""`pass-ray synth` for `ray job submit`. With no arguments it runs the demo."""

import sys

from pass_ray.cli import main

if __name__ == "__main__":
    sys.exit(main(["synth", *sys.argv[1:]] if sys.argv[1:] else ["demo"]))
