"""Guessing the messages at a long sequence's cuts, and proving the guesses right afterwards.

Most chains forget where they began, so a short sweep from uniform weights gives the message at a cut to the
last digit, and every piece can start at once. Each piece then yields the message at its far end. If that
equals the guess there, at every cut, all guesses were true, by induction from the sequence's own end.
Where it does not, the messages are recomputed in turn until they meet the guesses again.
"""

from dataclasses import replace

import numpy as np

from twopass.chain import passes
from twopass.chain.model import Model
from twopass.chain.records import FIRST_CUT, UNIFORM, Pieces
from twopass.chain.schedule import Schedule, select
from twopass.chain.sweeper import Sweeper
from twopass.chain.transitions import Transitions
from twopass.core.checks import Array, Floats, frozen
from twopass.core.numbers import Scaled

# Log messages this close differ by rounding only.
_ROUNDING = 1e-12
# In nanoseconds: work that is over before a trial would pay, and a warm-up that is nearly free.
_WORTH_A_TRIAL, _CHEAP_WARM_UP = 1e6, 2e3
_PIECE_PER_WARM_UP = 10


def guessing_schedule(model: Model, transitions: Transitions, plain: Schedule) -> Schedule:
    """A schedule that guesses, if a trial shows that the chain forgets soon enough; otherwise `plain`."""
    if not plain.long or model.per_step or transitions.is_one_way:
        return plain
    sequence, cost = int(model.lengths.argmax()), transitions.nanoseconds_per_row
    first, length = int(model.first_row[sequence]), int(model.lengths[sequence])
    most_steps = min(plain.most_rows - 1, length // 12)
    steps, warm_up = 0, 0
    while not warm_up and steps < most_steps // 2 and length * cost > _WORTH_A_TRIAL:
        steps = min(max(8 * steps, int(2e4 / cost), 128), most_steps // 2)
        warm_up = _memory(model, transitions, [first + length // 3, first + 2 * length // 3], steps)
    if not warm_up:
        return plain
    # The trial saw two places of many. With few states, a longer warm-up costs less than the repairs.
    warm_up = max(warm_up, min(int(_CHEAP_WARM_UP / cost), most_steps // _PIECE_PER_WARM_UP))
    return Schedule(model, cost, warm_up, min(_PIECE_PER_WARM_UP * warm_up, most_steps))


def _memory(model: Model, transitions: Transitions, rows: list[int], steps: int) -> int:
    """A safe number of steps for two different starts at these rows to agree; 0 if they do not within `steps`."""
    windows = np.array([[model.block(row, row + steps)] * 2 for row in rows])
    windows[:, 0, 0] -= np.linspace(0, 5, model.states)
    count, uniform = 2 * len(rows), np.zeros(model.states)
    firsts, lengths = frozen(np.arange(count) * steps), frozen(np.full(count, steps))
    emissions = frozen(windows.reshape(-1, model.states))
    trial = replace(
        model, emissions=emissions, start=uniform, end=uniform, lengths=lengths, first_row=firsts, first_step=firsts
    )
    tables = np.empty_like(windows)
    schedule = Schedule(trial, transitions.nanoseconds_per_row)
    passes.table(Sweeper(trial, transitions, schedule, Scaled()), tables, 1, False)
    with np.errstate(invalid="ignore"):
        gaps = np.moveaxis(tables[:, 0] - tables[:, 1], -1, 0).copy()
        # These logs are large, so they show agreement to only half the digits; the rest take as long again.
        apart = (np.fmax.reduce(gaps) - np.fmin.reduce(gaps) > 1e-6).any(axis=0)
    return 0 if apart[-1] else int(2.5 * np.flatnonzero(np.append(True, apart))[-1]) + 16


def guess_messages(sweeper: Sweeper) -> None:
    """Set both messages at every cut from a warm-up that leads to it."""
    schedule, pieces = sweeper.schedule, sweeper.schedule.pieces
    jobs = []
    for way, far in ((1, pieces.right), (-1, pieces.left)):
        row, rows, _, step, left, right = select(pieces, np.flatnonzero(far >= FIRST_CUT))
        skipped, near = np.maximum(rows - 1 - schedule.warm_up, 0), left if way > 0 else right
        near = np.where((skipped > 0) | (near >= FIRST_CUT), UNIFORM, near)
        ends = (near, right) if way > 0 else (left, near)
        batch = schedule.batch(Pieces(*map(frozen, (row + skipped * (way > 0), rows - skipped, rows, step, *ends))))
        attempt = sweeper.one_way(batch.pieces, way, np.zeros((2, len(row))), None)
        jobs += [(attempt, block) for block in batch.blocks]
    sweeper.map(lambda job: sweeper.run(*job), jobs)


def repair_messages(sweeper: Sweeper, exits: Floats) -> Array:
    """Make every message true, given the `exits` that the guesses led to. Returns a mask of the pieces to redo."""
    messages, pieces = sweeper.messages, sweeper.schedule.pieces
    wrong = ~_agree(messages, exits)
    wrong[:FIRST_CUT] = False
    stale = np.zeros(len(pieces.row), bool)

    def repair(run: tuple[int, int]) -> None:
        first, last = run
        way, entry = (1, pieces.left) if last > first else (-1, pieces.right)
        along, reached = np.arange(first, last + way, way), first
        for piece in along[wrong[entry[along]]].tolist():
            if (piece - reached) * way <= 0:
                continue
            messages[entry[piece]], reached, size, met = exits[entry[piece]], piece, 1, False
            while reached != last and not met:
                start, reached, size = reached, reached + way * min(size, abs(last - reached)), 2 * size
                guess = messages[entry[reached]].copy()
                sweeper.in_turn([(start, reached)])
                met = bool(_agree(messages[entry[reached]], guess))
            stale[np.arange(piece, reached + way * (not met), way)] = True

    if wrong.any():
        sweeper.map(repair, sweeper.schedule.both_ways)
    return stale


def _agree(first: Floats, second: Floats) -> Array:
    with np.errstate(invalid="ignore"):
        return ((abs(first - second) <= _ROUNDING) | (first == second)).all(axis=-1)
