"""Cutting sequences into pieces, and pieces into blocks of work.

A long sequence is cut so that its tables stay in cache. Sweeps from both ends, on two threads, find the
messages at the cuts; after that its pieces are as independent as short sequences. Nothing here depends
on the number of threads, so neither does any result.
"""

from typing import NamedTuple

import numpy as np

from twopass.chain.model import Model
from twopass.chain.records import GROUP, Pieces
from twopass.core.checks import Ints, frozen
from twopass.core.lazy import lazy

START, END = 0, 1

_PIECE_ENTRIES = 2**11
_WHOLE_ENTRIES = 2**17
_GROUP_ENTRIES = 2**20
_BLOCK_ENTRIES = 2**19
# Costs in nanoseconds: what is worth another thread, a usual block, and the most that a piece may take.
_THREAD_WORTH, _BLOCK_COST, _PIECE_COST = 1e5, 1e6, 5e6


class Block(NamedTuple):
    """Pieces `start:stop`, downwards if `stop` is lower, which lie within `first_row:stop_row`."""

    start: int
    stop: int
    first_row: int
    stop_row: int


class Schedule:
    """Sequence b has the pieces `first_piece[b] : first_piece[b + 1]`; `long` lists those ranges that are cut."""

    def __init__(self, model: Model, row_cost: float) -> None:
        lengths, states = model.lengths, model.states
        self._states, self._row_cost = states, row_cost
        most_rows = max(2, int(_PIECE_COST / row_cost))
        piece_steps = min(max(64, _PIECE_ENTRIES // states), most_rows) - 1
        longest, total = int(lengths.max(initial=0)), int(lengths.sum())
        # A sequence that is most of the work is cut even if it fits, so that threads can share it.
        whole = max(piece_steps + 1, min(_WHOLE_ENTRIES // states, most_rows, max(total // 3, int(_THREAD_WORTH / row_cost))))
        self.long: list[tuple[int, int]] = []
        self.message_rows = 2
        if longest <= whole and lengths.all():
            self.first_piece = np.arange(len(lengths) + 1)
            left, right = np.full(len(lengths), START), np.full(len(lengths), END)
            self.pieces = Pieces(model.first_row, lengths, lengths, model.first_step, frozen(left), frozen(right))
        else:
            self._cut(model, np.where(lengths > whole, -((1 - lengths) // piece_steps), lengths > 0), piece_steps)
            longest = int(self.pieces.rows.max(initial=0))
        self.scratch_rows = max(longest, min(GROUP * longest, total + GROUP, _GROUP_ENTRIES // states)) if states > 16 else longest
        self.is_small = total * row_cost < _THREAD_WORTH
        self._block_rows = max(1, min(int(min(max(total * row_cost / 8, _THREAD_WORTH), _BLOCK_COST) / row_cost), _BLOCK_ENTRIES // states))

    def _cut(self, model: Model, counts: Ints, piece_steps: int) -> None:
        self.first_piece = np.append(0, counts.cumsum())
        sequence = np.repeat(np.arange(len(counts)), counts)
        index = np.arange(len(sequence)) - self.first_piece[sequence]
        offset, final = index * piece_steps, index == counts[sequence] - 1
        rows = np.where(final, model.lengths[sequence] - offset, piece_steps + 1)
        cuts = np.cumsum(~final)
        left, right = np.where(index == 0, START, 2 * (cuts - ~final)), np.where(final, END, 2 * cuts + 1)
        columns = (model.first_row[sequence] + offset, rows, rows - ~final, model.first_step[sequence] + offset, left, right)
        self.pieces = Pieces(*map(frozen, columns))
        self.message_rows = 2 + 2 * int(np.count_nonzero(~final))
        cut = np.flatnonzero(counts > 1)
        self.long = list(zip(self.first_piece[cut].tolist(), self.first_piece[cut + 1].tolist(), strict=True))

    def chained(self, start: int, stop: int) -> list[Block]:
        """Blocks that take the pieces of one sequence in turn, from `start` up or down to `stop`."""
        way, (row, rows) = 1 if stop > start else -1, self.pieces[:2]
        size = way * max(1, self._block_rows // int(rows[min(start, stop + 1)]))
        edges = [*range(start, stop, size), stop]
        ends = [sorted((first, last - way)) for first, last in zip(edges, edges[1:], strict=False)]
        return [Block(*edges[i : i + 2], int(row[low]), int(row[high] + rows[high])) for i, (low, high) in enumerate(ends)]

    @lazy
    def everything(self) -> "Batch":
        return Batch(self, None)

    @lazy
    def middles(self) -> "Batch":
        """One piece of each sequence: the one at which sweeps from both ends meet."""
        if not self.long:
            return self.everything
        first, stop = self.first_piece[:-1], self.first_piece[1:]
        return Batch(self, ((first + stop) // 2)[first < stop])


class Batch:
    """Independent pieces in blocks. `chosen` says which of the schedule's they are."""

    def __init__(self, schedule: Schedule, chosen: Ints | None) -> None:
        pieces = schedule.pieces if chosen is None else Pieces(*(frozen(column[chosen]) for column in schedule.pieces))
        count, states = len(pieces.row), schedule._states
        edges = [0, count] if count else []
        if count > 1 and (span := int(pieces.row[-1] - pieces.row[0])) > schedule._block_rows:
            # Blocks go by position, so that an emission source fills only a short run for each.
            marks = np.searchsorted(pieces.row, pieces.row[0] + np.arange(0, span + 1, schedule._block_rows))
            if states > 16 and chosen is None and count >= 2 * GROUP:
                marks -= marks % (GROUP if count >= 8 * GROUP else GROUP // 2)
            edges = [*np.unique(marks).tolist(), count]
        self.blocks = [
            Block(start, stop, int(pieces.row[start]), int(pieces.row[stop - 1] + pieces.rows[stop - 1]))
            for start, stop in zip(edges, edges[1:], strict=False)
        ]
        if states > 16 and (pieces.rows[1:] > pieces.rows[:-1]).any():
            # Pieces step together only when they come longest first.
            order = np.lexsort((-pieces.rows, np.repeat(edges[:-1], np.diff(edges))))
            pieces = Pieces(*(frozen(column[order]) for column in pieces))
            chosen = order if chosen is None else chosen[order]
        self.pieces = pieces
        self.chosen: Ints | slice = slice(None) if chosen is None else chosen
