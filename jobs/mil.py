#!/usr/bin/env python3
"""`pass-ray mil` for `ray job submit`."""

import sys

from pass_ray.cli import main

if __name__ == "__main__":
    sys.exit(main(["mil", *sys.argv[1:]]))
