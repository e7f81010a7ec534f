"""The `twopass` command."""

import io
import logging
import sys
from importlib import metadata
from typing import Annotated

import typer

from twopass.cli import hmm, image_filter, infer
from twopass.cli.terminal import CompileNotice, fail
from twopass.core.errors import TwopassError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(hmm.app, name="hmm")
app.command("infer")(infer.infer)
app.command("filter")(image_filter.filter_image)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"twopass {metadata.version('twopass')}")
        raise typer.Exit


@app.callback()
def _twopass(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Exact inference by dynamic programming."""


def main() -> None:
    """Run the command. A user's mistake ends in one message and exit status 1."""
    logger = logging.getLogger("twopass")
    logger.setLevel(logging.INFO)
    logger.addHandler(CompileNotice())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="twopass")
    except TwopassError as error:
        fail(str(error))
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
