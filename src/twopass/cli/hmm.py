"""`twopass hmm`."""

import itertools
import json
from pathlib import Path
from typing import Annotated

import typer

from twopass.cli.terminal import AsJson, check_outputs, print_table
from twopass.core.errors import InputError
from twopass.core.files import DEFAULT_ENCODING
from twopass.hmm import decoding
from twopass.hmm.fasta import read_fasta
from twopass.hmm.letter_model import LetterModel

_ROWS_SHOWN = 50

app = typer.Typer(no_args_is_help=True, help="Hidden Markov models.")


@app.command()
def decode(
    fasta: Annotated[Path, typer.Argument(help="Sequences in FASTA, plain or .gz.")],
    model: Annotated[Path, typer.Option("--model", "-m", help="JSON with alphabet, start, transitions and emissions.")],
    segments: Annotated[Path | None, typer.Option(help="Write the most probable segmentation here, as BED.")] = None,
    posteriors: Annotated[
        Path | None, typer.Option(help="Write each position's state probabilities here, as CSV.")
    ] = None,
    as_json: AsJson = False,
    encoding: Annotated[str, typer.Option(help="Text encoding of the FASTA file.")] = DEFAULT_ENCODING,
) -> None:
    """Segment sequences by their most probable hidden states, with posteriors."""
    check_outputs([fasta, model], [segments, posteriors])
    hmm, records = LetterModel.read(model), read_fasta(fasta, encoding)
    try:
        results = decoding.decode(hmm, records)
    except InputError as error:
        raise InputError(f"{fasta}: {error}") from None
    if segments:
        decoding.write_segments(segments, results)
    if posteriors:
        decoding.write_posteriors(posteriors, results, hmm.states)
    if as_json:
        print(json.dumps({"records": [_fields(result) for result in results]}))
    else:
        _print_results(results)


def _fields(result: decoding.Decoded) -> dict[str, object]:
    return {
        "name": result.name,
        "length": len(result.posteriors),
        "log_likelihood": result.log_likelihood,
        "best_score": result.best_score,
        "segments": [segment._asdict() for segment in result.segments],
    }


def _print_results(results: list[decoding.Decoded]) -> None:
    def title(what: str, count: int) -> str:
        return what if count <= _ROWS_SHOWN else f"{what}: the first {_ROWS_SHOWN} of {count:,} (--json gives all)"

    print_table(
        title("Records", len(results)),
        ["record", "length", "log likelihood", "best path's log probability"],
        (
            [r.name, f"{len(r.posteriors)}", f"{r.log_likelihood:.6f}", f"{r.best_score:.6f}"]
            for r in results[:_ROWS_SHOWN]
        ),
    )
    rows = ([r.name, f"{s.start}", f"{s.end}", s.state, f"{s.posterior:.3f}"] for r in results for s in r.segments)
    print_table(
        title("Segments", sum(len(result.segments) for result in results)),
        ["record", "start", "end", "state", "mean posterior"],
        itertools.islice(rows, _ROWS_SHOWN),
    )
