"""The best path of every sequence, by the quickest way that applies."""

import numpy as np

from twopass.chain import abreast, passes
from twopass.chain.abreast import run_abreast
from twopass.chain.pinning import pin_by_merging, pin_by_outline
from twopass.chain.schedule import Schedule
from twopass.chain.sweeper import Sweeper
from twopass.core.checks import Floats, Ints

# The most states for which pieces go abreast: whole ones, those pinned by merging, and those pinned by outline.
_ABREAST_STATES, _MERGING_STATES, _OUTLINE_STATES = 12, 7, 3
_ABREAST_PIECES = 4
_PIECE_ENTRIES = 2**13


def best_paths(sweeper: Sweeper, paths: Ints) -> Floats:
    """Write one state for each row to `paths`. Returns each sequence's score."""
    pinned = _independent_pieces(sweeper)
    if pinned is None:
        return passes.best_paths(sweeper, paths)
    batch = pinned.schedule.everything
    scores = np.empty(len(batch.pieces.row))
    run_abreast(pinned, abreast.best_paths, batch, scores, paths)
    scores[batch.order] = scores.copy()
    return pinned.schedule.by_sequence(scores)


def _independent_pieces(sweeper: Sweeper) -> Sweeper | None:
    """A sweeper whose pieces can go abreast, if there is one and that pays."""
    model, transitions, schedule = sweeper.model, sweeper.transitions, sweeper.schedule
    if model.per_step or model.states > (_MERGING_STATES if schedule.long else _ABREAST_STATES):
        return None
    if schedule.long:
        schedule = Schedule(model, transitions.nanoseconds_per_row, least_steps=_PIECE_ENTRIES // model.states)
        sweeper = Sweeper(model, transitions, schedule, sweeper.number)
    if len(schedule.pieces.row) < _ABREAST_PIECES:
        return None
    if schedule.long and (transitions.is_one_way or not pin_by_merging(sweeper)):
        if model.states > _OUTLINE_STATES:
            return None
        pin_by_outline(sweeper)
    return sweeper
