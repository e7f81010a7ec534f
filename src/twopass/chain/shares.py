"""The queries that take both passes: the marginals of states and of pairs."""

import numpy as np

from twopass.chain import forgetting
from twopass.chain.down import Pairs, down
from twopass.chain.records import Inputs, Scores, Scratch
from twopass.chain.schedule import Block
from twopass.chain.sweeper import Sweeper
from twopass.chain.transitions import Form
from twopass.core.checks import Floats, Ints
from twopass.core.memory import require_memory
from twopass.core.threads import spans

_MOST_PARTIAL_SUMS = 16


def shares(sweeper: Sweeper, marginals: Floats | None, pairs: Floats | None, each_step: bool) -> Floats:
    """Write the marginals of states, and of pairs at each step or summed. Returns each sequence's log total."""
    schedule, batch = sweeper.schedule, sweeper.schedule.everything
    gains, exits = np.empty(len(batch.pieces.row)), np.zeros((2, *sweeper.messages.shape))
    leaving, by_state = Scores(*exits.reshape(2, -1)), np.empty(0) if marginals is None else marginals.reshape(-1)
    summed = pairs is not None and not each_step

    def run(blocks: list[Block]) -> list[tuple[Ints, Floats]]:
        """Returns the summed pair marginals by term, with their places in the matrix."""
        by_term: dict[Form, tuple[Ints, Floats]] = {}

        def attempt(form: Form, inputs: Inputs, scratch: Scratch, start: int, stop: int) -> int:
            forward, backward = (sweeper.transitions.matrix(form, way, inputs.transitions) for way in (1, -1))
            wanted = None
            if pairs is not None:
                slots = forward.pattern.slots
                wanted = Pairs(pairs.reshape(-1), each_step, by_term.setdefault(form, (slots, np.zeros(len(slots))))[1])
            work = form.number, form.layout, inputs, forward, backward, scratch
            return down(*work, batch.pieces, start, stop, gains, leaving, by_state, wanted)

        for block in blocks:
            sweeper.run(attempt, block)
        return list(by_term.values()) if summed else []

    size = -(-len(batch.blocks) // _MOST_PARTIAL_SUMS) if summed else 1
    tasks = [batch.blocks[start:stop] for start, stop in spans(len(batch.blocks), size)]
    require_memory(8 * summed * len(tasks) * sweeper.model.states**2, "summing these transitions", "use fewer states")
    if schedule.warm_up:
        forgetting.guess_messages(sweeper)
    elif schedule.long:
        sweeper.in_turn(schedule.both_ways)
    results = sweeper.map(run, tasks)
    if schedule.warm_up:
        stale = forgetting.repair_messages(sweeper, exits[0])[batch.order]
        again = [index for index, task in enumerate(tasks) if stale[task[0].start : task[-1].stop].any()]
        for index, result in zip(again, sweeper.map(run, [tasks[index] for index in again]), strict=True):
            results[index] = result
    for slots, sums in (part for result in results for part in result):
        assert pairs is not None
        pairs += np.bincount(slots + 1, sums, pairs.size + 1)[1:].reshape(pairs.shape)
    by_piece = np.empty_like(gains)
    by_piece[batch.order] = gains
    return schedule.by_sequence(by_piece)
