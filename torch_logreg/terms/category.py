"""The term of a category column."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from torch_logreg.terms.columns import AVERAGE, CategoryColumn
from torch_logreg.terms.term import Columns, Entries, Term, Values


@dataclass(frozen=True)
class Indicators(Term):
    """Treatment coding: a 0/1 column for each level but the reference."""

    kind = "indicators"
    column: str
    reference: int = 0

    def category(self, columns: Columns) -> CategoryColumn:
        column = columns[self.column]
        assert isinstance(column, CategoryColumn)
        return column

    def names(self, columns: Columns) -> list[str]:
        levels = enumerate(self.category(columns).levels)
        return [f"{self.column}[{level}]" for at, level in levels if at != self.reference]

    def transform(self, columns: Columns, values: Values) -> Entries:
        """A cell that counts at the average has no entry here; see `Design.encode`."""
        codes = values[self.column]
        has_none = (codes == self.reference) | (codes == AVERAGE)
        return Entries(np.where(has_none, -1, codes - (codes > self.reference)), 1.0)

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        return ((at, self.column, 1.0) for at in range(len(self.category(columns).levels) - 1))

    def means(self, columns: Columns) -> np.ndarray:
        """Of its columns, in training."""
        return np.delete(self.category(columns).shares or [], self.reference)
