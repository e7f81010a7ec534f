"""Working memory for the chain kernels."""

import threading

import numpy as np

from twopass.chain.records import GROUP, Scratch
from twopass.core.checks import Floats

_LINE = 8
_KEPT_ENTRIES = 2**22
_kept = threading.local()


def _aligned(size: int) -> Floats:
    """Uninitialised floats that begin on a cache line, since a vector across two lines loads slowly."""
    buffer = np.empty(size + _LINE)
    skip = -buffer.ctypes.data // 8 % _LINE
    return buffer[skip : skip + size]


def aligned_table(planes: int, entries: int) -> Floats:
    # An odd number of lines keeps planes and tables out of each other's cache sets.
    size = (entries // _LINE + 1 | 1) * _LINE
    return _aligned(planes * size).reshape(planes, size)


def scratch_for(planes: int, width: int, rows: int) -> Scratch:
    """Room for `rows` rows. Each thread keeps its last, because fresh memory costs more than a small query."""
    scratch = getattr(_kept, "scratch", None)
    if scratch is None or (len(scratch.forward), scratch.width, len(scratch.factors)) != (planes, width, rows):
        tables = aligned_table(3 * planes, (rows + 4) * width).reshape(3, planes, -1)
        weighted = aligned_table(planes, (GROUP + 1) * 2 * width)
        scratch = Scratch(width, *tables, weighted, np.empty(rows + 2 * GROUP), np.empty(rows), np.empty(GROUP + 1, np.int64))
        _kept.scratch = scratch if tables.size <= _KEPT_ENTRIES else None
    return scratch
