"""exp, log and powers of two on SIMD lanes, accurate to a few units in the last place."""

import math

from twopass.core.lanes import Lanes, maximum, minimum, where

LOG_2 = math.log(2)
# The high part ends in zero bits, so its product with an exponent is exact.
_LOG_2_HIGH = float.fromhex("0x1.62e42feep-1")
_LOG_2_LOW = 1.9082149292705877e-10
_BIAS = 1023.0
# Adding this to a small whole number puts it in the low bits of the float.
_UNIT_BITS = 2.0**52


def power_of_two(exponent: Lanes) -> Lanes:
    """2**exponent for a whole exponent up to 1023; exactly 0 below -1022 and for NaN."""
    return ((maximum(exponent, -_BIAS) + (_UNIT_BITS + _BIAS)).bits() << 52).bits()


def exponent_of(value: Lanes) -> Lanes:
    """floor(log2(|value|)), and -1023 for zero."""
    field = (value.bits() >> 52) & 0x7FF
    return (field | 0x4330000000000000).bits() - (_UNIT_BITS + _BIAS)


def _polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    # Even and odd powers form two short dependency chains instead of one long one.
    square = x * x
    halves = []
    for terms in (coefficients[::2], coefficients[1::2]):
        total = square * terms[-1] + terms[-2]
        for coefficient in reversed(terms[:-2]):
            total = total * square + coefficient
        halves.append(total)
    return halves[0] + x * halves[1]


def split_exp(log: Lanes) -> tuple[Lanes, Lanes]:
    """(mantissa, exponent) with mantissa * 2**exponent = exp(log). The mantissa is near 1, even for -inf."""
    exponent = (log * (1 / LOG_2)).rounded()
    rest = log - exponent * _LOG_2_HIGH - exponent * _LOG_2_LOW
    # Past 2**53 a log has no fractional digits, and the rest is rounding noise.
    rest = minimum(maximum(rest, -0.5), 0.5)
    return _polynomial(rest, [1 / math.factorial(power) for power in range(13)]), exponent


def log(value: Lanes, exponent: Lanes | float = 0.0) -> Lanes:
    """log(value * 2**exponent) for value >= 0, by the series of 2 atanh."""
    shift = exponent_of(value * math.sqrt(2))
    mantissa = value * power_of_two(0.0 - shift)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = _polynomial(ratio * ratio, [2 / (2 * power + 1) for power in range(10)])
    return where(value > 0.0, (shift + exponent) * LOG_2 + ratio * series, -math.inf)
