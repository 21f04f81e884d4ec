"""Random streams that depend on their keys alone, never on workers, order or retries."""

import hashlib

import numpy as np

Seed = int | np.random.Generator


def generator(*keys: object) -> np.random.Generator:
    """The random stream named by `keys`, such as (seed, row id, epoch)."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))
