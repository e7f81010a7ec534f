"""Working memory for the chain kernels."""

import numpy as np

from twopass.chain.records import GROUP, Scratch
from twopass.core.checks import Floats
from twopass.core.memory import CACHE_LINE, aligned_empty, borrowed


def whole_lines(entries: int) -> int:
    # An odd number of cache lines keeps planes and tables out of each other's cache sets.
    return (entries // CACHE_LINE + 1 | 1) * CACHE_LINE


def aligned_table(planes: int, entries: int) -> Floats:
    return aligned_empty(planes * whole_lines(entries)).reshape(planes, -1)


def scratch_for(planes: int, width: int, rows: int) -> Scratch:
    """This thread's room for `rows` rows, good for one call of a kernel."""
    size, extra = whole_lines((rows + 4) * width), (GROUP + 1) * 2 * width
    memory = borrowed("chain", planes * (3 * size + extra) + 2 * (rows + GROUP))
    tables, rest = memory[: 3 * planes * size].reshape(3, planes, size), memory[3 * planes * size :]
    weighted, by_row = rest[: planes * extra].reshape(planes, extra), rest[planes * extra :]
    return Scratch(
        width, tables[0], tables[1], tables[2], weighted, by_row[rows:], by_row[:rows], np.empty(GROUP + 1, np.int64)
    )
