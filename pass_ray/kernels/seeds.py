"""Random streams that depend on their keys alone, never on workers, order or retries."""

import hashlib

import numpy as np

Seed = int | np.random.Generator


def generator(*keys: object) -> np.random.Generator:
    """The random stream named by `keys`, such as (seed, row id, epoch)."""
    digest = hashlib.blake2b("\0".join(map(str, keys)).encode(), digest_size=16).digest()
    return np.random.default_rng(int.from_bytes(digest))


def from_seed(seed: Seed | None) -> np.random.Generator:
    """The stream that a public function's `seed` names.

    None draws a new one from NumPy's global state, which `np.random.seed` sets, and which torch's
    DataLoader sets apart in each of its workers.
    """
    if seed is None:
        return np.random.default_rng(np.random.randint(2**32, size=4, dtype=np.uint32))
    return np.random.default_rng(seed)
