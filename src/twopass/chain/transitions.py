"""A chain's transitions, prepared once for each number type and direction."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from twopass.chain import layout as layouts
from twopass.chain.layout import Layout, Pattern
from twopass.chain.lifting import lift_shared_matrix
from twopass.chain.records import Matrix, Scores
from twopass.chain.scratch import aligned_table
from twopass.core.checks import Array, Floats, frozen
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory
from twopass.core.numbers import Number, Scaled

# Each is compiled separately, so nearby numbers of states share one.
_NARROW_TERMS = (2, 4, 6, 8, 10, 12, 16)
_DIAGONAL_LANES = 8
# A diagonal term costs about as much as this many dense ones of its width.
_DIAGONAL_COST = 3


class Form(NamedTuple):
    """A number type at the width that suits this matrix, with its layout and the padded length of a row."""

    number: Any
    layout: Layout
    width: int


class Transitions:
    """`logs` is [K, K], or one such matrix for each step."""

    def __init__(self, logs: Floats) -> None:
        self._logs, self.states, self._per_step = logs, logs.shape[-1], logs.ndim == 3
        self._forms: dict[Number, Form] = {}
        self._matrices: dict[tuple[Number, int, bool], Matrix] = {}

    @lazy
    def _diagonals(self) -> dict[int, Pattern] | None:
        """The diagonal pattern for each direction, if it is cheaper than the dense one."""
        lanes, states = _DIAGONAL_LANES, self.states
        allowed: Array = self._logs > -np.inf
        allowed = allowed.max(axis=0, initial=False) if self._per_step else allowed
        budget = states * layouts.padded(states, lanes) / _DIAGONAL_COST
        if states <= lanes or np.count_nonzero(allowed) > budget:
            return None
        patterns = {way: layouts.diagonal_pattern(allowed, lanes, way < 0) for way in (1, -1)}
        return patterns if max(len(pattern.slots) for pattern in patterns.values()) <= budget else None

    @lazy
    def is_one_way(self) -> bool:
        """Whether the later states of a shared matrix never lead back to the first few. Such a chain never forgets."""
        allowed = self._logs > -np.inf
        lowest_target = np.where(allowed.any(axis=1), allowed.argmax(axis=1), self.states)
        return bool((np.minimum.accumulate(lowest_target[::-1])[::-1] >= np.arange(self.states))[1:].any())

    @lazy
    def nanoseconds_per_row(self) -> float:
        """A rough cost of one scaled step. It sizes the blocks of work, and must not depend on the machine."""
        weights = self.states**2
        if self.form(Scaled()).layout.diagonal and self._diagonals:
            weights = _DIAGONAL_COST * len(self._diagonals[1].slots)
        return 3 + 0.5 * self.states + weights * (1.5 if self._per_step else 0.025)

    def form(self, number: Number) -> Form:
        if number not in self._forms:
            lanes = layouts.dense_lanes(self.states, number)
            narrow = next((terms for terms in _NARROW_TERMS if self.states <= terms <= lanes), 0)
            diagonal = not narrow and self._diagonals is not None
            lanes = _DIAGONAL_LANES if diagonal else lanes
            self._forms[number] = Form(
                number.with_lanes(lanes), Layout(narrow, diagonal, self._per_step), layouts.padded(self.states, lanes)
            )
        form = self._forms[number]
        return form._replace(number=replace(form.number, parameter=number.parameter)) if number.modular else form

    def scores(self, own_tangents: bool) -> Scores:
        """The flat logs; their tangents are the logs themselves, or zero."""
        logs = self._logs.reshape(-1)
        return Scores(logs, logs if own_tangents else frozen(np.zeros(len(logs))))

    def matrix(self, form: Form, way: int, scores: Scores) -> Matrix:
        """Lifted and kept if it is shared. With per-step transitions, new scratch for one thread."""
        number, layout, _ = form
        key = (number, way, scores.tangents is scores.logs)
        if key in self._matrices:
            return self._matrices[key]
        if layout.diagonal and self._diagonals:
            pattern = self._diagonals[way]
        else:
            require_memory(
                8 * (number.planes + 3) * self.states**2,
                f"a dense matrix of {self.states:,} states",
                "forbid unused transitions with -inf",
            )
            pattern = layouts.dense_pattern(self.states, number.lanes, way < 0)
        table = aligned_table(number.planes, len(pattern.slots))
        if layout.per_step:
            return Matrix(pattern, table, 0.0, False)
        shift, faint = lift_shared_matrix(number, pattern, scores, table)
        return self._matrices.setdefault(key, Matrix(pattern, table, shift, faint))
