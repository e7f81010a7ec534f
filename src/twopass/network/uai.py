"""The UAI competition's model and evidence files."""

import decimal
import itertools
import math
import re

import numpy as np

from twopass.core.checks import Floats
from twopass.core.errors import InputError
from twopass.core.files import FilePath, read_text

_MOST_AXES = 52
_WIDE = decimal.Context(prec=20, Emin=decimal.MIN_EMIN, Emax=decimal.MAX_EMAX, traps=[])


class _Words:
    """A file's words, read in turn. Line breaks mean nothing in these formats, except to an error message."""

    def __init__(self, path: FilePath, encoding: str) -> None:
        self._path, self._text = path, read_text(path, encoding)
        self.words, self.at = self._text.split(), 0

    def error(self, problem: str, at: int) -> InputError:
        word = next(itertools.islice(re.finditer(r"\S+", self._text), at, None), None)
        line = self._text.count("\n", 0, word.start() if word else len(self._text.rstrip())) + 1
        return InputError(f"{self._path}, line {line}: {problem}")

    def expected(self, what: str, at: int) -> InputError:
        found = repr(self.words[at][:40]) if at < len(self.words) else "the end of the file"
        return self.error(f"expected {what}, found {found}", at)

    def integer(self, what: str, low: int = 0, high: float = math.inf) -> int:
        word = self.words[self.at] if self.at < len(self.words) else ""
        if not (word.isdecimal() and len(word) < 20 and low <= int(word) <= high):
            limits = f"{low}" if low == high else f"at least {low}" if high == math.inf else f"{low} to {high}"
            raise self.expected(f"{what} ({limits})", self.at)
        self.at += 1
        return int(word)

    def log_weights(self, what: str, count: int) -> Floats:
        words = self.words[self.at : self.at + count]
        try:
            with np.errstate(all="ignore"):
                logs = np.log(np.array(words, np.float64))
        except ValueError:
            logs = np.full(len(words), np.nan)
        # Decimals take what a float cannot: a weight of 1e-400 is not zero.
        for index in np.flatnonzero(~(abs(logs) < 700)).tolist():
            if words[index] != "0":
                logs[index] = _WIDE.ln(_WIDE.create_decimal(words[index]))
                if not logs[index] < math.inf:
                    raise self.expected(f"{what} (a number, not negative)", self.at + index)
        if len(words) < count:
            raise self.expected(what, len(self.words))
        self.at += count
        return logs

    def finish(self) -> None:
        if self.at < len(self.words):
            raise self.expected("the end of the file", self.at)


def read_model(path: FilePath, encoding: str) -> tuple[list[int], list[tuple[tuple[int, ...], Floats]]]:
    """Domain sizes, and each factor's scope and log table. The last variable of a scope runs fastest."""
    words = _Words(path, encoding)
    if not words.words or words.words[0].upper() not in ("MARKOV", "BAYES"):
        raise words.expected("MARKOV or BAYES, which begins a UAI model", 0)
    words.at = 1
    sizes = [
        words.integer(f"the size of variable {index}", 1) for index in range(words.integer("the number of variables"))
    ]
    scopes = []
    for index in range(words.integer("the number of factors")):
        arity = words.integer(f"the number of variables in factor {index}", 0, _MOST_AXES)
        scopes.append(tuple(words.integer(f"a variable of factor {index}", 0, len(sizes) - 1) for _ in range(arity)))
    factors = []
    for index, scope in enumerate(scopes):
        shape = [sizes[variable] for variable in scope]
        count = words.integer(f"the size of factor {index}'s table", math.prod(shape), math.prod(shape))
        factors.append((scope, words.log_weights(f"a weight of factor {index}", count).reshape(shape)))
    words.finish()
    return sizes, factors


def read_evidence(path: FilePath, sizes: list[int], encoding: str) -> dict[int, int]:
    """Each observed variable's value. Files from before 2014 begin with the number of cases, which must be 1."""
    words = _Words(path, encoding)
    # A file cut short also has an even number of words, but then its counts do not add up.
    if len(words.words) % 2 == 0 and words.words[:2] == ["1", str(len(words.words) // 2 - 1)]:
        words.at = 1
    observed: dict[int, int] = {}
    for _ in range(words.integer("the number of observed variables")):
        variable = words.integer("a variable", 0, len(sizes) - 1)
        value = words.integer(f"a value of variable {variable}", 0, sizes[variable] - 1)
        if observed.setdefault(variable, value) != value:
            raise words.error(f"variable {variable} is observed with two values", words.at - 1)
    words.finish()
    return observed
