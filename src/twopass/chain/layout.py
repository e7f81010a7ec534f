"""How a transition matrix is laid out for SIMD.

A message is cut into packs of `lanes` states. Each pack of the next message is a sum of terms, and a
term is one vector of transition weights times values of the current message.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from twopass.core.checks import Array, Ints, frozen
from twopass.core.lanes import lane_numbers, prefetch, where
from twopass.core.numbers import Index, Number, Table, Value, Wide
from twopass.core.static import Static

# A scaled message stays within this factor of 1, and a wide one's mantissas within the next.
SCALED_WINDOW = 2.0**200
_WIDE_WINDOW = 2.0**40


@dataclass(frozen=True)
class Layout(Static):
    """`narrow` is the number of terms if the message is one pack, which stays in registers, and otherwise 0.

    If `diagonal`, a term pairs a run of sources with a run of targets, and only runs that hold a non-zero
    exist. Otherwise a term is one source state.
    """

    narrow: int
    diagonal: bool
    per_step: bool

    def product(self, number: Number, weighted: Value, matrix: Table) -> Value:
        """A whole narrow step, summed as a tree to shorten its latency."""
        terms = []
        for source in range(self.narrow):
            spread = tuple(part.pick([source] * number.lanes) for part in weighted)
            terms.append(number.witnessed(number.times(spread, number.load(matrix, source * number.lanes)), source))
        while len(terms) > 1:
            terms = [*map(number.plus, terms[::2], terms[1::2]), *terms[len(terms) & -2 :]]
        return terms[0]

    def sources(self, number: Number, weighted: Table, row: Index, source: Index) -> Value:
        """What a term multiplies, from the message that starts at `row`."""
        if self.diagonal:
            return number.witnessed(number.load(weighted, row + source), lane_numbers(number.lanes) + source)
        return number.witnessed(number.load_spread(weighted, row + source), source)

    def sources_within(self, number: Number, table: Table, row: Index, source: Index, width: Index) -> Value:
        """`sources` from a table with no zeros between its rows."""
        if not self.diagonal:
            return self.sources(number, table, row, source)
        states = lane_numbers(number.lanes) + source
        inside = (states >= 0) & (states < width)
        values = (plane.load_where(row + source, inside) for plane in table[: number.planes])
        return tuple(where(inside, value, zero) for value, zero in zip(values, number.zero(), strict=True))

    def address(self, array: Table, index: Index) -> Index:
        return array.address(index)

    def fetch_row(self, address: Index, states: Index) -> Index:
        """Start loading a row of floats. Returns the address of the next."""
        for line in range(0, self.narrow, 8):
            prefetch(address + 8 * line)
        return address + 8 * states

    def in_window(self, number: Number, message: Value, watched: Index) -> Any:
        """Whether every weight is in range. Zero counts as out of range in the first `watched` lanes."""
        weight, window = message[0], SCALED_WINDOW if number.guarded else _WIDE_WINDOW
        harmless = weight.equals(0.0) & (lane_numbers(number.lanes) >= (watched if number.guarded else 0))
        fine = (((weight >= 1 / window) | harmless) & (weight <= window)).all()
        return fine if number.guarded or isinstance(number, Wide) else watched.equals(watched)


class Pattern(NamedTuple):
    """Pack q has the terms `first_term[q] : first_term[q + 1]`, each with the state that its `sources` begin at.

    `slots[term * lanes + lane]` is that weight's index in the flat K x K matrix, or -1 for padding.
    """

    first_term: Ints
    sources: Ints
    slots: Ints


def padded(states: int, lanes: int) -> int:
    return -(-states // lanes) * lanes


def dense_lanes(states: int, number: Number) -> int:
    """The pack width for a dense matrix. Costly types fill the registers sooner."""
    widest = 8 if not number.light else 16 if number.selective or padded(states, 32) - states >= 16 else 32
    return min(widest, max(2, 1 << (states - 1).bit_length()))


def dense_pattern(states: int, lanes: int, backward: bool) -> Pattern:
    build = _small_dense_pattern if states <= 256 else _dense_pattern
    return build(states, lanes, backward)


def _dense_pattern(states: int, lanes: int, backward: bool) -> Pattern:
    packs = padded(states, lanes) // lanes
    # A narrow step is unrolled over every lane, so it needs terms for the padding too.
    sources = np.arange(lanes if packs == 1 else states)
    targets = np.arange(packs * lanes).reshape(packs, 1, lanes)
    slots = _slots(sources[:, None], targets, states, backward)
    return Pattern(*map(frozen, (np.arange(packs + 1) * len(sources), np.tile(sources, packs), slots)))


_small_dense_pattern = functools.lru_cache(32)(_dense_pattern)


def diagonal_pattern(allowed: Array, lanes: int, backward: bool) -> Pattern:
    """Only the pieces of diagonals that hold an allowed transition: at most one term for each."""
    states = len(allowed)
    sources, targets = np.divmod(np.flatnonzero(allowed), states)[:: -1 if backward else 1]
    span = states + lanes
    packs, starts = np.divmod(np.unique(targets // lanes * span + (sources - targets % lanes + lanes)), span)
    starts -= lanes
    offsets = np.arange(lanes)
    slots = _slots(starts[:, None] + offsets, packs[:, None] * lanes + offsets, states, backward)
    return Pattern(*map(frozen, (np.searchsorted(packs, range(padded(states, lanes) // lanes + 1)), starts, slots)))


def _slots(sources: Ints, targets: Ints, states: int, backward: bool) -> Ints:
    flat = targets * states + sources if backward else sources * states + targets
    return np.where((sources >= 0) & (sources < states) & (targets < states), flat, -1).ravel()
