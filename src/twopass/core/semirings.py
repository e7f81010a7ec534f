"""Semirings as users write them: any Python values, with a sum and a product."""

import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from twopass.core.checks import check_finite, floats
from twopass.core.errors import InputError

Element = TypeVar("Element")


class Weight(NamedTuple):
    """What a semiring is told about a symbol. `log` is log |value|, and keeps its range when `value` cannot."""

    symbol: Hashable
    value: float
    log: float


@dataclass(frozen=True, eq=False)
class Semiring(Generic[Element]):
    """`plus` combines alternatives, `times` combines parts, and `lift` turns a `Weight` into an element.

    >>> widest = Semiring(zero=0.0, one=math.inf, plus=max, times=min, idempotent=True)
    """

    zero: Element
    one: Element
    plus: Callable[[Element, Element], Element]
    times: Callable[[Element, Element], Element]
    lift: Callable[[Weight], Any] = operator.attrgetter("value")
    commutative: bool = True
    idempotent: bool = False
    signed: bool = True
    """Whether `lift` has a meaning for negative weights."""

    def check(self, elements: Iterable[Element], equal: Callable[[Any, Any], bool] = operator.eq) -> None:
        """Raise `InputError` naming the first law, or declared property, that `elements` break."""
        plus, times, zero, one = self.plus, self.times, self.zero, self.one
        for a, b, c in itertools.product([zero, one, *elements], repeat=3):
            laws = {
                "a + 0 = a": (plus(a, zero), a),
                "a + b = b + a": (plus(a, b), plus(b, a)),
                "(a + b) + c = a + (b + c)": (plus(plus(a, b), c), plus(a, plus(b, c))),
                "a * 1 = a": (times(a, one), a),
                "1 * a = a": (times(one, a), a),
                "a * 0 = 0": (times(a, zero), zero),
                "0 * a = 0": (times(zero, a), zero),
                "(a * b) * c = a * (b * c)": (times(times(a, b), c), times(a, times(b, c))),
                "a * (b + c) = a * b + a * c": (times(a, plus(b, c)), plus(times(a, b), times(a, c))),
                "(a + b) * c = a * c + b * c": (times(plus(a, b), c), plus(times(a, c), times(b, c))),
            }
            if self.commutative:
                laws["a * b = b * a"] = (times(a, b), times(b, a))
            if self.idempotent:
                laws["a + a = a"] = (plus(a, a), a)
            for law, sides in laws.items():
                if not equal(*sides):
                    raise InputError(f"the semiring breaks {law} at a = {a!r}, b = {b!r}, c = {c!r}")


def _is_allowed(weight: Weight) -> bool:
    return weight.log > -math.inf


def _count_of(weight: Weight) -> int:
    return int(_is_allowed(weight))


_log_of = operator.attrgetter("log")

LOG = Semiring(-math.inf, 0.0, np.logaddexp, operator.add, _log_of, signed=False)
MAX = Semiring(-math.inf, 0.0, max, operator.add, _log_of, idempotent=True, signed=False)
REAL = Semiring(0.0, 1.0, operator.add, operator.mul)
BOOLEAN = Semiring(False, True, operator.or_, operator.and_, _is_allowed, idempotent=True)
COUNTING = Semiring(0, 1, operator.add, operator.mul, _count_of)


class Expectation(NamedTuple):
    """The pair (Z, Z * mean) of the expectation semiring, held so that neither overflows."""

    log_total: float
    mean: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpectationSemiring(Semiring[Expectation]):
    features: Mapping[Hashable, Any]


def expectation(features: Mapping[Hashable, Any]) -> ExpectationSemiring:
    """The semiring that gives log Z and the mean of a sum of features.

    `features` maps symbols to numbers or vectors; a symbol that it leaves out adds 0.
    """
    if not isinstance(features, Mapping):
        raise InputError(f"features must map symbols to numbers or vectors, not be a {type(features).__name__}")
    checked: dict[Hashable, Any] = {}
    for symbol, value in features.items():
        name, shape = f"features[{symbol!r}]", next(map(np.shape, checked.values()), None)
        checked[symbol] = check_finite(name, floats(name, value, shape)) + 0.0
    zero = Expectation(-math.inf, 0.0)

    def plus(a: Expectation, b: Expectation) -> Expectation:
        if a.log_total < b.log_total:
            a, b = b, a
        if b.log_total == -math.inf:
            return a
        odds = math.exp(b.log_total - a.log_total)
        return Expectation(a.log_total + math.log1p(odds), (a.mean + odds * b.mean) / (1 + odds))

    def times(a: Expectation, b: Expectation) -> Expectation:
        log_total = a.log_total + b.log_total
        return Expectation(log_total, a.mean + b.mean) if log_total > -math.inf else zero

    def lift(weight: Weight) -> Expectation:
        return Expectation(weight.log, checked.get(weight.symbol, 0.0)) if _is_allowed(weight) else zero

    return ExpectationSemiring(zero, Expectation(0.0, 0.0), plus, times, lift, signed=False, features=checked)
