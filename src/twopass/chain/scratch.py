"""Working memory for the chain kernels."""

import threading

import numpy as np

from twopass.chain.records import GROUP, Scratch
from twopass.core.checks import Floats
from twopass.core.memory import CACHE_LINE, aligned_empty

_KEPT_ENTRIES = 2**22
_kept = threading.local()


def _whole_lines(entries: int) -> int:
    # An odd number of cache lines keeps planes and tables out of each other's cache sets.
    return (entries // CACHE_LINE + 1 | 1) * CACHE_LINE


def aligned_table(planes: int, entries: int) -> Floats:
    return aligned_empty(planes * _whole_lines(entries)).reshape(planes, -1)


def scratch_for(planes: int, width: int, rows: int) -> Scratch:
    """Room for `rows` rows. Each thread keeps its memory, because fresh pages cost more than the sweeps."""
    scratch, memory = getattr(_kept, "last", (None, ()))
    if scratch is None or (len(scratch.forward), scratch.width, len(scratch.factors)) != (planes, width, rows):
        size = 3 * planes * _whole_lines((rows + 4) * width)
        memory = memory if len(memory) >= size else aligned_empty(size)
        emissions, forward, backward = memory[:size].reshape(3, planes, -1)
        weighted, starts = aligned_table(planes, (GROUP + 1) * 2 * width), np.empty(GROUP + 1, np.int64)
        scratch = Scratch(width, emissions, forward, backward, weighted, np.empty(rows + 2 * GROUP), np.empty(rows), starts)
        if size <= _KEPT_ENTRIES:
            _kept.last = scratch, memory
    return scratch
