"""The product of several terms. It stores only the products of what they store."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.symbolic import ONE, ZERO, times, total
from torch_logreg.terms.term import Columns, Entries, Symbolic, Symbols, Term, Values


@dataclass(frozen=True)
class Interaction(Term):
    """The first factor's columns change fastest, as in R."""

    kind = "interaction"
    factors: tuple[Term, ...]

    @property
    def label(self) -> str:
        return ":".join(factor.label for factor in self.factors)

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.inputs))

    @property
    def parts(self) -> tuple[Term, ...]:
        return self.factors

    @property
    def entries_per_row(self) -> int:
        return math.prod(factor.entries_per_row for factor in self.factors)

    def width(self, columns: Columns) -> int:
        return math.prod(factor.width(columns) for factor in self.factors)

    def names(self, columns: Columns) -> list[str]:
        each = (factor.names(columns) for factor in reversed(self.factors))
        return [":".join(reversed(names)) for names in product(*each)]

    def transform(self, columns: Columns, values: Values) -> Entries:
        entries = [factor.transform(columns, values) for factor in self.factors]
        return self._product(entries, [factor.width(columns) for factor in self.factors])

    def derivative(self, columns: Columns, values: Values, name: str) -> Entries:
        """By the product rule."""
        plain = [factor.transform(columns, values) for factor in self.factors]
        widths = [factor.width(columns) for factor in self.factors]
        summands = [
            self._product(
                [*plain[:at], own.derivative(columns, values, name), *plain[at + 1 :]], widths
            )
            for at, own in enumerate(self.factors)
            if name in own.inputs
        ]
        return Entries(summands[0].places, sum(summand.values for summand in summands))

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        """It has a case for each combination of its factors' cases."""
        numbers, case = [ONE], ZERO
        weights = slopes[:, None, None]  # (outputs, cases, numbers, the later factors' columns)
        for factor in self.factors:
            own = factor.symbolic(
                columns, inputs, weights.unflatten(3, (-1, factor.width(columns)))
            )
            numbers = [times(a, b) for a in numbers for b in own.numbers]
            case = total([case if case is ZERO else case * own.weights.shape[-2], own.case])
            weights = own.weights.permute(0, 1, 4, 2, 5, 3).flatten(3, 4).flatten(1, 2)
        return Symbolic(numbers, weights[..., 0], case)

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        for place in range(self.width(columns)):
            yield from ((place, name, 1 / len(self.inputs)) for name in self.inputs)

    # Its spare columns are the products of its factors' own columns and their spare ones.

    def spare_width(self, columns: Columns) -> int:
        has_any = any(factor.spare_width(columns) for factor in self.factors)
        return math.prod(self._widths_with_spares(columns)) * has_any

    def spare_entries(self, columns: Columns, values: Values) -> Entries:
        entries, is_averaged = [], np.zeros(1, bool)
        for factor in self.factors:
            places, own = factor.transform(columns, values)
            if factor.spare_width(columns):
                is_spare = np.greater_equal(factor.spare_entries(columns, values).places, 0)
                places = np.where(is_spare, factor.width(columns), places)
                is_averaged = is_averaged | is_spare
            entries.append(Entries(places, own))
        places, products = self._product(entries, self._widths_with_spares(columns))
        return Entries(np.where(is_averaged, places, -1), products)

    def spare_slopes(self, columns: Columns, slopes: Tensor) -> Tensor:
        slopes = slopes.reshape(len(slopes), *(f.width(columns) for f in reversed(self.factors)))
        for axis, factor in enumerate(reversed(self.factors), 1):
            if factor.spare_width(columns):
                last = slopes.movedim(axis, -1)
                slopes = torch.cat([last, factor.spare_slopes(columns, last)], -1).movedim(-1, axis)
        return slopes.flatten(1)

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "factors": [factor.to_json() for factor in self.factors]}

    def _widths_with_spares(self, columns: Columns) -> list[int]:
        return [factor.width(columns) + factor.spare_width(columns) for factor in self.factors]

    def _product(self, entries: Sequence[Entries], widths: Sequence[int]) -> Entries:
        n_rows = max(np.shape(part)[-1] for each in entries for part in each if np.ndim(part))
        places, values, stride = np.zeros((1, 1), int), np.ones((1, 1)), 1
        for factor, found, width in zip(self.factors, entries, widths):
            shape = factor.entries_per_row, n_rows
            own, by = (np.broadcast_to(part, shape)[:, None] for part in found)
            places = np.where((own < 0) | (places < 0), -1, own * stride + places).reshape(
                -1, n_rows
            )
            values, stride = (by * values).reshape(-1, n_rows), stride * width
        return Entries(places, values)
