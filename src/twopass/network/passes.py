"""Running the network kernels: one pass up, and everything that can be read from it."""

import math

import numpy as np

from twopass.core.checks import Array, Floats, Ints
from twopass.core.distribution import Total
from twopass.core.memory import require_memory
from twopass.core.numbers import Number, Scaled, Wide
from twopass.core.tables import lifted, logs_in
from twopass.core.threads import parallel_map, spans
from twopass.network import kernels
from twopass.network.plan import WAY_OUT, Plan
from twopass.network.tiles import LANES

_DRAWS_PER_CALL = 2**19
_CACHED_ROWS = 2**10


class Messages:
    """Every table of a plan for these leaf `logs`. Where scaled numbers could lose range, `number` is `Wide`."""

    def __init__(self, plan: Plan, number: Number, logs: Floats, tangents: Floats | None = None) -> None:
        self._plan, self._program = plan, plan.program
        # Each leaf's largest score is taken out, so that it costs the others no digits.
        offsets = plan.leaves.offsets
        tops = np.maximum.reduceat(logs, offsets[:-1])
        tops[tops == -np.inf] = 0.0
        with np.errstate(over="ignore"):
            logs, self._offset = logs - np.repeat(tops, np.diff(offsets)), float(tops.sum())
        self._log_scale = 0.0
        if not (number == Scaled() and self._sum_scaled(logs)):
            self._sum(Wide(dual=number.dual) if number.guarded else number, logs, tangents, np.empty(0), np.empty(0))

    def _sum_scaled(self, logs: Floats) -> bool:
        lowest = np.exp(np.minimum.reduceat(np.where(logs > -np.inf, logs, 0.0), self._plan.leaves.offsets[:-1]))
        if not self._sum(Scaled(), logs, None, np.ones(len(lowest)), lowest):
            return False
        self._log_scale = -float(np.log(self._tables.scales[len(lowest) : -1]).sum())
        return True

    def _sum(self, number: Number, logs: Floats, tangents: Floats | None, scales: Floats, lowest: Floats) -> bool:
        self.number = number
        bounds = np.full((2, len(self._program.offsets) - 1), np.inf)
        bounds[:, : len(scales)] = scales, lowest
        self._tables = kernels.Tables(self._allocate(number), *bounds)
        self._tables.values[:, : len(logs)] = lifted(number, logs, tangents)
        return all(
            kernels.up(number.with_lanes(LANES), self._program, self._tables, *call) for call in self._plan.calls
        )

    def _allocate(self, number: Number) -> Floats:
        entries = int(self._program.offsets[-1])
        require_memory(8 * number.planes * entries, f"this network, with {entries:,} table entries,", WAY_OUT)
        return np.zeros((number.planes, entries))

    @property
    def total(self) -> Total:
        logs, tangents = logs_in(self.number, self._tables.values[:, -1:].copy())
        return Total(
            -math.inf if self._plan.dead_cluster else logs.item() + self._log_scale, tangents.item(), self._offset
        )

    def leaf_shares(self) -> Floats:
        """The probability of each leaf entry; on dual numbers, its derivative."""
        assert isinstance(self.number, Scaled)
        shares = self._allocate(self.number.plain)
        shares[0, -1] = 1.0
        for call in reversed(self._plan.calls):
            kernels.down(self.number.with_lanes(LANES), self._program, self._tables, shares, *call)
        return shares[-1, : self._plan.leaves.offsets[-1]].copy()

    def first_dead_table(self) -> int:
        """In max numbers, the first table that is zero throughout."""
        return int(np.argmin(np.maximum.reduceat(self._tables.values[0], self._program.offsets[:-1]) > -np.inf))

    def traceback(self, forced: Ints, with_scores: bool = False) -> tuple[Ints, Floats, Ints]:
        """In max numbers: the choices, what each slot offered if asked for, and the free variables' positions."""
        shapes = self._program.shapes
        choices, entries = np.empty(len(shapes), np.int64), np.zeros(len(self._program.offsets), np.int64)
        choices[: len(forced)] = forced
        shape = (len(shapes) * with_scores, int(shapes[:, 0].max()))
        require_memory(32 * math.prod(shape), "ranking these assignments", "use best() or sample()")
        scores = np.full(shape, -np.inf)
        kernels.traceback(self.number, self._program, self._tables, len(forced), choices, scores, entries)
        return choices, scores, entries[: len(self._plan.leaves.free)]

    def sample(self, key: int, positions: Array) -> None:
        """Fill the free variables' rows of `positions` [variables, n]."""
        assert isinstance(self.number, Scaled)
        number, free, shapes = self.number, self._plan.leaves.free, self._program.shapes
        kept = len(free) + len(shapes)
        wanted = np.full(len(self._program.offsets) - 1, -1)
        wanted[: len(free)], wanted[-len(shapes) :] = range(len(free)), range(len(free), kept)

        def run(span: tuple[int, int]) -> None:
            start, stop = span
            entries = np.zeros((kept, stop - start), np.uint32)
            cached = min(_CACHED_ROWS, 1 << (stop - start).bit_length())
            scratch = (
                np.empty(cached * shapes[:, 0].max()),
                np.empty(cached, np.int64),
                np.empty((2, stop - start), np.int64),
            )
            kernels.sample(number, self._program, self._tables, key, start, wanted, entries, scratch)
            positions[free, start:stop] = entries[: len(free)]

        parallel_map(run, spans(positions.shape[1], min(max(_DRAWS_PER_CALL // kept, 16), 2**12)))
