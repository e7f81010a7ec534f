"""Random numbers by position, so that one seed gives one result however the work is divided."""

import numpy as np

from twopass.core.checks import Floats
from twopass.core.compile import helper
from twopass.core.errors import InputError

Seed = int | np.random.Generator | None

# The constants of SplitMix64 (Steele, Lea and Flood 2014).
_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MIX = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MIX = np.uint64(0x94D049BB133111EB)


def key_from(seed: Seed) -> int:
    """The key that kernels draw with. A generator is advanced."""
    try:
        return int(np.random.default_rng(seed).integers(2**63))
    except (TypeError, ValueError):
        raise InputError(f"seed must be None, a whole number or a NumPy Generator, not {seed!r}") from None


@helper
def stream(key: int | np.uint64, index: int) -> np.uint64:
    """Entry `index` of the sequence of 64-bit values that `key` starts; itself usable as a key."""
    bits = np.uint64(key) + np.uint64(index + 1) * _GAMMA
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return bits ^ (bits >> np.uint64(31))


@helper
def draw(key: np.uint64, index: int, cumulative: Floats, start: int, stop: int) -> int:
    """A position in `start:stop`, in proportion to the weights whose running sums are there."""
    # The target is above 0 and at most the total, so a weight of zero is never drawn.
    uniform = (np.int64(stream(key, index) >> np.uint64(11)) + 1) * 2.0**-53
    target = uniform * cumulative[np.uint64(stop - 1)]
    size = stop - start
    while size > 8:
        half = size >> 1
        start += half * (cumulative[np.uint64(start + half - 1)] < target)
        size -= half
    chosen = start
    for position in range(start, start + size - 1):
        chosen += cumulative[np.uint64(position)] < target
    return chosen
