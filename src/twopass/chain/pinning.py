"""Finding the best path's state at each cut of a long sequence, which makes its pieces independent."""

from dataclasses import replace

import numpy as np

from twopass.chain import abreast, passes
from twopass.chain.abreast import LANES, run_abreast
from twopass.chain.records import FIRST_CUT, Pieces
from twopass.chain.schedule import Schedule, select
from twopass.chain.sweeper import Sweeper
from twopass.chain.transitions import Transitions
from twopass.core.checks import Ints, frozen

_FIRST_WINDOW = 32


def pin_by_merging(sweeper: Sweeper) -> bool:
    """Allow only the best path's state at each cut. Returns False if that cannot be done cheaply.

    Best paths from all states soon merge. Once they have, both just before a cut and just after it, nothing
    further away can change the best state there.
    """
    pieces, states = sweeper.schedule.pieces, sweeper.model.states
    waiting = np.flatnonzero(pieces.left >= FIRST_CUT)
    widest, window = int(min(pieces.rows[waiting].min(), pieces.rows[waiting - 1].min()) - 1) // 2, 0
    trial = waiting[:: -(-2 * len(waiting) // LANES)]
    while len(waiting) and window < widest:
        # If a few cuts need more than a share of the widest window, pinning would cost more than it saves.
        if window == _FIRST_WINDOW and _states_at(sweeper, trial, min(2 * widest // states, widest)).min() < 0:
            return False
        window = min(max(3 * window, _FIRST_WINDOW), widest)
        best, forward = _states_at(sweeper, waiting, window), pieces.left[waiting]
        _allow_only(sweeper, forward, best)
        waiting = waiting[best < 0]
    return not len(waiting)


def _states_at(sweeper: Sweeper, following: Ints, window: int) -> Ints:
    """The best state at the cut before each of these pieces, or -1 if `window` steps each way do not settle it."""
    row, states = (
        frozen(np.add.outer(sweeper.schedule.pieces.row[following], [-window, 0]).ravel()),
        sweeper.model.states,
    )
    rows = frozen(np.full(len(row), window + 1))
    matrices, best = np.empty((len(row), states, states)), np.empty(len(following), np.int64)
    run_abreast(sweeper, abreast.crossings, sweeper.schedule.batch(Pieces(row, rows, rows, row, row, row)), matrices)
    abreast.states_at_cuts(matrices, best)
    return best


def pin_by_outline(sweeper: Sweeper) -> None:
    """Allow only the best path's state at each cut, for any model, at the cost of K whole sweeps.

    Those states are the best path of a much shorter chain, in which each piece is one step.
    """
    model, schedule, states = sweeper.model, sweeper.schedule, sweeper.model.states
    counts = np.array([stop - first for first, stop in schedule.long])
    pieces = select(schedule.pieces, np.concatenate([np.arange(*span) for span in schedule.long]))
    batch, matrices = schedule.batch(pieces), np.empty((len(pieces.row), states, states))
    run_abreast(sweeper, abreast.crossings, batch, matrices)
    matrices[batch.order] = matrices.copy()

    first_step = frozen(counts.cumsum() - counts)
    first_row, continues = frozen(first_step + np.arange(len(counts))), pieces.owned < pieces.rows
    emissions = np.zeros((len(matrices) + len(counts), states))
    emissions[first_row + counts] = [model.block(stop - 1, stop)[0] for stop in (pieces.row + pieces.rows)[~continues]]
    outline = replace(model, emissions=frozen(emissions), transitions=frozen(matrices))
    outline = replace(outline, lengths=frozen(counts + 1), first_row=first_row, first_step=first_step)
    transitions, path = Transitions(outline.transitions), np.empty(len(emissions), np.int64)
    passes.best_paths(
        Sweeper(outline, transitions, Schedule(outline, transitions.nanoseconds_per_row), sweeper.number), path
    )
    _allow_only(sweeper, pieces.right[continues] - 1, np.delete(path, first_row)[continues])


def _allow_only(sweeper: Sweeper, forward: Ints, best: Ints) -> None:
    """Set both messages at the cuts whose forward ones are these rows."""
    allowed = best[:, None] == np.arange(sweeper.model.states)
    sweeper.messages[forward] = sweeper.messages[forward + 1] = np.where(allowed, 0.0, -np.inf)
