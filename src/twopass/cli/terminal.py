"""What the commands share: messages, tables and the care of output files."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from twopass.core.errors import InputError

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of tables.")]


class CompileNotice(logging.Handler):
    """Says once that kernels are being compiled, so that the wait is explained."""

    said = False

    def emit(self, record: logging.LogRecord) -> None:
        if not self.said:
            self.said = True
            print("Compiling kernels for this machine. Later runs reuse them.", file=sys.stderr)


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a name from a file cannot drive the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def fail(message: str) -> NoReturn:
    print(f"twopass: error: {printable(message)}", file=sys.stderr)
    sys.exit(1)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table whose cells are plain text, never markup."""
    from rich import box  # Only commands that print tables pay for importing Rich.
    from rich.console import Console
    from rich.table import Column, Table

    headers = [Column(printable(column), overflow="fold") for column in columns]
    table = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(printable(title), style="bold", soft_wrap=True)
    console.print(table, "")


def check_outputs(inputs: Iterable[Path | None], outputs: Iterable[Path | None]) -> None:
    """Before any work, refuse an output that has no folder or would replace an input or another output."""
    taken = [path for path in inputs if path]
    for output in filter(None, outputs):
        if output.is_dir() or not output.parent.is_dir():
            raise InputError(f"cannot write {output}: {'it is a' if output.is_dir() else 'no such'} folder")
        for other in taken:
            linked = output.exists() and other.exists() and output.samefile(other)
            if linked or os.path.realpath(output) == os.path.realpath(other):
                raise InputError(f"writing {output} would overwrite {other}; choose another name")
        taken.append(output)
