"""Exact counts from passes in modular arithmetic, by the Chinese remainder theorem."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from twopass.core.errors import TooLargeError
from twopass.core.numbers import Modular

_MOST_DIGITS = 10**6


def count_from_residues(log_counts: Any, residues: Callable[[int], Any]) -> Any:
    """The integers with about these logs whose remainders are `residues(modulus)`.

    `log_counts` is a float, giving an int, or a vector, giving a list.
    """
    largest = float(np.max(log_counts, initial=0.0))
    if (digits := largest / math.log(10)) > _MOST_DIGITS:
        raise TooLargeError(
            f"the count has about {digits:.3g} digits, and the limit is {_MOST_DIGITS:,}; "
            "for its log, take log_partition() with every allowed weight set to 1"
        )
    counts, product = [0] * np.size(log_counts), 1
    moduli = _primes()
    while math.log(product) < largest + 1:
        modulus = next(moduli)
        inverse = pow(product % modulus, -1, modulus)
        remainders = np.rint(residues(modulus)).astype(np.int64).reshape(-1).tolist()
        counts = [
            count + product * ((remainder - count % modulus) * inverse % modulus)
            for count, remainder in zip(counts, remainders, strict=True)
        ]
        product *= modulus
    return counts if np.ndim(log_counts) else counts[0]


def _primes() -> Iterator[int]:
    """The primes below the largest modulus, downwards."""
    divisors = np.arange(3, math.isqrt(Modular.LARGEST) + 1, 2, dtype=np.int32)
    for candidate in range(Modular.LARGEST - 1, int(divisors[-1]), -2):
        if (candidate % divisors[:32]).all() and (candidate % divisors).all():
            yield candidate
