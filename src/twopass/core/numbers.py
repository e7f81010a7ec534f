"""The number types that every engine's passes are written over.

A value is a tuple of `planes` floats, each `lanes` wide. A table is an array [planes, entries].
Kernels call these methods, and each call compiles to a few instructions (see `static`).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from twopass.core import elementary
from twopass.core.checks import Floats
from twopass.core.elementary import exponent_of, power_of_two
from twopass.core.lanes import Lanes, constant, maximum, minimum, side_by_side, where
from twopass.core.static import Static

# Inside a kernel these are plain numbers and arrays; a method sees them as `Lanes` and `Memory`.
Value = tuple[Any, ...]
Real = Any
Index = Any
Table = Any


@dataclass(frozen=True)
class Number(Static):
    """A semiring on floats. With `dual`, each value also carries its derivative along one direction."""

    lanes: int = 1
    dual: bool = False

    # Whether values can leave their range, so that a kernel must rescale them and watch for loss.
    guarded: ClassVar[bool] = False
    # Whether `plus` keeps one of its arguments.
    selective: ClassVar[bool] = False
    # Whether values are residues, which have no scale.
    modular: ClassVar[bool] = False

    def with_lanes(self, lanes: int) -> Self:
        return replace(self, lanes=lanes)

    @property
    def scalar(self) -> Self:
        return self.with_lanes(1)

    @property
    def bulk(self) -> Self:
        """This type at the width that suits long runs of independent values."""
        return self.with_lanes(8)

    @property
    def light(self) -> bool:
        """Whether a product and a sum take so few registers that several can run side by side."""
        return self.selective or (self.guarded and not self.dual)

    @property
    def plain(self) -> Any:
        """This type without an exponent: enough for probabilities, and for the terms of one sum."""
        return self

    def table(self, entries: int) -> Floats:
        """An uninitialised table for scalar access, with the planes of each entry side by side."""
        return np.empty((entries, self.planes)).T

    # Arithmetic

    def zero(self) -> Value:
        return self._constant(*[0.0] * self.planes)

    def one(self) -> Value:
        return self._constant(1.0, *[0.0] * (self.planes - 1))

    def times(self, a: Value, b: Value) -> Value:
        raise NotImplementedError

    def plus(self, a: Value, b: Value) -> Value:
        raise NotImplementedError

    def from_log(self, log: Real, tangent: Real) -> Value:
        """The weight exp(log), where `tangent` is the derivative of `log`."""
        raise NotImplementedError

    def to_log(self, a: Value) -> Real:
        return elementary.log(a[0])

    def tangent(self, a: Value) -> Real:
        """The derivative of the log of `a`; 0 without `dual`, and at zero."""
        return where(a[0] > 0.0, a[1] / a[0], 0.0) if self.dual else constant(0.0, a[0].width)

    def scale(self, a: Value, factor: Real) -> Value:
        """`a` times a plain float, in a linear type."""
        return tuple(part * factor for part in a)

    def settle(self, a: Value) -> Value:
        """`a` in normal form. Settle a sum before storing it, and a product every few hundred factors."""
        return a

    def exponent(self, a: Value) -> Real:
        return constant(0.0, a[0].width)

    def to_plain(self, a: Value, exponent: Real = 0.0) -> Value:
        """a / 2**exponent in the plain type."""
        return a

    def from_plain(self, a: Value, exponent: Real) -> Value:
        return a

    def witnessed(self, a: Value, choice: Index) -> Value:
        """`a` labelled with the choice that it stands for, in `ArgMax`."""
        return a

    def witness(self, a: Value) -> Index:
        return constant(0, a[0].width)

    def total(self, a: Value) -> Value:
        """The sum across lanes, as a scalar."""
        while a[0].width > 1:
            low, high = zip(*(part.halves() for part in a), strict=True)
            a = self.plus(low, high)
        return a

    # Plain floats, lane by lane or across the lanes

    def larger(self, x: Real, y: Real) -> Real:
        return maximum(x, y)

    def least_above(self, x: Real, floor: Real, least: Real) -> Real:
        """`least`, lowered to `x` where that is above `floor`."""
        return minimum(where(x > floor, x, math.inf), least)

    def smallest_of(self, x: Real) -> Real:
        return x.fold(minimum)

    def sum_of(self, x: Real) -> Real:
        return x.fold(Lanes.__add__)

    def largest_of(self, x: Real) -> Real:
        return x.fold(maximum)

    # Memory

    def load(self, table: Table, index: Index, count: Index = None) -> Value:
        """The entries from `index` on. Here and below, only the first `count` lanes touch memory."""
        return tuple(table[plane].load(index, self.lanes, count) for plane in range(self.planes))

    def load_spread(self, table: Table, index: Index) -> Value:
        """One entry, in every lane."""
        return tuple(table[plane].load(index).spread(self.lanes) for plane in range(self.planes))

    def gather(self, table: Table, base: Index, offsets: Table, at: Index) -> Value:
        """Lane i is the entry at `base + offsets[at + i]`."""
        entries = [self.scalar.load(table, base + offsets.load(at + lane)) for lane in range(self.lanes)]
        return tuple(map(side_by_side, zip(*entries, strict=True)))

    def store(self, table: Table, index: Index, a: Value, count: Index = None) -> None:
        for plane, part in enumerate(a):
            table[plane].store(index, part, count)

    def accumulate(self, table: Table, index: Index, a: Value, count: Index = None) -> None:
        self.store(table, index, self.plus(self.load(table, index, count), a), count)

    def scatter(self, table: Table, base: Index, offsets: Table, at: Index, a: Value) -> None:
        """Add each lane to the entry that `gather` reads for it."""
        for lane in range(self.lanes):
            self.scalar.accumulate(table, base + offsets.load(at + lane), tuple(part.pick([lane]) for part in a))

    def stage(self, table: Table, index: Index, log: Real, tangent: Real) -> None:
        """Leave the arguments of `from_log` in the entry that its result will replace."""
        self.store(table, index, (log, tangent)[: 1 + self.dual])

    def staged(self, table: Table, index: Index) -> tuple[Real, Real]:
        entry = self.load(table, index)
        return entry[0], entry[self.dual]

    def read(self, array: Table, index: Index, count: Index = None, fill: Real = None) -> Real:
        """Plain numbers from a vector. Given `count`, only so many are read and the other lanes are `fill` or 0."""
        return array.load(index, self.lanes, count, fill)

    def write(self, array: Table, index: Index, values: Real, count: Index = None) -> None:
        """Plain numbers into a vector; given `count`, only the first so many."""
        array.store(index, values, count)

    def _constant(self, *parts: float) -> Value:
        return tuple(constant(part, self.lanes) for part in parts)


@dataclass(frozen=True)
class Scaled(Number):
    """(weight[, derivative]) in linear space: the fastest type, and exact until a weight underflows.

    An engine that uses it keeps a scale beside each table, proves that nothing was lost, and
    otherwise does that stretch again in `Wide`.
    """

    guarded = True

    @property
    def planes(self) -> int:
        return 1 + self.dual

    def times(self, a: Value, b: Value) -> Value:
        return (a[0] * b[0], a[0] * b[1] + a[1] * b[0]) if self.dual else (a[0] * b[0],)

    def plus(self, a: Value, b: Value) -> Value:
        return tuple(x + y for x, y in zip(a, b, strict=True))

    def inverse(self, a: Value) -> Value:
        """1 / a, and zero for zero."""
        inverse = where(a[0].equals(0.0), 0.0, 1.0 / a[0])
        return (inverse, 0.0 - a[1] * inverse * inverse) if self.dual else (inverse,)

    def from_log(self, log: Real, tangent: Real) -> Value:
        mantissa, exponent = elementary.split_exp(log)
        return self._weight(mantissa * power_of_two(exponent), tangent)

    def result(self, a: Value) -> Real:
        """What a query reports for the probability `a`: itself, or with `dual` its derivative."""
        return self.to_plain(a)[-1]

    def _weight(self, weight: Lanes, tangent: Lanes) -> Value:
        return (weight, where(weight > 0.0, weight * tangent, 0.0)) if self.dual else (weight,)


@dataclass(frozen=True)
class Wide(Scaled):
    """(mantissa[, derivative], exponent): the range of log space without an exp in any operation.

    The exponent is a whole float, and -inf for zero. Mantissas may be negative.
    """

    guarded = False

    @property
    def planes(self) -> int:
        return 2 + self.dual

    @property
    def plain(self) -> Scaled:
        return Scaled(self.lanes, self.dual)

    def zero(self) -> Value:
        return self._constant(*[0.0] * (self.planes - 1), -math.inf)

    def times(self, a: Value, b: Value) -> Value:
        return (*self.plain.times(a[:-1], b[:-1]), a[-1] + b[-1])

    def plus(self, a: Value, b: Value) -> Value:
        top = maximum(a[-1], b[-1])
        aligned = (self.plain.scale(x[:-1], power_of_two(x[-1] - top)) for x in (b, a))
        return (*self.plain.plus(*aligned), top)

    def scale(self, a: Value, factor: Real) -> Value:
        return (*self.plain.scale(a[:-1], factor), a[-1])

    def inverse(self, a: Value) -> Value:
        return (*self.plain.inverse(a[:-1]), where(a[0].equals(0.0), -math.inf, 0.0 - a[-1]))

    def settle(self, a: Value) -> Value:
        shift = exponent_of(a[0])
        exponent = where(a[0].equals(0.0), -math.inf, a[-1] + shift)
        return (*self.plain.scale(a[:-1], power_of_two(0.0 - shift)), exponent)

    def from_log(self, log: Real, tangent: Real) -> Value:
        # The lowest floats would overflow on their way to base 2, and so be forbidden.
        mantissa, exponent = elementary.split_exp(maximum(log, -1.2e308))
        allowed = log > -math.inf
        return (*self._weight(where(allowed, mantissa, 0.0), tangent), where(allowed, exponent, -math.inf))

    def to_log(self, a: Value) -> Real:
        return elementary.log(a[0], a[-1])

    def exponent(self, a: Value) -> Real:
        return a[-1]

    def to_plain(self, a: Value, exponent: Real = 0.0) -> Value:
        return self.plain.scale(a[:-1], power_of_two(a[-1] - exponent))

    def from_plain(self, a: Value, exponent: Real) -> Value:
        return (*a, exponent)


@dataclass(frozen=True)
class Max(Number):
    """(score,): the best log weight."""

    selective = True

    def zero(self) -> Value:
        return self._constant(-math.inf, 0.0)[: self.planes]

    def one(self) -> Value:
        return self._constant(*[0.0] * self.planes)

    def times(self, a: Value, b: Value) -> Value:
        return a[0] + b[0], *a[1:]

    def plus(self, a: Value, b: Value) -> Value:
        return tuple(where(b[0] > a[0], y, x) for x, y in zip(a, b, strict=True))

    def from_log(self, log: Real, tangent: Real) -> Value:
        return (log, constant(0.0, log.width))[: self.planes]

    def to_log(self, a: Value) -> Real:
        return a[0]


@dataclass(frozen=True)
class ArgMax(Max):
    """(score, witness): the best log weight, and the choice that gave it. The earlier choice wins a tie."""

    @property
    def planes(self) -> int:
        return 2

    def witnessed(self, a: Value, choice: Index) -> Value:
        return a[0], constant(choice, a[0].width).bits()

    def witness(self, a: Value) -> Index:
        return a[1].bits()


@dataclass(frozen=True)
class Modular(Number):
    """(residue,) modulo `parameter`, which is at most `LARGEST` so that products are exact.

    Weights are whole numbers. A residue survives the round trip through its log.
    """

    modular = True
    LARGEST: ClassVar[int] = 2**26

    def times(self, a: Value, b: Value) -> Value:
        product = a[0] * b[0]
        return (product - (product / self.parameter).floor() * self.parameter,)

    def plus(self, a: Value, b: Value) -> Value:
        total = a[0] + b[0]
        return (where(total < self.parameter, total, total - self.parameter),)

    def from_log(self, log: Real, tangent: Real) -> Value:
        return (Scaled().from_log(log, tangent)[0].rounded(),)
