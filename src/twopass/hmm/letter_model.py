"""An HMM that emits letters, read from JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twopass.chain import Chain, EmissionSource
from twopass.core.checks import Floats, floats, logs_of, unknown
from twopass.core.errors import InputError
from twopass.core.files import FilePath, read_text
from twopass.hmm.fasta import Record

_REQUIRED = ("alphabet", "start", "transitions", "emissions")
_OPTIONAL = ("states", "description")
_SUM_TOLERANCE = 1e-6
_NOT_A_LETTER = 255
# What each IUPAC code may stand for. T and U are one base.
_NUCLEOTIDE_CODES = {
    **{"T": "TU", "U": "TU", "R": "AG", "Y": "CTU", "S": "CG", "W": "ATU", "K": "GTU", "M": "AC"},
    **{"B": "CGTU", "D": "AGTU", "H": "ACTU", "V": "ACG", "N": "ACGTU"},
}


@dataclass(frozen=True)
class LetterModel:
    """Probabilities, as logs: `start` [K], `transitions` [from, to] and `emissions` [K, letters]."""

    states: list[str]
    alphabet: str
    start: Floats
    transitions: Floats
    emissions: Floats

    @classmethod
    def read(cls, path: FilePath) -> LetterModel:
        text = read_text(path)
        try:
            return cls._from_fields(json.loads(text, object_pairs_hook=_without_repeats))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: this is not JSON: {error.msg}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def _from_fields(cls, fields: Any) -> LetterModel:
        if not isinstance(fields, dict):
            raise InputError(f"a model is a JSON object with the keys {', '.join(_REQUIRED)}")
        for key in fields:
            if key not in _REQUIRED + _OPTIONAL:
                raise unknown("key", key, _REQUIRED + _OPTIONAL)
        for key in _REQUIRED:
            if key not in fields:
                raise InputError(f"the model has no {key!r}")
        letters, count = fields["alphabet"], floats("start", fields["start"]).size
        if not (_distinct_names(letters, str | list) and all(re.fullmatch("[!-~]", letter) for letter in letters)):
            raise InputError(f'alphabet must be distinct ASCII letters, such as "ACGT", not {letters!r}')
        states = fields.get("states", [str(state) for state in range(count)])
        if not _distinct_names(states, list) or len(states) != count:
            raise InputError(f"states must be {count} distinct names, one for each entry of start, not {states!r}")
        shapes = {"start": (count,), "transitions": (count, count), "emissions": (count, len(letters))}
        return cls(
            states, "".join(letters), *(_log_probabilities(key, fields[key], shape) for key, shape in shapes.items())
        )

    def chain(self, records: Sequence[Record]) -> Chain:
        """The records as one packed batch. An ambiguous base has the summed probability of what it may be."""
        meanings = {letter: letter for letter in self.alphabet}
        if set(self.alphabet.upper()) in (set("ACGT"), set("ACGU")):
            meanings = {code: bases + bases.lower() for code, bases in _NUCLEOTIDE_CODES.items()} | meanings
        columns = [[letter in meaning for letter in self.alphabet] for meaning in meanings.values()]
        table = np.column_stack([np.logaddexp.reduce(self.emissions[:, column], axis=1) for column in columns])
        codes = bytearray([_NOT_A_LETTER] * 256)
        for spelling in (str.swapcase, str):
            for code, letter in enumerate(meanings):
                codes[ord(spelling(letter))] = code
        symbols = np.frombuffer(b"".join(self._encode(record, codes) for record in records), np.uint8)
        lengths = [len(record.sequence) for record in records]
        return Chain(EmissionSource.lookup(table, symbols), self.transitions, self.start, lengths=lengths)

    def _encode(self, record: Record, codes: bytearray) -> bytes:
        # Outside ASCII, even the first byte of a letter has no code, so its offset is its position.
        encoded = record.sequence.encode().translate(codes)
        if (position := encoded.find(_NOT_A_LETTER)) >= 0:
            raise InputError(
                f"record {record.name!r} (from line {record.line}) has {record.sequence[position]!r} as letter "
                f"{position + 1}, and the model's alphabet is {self.alphabet}"
            )
        return encoded


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise InputError(f"the key {key!r} occurs twice")
        fields[key] = value
    return fields


def _distinct_names(names: Any, kind: Any) -> bool:
    if not isinstance(names, kind) or not all(isinstance(name, str) and name and name.isprintable() for name in names):
        return False
    return len(set(names)) == len(names)


def _log_probabilities(name: str, values: Any, shape: tuple[int, ...]) -> Floats:
    table = floats(name, values, shape)
    logs = logs_of(name, table)
    for row, total in enumerate(np.atleast_2d(table).sum(axis=1)):
        if abs(total - 1) > _SUM_TOLERANCE:
            raise InputError(f"{name}{f'[{row}]' if table.ndim == 2 else ''} adds up to {total:.9g}, not 1")
    return logs
