"""Moving whole arrays between logs and a number type."""

import numpy as np

from twopass.core.checks import Floats, frozen
from twopass.core.compile import kernel
from twopass.core.numbers import Number


def lifted(number: Number, logs: Floats, tangents: Floats | None = None) -> Floats:
    """A table of the weights exp(logs). On dual numbers `tangents` are the logs' derivatives."""
    table = number.table(len(logs))
    _lift(number, frozen(logs), frozen(logs if tangents is None else tangents), table)
    return table


def logs_in(number: Number, table: Floats) -> tuple[Floats, Floats]:
    """The log of each entry, and the derivative of that log."""
    logs, tangents = np.empty((2, table.shape[1]))
    _lower(number, table, logs, tangents)
    return logs, tangents


@kernel
def _lift(number: Number, logs: Floats, tangents: Floats, table: Floats) -> None:
    for index in range(len(logs)):
        number.store(table, index, number.from_log(logs[index], tangents[index]))


@kernel
def _lower(number: Number, table: Floats, logs: Floats, tangents: Floats) -> None:
    for index in range(len(logs)):
        value = number.load(table, index)
        logs[index] = number.to_log(value)
        tangents[index] = number.tangent(value)
