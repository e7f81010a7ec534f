"""Allocating, and refusing a job that would not fit before it does."""

import math
import os
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twopass.core.errors import InputError, TooLargeError

# In floats.
CACHE_LINE = 8

_MOST_KEPT = 2**22
_kept = threading.local()
_ALWAYS_FITS = 2**24
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def aligned_empty(size: int) -> NDArray[np.float64]:
    """Uninitialised floats that begin on a cache line, since a vector across two lines loads slowly."""
    buffer = np.empty(size + CACHE_LINE)
    skip = -buffer.ctypes.data // 8 % CACHE_LINE
    return buffer[skip : skip + size]


def borrowed(purpose: str, size: int) -> NDArray[np.float64]:
    """`aligned_empty`, from memory that this thread keeps: fresh pages can cost more than the work done in them.

    The result is only good until this thread borrows for the same `purpose` again.
    """
    memory = getattr(_kept, purpose, None)
    if memory is None or len(memory) < size:
        memory = aligned_empty(size)
        if size <= _MOST_KEPT:
            setattr(_kept, purpose, memory)
    return memory[:size]


def memory_limit() -> float:
    """The bytes that one job may take: `TWOPASS_MEMORY_GB`, else what the machine has available."""
    if text := os.environ.get("TWOPASS_MEMORY_GB"):
        try:
            gigabytes = float(text)
        except ValueError:
            gigabytes = math.nan
        if not gigabytes > 0:
            raise InputError(f"TWOPASS_MEMORY_GB must be a positive number, not {text!r}")
        return gigabytes * 1e9
    import psutil  # Slow to import, and small jobs never get here.

    caps = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    return min([psutil.virtual_memory().available, *(int(cap) for cap in caps if cap.isdecimal())])


def require_memory(size: float, job: str, way_out: str) -> None:
    """Raise `TooLargeError` unless `size` bytes fit. `job` names what needs them."""
    if size > _ALWAYS_FITS and size > (limit := memory_limit()):
        raise TooLargeError(f"{job} needs about {_gigabytes(size)}, and the limit is {_gigabytes(limit)}; {way_out}")


def _gigabytes(size: float) -> str:
    # Decimal, because an exact table size can exceed the largest float.
    return f"{Decimal(size if isinstance(size, int) else float(size)) / 10**9:.3g} GB"
