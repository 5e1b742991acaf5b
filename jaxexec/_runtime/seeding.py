"""The stream of keys from which random ops draw."""

import itertools
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

_stream = (secrets.randbits(32), itertools.count())


def seed(seed: int) -> None:
    """Restart the random stream. The same runs after the same seed give the same draws, in jit and in eager mode."""
    global _stream
    _stream = (int(np.random.SeedSequence(seed % 2**64).generate_state(1)[0]), itertools.count())


@contextmanager
def seeded(number: int) -> Iterator[None]:
    """Draw from another stream for a while, and then go on with the one before."""
    global _stream
    before = _stream
    seed(number)
    try:
        yield
    finally:
        _stream = before


def next_key() -> np.ndarray:
    base, runs = _stream
    return np.array([base, next(runs) % 2**32], np.uint32)
