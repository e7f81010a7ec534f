"""Working memory for the chain kernels."""

import threading

import numpy as np

from twopass.chain.records import GROUP, Scratch
from twopass.core.checks import Floats
from twopass.core.memory import CACHE_LINE, aligned_empty

_KEPT_ENTRIES = 2**22
_kept = threading.local()


def aligned_table(planes: int, entries: int) -> Floats:
    # An odd number of lines keeps planes and tables out of each other's cache sets.
    size = (entries // CACHE_LINE + 1 | 1) * CACHE_LINE
    return aligned_empty(planes * size).reshape(planes, size)


def scratch_for(planes: int, width: int, rows: int) -> Scratch:
    """Room for `rows` rows. Each thread keeps its last, because fresh memory costs more than a small query."""
    scratch = getattr(_kept, "scratch", None)
    if scratch is None or (len(scratch.forward), scratch.width, len(scratch.factors)) != (planes, width, rows):
        tables = aligned_table(3 * planes, (rows + 4) * width).reshape(3, planes, -1)
        weighted = aligned_table(planes, (GROUP + 1) * 2 * width)
        scratch = Scratch(width, *tables, weighted, np.empty(rows + 2 * GROUP), np.empty(rows), np.empty(GROUP + 1, np.int64))
        _kept.scratch = scratch if tables.size <= _KEPT_ENTRIES else None
    return scratch
