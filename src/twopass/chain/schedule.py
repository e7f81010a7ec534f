"""Cutting sequences into pieces, and pieces into blocks of work.

A long sequence is cut so that its tables stay in cache. Once the messages at the cuts are known, its pieces
are as independent as short sequences. Nothing here depends on the number of threads, so no result does.
"""

import itertools
from typing import NamedTuple

import numpy as np

from twopass.chain.emissions import EmissionSource
from twopass.chain.model import Model
from twopass.chain.records import END, FIRST_CUT, GROUP, START, Pieces
from twopass.core.checks import Floats, Ints, frozen
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory

# In table entries: a usual piece, the largest, a group that stays in cache, the largest group, and a block.
_PIECE_ENTRIES, _WHOLE_ENTRIES, _CACHED_ENTRIES, _GROUP_ENTRIES, _BLOCK_ENTRIES = (2**11, 2**17, 2**14, 2**20, 2**19)
# In nanoseconds: what is worth another thread, a usual block, and the most that a piece may take.
_THREAD_WORTH, _BLOCK_COST, _PIECE_COST = 1e5, 1e6, 5e6


class Block(NamedTuple):
    """Pieces `start:stop`, downwards if `stop` is lower, which lie within `first_row:stop_row`."""

    start: int
    stop: int
    first_row: int
    stop_row: int


class Batch(NamedTuple):
    """Independent pieces in blocks. They are those that it was made from, taken in this `order`."""

    pieces: Pieces
    blocks: list[Block]
    order: Ints | slice


class Schedule:
    """Sequence b has the pieces `first_piece[b] : first_piece[b + 1]`; `long` lists those ranges that are cut.

    `warm_up` is how many steps it takes to guess the message at a cut, or 0 not to guess (see `forgetting`).
    """

    def __init__(self, model: Model, row_cost: float, warm_up: int = 0, least_steps: int = 0) -> None:
        lengths, states, self.warm_up = model.lengths, model.states, warm_up
        self._has_source = isinstance(model.emissions, EmissionSource)
        longest, total = int(lengths.max(initial=0)), int(lengths.sum())
        self.most_rows = max(2, min(_WHOLE_ENTRIES // states, int(_PIECE_COST / row_cost)))
        piece_steps = min(max(64, _PIECE_ENTRIES // states, least_steps + 1), self.most_rows) - 1
        # A sequence that is most of the work is cut even if it fits, so that threads can share it.
        whole = max(piece_steps + 1, min(self.most_rows, max(total // 3, int(_THREAD_WORTH / row_cost))))
        self.long: list[tuple[int, int]] = []
        self.message_rows = FIRST_CUT
        if longest <= whole and lengths.all():
            self.first_piece = np.arange(len(lengths) + 1)
            left, right = frozen(np.full(len(lengths), START)), frozen(np.full(len(lengths), END))
            self.pieces = Pieces(model.first_row, lengths, lengths, model.first_step, left, right)
        else:
            # The last piece takes the remainder, and is never less than half a piece.
            counts = np.where(lengths > whole, (lengths - 1 + piece_steps // 2) // piece_steps, lengths > 0)
            require_memory(
                (48 * states + 200) * int(counts.sum()), "checkpointing this chain", "work on shorter sequences"
            )
            self._cut(model, counts, piece_steps)
            longest = int(self.pieces.rows.max(initial=0))
        # Narrow steps are quick enough to wait for memory, so their groups should stay in cache.
        useful_rows = _CACHED_ENTRIES // states if states <= 16 else total
        group_rows = max(GROUP // 2 * longest, min(GROUP * longest, useful_rows))
        self.scratch_rows = max(longest, min(group_rows, 2 * total, _GROUP_ENTRIES // states))
        self.is_small = total * row_cost < _THREAD_WORTH
        block_cost = min(max(total * row_cost / 8, _THREAD_WORTH), _BLOCK_COST)
        self._block_rows = max(1, min(int(block_cost / row_cost), _BLOCK_ENTRIES // states))

    def _cut(self, model: Model, counts: Ints, piece_steps: int) -> None:
        self.first_piece = np.append(0, counts.cumsum())
        sequence = np.repeat(np.arange(len(counts)), counts)
        index = np.arange(len(sequence)) - self.first_piece[sequence]
        offset, continues = index * piece_steps, index < counts[sequence] - 1
        rows = np.where(continues, piece_steps + 1, model.lengths[sequence] - offset)
        next_cut = FIRST_CUT + 2 * (np.cumsum(continues) - continues)
        left, right = np.where(index == 0, START, next_cut - 2), np.where(continues, next_cut + 1, END)
        row, step = model.first_row[sequence] + offset, model.first_step[sequence] + offset
        columns = row, rows, rows - continues, step, left, right
        self.pieces = Pieces(*map(frozen, columns))
        self.message_rows = FIRST_CUT + 2 * int(np.count_nonzero(continues))
        cut = np.flatnonzero(counts > 1)
        self.long = list(zip(self.first_piece[cut].tolist(), self.first_piece[cut + 1].tolist(), strict=True))

    def chained(self, start: int, stop: int) -> list[Block]:
        """Blocks that take the pieces of one sequence in turn, from `start` up or down to `stop`."""
        way, row, rows = 1 if stop > start else -1, self.pieces.row, self.pieces.rows
        size = way * max(1, self._block_rows // int(rows[min(start, stop + 1)]))
        blocks = []
        for first, last in itertools.pairwise([*range(start, stop, size), stop]):
            low, high = sorted((first, last - way))
            blocks.append(Block(first, last, int(row[low]), int(row[high] + rows[high])))
        return blocks

    def batch(self, pieces: Pieces, dense: bool = True) -> Batch:
        """`pieces` come in the order of their rows. Unless they are `dense`, long gaps may lie between them."""
        count = len(pieces.row)
        edges = [0, count] if count else []
        # An emission source fills all rows from a block's first to its last, so there the gaps count too.
        starts = pieces.row if self._has_source or count < 2 else pieces.rows.cumsum() - pieces.rows
        if count > 1 and starts[-1] - starts[0] > self._block_rows:
            marks = np.searchsorted(starts, np.arange(starts[0], starts[-1] + 1, self._block_rows))
            if dense and count >= GROUP:
                marks -= marks % (GROUP if count >= 8 * GROUP else GROUP // 2)
            edges = [*np.unique(marks).tolist(), count]
        blocks = [
            Block(start, stop, int(pieces.row[start]), int(pieces.row[stop - 1] + pieces.rows[stop - 1]))
            for start, stop in itertools.pairwise(edges)
        ]
        if count < 2 or (pieces.rows[1:] <= pieces.rows[:-1]).all():
            return Batch(pieces, blocks, slice(None))
        # Pieces step together only when they come longest first.
        order = np.lexsort((-pieces.rows, np.repeat(edges[:-1], np.diff(edges))))
        return Batch(select(pieces, order), blocks, order)

    @property
    def both_ways(self) -> list[tuple[int, int]]:
        """For each cut sequence, its (first, last) piece and its (last, first)."""
        return [run for first, stop in self.long for run in ((first, stop - 1), (stop - 1, first))]

    @lazy
    def everything(self) -> Batch:
        return self.batch(self.pieces)

    @lazy
    def middles(self) -> Batch:
        """One piece of each sequence: the one at which sweeps from both ends meet."""
        if not self.long:
            return self.everything
        first, stop = self.first_piece[:-1], self.first_piece[1:]
        chosen = ((first + stop) // 2)[first < stop]
        batch = self.batch(select(self.pieces, chosen), dense=False)
        return batch._replace(order=chosen[batch.order])

    def by_sequence(self, values: Floats) -> Floats:
        """Sums over each sequence's pieces, along the last axis."""
        first = self.first_piece
        if not self.long and values.shape[-1] == len(first) - 1:
            return values
        totals, live = np.zeros((*values.shape[:-1], len(first) - 1)), first[:-1] < first[1:]
        with np.errstate(over="ignore"):
            totals[..., live] = np.add.reduceat(values, first[:-1][live], axis=-1)
        return totals


def select(pieces: Pieces, chosen: Ints) -> Pieces:
    return Pieces(*(frozen(column[chosen]) for column in pieces))
