"""The most probable segmentation of each record, and the files that report it."""

import csv
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from twopass.core.checks import Floats, Ints
from twopass.core.errors import InfeasibleError
from twopass.core.files import FilePath, write_atomically
from twopass.core.threads import spans
from twopass.hmm.fasta import Record
from twopass.hmm.letter_model import LetterModel

_ROWS_PER_WRITE = 2**14


class Segment(NamedTuple):
    """A run of one state, counted from 0 and without its end, and that state's mean posterior over it."""

    start: int
    end: int
    state: str
    posterior: float


class Decoded(NamedTuple):
    name: str
    log_likelihood: float
    best_score: float
    segments: list[Segment]
    posteriors: Floats


def decode(model: LetterModel, records: Sequence[Record]) -> list[Decoded]:
    chain = model.chain(records)
    totals = chain.log_partition().tolist()
    if -math.inf in totals:
        index = totals.index(-math.inf)
        try:
            chain[index].best()
        except InfeasibleError as error:
            raise InfeasibleError(f"record {records[index].name!r}: {error}, counting from 0") from None
    (paths, scores), posteriors = chain.best(), chain.marginals()
    stops = chain.lengths.cumsum().tolist()
    parts = map(slice, [0, *stops], stops)
    return [
        Decoded(record.name, total, score, _segments(paths[part], posteriors[part], model.states), posteriors[part])
        for record, total, score, part in zip(records, totals, scores.tolist(), parts, strict=True)
    ]


def _segments(path: Ints, posteriors: Floats, states: list[str]) -> list[Segment]:
    starts = np.flatnonzero(np.diff(path, prepend=-1))
    ends = np.append(starts, len(path))[1:]
    means = np.add.reduceat(posteriors[np.arange(len(path)), path], starts) / (ends - starts)
    return list(map(Segment, starts.tolist(), ends.tolist(), [states[state] for state in path[starts]], means.tolist()))


def write_segments(path: FilePath, results: Sequence[Decoded]) -> None:
    """BED: record, start, end and state."""
    with write_atomically(path) as file:
        for result in results:
            file.writelines(
                f"{result.name}\t{start}\t{end}\t{state}\n".encode() for start, end, state, _ in result.segments
            )


def write_posteriors(path: FilePath, results: Sequence[Decoded], states: list[str]) -> None:
    """CSV: record, position from 0, and the probability of each state."""
    with write_atomically(path) as file:
        file.write(f"{_csv_text(['record', 'position', *states])}\n".encode())
        for result in results:
            line = _csv_text([result.name]).replace("%", "%%") + ",%d" + ",%.9g" * len(states) + "\n"
            for start, stop in spans(len(result.posteriors), _ROWS_PER_WRITE):
                numbers = np.column_stack([np.arange(start, stop), result.posteriors[start:stop]])
                file.write((line * (stop - start) % tuple(numbers.ravel().tolist())).encode())


def _csv_text(cells: list[str]) -> str:
    """Names as CSV. An apostrophe keeps a spreadsheet from running one as a formula."""
    text = io.StringIO()
    safe = ["'" + cell if cell.lstrip().startswith(tuple("=+-@")) else cell for cell in cells]
    csv.writer(text, lineterminator="").writerow(safe)
    return text.getvalue()
