"""From a table to training data: the columns that are used, what is learnt, and the terms."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.ranks import Ranks
from torch_logreg.data.polynomial import Pieces, Polynomial, refuse_too_many_terms
from torch_logreg.model.labels import IndexedLabels
from torch_logreg.model.sources import Chunk, Source, chunk_rows, kept_source
from torch_logreg.tables import names
from torch_logreg.tables.features import Features
from torch_logreg.tables.files import Tables
from torch_logreg.tables.kinds import Choices, read_kinds
from torch_logreg.tables.levels import Levels
from torch_logreg.tables.schema import MISSING_LEVEL, ROLES, CategoryColumn, Column, NumberColumn
from torch_logreg.tables.usable import (
    Tally,
    UsableRows,
    counts_rows,
    read_usable_rows,
    rows_left_out,
)


@dataclass(frozen=True)
class TrainingTable:
    """The rows that are used, with every column typed."""

    choices: Choices  # with names as the table spells them
    schema: list[Column]  # without what is learnt from the rows
    renumbered: dict[str, np.ndarray]  # from all of a column's levels to those in these rows
    labels: list[Any] | None  # if the target holds indices into them
    pieces: Iterable[UsableRows]  # this process's
    streamed: bool
    ranks: Ranks
    n_rows: int
    n_used: int
    left_out: dict[str, int]
    notices: list[str]
    learns_from_rows: bool  # if so a fold is encoded anew, to learn nothing from held-out rows

    def learn(self, chosen: Any = None) -> Features:
        """Fills and polynomial scales come from the `chosen` rows, a mask that can be sliced."""
        schema, polynomial, choices = self.schema, None, self.choices
        numbers = [column.name for column in schema if isinstance(column, NumberColumn)]

        def weighted() -> Iterator[tuple[UsableRows, np.ndarray]]:
            start = 0
            for piece in self.pieces:
                stop = start + len(piece.y)
                yield piece, piece.weight * (1 if chosen is None else chosen[start:stop])
                start = stop

        def sums(cells: np.ndarray, weight: np.ndarray) -> tuple[float, float]:
            return np.nansum(cells * weight), weight[~np.isnan(cells)].sum()

        if choices.missing == "impute" and numbers:
            parts = (np.array([sums(p.columns[n], w) for n in numbers]) for p, w in weighted())
            total, weight = self.ranks.merge(parts, np.add).T
            fills = dict(zip(numbers, (total / np.where(weight > 0, weight, 1)).tolist()))
            schema = [replace(c, fill=fills[c.name]) if c.name in fills else c for c in schema]

        def filled() -> Pieces:
            for piece, weight in weighted():
                cells = [self._cells(piece, c) for c in schema if isinstance(c, NumberColumn)]
                values = np.column_stack(cells)[weight > 0]
                yield torch.from_numpy(values), torch.from_numpy(weight[weight > 0])

        if choices.degree > 1:
            if not numbers:
                raise InputError("Polynomial terms need a number column, and there is none.")
            held = 1 if self.streamed else self.n_used // self.ranks.size
            refuse_too_many_terms(len(numbers), choices.degree, held, torch.device("cpu"))
            polynomial = Polynomial.learn(filled, choices.degree, self.ranks)
        roles = {role: name for role, name in choices.roles.items() if role != "groups"}
        used = [column.name for column in schema]
        features = Features(len(schema), used, polynomial, schema, choices.target, roles)
        if len(set(features.terms) | {"(Intercept)"}) <= len(features.terms):
            twice = Counter([*features.terms, "(Intercept)"]).most_common(1)[0][0]
            raise InputError(f"Two terms would both be named {twice!r}. Rename that column.")
        return features

    def encode(self, features: Features, offset: np.ndarray | None = None) -> Source:
        """`offset` has a value for each row of a table that is in one piece."""

        def chunks() -> Iterator[Chunk]:
            for piece in self.pieces:
                cells = [self._cells(piece, column) for column in features.columns]
                columns = {n: piece.roles[role] for n, role in ROLES.items() if role in piece.roles}
                columns |= {} if offset is None else {"offset": offset[piece.rows]}
                size = chunk_rows(features.values_per_row) if self.streamed else len(piece.y)
                for start in range(0, len(piece.y), size):
                    rows = slice(start, start + size)
                    y = piece.y[rows]
                    yield Chunk(
                        features.encode([column[rows] for column in cells], len(y), self.n_used),
                        y if self.labels is None else IndexedLabels(y, self.labels),
                        {name: values[rows] for name, values in columns.items()},
                    )

        return kept_source(chunks(), self.streamed, self.ranks)

    def _cells(self, piece: UsableRows, column: Column) -> np.ndarray:
        cells = piece.columns[column.name]
        if isinstance(column, CategoryColumn):
            return self.renumbered[column.name][cells]
        return cells if column.fill is None else np.nan_to_num(cells, nan=column.fill)


def read_training_table(tables: Tables, choices: Choices, ranks: Ranks) -> TrainingTable:
    kinds = read_kinds(tables, choices, ranks)
    pieces, tally = read_usable_rows(kinds, tables.streamed, ranks)
    choices, notices, used = kinds.choices, kinds.notices, kinds.features
    if choices.features is None and len(used) + sum(map(len, kinds.passed_over.values())) > 1:
        if counters := [name for name in used if counts_rows(name, tally)]:
            kinds.passed_over["a row counter or identifier"] = counters
            used = {name: kind for name, kind in used.items() if name not in counters}
    for reason, left in kinds.passed_over.items():
        advice = "" if reason == "empty" else " To use one, list it in --features."
        notices.append(f"Left out as {reason}: {listed(left)}.{advice}")
    if not used:
        raise InputError(" ".join([f"{kinds.source} has no feature columns to use.", *notices]))
    gaps = {name: count for name in used if (count := tally.get(("filled", name)))}
    if gaps:
        filled = listed([f"{name} ({count:,})" for name, count in gaps.items()])
        notices.append(f"Gaps filled with the mean, or given a level of their own: {filled}.")
    left_out = rows_left_out(tally, strict=choices.missing == "drop")

    labels, blank = getattr(kinds.target, "levels", None), tally["lost to", choices.target]
    if labels and len(labels) == 1 and blank:
        raise InputError(
            f"The target has one class only ({labels[0]!r}), and {blank:,} gaps. "
            "If an empty cell means the other class, write that in."
        )

    schema: list[Column] = []
    renumbered = {}
    for name, kind in used.items():
        if isinstance(kind, Levels):
            held = tally["levels", name] > 0
            levels = [level for level, kept in zip([*kind.levels, MISSING_LEVEL], held) if kept]
            schema.append(CategoryColumn(name, levels, _reference(name, levels, choices)))
            renumbered[name] = (held.cumsum() - 1).astype(np.int32)
        else:
            schema.append(_as_written(kind, tally))
    if isinstance(pieces, list) and pieces:
        pieces = [UsableRows.joined(pieces)]
    return TrainingTable(
        choices, schema, renumbered, labels, pieces, tables.streamed,
        ranks, tally["rows", ""], tally["usable", ""], left_out, notices,
        choices.degree > 1 or any(name not in renumbered for name in gaps),
    )  # fmt: skip


def _reference(name: str, levels: list[str], choices: Choices) -> int:
    if name not in choices.reference:
        return 0
    wanted = str(choices.reference[name])
    return levels.index(names.find(wanted, levels, f"Column {name!r} has no level"))


def _as_written(column: NumberColumn, tally: Tally) -> NumberColumn:
    name, (total, count) = column.name, tally["size", column.name]
    seen = (choice for choice in (",", ".", "dmy", "mdy") if (f"written {choice}", name) in tally)
    return replace(
        column,
        convention=next(seen, None),
        percent=bool(tally["percent", name]),
        typical_size=float(total / max(count, 1)),
    )
