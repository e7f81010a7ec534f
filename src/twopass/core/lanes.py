"""Arithmetic that emits LLVM instructions, on one value or on several SIMD lanes at once.

Numba vectorises only simple loops. Formulas written with these classes serve scalars and vectors
alike, and LLVM fits a vector of any width to the machine's registers.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_builder: contextvars.ContextVar[Any] = contextvars.ContextVar("the IR builder in use")

FLOAT = ir.DoubleType()
INTEGER = ir.IntType(64)
_INT32 = ir.IntType(32)
_BIT = ir.IntType(1)


@contextlib.contextmanager
def emitting_to(builder: Any) -> Iterator[None]:
    """Send the instructions of all arithmetic in the block to this IR builder."""
    token = _builder.set(builder)
    try:
        yield
    finally:
        _builder.reset(token)


def _shaped(element: Any, width: int) -> Any:
    return element if width == 1 else ir.VectorType(element, width)


def _type_name(type_: Any) -> str:
    if isinstance(type_, ir.VectorType):
        return f"v{type_.count}{type_.element.intrinsic_name}"
    return "p0" if type_.is_pointer else str(type_.intrinsic_name)


def _intrinsic(name: str, overloads: Sequence[Any], returns: Any, *arguments: Any) -> Any:
    builder = _builder.get()
    full_name = ".".join(["llvm", name, *map(_type_name, overloads)])
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), arguments)


def _arithmetic(on_floats: str, on_integers: str) -> Callable[[Lanes, Any], Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        left, right = _alike(self, other)
        if left.element == FLOAT:
            # Fusing a multiply with an add is the only liberty taken: infinities keep their meaning.
            return Lanes(getattr(_builder.get(), on_floats)(left.ir, right.ir, flags=("contract",)))
        return Lanes(getattr(_builder.get(), on_integers)(left.ir, right.ir))

    return method


def _comparison(relation: str) -> Callable[[Lanes, Any], Lanes]:
    def method(self: Lanes, other: Any) -> Lanes:
        left, right = _alike(self, other)
        builder = _builder.get()
        compare = builder.fcmp_ordered if left.element == FLOAT else builder.icmp_signed
        return Lanes(compare(relation, left.ir, right.ir))

    return method


class Lanes:
    """Floats, integers or truth values in the function being compiled."""

    def __init__(self, value: Any) -> None:
        self.ir = value
        is_vector = isinstance(value.type, ir.VectorType)
        self.width: int = value.type.count if is_vector else 1
        self.element = value.type.element if is_vector else value.type

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __and__ = _arithmetic("", "and_")
    __or__ = _arithmetic("", "or_")
    __lshift__ = _arithmetic("", "shl")
    __rshift__ = _arithmetic("", "lshr")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")
    equals = _comparison("==")

    def __rsub__(self, other: float) -> Lanes:
        return _alike(self, other)[1] - self

    def __rtruediv__(self, other: float) -> Lanes:
        return _alike(self, other)[1] / self

    def __bool__(self) -> bool:
        raise TypeError("the value is not known until the kernel runs; use `where`")

    def rounded(self) -> Lanes:
        return Lanes(_intrinsic("rint", [self.ir.type], self.ir.type, self.ir))

    def floor(self) -> Lanes:
        return Lanes(_intrinsic("floor", [self.ir.type], self.ir.type, self.ir))

    def bits(self) -> Lanes:
        """The same bits read as the other kind: floats as integers, integers as floats."""
        other = INTEGER if self.element == FLOAT else FLOAT
        return Lanes(_builder.get().bitcast(self.ir, _shaped(other, self.width)))

    def converted(self, element: Any, signed: bool = True) -> Lanes:
        """The same numbers in another width of float or integer, or integers as floats."""
        if element == self.element:
            return self
        builder = _builder.get()
        if not isinstance(self.element, ir.IntType):
            convert = builder.fpext if element == FLOAT else builder.fptrunc
        elif not isinstance(element, ir.IntType):
            convert = builder.sitofp if signed else builder.uitofp
        elif element.width < self.element.width:
            convert = builder.trunc
        else:
            convert = builder.sext if signed else builder.zext
        return Lanes(convert(self.ir, _shaped(element, self.width)))

    def pick(self, lanes: Sequence[int]) -> Lanes:
        """The given lanes, in that order; a lane may repeat."""
        builder = _builder.get()
        if len(lanes) == 1:
            return self if self.width == 1 else Lanes(builder.extract_element(self.ir, _INT32(lanes[0])))
        vector = self.ir
        if self.width == 1:
            vector = builder.insert_element(ir.VectorType(self.element, 1)(ir.Undefined), vector, _INT32(0))
        return Lanes(builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(list(lanes))))

    def spread(self, width: int) -> Lanes:
        """A scalar in every one of `width` lanes."""
        return self if self.width == width else self.pick([0] * width)

    def halves(self) -> tuple[Lanes, Lanes]:
        return self.pick(range(self.width // 2)), self.pick(range(self.width // 2, self.width))

    def fold(self, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """All lanes combined into a scalar."""
        return self if self.width == 1 else combine(*self.halves()).fold(combine)

    def all(self) -> Lanes:
        return self._fold_truths("and")

    def any(self) -> Lanes:
        return self._fold_truths("or")

    def _fold_truths(self, how: str) -> Lanes:
        return self if self.width == 1 else Lanes(_intrinsic(f"vector.reduce.{how}", [self.ir.type], _BIT, self.ir))


def constant(value: Lanes | float, width: int = 1) -> Lanes:
    """`value` in every lane, as floats or integers according to its Python type."""
    if not isinstance(value, Lanes):
        value = Lanes((FLOAT if isinstance(value, float) else INTEGER)(value))
    return value.spread(width)


def lane_numbers(width: int) -> Lanes:
    """0, 1, 2, ... across the lanes."""
    return Lanes(ir.VectorType(INTEGER, width)(list(range(width)))) if width > 1 else constant(0)


def side_by_side(scalars: Sequence[Lanes]) -> Lanes:
    """One vector of the given scalars."""
    vector = scalars[0].spread(len(scalars)).ir
    for lane, scalar in enumerate(scalars[1:], 1):
        vector = _builder.get().insert_element(vector, scalar.ir, _INT32(lane))
    return Lanes(vector)


def transposed(rows: Sequence[Lanes]) -> list[Lanes]:
    """The columns of a square of vectors, by repeated perfect shuffles."""
    half, result = len(rows) // 2, list(rows)
    low = [lane + side * len(rows) for lane in range(half) for side in (0, 1)]
    masks = [ir.VectorType(_INT32, len(rows))([lane + shift for lane in low]) for shift in (0, half)]
    for _ in range(half.bit_length()):
        pairs = zip(result[:half], result[half:], strict=True)
        result = [Lanes(_builder.get().shuffle_vector(a.ir, b.ir, mask)) for a, b in pairs for mask in masks]
    return result


def prefetch(address: Lanes) -> None:
    """Start bringing that byte into cache. Any address is harmless."""
    pointer = _builder.get().inttoptr(address.ir, cgutils.voidptr_t)
    _intrinsic("prefetch", [pointer.type], ir.VoidType(), pointer, _INT32(0), _INT32(2), _INT32(1))


def _alike(*values: Any) -> list[Lanes]:
    """Spread scalars and Python numbers to the width of the widest value."""
    known = [value for value in values if isinstance(value, Lanes)]
    width = max(value.width for value in known)
    return [(v if isinstance(v, Lanes) else Lanes(known[0].element(v))).spread(width) for v in values]


def where(condition: Lanes, chosen: Lanes | float, otherwise: Lanes | float) -> Lanes:
    condition, first, second = _alike(
        condition, *(v if isinstance(v, Lanes) else constant(v) for v in (chosen, otherwise))
    )
    return Lanes(_builder.get().select(condition.ir, first.ir, second.ir))


def maximum(first: Lanes, second: Lanes | float) -> Lanes:
    """The larger; `second` if either is NaN."""
    return where(first > second, first, second)


def minimum(first: Lanes, second: Lanes | float) -> Lanes:
    """The smaller; `second` if either is NaN."""
    return where(first < second, first, second)


class Memory:
    """A contiguous array, read and written as floats or int64 whatever its dtype. Nothing checks bounds."""

    def __init__(self, data: Any, element: Any, signed: bool, step: int = 1) -> None:
        self._data, self._element, self._signed, self._step = data, element, signed, step

    def _address(self, index: Lanes | int, width: int) -> Any:
        assert width == 1 or self._step == 1, "vectors need adjacent elements"
        builder = _builder.get()
        address = builder.gep(self._data, [(constant(index) * self._step).ir])
        return builder.bitcast(address, _shaped(self._element, width).as_pointer())

    def load(self, index: Lanes | int, width: int = 1, count: Lanes | None = None, fill: Lanes | None = None) -> Lanes:
        """`width` elements from `index` on. Given `count`, only so many are read and the rest are `fill` or 0."""
        if count is not None and width > 1:
            return self.load_where(index, lane_numbers(width) < count, fill)
        return self._widened(_builder.get().load(self._address(index, width), align=1))

    def load_where(self, index: Lanes | int, mask: Lanes, fill: Lanes | None = None) -> Lanes:
        """The elements from `index` on, touching only those where `mask` holds."""
        address = self._address(index, mask.width)
        scalar = Lanes(self._element(None)) if fill is None else fill.converted(self._element)
        filler = scalar.spread(mask.width).ir
        return self._widened(
            _intrinsic("masked.load", [filler.type, address.type], filler.type, address, mask.ir, filler)
        )

    def address(self, index: Lanes) -> Lanes:
        return Lanes(_builder.get().ptrtoint(self._address(index, 1), INTEGER))

    def _widened(self, loaded: Any) -> Lanes:
        return Lanes(loaded).converted(INTEGER if isinstance(self._element, ir.IntType) else FLOAT, self._signed)

    def store(self, index: Lanes | int, values: Lanes, count: Lanes | None = None) -> None:
        """Write `values` from `index` on; given `count`, only the first so many."""
        address, stored = self._address(index, values.width), values.converted(self._element).ir
        if count is None or values.width == 1:
            _builder.get().store(stored, address, align=1)
        else:
            mask = (lane_numbers(values.width) < count).ir
            _intrinsic("masked.store", [stored.type, address.type], ir.VoidType(), stored, address, mask)
