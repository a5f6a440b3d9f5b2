"""How a model's input columns become the terms that it has coefficients for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from torch_logreg.data.polynomial import Polynomial
from torch_logreg.tables.schema import CategoryColumn, Column, NumberColumn

# Indicator columns are stored dense while that is small, or at least this full.
_DENSE_VALUES = 250_000
_DENSE_SHARE = 0.4
_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Features:
    """The columns of an array or, given a `schema`, of a table.

    Terms follow the columns' order. Polynomial terms above the first degree come last.
    """

    width: int
    names: Sequence[str] | None = None
    polynomial: Polynomial | None = None  # of the number columns
    schema: Sequence[Column] | None = None
    target: str = "y"
    roles: dict[str, str] = field(default_factory=dict)  # "weights", "trials", "exposure"

    @cached_property
    def columns(self) -> Sequence[Column]:
        return list(map(NumberColumn, self.column_names)) if self.schema is None else self.schema

    @cached_property
    def column_names(self) -> list[str]:
        return [f"x{j}" for j in range(self.width)] if self.names is None else list(self.names)

    @property
    def number_names(self) -> list[str]:
        return [column.name for column in self.columns if isinstance(column, NumberColumn)]

    @cached_property
    def terms(self) -> list[str]:
        terms = (
            self.column_names if self.schema is None else [t for c in self.schema for t in c.terms]
        )
        if self.polynomial is None:
            return terms
        return terms + self.polynomial.term_names(self.number_names)[self.polynomial.in_features :]

    @property
    def takes_arrays(self) -> bool:
        return all(isinstance(column, NumberColumn) for column in self.schema or ())

    @property
    def values_per_row(self) -> int:
        if self.polynomial is None:
            return self.width
        return self.width + self.polynomial.out_features - self.polynomial.in_features

    def encode(self, values: Sequence[np.ndarray], n_rows: int, of_rows: float = math.inf) -> Any:
        """The matrix of terms, from each column's numbers or level indices.

        It is a NumPy array, or a SciPy sparse one where indicators make it mostly zeros.
        That goes by `of_rows`, the size of the whole table, so that all its pieces are alike.
        """
        width, per_row = len(self.terms), self.values_per_row
        size = max(_BLOCK_VALUES // max(per_row, 1), 1)
        blocks = (
            (at, *self._entries([column[at : at + size] for column in values]))
            for at in range(0, n_rows, size)
        )
        if of_rows * width <= _DENSE_VALUES or per_row >= _DENSE_SHARE * width:
            if self.takes_arrays and self.polynomial is None:
                return np.stack(values).T
            dense = np.zeros((n_rows, width))
            for at, columns, entries in blocks:
                rows, places = np.nonzero(columns >= 0)
                dense[rows + at, columns[rows, places]] = entries[rows, places]
            return dense

        import scipy.sparse

        indices, data = np.empty(n_rows * per_row, np.int32), np.empty(n_rows * per_row)
        starts = np.zeros(n_rows + 1, np.int32 if len(data) < 2**31 else np.int64)
        for at, columns, entries in blocks:
            held = columns >= 0
            starts[at + 1 : at + 1 + len(held)] = starts[at] + held.sum(1).cumsum()
            span = slice(starts[at], starts[at + len(held)])
            indices[span], data[span] = columns[held], entries[held]
        parts = data[: starts[-1]], indices[: starts[-1]], starts
        return scipy.sparse.csr_array(parts, (n_rows, width))

    def ownership(self) -> tuple[list[int], list[int], list[float]]:
        """Terms, the columns they come from, and each column's part. `a^2*b` is a third b's."""
        owners = [at for at, column in enumerate(self.columns) for _ in column.terms]
        entries = [(term, at, 1.0) for term, at in enumerate(owners)]
        if self.polynomial is not None:
            numbers = [at for at, c in enumerate(self.columns) if isinstance(c, NumberColumn)]
            higher = list(self.polynomial.powers())[len(numbers) :]
            for term, powers in enumerate(higher, len(owners)):
                entries += [(term, numbers[j], n / powers.total()) for j, n in powers.items()]
        return [e[0] for e in entries], [e[1] for e in entries], [e[2] for e in entries]

    def describe(self) -> dict[str, Any]:
        """This part of summary.json."""
        categories = (c for c in self.schema or () if isinstance(c, CategoryColumn))
        return {
            "target": self.target,
            "features": self.column_names,
            "categorical": {
                c.name: {"reference": c.levels[c.reference], "levels": c.levels} for c in categories
            },
            "dates": [
                c.name for c in self.schema or () if isinstance(c, NumberColumn) and c.is_date
            ],
            **{role: self.roles.get(role) for role in ("weights", "trials", "exposure")},
            "polynomial": self.polynomial and self.polynomial.describe(self.number_names),
        }

    def _entries(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each row's terms and their values; -1 stands for a reference level, which has none."""
        n_rows = len(values[0])
        columns, entries = np.empty((len(values), n_rows), np.int32), np.ones((len(values), n_rows))
        first, numbers = 0, []
        for at, (column, cells) in enumerate(zip(self.columns, values)):
            if isinstance(column, NumberColumn):
                columns[at], entries[at] = first, cells
                first += 1
                numbers.append(at)
            else:
                position = first + cells - (cells > column.reference)
                columns[at] = np.where(cells == column.reference, -1, position)
                first += len(column.levels) - 1
        if self.polynomial is not None:
            expanded = self.polynomial(torch.from_numpy(entries[numbers].T)).numpy().T
            entries[numbers], higher = expanded[: len(numbers)], expanded[len(numbers) :]
            places = np.arange(first, first + len(higher), dtype=np.int32)
            columns = np.vstack([columns, places[:, None].repeat(n_rows, 1)])
            entries = np.vstack([entries, higher])
        return np.ascontiguousarray(columns.T), np.ascontiguousarray(entries.T)
