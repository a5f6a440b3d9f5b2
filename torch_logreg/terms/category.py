"""The term of a category column."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.symbolic import ONE
from torch_logreg.terms.columns import AVERAGE, CategoryColumn
from torch_logreg.terms.term import Columns, Entries, Symbolic, Symbols, Term, Values


@dataclass(frozen=True)
class Indicators(Term):
    """Treatment coding: a 0/1 column for each level but the reference."""

    kind = "indicators"
    column: str
    reference: int = 0
    has_every_level: bool = False  # where no other term stands in for the reference
    written: str | None = None  # in a formula, unless that is by its name alone

    @property
    def label(self) -> str:
        return self.written or self.column

    def category(self, columns: Columns) -> CategoryColumn:
        column = columns[self.column]
        assert isinstance(column, CategoryColumn)
        return column

    def coded(self, columns: Columns) -> np.ndarray:
        """The positions of the levels that have a column."""
        every = np.arange(len(self.category(columns).levels))
        return every if self.has_every_level else np.delete(every, self.reference)

    def width(self, columns: Columns) -> int:
        return len(self.category(columns).levels) - (not self.has_every_level)

    def names(self, columns: Columns) -> list[str]:
        levels = self.category(columns).levels
        return [f"{self.column}[{levels[at]}]" for at in self.coded(columns).tolist()]

    def transform(self, columns: Columns, values: Values) -> Entries:
        places = np.full(len(self.category(columns).levels) + 1, -1, np.int32)  # AVERAGE is last
        places[self.coded(columns)] = np.arange(self.width(columns))
        return Entries(places[values[self.column]], 1.0)

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        by_level = slopes.new_zeros(*slopes.shape[:-1], len(self.category(columns).levels))
        by_level[..., self.coded(columns)] = slopes
        weights = torch.cat([by_level, self.spare_slopes(columns, slopes)], -1)
        return Symbolic([ONE], weights[..., None], inputs[self.column])

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        return ((at, self.column, 1.0) for at in range(self.width(columns)))

    def spare_width(self, columns: Columns) -> int:
        return 1

    def spare_entries(self, columns: Columns, values: Values) -> Entries:
        return Entries(np.where(values[self.column] == AVERAGE, 0, -1), 1.0)

    def spare_slopes(self, columns: Columns, slopes: Tensor) -> Tensor:
        shares = np.array(self.category(columns).shares)[self.coded(columns)]
        return slopes @ torch.from_numpy(shares).to(slopes)[:, None]
