"""What the chain kernels are given. All arrays of scores are flat."""

from typing import NamedTuple

from twopass.chain.layout import Pattern
from twopass.core.checks import Floats, Ints

# The most pieces that take their steps together, sharing each load of the matrix.
GROUP = 8
# Rows of the messages. From FIRST_CUT on, each cut has its forward message and then its backward one.
START, END, UNIFORM, FIRST_CUT = range(4)


class Pieces(NamedTuple):
    """Short chains, each a whole sequence or a part of one. Parts overlap by one row.

    A piece covers `rows` rows from `row` on, writes results for the first `owned` of them, and takes its
    transitions from `step` on. `left` and `right` are its start and end weights, as rows of the messages.
    """

    row: Ints
    rows: Ints
    owned: Ints
    step: Ints
    left: Ints
    right: Ints


class Scores(NamedTuple):
    """Log weights and, for dual numbers, their derivatives. Without those, `tangents` is just `logs` again."""

    logs: Floats
    tangents: Floats


class Inputs(NamedTuple):
    """`emissions` begins at row `origin`. `messages` are rows of K, and kernels write the inner ones."""

    states: int
    origin: int
    emissions: Scores
    transitions: Scores
    messages: Scores


class Matrix(NamedTuple):
    """The transitions for one direction, in the number type and less `shift`. Per step, `table` is scratch."""

    pattern: Pattern
    table: Floats
    shift: float
    faint: bool


class Scratch(NamedTuple):
    """Tables for one group of pieces, whose rows are `width` wide; piece r begins at row `starts[r]`.

    `shifts[row]` is the log scale taken out at that row, and `factors[row]` what its message was rescaled by.
    """

    width: int
    emissions: Floats
    forward: Floats
    backward: Floats
    weighted: Floats
    shifts: Floats
    factors: Floats
    starts: Ints
