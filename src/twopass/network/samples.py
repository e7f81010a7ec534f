"""Assignments drawn from a network."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from twopass.core.checks import Array, Floats, Ints
from twopass.core.lazy import lazy
from twopass.core.memory import require_memory
from twopass.network.model import Model, Variable, find


class Samples(Sequence[Any]):
    """A sequence of assignments, each a dict from names to values, stored compactly."""

    def __init__(self, model: Model, positions: Array) -> None:
        self._model, self._positions = model, positions

    def __len__(self) -> int:
        return self._positions.shape[1]

    def __getitem__(self, index: Any) -> Any:
        chosen = self._positions[:, index]
        return Samples(self._model, chosen) if chosen.ndim == 2 else self._model.assignment(chosen.tolist())

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return (self._model.assignment(column.tolist()) for column in self._positions.T)

    def __repr__(self) -> str:
        return f"<{len(self)} samples of {len(self._positions)} variables>"

    @lazy
    def indices(self) -> Ints:
        """[samples, variables]: each value's position in its domain."""
        require_memory(8 * self._positions.size, "the indices of these samples", "take a slice of them first")
        return self._positions.T.astype(np.int64, order="C")

    @lazy
    def features(self) -> dict[Any, Floats]:
        """For each feature, its value in every sample."""
        return dict(zip(self._model.features, self._model.feature_values(self._positions), strict=False))

    def strings(self, variables: Iterable[Hashable] | None = None) -> list[str]:
        """For each sample, the values of `variables` (by default all) joined into one string."""
        if isinstance(variables, str | Variable):
            variables = [variables]
        chosen = self._model.variables if variables is None else [find(self._model.by_name, name) for name in variables]
        if not chosen:
            return [""] * len(self)
        words = {id(variable.domain): list(map(str, variable.domain)) for variable in chosen}
        letters = "".join(first := next(iter(words.values())))
        if letters.isascii() and set(map(len, first)) == {1} and all(other == first for other in words.values()):
            # The usual case, one alphabet, needs no Python object for each letter.
            codes = self._positions[[variable.index for variable in chosen]].astype(np.uint8, copy=False)
            text = codes.T.tobytes().translate(letters.encode().ljust(256)).decode()
            return [text[start : start + len(chosen)] for start in range(0, len(text), len(chosen))]
        columns = [np.array(words[id(variable.domain)], object)[self._positions[variable.index]] for variable in chosen]
        return list(map("".join, zip(*columns, strict=True)))
