"""Reading FASTA files."""

import re
from typing import NamedTuple

from twopass.core.errors import InputError
from twopass.core.files import DEFAULT_ENCODING, FilePath, read_text


class Record(NamedTuple):
    """`name` is the first word of the header, which is on `line`."""

    name: str
    sequence: str
    line: int


def read_fasta(path: FilePath, encoding: str = DEFAULT_ENCODING) -> list[Record]:
    """Every record. White space within a sequence, and comment lines that begin with `;`, are ignored."""
    preamble, *entries = re.split(r"\n[ \t\ufeff]*>", re.sub(r"\n;.*", "\n", "\n" + read_text(path, encoding)))
    if preamble.strip() or not entries:
        line = preamble.count("\n", 0, len(preamble) - len(preamble.lstrip()))
        raise InputError(f"{path}, line {line}: expected a FASTA header, which begins with '>'")
    records: dict[str, Record] = {}
    line = preamble.count("\n") + 1
    for entry in entries:
        header, _, body = entry.partition("\n")
        if not header.split():
            raise InputError(f"{path}, line {line}: the header has no name")
        if (name := header.split()[0]) in records:
            raise InputError(f"{path}, line {line}: the name {name!r} is already used on line {records[name].line}")
        records[name] = Record(name, "".join(body.split()), line)
        line += entry.count("\n") + 1
    return list(records.values())
