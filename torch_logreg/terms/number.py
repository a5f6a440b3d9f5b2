"""The terms of number columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.symbolic import Node, lookup, node, times, where
from torch_logreg.terms.columns import MISSING_LEVEL, CategoryColumn, NumberColumn
from torch_logreg.terms.polynomial import Polynomial
from torch_logreg.terms.term import Columns, Entries, Symbolic, Symbols, Term, Values


def imputed(columns: Columns, values: Values, name: str) -> np.ndarray:
    """A number column, with its training mean where a value is missing."""
    column, cells = columns[name], values[name]
    if isinstance(column, CategoryColumn):  # a formula may use its levels as numbers too
        return column.numbers()[cells]  # type: ignore[index]
    assert isinstance(column, NumberColumn)
    missing = np.isnan(cells)
    return np.where(missing, column.mean or 0.0, cells) if missing.any() else cells


def symbolic_imputed(columns: Columns, inputs: Symbols, name: str) -> Node:
    column = columns[name]
    if isinstance(column, CategoryColumn):
        return lookup(inputs[name], column.numbers().tolist())  # type: ignore[union-attr]
    assert isinstance(column, NumberColumn)
    return node("fill", inputs[name], column.mean or 0.0)


@dataclass(frozen=True)
class Linear(Term):
    """The number itself. Beside its higher powers it is centred and scaled, as they are."""

    kind = "linear"
    column: str
    centre: float = 0.0
    scale: float = 1.0

    def names(self, columns: Columns) -> list[str]:
        return [self.column]

    def transform(self, columns: Columns, values: Values) -> Entries:
        cells = imputed(columns, values, self.column)
        is_plain = self.centre == 0 and self.scale == 1
        return Entries(0, cells if is_plain else (cells - self.centre) / self.scale)

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        return Symbolic([self.scaled(columns, inputs)], slopes[..., None, :])

    def scaled(self, columns: Columns, inputs: Symbols) -> Node:
        x = symbolic_imputed(columns, inputs, self.column)
        return x if self.centre == 0 and self.scale == 1 else (x - self.centre) / self.scale

    def derivative(self, columns: Columns, values: Values, name: str) -> Entries:
        return Entries(0, np.full(len(values[name]), 1 / self.scale))

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        yield 0, self.column, 1.0


@dataclass(frozen=True)
class Missing(Term):
    """One where the number is missing, since that it is missing is often informative."""

    kind = "missing"
    column: str

    @property
    def label(self) -> str:
        return f"{self.column}[{MISSING_LEVEL}]"

    def names(self, columns: Columns) -> list[str]:
        return [self.label]

    def transform(self, columns: Columns, values: Values) -> Entries:
        return Entries(np.where(np.isnan(values[self.column]), 0, -1), 1.0)

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        return Symbolic([where(node("missing", inputs[self.column]), 1, 0)], slopes[..., None, :])

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        yield 0, self.column, 1.0


@dataclass(frozen=True)
class Powers(Term):
    """Every product of from two to `degree` number columns, each centred and scaled first."""

    kind = "powers"
    columns: list[str]
    centres: list[float]
    scales: list[float]
    degree: int

    @staticmethod
    def of(polynomial: Polynomial, names: list[str]) -> "Powers":
        centres, scales = polynomial.centre.tolist(), polynomial.scale.tolist()
        return Powers(names, centres, scales, polynomial.degree)

    @cached_property
    def polynomial(self) -> Polynomial:
        """These terms preceded by those of the first degree, as a module."""
        how: dict[str, Any] = {"dtype": torch.float64, "device": "cpu"}
        centre, scale = torch.tensor(self.centres, **how), torch.tensor(self.scales, **how)
        return Polynomial(centre, scale, self.degree)

    @property
    def inputs(self) -> list[str]:
        return self.columns

    @property
    def label(self) -> str:
        return f"powers up to {self.degree}"

    @property
    def entries_per_row(self) -> int:
        return self.polynomial.out_features - len(self.columns)

    def first_degree(self) -> list[Linear]:
        return list(map(Linear, self.columns, self.centres, self.scales))

    def names(self, columns: Columns) -> list[str]:
        return self.polynomial.term_names(self.columns)[len(self.columns) :]

    def transform(self, columns: Columns, values: Values) -> Entries:
        return self._higher(self.polynomial(self._numbers(columns, values)))

    def derivative(self, columns: Columns, values: Values, name: str) -> Entries:
        along = torch.zeros_like(numbers := self._numbers(columns, values))
        along[:, self.columns.index(name)] = 1
        with torch.inference_mode(False):
            slopes = torch.autograd.functional.jvp(self.polynomial, numbers.clone(), along.clone())
        return self._higher(slopes[1])

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        scaled = [term.scaled(columns, inputs) for term in self.first_degree()]
        higher = list(self.polynomial.powers())[len(scaled) :]
        products = [reduce(times, (scaled[at] for at in each.elements())) for each in higher]
        return Symbolic(products, slopes[..., None, :])

    def _numbers(self, columns: Columns, values: Values) -> torch.Tensor:
        return torch.from_numpy(
            np.column_stack([imputed(columns, values, n) for n in self.columns])
        )

    def _higher(self, terms: torch.Tensor) -> Entries:
        return Entries(
            np.arange(self.entries_per_row)[:, None], terms.numpy().T[len(self.columns) :]
        )

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        """A third of `a^2*b` is b's."""
        for place, powers in enumerate(list(self.polynomial.powers())[len(self.columns) :]):
            for at, power in powers.items():
                yield place, self.columns[at], power / powers.total()
