"""The one place that compiles: kernel decorators and their disk cache."""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import overload

from twopass.core.files import write_atomically

Function = TypeVar("Function", bound=Callable[..., Any])

# Casts for kernels. Numba tests a signed index for wrapping around, and an unsigned one it does not.
signed: Callable[[Any], int] = np.int64  # type: ignore[assignment]
unsigned: Callable[[Any], int] = np.uint64  # type: ignore[assignment]

logger = logging.getLogger("twopass")

_SOURCE_ROOT = Path(__file__).parent.parent
# Kernels allocate nothing, so callers can check memory first and loops carry no reference counting.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, without the GIL, and keep the result on disk.

    A kernel cannot allocate or return arrays. Each combination of dtypes, layouts and
    writability compiles anew, so normalise arrays at the boundary (`checks.frozen`).
    """
    dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
    dispatcher._cache = _DiskCache(function)
    return dispatcher


def helper(function: Function) -> Function:
    """Let kernels call `function`, inlined."""
    overload(function, jit_options={**_HELPER_OPTIONS, "forceinline": True}, strict=False)(lambda *_: function)
    return function


def subroutine(function: Function) -> Function:
    """Let kernels call `function`, as a real call: for code that is large or rarely runs."""
    overload(function, jit_options=_HELPER_OPTIONS, strict=False)(lambda *_: function)
    return function


def specialised(choose: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
    """A subroutine whose body depends on its first argument. Only the chosen body is compiled.

    `choose` gets that argument if it is a `Static`, its class if it is a named tuple, and otherwise `None`.
    """

    def body(first: Any, *_: Any) -> Callable[..., Any]:
        return choose(getattr(first, "value", getattr(first, "instance_class", None)))

    overload(choose, jit_options=_HELPER_OPTIONS, strict=False)(lambda *types: body(*types))
    return choose


def cache_folder() -> Path:
    """Where compiled kernels are kept."""
    return Path(os.environ.get("TWOPASS_CACHE_DIR") or platformdirs.user_cache_dir("twopass"))


@functools.cache
def _package_source(package: str) -> bytes:
    return b"".join(path.read_bytes() for path in sorted((_SOURCE_ROOT / package).rglob("*.py")))


@functools.cache
def _source_digest(package: str) -> bytes:
    """Hash `package` and every twopass package that it reaches, since kernels inline their helpers."""
    packages = [package]
    for name in packages:
        imported = {match.decode() for match in re.findall(rb"from twopass\.(\w+)", _package_source(name))}
        packages += sorted(imported - set(packages))
    return hashlib.sha256(b"".join(map(_package_source, packages))).digest()


class _DiskCache(NullCache):
    """One file per specialisation, so that processes compiling at once cannot mix up their code.

    A file starts with a checksum of the sources and its own content. A stale, damaged or
    unwritable cache costs a compilation and nothing else.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._sources = _source_digest(self._name.split(".")[1])

    def _path(self, signature: Any, context: Any) -> Path:
        machine = context.codegen().magic_tuple()
        key = repr((signature, machine, numba.__version__, numba.config.BOUNDSCHECK, sys.version, _SOURCE_ROOT))
        return cache_folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"

    def _checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._sources + payload).digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        with contextlib.suppress(OSError):
            content = self._path(signature, context).read_bytes()
            if content[:32] == self._checksum(content[32:]):
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(content[32:]))
        logger.info("compiling %s", self._name)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        with contextlib.suppress(OSError):
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            with write_atomically(self._path(signature, result.target_context)) as file:
                file.write(self._checksum(payload) + payload)


if hasattr(os, "register_at_fork"):
    # A child forked while another thread compiles would inherit a lock that nobody releases.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
