"""The one thread pool. Kernels release the GIL, so plain threads use every core."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from twopass.core.checks import whole_number
from twopass.core.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 256
_requested: int | None = None
_pool: ThreadPoolExecutor
_current = threading.local()


def get_num_threads() -> int:
    """How many threads one call may use: as set, else `TWOPASS_NUM_THREADS`, else every usable core."""
    if _requested is not None:
        return _requested
    if text := os.environ.get("TWOPASS_NUM_THREADS"):
        if not text.isdecimal() or int(text) < 1:
            raise InputError(f"TWOPASS_NUM_THREADS must be a whole number of at least 1, not {text!r}")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def set_num_threads(count: int | None) -> None:
    """Limit the threads that one call may use; `None` restores the default. No result depends on it."""
    global _requested
    _requested = None if count is None else whole_number("count", count, least=1)


def parallel_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[function(item) for item in items]`, shared between the caller and the pool.

    A single item, and a call from inside another, run inline. An error or Ctrl-C stops the
    job after the items in progress, so keep each short or call `stop_if_cancelled` in it.
    """
    if len(items) < 2 or getattr(_current, "failures", None) is not None:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    failures: list[BaseException] = []
    waiting = iter(range(len(items)))

    def work() -> None:
        try:
            _current.failures = failures
            for index in waiting:
                stop_if_cancelled()
                results[index] = function(items[index])
        except BaseException as error:
            failures.append(error)
        finally:
            _current.failures = None

    workers = [_pool.submit(work) for _ in range(min(len(items), get_num_threads()) - 1)]
    try:
        work()
        for worker in workers:
            if not worker.cancel():
                worker.result()
    except BaseException as error:
        failures.append(error)
    if failures:
        raise failures[0]
    return results


def stop_if_cancelled() -> None:
    """Leave a long item of `parallel_map` once its job has failed or been interrupted."""
    if getattr(_current, "failures", None):
        raise CancelledError


def spans(total: int, size: int) -> list[tuple[int, int]]:
    """Cut `range(total)` into (start, stop) pairs of at most `size`."""
    size = max(size, 1)
    return [(start, min(start + size, total)) for start in range(0, total, size)]


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="twopass")


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)
