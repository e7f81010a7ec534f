"""The best path of every sequence."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from twopass.chain import abreast, passes
from twopass.chain.abreast import LANES, Abreast, Tables
from twopass.chain.records import FIRST_CUT, Pieces
from twopass.chain.schedule import Batch, Block, Schedule
from twopass.chain.scratch import whole_lines
from twopass.chain.sweeper import Sweeper
from twopass.chain.up import Paths
from twopass.core.checks import Floats, Ints, frozen
from twopass.core.memory import borrowed, require_memory

# The most states for which pieces go abreast. Pinning takes K sweeps, so cut sequences have a lower limit.
_ABREAST_STATES, _ABREAST_STATES_CUT = 12, 7
_ABREAST_PIECES = 4
_PIECE_ENTRIES = 2**13
_FIRST_WINDOW = 32


def best_paths(sweeper: Sweeper, paths: Ints) -> Floats:
    """Write one state for each row to `paths`. Returns each sequence's score."""
    model, transitions = sweeper.model, sweeper.transitions
    if pinned := _independent_pieces(sweeper):
        batch = pinned.schedule.everything
        scores = np.empty(len(batch.pieces.row))
        _run(pinned, abreast.best_paths, batch, scores, paths)
        scores[batch.order] = scores.copy()
        return pinned.schedule.by_sequence(scores)
    size, dtype = model.rows * transitions.form(sweeper.number).width, np.min_scalar_type(model.states - 1)
    require_memory(size * dtype.itemsize + 8 * model.rows, "finding the best path", "work on shorter sequences")
    return passes.totals(sweeper, Paths(np.empty(size, dtype), paths))[0]


def _independent_pieces(sweeper: Sweeper) -> Sweeper | None:
    """A sweeper whose pieces can go abreast, if there is one and that pays."""
    model, transitions, schedule = sweeper.model, sweeper.transitions, sweeper.schedule
    if model.per_step or model.states > (_ABREAST_STATES_CUT if schedule.long else _ABREAST_STATES):
        return None
    if schedule.long:
        schedule = Schedule(model, transitions.nanoseconds_per_row, least_steps=_PIECE_ENTRIES // model.states)
        sweeper = Sweeper(model, transitions, schedule, sweeper.number)
    enough = len(schedule.pieces.row) >= _ABREAST_PIECES
    return sweeper if enough and (not schedule.long or _pin_cuts(sweeper)) else None


def _pin_cuts(sweeper: Sweeper) -> bool:
    """Allow only the best path's state at each cut. Returns False if that cannot be done cheaply.

    Best paths from all states soon merge. Once they have, both just before a cut and just after it, nothing
    further away can change the best state there.
    """
    pieces, states = sweeper.schedule.pieces, sweeper.model.states
    waiting = np.flatnonzero(pieces.left >= FIRST_CUT)
    widest, window = int(min(pieces.rows[waiting].min(), pieces.rows[waiting - 1].min()) - 1) // 2, 0
    affordable = 1.5 * pieces.rows.sum() / states
    while len(waiting):
        previous, window = window, min(max(3 * window, _FIRST_WINDOW), widest)
        if window == previous or (previous and 2 * window * len(waiting) > affordable):
            return False
        row = frozen(np.add.outer(pieces.row[waiting], [-window, 0]).ravel())
        rows = frozen(np.full(len(row), window + 1))
        matrices, best = np.empty((len(row), states, states)), np.empty(len(waiting), np.int64)
        _run(sweeper, abreast.crossings, sweeper.schedule.batch(Pieces(row, rows, rows, row, row, row)), matrices)
        abreast.states_at_cuts(matrices, best)
        forward, only_best = pieces.left[waiting], np.where(best[:, None] == np.arange(states), 0.0, -np.inf)
        sweeper.messages[forward] = sweeper.messages[forward + 1] = only_best
        waiting = waiting[best < 0]
    return True


def _run(sweeper: Sweeper, kernel: Callable[..., None], batch: Batch, *outputs: Any) -> None:
    shape, rows = Abreast(sweeper.model.states), int(batch.pieces.rows.max()) + LANES
    sizes = [rows * shape.states * LANES, rows * shape.states, rows * LANES, shape.states * LANES, LANES, LANES, LANES]
    edges = list(itertools.accumulate(map(whole_lines, sizes), initial=0))
    types = (np.float64, np.uint8, np.int64, np.float64, np.int64, np.int64, np.int64)

    def run(block: Block) -> None:
        inputs, memory = sweeper.inputs(block), borrowed("chain", edges[-1])
        tables = Tables(*(memory[a:b].view(type_) for a, b, type_ in zip(edges, edges[1:], types, strict=False)))
        kernel(shape, inputs, batch.pieces, block.start, block.stop, tables, *outputs)

    sweeper.map(run, batch.blocks)
