"""A model's input columns, its terms, and the model matrix that they make."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.terms.basis import Basis
from torch_logreg.terms.category import Indicators
from torch_logreg.terms.columns import Column, NumberColumn
from torch_logreg.terms.computed import Computed, Offset
from torch_logreg.terms.expression import written
from torch_logreg.terms.interaction import Interaction
from torch_logreg.terms.number import Linear, Missing, Powers
from torch_logreg.terms.polynomial import Polynomial
from torch_logreg.terms.profile import Profile
from torch_logreg.terms.term import Columns, Entries, Term, Values
from torch_logreg.terms.text import TfIdf

TERMS: dict[str, type[Term]] = {
    term.kind: term
    for term in (Linear, Missing, Indicators, Powers, TfIdf, Computed, Offset, Basis, Interaction)
}

# Indicator columns are stored dense while that is small, or at least this full.
_DENSE_VALUES = 250_000
_DENSE_SHARE = 0.4
_BLOCK_VALUES = 2**21


def term_from_json(fields: dict[str, Any]) -> Term:
    own = {name: value for name, value in fields.items() if name != "kind"}
    own |= {"factors": tuple(map(term_from_json, own["factors"]))} if "factors" in own else {}
    return TERMS[fields["kind"]](**own)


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
    formula: str | None = None  # as it was given. It is only shown; the terms are what counts.
    profile: Profile | None = None  # of a training table's columns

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
        ends = np.cumsum([0, *(term.width(self.columns) for term in self.terms)]).tolist()
        return list(map(slice, ends, ends[1:]))

    @cached_property
    def parts(self) -> list[Term]:
        """The terms, with each interaction's factors in its place."""
        return [part for term in self.table_terms for part in term.parts]

    def with_parts(self, change: Callable[[Term], Term]) -> "Design":
        terms = (
            Interaction(tuple(map(change, term.parts))) if len(term.parts) > 1 else change(term)
            for term in self.table_terms
        )
        return replace(self, table_terms=list(terms))

    @cached_property
    def computed(self) -> list[Computed]:
        return list({p.label: p for p in self.parts if isinstance(p, Computed)}.values())

    @cached_property
    def offsets(self) -> list[Offset]:
        return [term for term in self.table_terms if isinstance(term, Offset)]

    @cached_property
    def is_additive(self) -> bool:
        """Whether each input column enters by itself, as it is or by its indicators."""
        plain = Linear, Indicators, TfIdf, Offset
        return not self.powers and all(isinstance(term, plain) for term in self.table_terms)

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
        return all(isinstance(term, Linear) for term in self.table_terms)

    @cached_property
    def entries_per_row(self) -> int:
        return sum(term.entries_per_row for term in self.terms)

    def encode(
        self, values: Values, n_rows: int, of_rows: float = math.inf, for_scoring: bool = False
    ) -> Any:
        """The model matrix: a NumPy array, or a SciPy sparse one where it is mostly zeros.

        That goes by `of_rows`, the size of the whole table, so that all its pieces are alike.
        `for_scoring` adds the terms' spare columns, and `scoring_slopes` has the slopes to match.
        """
        spares = self._spares if for_scoring else []
        width = spares[-1][2].stop if spares else len(self.term_names)
        makers = [(t, t.transform, own) for t, own in zip(self.terms, self.spans)]
        makers += [(term, term.spare_entries, spare) for term, _, spare in spares]
        if self.is_numeric and self.powers is None and self.terms:
            return np.stack([term.transform(self.columns, values).values for term in self.terms]).T

        is_dense = of_rows * width <= _DENSE_VALUES or self.entries_per_row >= _DENSE_SHARE * width
        matrix = self._matrix(makers, values, n_rows, width, is_dense and not self.texts)
        words = (_placed(t.matrix(self.columns, values), at, width) for t, at in self.texts)
        return sum(words, matrix)

    def derivative(self, values: Values, name: str) -> Any:
        """Of the model matrix in one number column, as a sparse matrix."""
        makers = [
            (term, partial(term.derivative, name=name), span)
            for term, span in zip(self.terms, self.spans)
            if name in term.inputs and not isinstance(term, Missing)
        ]
        return self._matrix(makers, values, len(values[name]), len(self.term_names), False)

    def columns_from(self, values: Values, name: str) -> Any:
        """The sparse model matrix, with only the terms of one input column or factor filled in."""
        makers = [
            (term, term.transform, span)
            for term, span in zip(self.terms, self.spans)
            if name in (*term.inputs, *(part.label for part in term.parts))
        ]
        return self._matrix(makers, values, len(values[name]), len(self.term_names), False)

    def offset(self, values: Values, given: np.ndarray | None) -> np.ndarray | None:
        """The formula's offsets, added to any that was `given` beside the table."""
        for term in self.offsets:
            own = term.argument(self.columns, values)
            given = own if given is None else (given.T + own).T
        return given

    def scoring_slopes(self, slopes: Tensor) -> Tensor:
        """With those of the spare columns after them."""
        spare = [term.spare_slopes(self.columns, slopes[:, own]) for term, own, _ in self._spares]
        return torch.cat([slopes, *spare], 1) if spare else slopes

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
        for term, _, spare in self._spares:
            places, part = range(spare.start, spare.stop), 1 / len(term.inputs)
            found += [(at, position[name], part) for at in places for name in term.inputs]
        return [f[0] for f in found], [f[1] for f in found], [f[2] for f in found]

    def describe(self) -> dict[str, Any]:
        """This part of summary.json."""
        coded = (part for part in self.parts if isinstance(part, Indicators))
        levels = {term: term.category(self.columns).levels for term in coded}
        bases = {part.label: part.describe() for part in self.parts if isinstance(part, Basis)}
        polynomial = self.powers and self.powers.to_json()
        return {
            "target": self.target,
            "formula": self.formula,
            "features": self.column_names,
            "categorical": {
                term.column: {
                    "reference": None if term.has_every_level else each[term.reference],
                    "levels": each,
                }
                for term, each in sorted(
                    levels.items(), key=lambda item: not item[0].has_every_level
                )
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
            "offset": " + ".join(written(term.expression) for term in self.offsets) or None,
            "bases": bases or None,
            "polynomial": polynomial and {k: v for k, v in polynomial.items() if k != "kind"},
        }

    @cached_property
    def _spares(self) -> list[tuple[Term, slice, slice]]:
        """The terms that have spare columns; their own columns; and the spare ones."""
        found, start = [], len(self.term_names)
        for term, span in zip(self.terms, self.spans) if self.table_columns else ():
            if width := term.spare_width(self.columns):
                found.append((term, span, slice(start, start + width)))
                start += width
        return found

    def _matrix(
        self, makers: Sequence["_Maker"], values: Values, n_rows: int, width: int, is_dense: bool
    ) -> Any:
        makers = [maker for maker in makers if maker[0].entries_per_row]
        per_row = sum(term.entries_per_row for term, _, _ in makers)
        size = max(_BLOCK_VALUES // max(per_row, 1), 1)

        def block(at: int) -> tuple[int, np.ndarray, np.ndarray]:
            own, shape = {k: v[at : at + size] for k, v in values.items()}, min(size, n_rows - at)
            places, entries = np.empty((per_row, shape), np.int32), np.empty((per_row, shape))
            slots = slice(0, 0)
            for term, make, span in makers:
                found = make(self.columns, own)
                slots = slice(slots.stop, slots.stop + term.entries_per_row)
                places[slots] = np.where(np.less(found.places, 0), -1, found.places + span.start)
                entries[slots] = found.values
            return at, np.ascontiguousarray(places.T), np.ascontiguousarray(entries.T)

        blocks = map(block, range(0, n_rows, size))
        return (
            _dense(blocks, n_rows, width) if is_dense else _sparse(blocks, n_rows, width, per_row)
        )


_Maker = tuple[Term, Callable[[Columns, Values], Entries], slice]  # and the columns that it fills
# The first row; each row's matrix columns, with -1 for none; and their values.
_Blocks = Iterator[tuple[int, np.ndarray, np.ndarray]]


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
        held = (places >= 0) & (entries != 0)
        starts[at + 1 : at + 1 + len(held)] = starts[at] + held.sum(1).cumsum()
        span = slice(starts[at], starts[at + len(held)])
        indices[span], data[span] = places[held], entries[held]
    parts = data[: starts[-1]], indices[: starts[-1]], starts
    return scipy.sparse.csr_array(parts, (n_rows, width))
