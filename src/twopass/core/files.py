"""The one way to read a text file, and the one way to write a file."""

import contextlib
import gzip
import os
import secrets
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from twopass.core.errors import InputError

FilePath = str | os.PathLike[str]
DEFAULT_ENCODING = "utf-8-sig"


def read_text(path: FilePath, encoding: str = DEFAULT_ENCODING) -> str:
    """The text of a file with any line endings, through gzip when its name ends in `.gz`."""
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    try:
        with opener(path, "rt", encoding=encoding) as file:
            return file.read()
    except UnicodeError as error:
        raise InputError(f"{path} is not {encoding} text ({error}); save it as UTF-8, or give its encoding") from None
    except (OSError, EOFError, LookupError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


@contextlib.contextmanager
def write_atomically(path: FilePath) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only once it is whole."""
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe must be written to, not replaced.
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".twopass-{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as file:
            yield file
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)
