"""A model's input columns, its terms, and the model matrix that they make."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.terms.category import Indicators
from torch_logreg.terms.columns import AVERAGE, Column, NumberColumn
from torch_logreg.terms.number import Linear, Missing, Powers
from torch_logreg.terms.polynomial import Polynomial
from torch_logreg.terms.term import Entries, Term, Values
from torch_logreg.terms.text import TfIdf

TERMS: dict[str, type[Term]] = {
    term.kind: term for term in (Linear, Missing, Indicators, Powers, TfIdf)
}

# Indicator columns are stored dense while that is small, or at least this full.
_DENSE_VALUES = 250_000
_DENSE_SHARE = 0.4
_BLOCK_VALUES = 2**21


@dataclass(frozen=True)
class Design:
    """A table's columns and terms are listed. An array's follow from its width, when asked for."""

    width: int  # the number of input columns
    names: Sequence[str] | None = None
    table_columns: Sequence[Column] | None = None
    table_terms: Sequence[Term] = ()
    powers: Powers | None = None  # these terms come last
    target: str = "y"
    roles: dict[str, str] = field(default_factory=dict)  # weights, trials, exposure and offset
    # Of a sparse array that is mostly empty columns, the others. Only they have slopes.
    occupied: Tensor | None = None
    # Of a training file without a header, the number of columns.
    headerless_width: int | None = None

    @cached_property
    def column_names(self) -> list[str]:
        """Of the input columns that are used."""
        used = range(self.width) if self.occupied is None else self.occupied.tolist()
        return [self.column_name(j) for j in used]

    def column_name(self, j: int) -> str:
        return f"x{j}" if self.names is None else self.names[j]

    @cached_property
    def columns(self) -> dict[str, Column]:
        if self.table_columns is None:
            return {name: NumberColumn(name) for name in self.column_names}
        return {column.name: column for column in self.table_columns}

    @cached_property
    def terms(self) -> list[Term]:
        terms: Sequence[Term] = self.table_terms
        if self.table_columns is None:
            terms = self.powers.first_degree() if self.powers else [*map(Linear, self.columns)]
        return [*terms, self.powers] if self.powers else list(terms)

    @cached_property
    def term_names(self) -> list[str]:
        """One for each column of the model matrix."""
        if self.table_columns is None and self.powers is None:
            return self.column_names
        return [name for term in self.terms for name in term.names(self.columns)]

    @cached_property
    def spans(self) -> list[slice]:
        """Each term's columns of the model matrix."""
        ends = np.cumsum([0, *(len(term.names(self.columns)) for term in self.terms)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def categories(self) -> list[tuple[Indicators, slice]]:
        pairs = zip(self.terms, self.spans) if self.table_columns else ()
        return [(term, span) for term, span in pairs if isinstance(term, Indicators)]

    @cached_property
    def texts(self) -> list[tuple[TfIdf, slice]]:
        pairs = zip(self.terms, self.spans) if self.table_columns else ()
        return [(term, span) for term, span in pairs if isinstance(term, TfIdf)]

    @cached_property
    def flagged(self) -> set[str]:
        """The number columns that have a term for their missing values."""
        return {term.column for term in self.table_terms if isinstance(term, Missing)}

    @property
    def polynomial(self) -> Polynomial | None:
        """The whole way from the input columns to the terms, where it is a polynomial alone."""
        return self.powers.polynomial if self.powers and self.is_numeric else None

    @property
    def is_numeric(self) -> bool:
        """Whether the terms are the input columns and their powers, and nothing else."""
        return not (self.categories or self.flagged or self.texts)

    @cached_property
    def entries_per_row(self) -> int:
        return sum(term.entries_per_row for term in self.terms)

    def encode(
        self, values: Values, n_rows: int, of_rows: float = math.inf, for_scoring: bool = False
    ) -> Any:
        """The model matrix: a NumPy array, or a SciPy sparse one where it is mostly zeros.

        That goes by `of_rows`, the size of the whole table, so that all its pieces are alike.
        `for_scoring` adds a column for each category, which marks the rows that count at its
        average. `scoring_slopes` has the slopes to match, and the rows stay sparse.
        """
        spare = len(self.categories) * for_scoring
        width, per_row = len(self.term_names) + spare, self.entries_per_row + spare
        if self.is_numeric and self.powers is None:
            return np.stack([term.transform(self.columns, values).values for term in self.terms]).T

        size = max(_BLOCK_VALUES // max(per_row, 1), 1)
        blocks = (
            (at, *self._entries({k: v[at : at + size] for k, v in values.items()}, per_row))
            for at in range(0, n_rows, size)
        )
        if self.texts:
            words = (_placed(t.matrix(self.columns, values), at, width) for t, at in self.texts)
            return sum(words, _sparse(blocks, n_rows, width, per_row))
        if of_rows * width <= _DENSE_VALUES or self.entries_per_row >= _DENSE_SHARE * width:
            return _dense(blocks, n_rows, width)
        return _sparse(blocks, n_rows, width, per_row)

    def scoring_slopes(self, slopes: Tensor) -> Tensor:
        """With one more for each category: its effect, averaged over the training rows."""
        averages = [
            slopes[:, span] @ torch.from_numpy(term.means(self.columns)).to(slopes)
            for term, span in self.categories
        ]
        return torch.column_stack([slopes, *averages]) if averages else slopes

    def widened(self, values: Tensor, fill: float = 0.0) -> Tensor:
        """From a value for each term, along the last axis, to one for each empty column too."""
        if self.occupied is None:
            return values
        whole = values.new_full((*values.shape[:-1], self.width), fill)
        return whole.index_copy_(-1, self.occupied.to(values.device), values)

    def with_averages(self, term_means: Tensor) -> "Design":
        """As a table's design, whose unknown training averages are read off the terms' means."""
        columns = dict(self.columns)
        means = term_means.tolist()
        for term, span in zip(self.terms, self.spans):
            column = columns.get(getattr(term, "column", ""))
            if isinstance(term, Indicators) and term.category(columns).shares is None:
                shares = means[span]
                shares.insert(term.reference, 1 - sum(shares))
                columns[term.column] = replace(term.category(columns), shares=shares)
            elif isinstance(term, Linear) and isinstance(column, NumberColumn):
                mean = term.centre + term.scale * means[span.start]
                if column.mean is None:
                    columns[term.column] = replace(column, mean=mean)
        terms = [term for term in self.terms if term is not self.powers]
        return replace(self, table_columns=[*columns.values()], table_terms=terms)

    def sources(self) -> tuple[list[int], list[int], list[float]]:
        """Columns of the matrix for scoring, the input columns behind them, and each one's part."""
        position = {name: at for at, name in enumerate(self.columns)}
        found = [
            (span.start + place, position[name], part)
            for term, span in zip(self.terms, self.spans)
            for place, name, part in term.sources(self.columns)
        ]
        for at, (term, _) in enumerate(self.categories, len(self.term_names)):
            found.append((at, position[term.column], 1.0))
        return [f[0] for f in found], [f[1] for f in found], [f[2] for f in found]

    def describe(self) -> dict[str, Any]:
        """This part of summary.json."""
        levels = {term: term.category(self.columns).levels for term, _ in self.categories}
        polynomial = self.powers and self.powers.to_json()
        return {
            "target": self.target,
            "features": self.column_names,
            "categorical": {
                term.column: {"reference": each[term.reference], "levels": each}
                for term, each in levels.items()
            },
            "text": {
                term.column: {
                    "unit": term.text(self.columns).unit,
                    "terms": [span.start + 1, span.stop + 1],
                }
                for term, span in self.texts
            },
            "dates": [c.name for c in self.table_columns or () if getattr(c, "is_date", False)],
            **{role: self.roles.get(role) for role in ("weights", "trials", "exposure")},
            "polynomial": polynomial and {k: v for k, v in polynomial.items() if k != "kind"},
        }

    def _entries(self, values: Values, per_row: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's matrix columns, with -1 for none, and their values."""
        n_rows = next(iter(values.values())).shape[0]
        places, entries = np.empty((per_row, n_rows), np.int32), np.empty((per_row, n_rows))
        slot = 0

        def store(found: Entries, first: int, count: int) -> None:
            nonlocal slot
            slots, slot = slice(slot, slot + count), slot + count
            places[slots] = np.where(np.less(found.places, 0), -1, found.places + first)
            entries[slots] = found.values

        for term, span in zip(self.terms, self.spans):
            store(term.transform(self.columns, values), span.start, term.entries_per_row)
        for at, (term, _) in enumerate(self.categories[: per_row - slot], len(self.term_names)):
            store(Entries(np.where(values[term.column] == AVERAGE, 0, -1), 1.0), at, 1)
        return np.ascontiguousarray(places.T), np.ascontiguousarray(entries.T)


_Blocks = Iterator[tuple[int, np.ndarray, np.ndarray]]  # the first row, and `Design._entries`


def _dense(blocks: _Blocks, n_rows: int, width: int) -> np.ndarray:
    dense = np.empty((n_rows, width))
    for at, places, entries in blocks:
        block = np.zeros((len(places), width + 1))  # the spare column takes the places of -1
        np.put_along_axis(block, places, entries, 1)
        dense[at : at + len(block)] = block[:, :-1]
    return dense


def _placed(matrix: Any, span: slice, width: int) -> Any:
    return type(matrix)(
        (matrix.data, matrix.indices + span.start, matrix.indptr), (matrix.shape[0], width)
    )


def _sparse(blocks: _Blocks, n_rows: int, width: int, per_row: int) -> Any:
    import scipy.sparse

    indices, data = np.empty(n_rows * per_row, np.int32), np.empty(n_rows * per_row)
    starts = np.zeros(n_rows + 1, np.int32 if len(data) < 2**31 else np.int64)
    for at, places, entries in blocks:
        held = places >= 0
        starts[at + 1 : at + 1 + len(held)] = starts[at] + held.sum(1).cumsum()
        span = slice(starts[at], starts[at + len(held)])
        indices[span], data[span] = places[held], entries[held]
    parts = data[: starts[-1]], indices[: starts[-1]], starts
    return scipy.sparse.csr_array(parts, (n_rows, width))
