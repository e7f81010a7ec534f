"""Compare twopass with its peers: check that they agree, then measure time and peak memory."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

_LEAST_RUNS = 3
_LEAST_SECONDS = 0.6


class Measurement(NamedTuple):
    seconds: float
    peak_bytes: float


@dataclass
class Row:
    """One job. Each contender is a call without arguments that does the whole job.

    `check(ours, theirs)` gets both results and raises unless they agree. A peer that lives in
    another process is a call that returns a `Remote`.
    """

    name: str
    ours: Callable[[], Any]
    peers: dict[str, Callable[[], Any]]
    check: Callable[[Any, Any], None]
    floor: float


class Remote(NamedTuple):
    """What a peer measured on itself, with `measure`, in its own process."""

    result: Any
    measurement: Measurement


def _resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _peak_bytes(job):
    """How far one run raises the resident set. Linux only."""
    if not Path("/proc/self/clear_refs").exists():
        return float("nan")
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident("VmRSS")
    result = job()
    peak = _resident("VmHWM")
    del result
    return max(peak - before, 0)


def measure(job):
    """The best time of several runs of a warm `job`, and the peak memory of one."""
    peak = _peak_bytes(job)
    times = []
    while len(times) < _LEAST_RUNS or sum(times) < _LEAST_SECONDS:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return Measurement(min(times), peak)


def compare(row):
    """Our measurement, and the name and measurement of the fastest peer."""
    ours = row.ours()
    peers = {}
    for name, job in row.peers.items():
        theirs = job()
        remote = isinstance(theirs, Remote)
        row.check(ours, theirs.result if remote else theirs)
        peers[name] = theirs.measurement if remote else measure(job)
    del ours, theirs
    fastest = min(peers, key=peers.get)
    return measure(row.ours), fastest, peers[fastest]
