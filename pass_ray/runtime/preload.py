"""Imported first by the command, by the embedded Ray's workers, and by training workers.

Python's default garbage collection takes a third of the time of importing Ray and torch.
"""

import gc

gc.set_threshold(100_000)
