"""The queries that take one pass: totals, best paths, and the forward and backward tables."""

import numpy as np

from twopass.chain.schedule import Batch
from twopass.chain.sweeper import Sweeper
from twopass.chain.up import Logs, Paths, follow
from twopass.core.checks import Floats, Ints
from twopass.core.memory import require_memory
from twopass.core.threads import stop_if_cancelled

_ROWS_PER_FOLLOW = 2**24


def totals(sweeper: Sweeper, paths: Paths | None = None) -> Floats:
    """[2, sequences]: each log total and its tangent. `paths` gets the best paths.

    A long sequence is swept from both ends at once, and closed at its middle piece.
    """
    schedule = sweeper.schedule
    meetings = [(end, (first + stop) // 2) for first, stop in schedule.long for end in (first, stop - 1)]
    gains = sweeper.in_turn(meetings, paths)
    _close(sweeper, schedule.middles, 1, gains, paths)
    if paths is not None:
        sweeper.map(lambda meeting: _follow(sweeper, paths, *meeting), meetings)
    return schedule.by_sequence(gains)


def best_paths(sweeper: Sweeper, paths: Ints) -> Floats:
    """Write one state for each row to `paths`, from a table of pointers. Returns each sequence's score."""
    model = sweeper.model
    size, dtype = model.rows * sweeper.transitions.form(sweeper.number).width, np.min_scalar_type(model.states - 1)
    require_memory(size * dtype.itemsize + 8 * model.rows, "finding the best path", "work on shorter sequences")
    return totals(sweeper, Paths(np.empty(size + 8, dtype), paths))[0]


def table(sweeper: Sweeper, out: Floats, way: int, inclusive: bool) -> None:
    """Write every row's log message in one direction, with or without its emission."""
    schedule = sweeper.schedule
    gains = sweeper.in_turn([(first, stop - 1) if way > 0 else (stop - 1, first) for first, stop in schedule.long])
    for first, stop in schedule.long:
        # Each piece starts from what those before it gained.
        own = gains[0, first:stop][::way]
        own[:] = np.append(0.0, own[:-1].cumsum())
    _close(sweeper, schedule.everything, way, gains, Logs(out.reshape(-1), inclusive))


def _close(sweeper: Sweeper, batch: Batch, way: int, gains: Floats, record: Paths | Logs | None) -> None:
    own = np.ascontiguousarray(gains[:, batch.order])
    attempt = sweeper.one_way(batch.pieces, way, own, record, closes=True)
    sweeper.map(lambda block: sweeper.run(attempt, block), batch.blocks)
    gains[:, batch.order] = own


def _follow(sweeper: Sweeper, paths: Paths, end: int, middle: int) -> None:
    """Extend the best path from the `middle` piece to the far side of the piece at `end`."""
    pieces, onwards = sweeper.schedule.pieces, end > middle
    row, stop = (int(pieces.row[piece] + onwards * (pieces.rows[piece] - 1)) for piece in (middle, end))
    while row != stop:
        stop_if_cancelled()
        target = row + max(-_ROWS_PER_FOLLOW, min(stop - row, _ROWS_PER_FOLLOW))
        follow(paths, sweeper.transitions.form(sweeper.number).width, row, target)
        row = target
