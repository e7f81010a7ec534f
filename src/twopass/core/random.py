"""Random numbers by position, so that one seed gives one result however the work is divided."""

import numpy as np

from twopass.core.checks import Floats
from twopass.core.compile import helper, signed, unsigned
from twopass.core.errors import InputError

Seed = int | np.random.Generator | None

# The constants of SplitMix64 (Steele, Lea and Flood 2014).
_GAMMA = unsigned(0x9E3779B97F4A7C15)
_FIRST_MIX = unsigned(0xBF58476D1CE4E5B9)
_SECOND_MIX = unsigned(0x94D049BB133111EB)


def key_from(seed: Seed) -> int:
    """The key that kernels draw with. A generator is advanced."""
    try:
        return int(np.random.default_rng(seed).integers(2**63))
    except (TypeError, ValueError):
        raise InputError(f"seed must be None, a whole number or a NumPy Generator, not {seed!r}") from None


@helper
def stream(key: int, index: int) -> int:
    """Entry `index` of the sequence of 64-bit values that `key` starts; itself usable as a key."""
    bits = unsigned(key) + unsigned(index + 1) * _GAMMA
    bits = (bits ^ (bits >> unsigned(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> unsigned(27))) * _SECOND_MIX
    return bits ^ (bits >> unsigned(31))


@helper
def draw(key: int, index: int, cumulative: Floats, start: int, stop: int) -> int:
    """A position in `start:stop`, in proportion to the weights whose running sums are there."""
    # The target is above 0 and at most the total, so a weight of zero is never drawn.
    uniform = (signed(stream(key, index) >> unsigned(11)) + 1) * 2.0**-53
    target = uniform * cumulative[unsigned(stop - 1)]
    size = stop - start
    while size > 8:
        half = size >> 1
        start += half * (cumulative[unsigned(start + half - 1)] < target)
        size -= half
    chosen = start
    for position in range(start, start + size - 1):
        chosen += cumulative[unsigned(position)] < target
    return chosen
