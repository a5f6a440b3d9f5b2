"""The second reading of a table: cells become numbers, and the rows that can be used are kept."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.core.hashing import text_hash
from torch_logreg.core.ranks import Ranks, added
from torch_logreg.data.spool import stored
from torch_logreg.tables import names
from torch_logreg.tables.columns import ColumnReader
from torch_logreg.tables.identifiers import Tally, signs_of_an_identifier
from torch_logreg.tables.kinds import Kinds
from torch_logreg.tables.levels import Levels, read_levels
from torch_logreg.tables.numbers import MISSING_MARKS
from torch_logreg.tables.sample import RowSample
from torch_logreg.tables.sentences import Sentences, read_sentences
from torch_logreg.tables.table import Table
from torch_logreg.terms.columns import IDENTIFYING_ROLES, ROLES, NumberColumn
from torch_logreg.terms.computed import Computed

_SIZED_ROWS = 10_000


@dataclass(frozen=True)
class UsableRows:
    """Those with a target and a weight. A feature's missing value is NaN, or the level -1."""

    columns: dict[str, np.ndarray]
    y: np.ndarray
    beside: dict[str, np.ndarray]  # weights and the like, by the names of `fit`'s arguments
    rows: np.ndarray  # where each is among this process's rows, as they were given
    is_complete: np.ndarray

    @property
    def weight(self) -> np.ndarray:
        counts = self.beside.get("sample_weight", 1) * self.beside.get("trials", 1)
        return np.ones(len(self.y)) * counts

    def copies(self, by_weight: bool) -> np.ndarray:
        """How many rows each stands for."""
        return np.ones(len(self.y)) * (self.beside.get("sample_weight", 1) if by_weight else 1)

    def where(self, kept: np.ndarray) -> "UsableRows":
        if kept.all():
            return self
        columns, beside = ({k: v[kept] for k, v in d.items()} for d in (self.columns, self.beside))
        return UsableRows(columns, self.y[kept], beside, self.rows[kept], self.is_complete[kept])

    @staticmethod
    def joined(pieces: list["UsableRows"]) -> "UsableRows":
        """The pieces are emptied one column at a time, so that the rows are never held twice."""
        if len(pieces) == 1:
            return pieces[0]
        first = pieces[0]
        return UsableRows(
            {n: np.concatenate([p.columns.pop(n) for p in pieces]) for n in [*first.columns]},
            np.concatenate([piece.y for piece in pieces]),
            {n: np.concatenate([piece.beside[n] for piece in pieces]) for n in first.beside},
            np.concatenate([piece.rows for piece in pieces]),
            np.concatenate([piece.is_complete for piece in pieces]),
        )


@dataclass(frozen=True)
class CompleteRows:
    """The rows without missing values, of pieces that stay on disk."""

    pieces: Iterable[UsableRows]

    def __iter__(self) -> Iterator[UsableRows]:
        return (piece.where(piece.is_complete) for piece in self.pieces if piece.is_complete.any())


def read_usable_rows(
    kinds: Kinds, streamed: bool, ranks: Ranks
) -> tuple[Iterable[UsableRows], Tally]:
    tally: Tally = {}

    def read(table: Table) -> UsableRows:
        nonlocal tally
        usable, counts = _read_piece(table, kinds, tally.get(("rows", ""), 0))
        tally = added(tally, counts)
        return usable

    pieces = (piece for piece in map(read, ranks.working(kinds.pieces)) if len(piece.y))
    kept = stored(pieces, streamed)
    return kept, ranks.merge([tally], added)


def read_role(reader: ColumnReader, role: str, name: str) -> np.ndarray:
    if role == "groups":
        levels, codes = read_levels(reader.text(name))
        return np.array([*(text_hash(names.key(level)) for level in levels), np.nan])[codes]
    if role in IDENTIFYING_ROLES:
        return _identifiers(reader.text(name))
    values = reader.numbers(name, NumberColumn(name)).values
    if len(bad := np.flatnonzero(values < 0)):
        place, value = reader.table.place(bad[0]), values[bad[0]]
        raise InputError(f"Column {name!r}, {place}: {role} cannot be negative, and {value:g} is.")
    return values


def _identifiers(text: pl.Series) -> np.ndarray:
    """A number for each spelling, and NaN where there is none. Case tells identifiers apart."""
    spellings = text.unique().drop_nulls()
    names = spellings.str.strip_chars().str.replace(r"^([+-]?\d+)\.0+$", "${1}")
    is_mark = names.str.to_lowercase().is_in([*MISSING_MARKS])
    is_among_numbers = not names.filter(~is_mark).cast(pl.Float64, strict=False).has_nulls()
    is_named = ~is_mark if is_among_numbers else names != ""
    numbers = (names.hash() // 2**12).filter(is_named)  # which a float64 holds exactly
    by_row = text.replace_strict(
        spellings.filter(is_named), numbers, default=None, return_dtype=pl.Float64
    )
    return by_row.to_numpy()


def _read_piece(table: Table, kinds: Kinds, first_row: int) -> tuple[UsableRows, Tally]:
    """The table's text is let go of, column by column, as it is read."""
    table.forms, choices = kinds.forms, kinds.choices
    reader = ColumnReader(table, choices.conventions)
    tally: Tally = {("rows", ""): len(table)}

    def read(name: str, kind: NumberColumn | Levels | Sentences, advice: str) -> np.ndarray:
        if isinstance(kind, Sentences):
            return read_sentences(reader, name)
        if isinstance(kind, Levels):
            return kind.codes(reader.text(name))
        found = reader.numbers(name, kind, advice)
        tally[f"written {found.convention}", name], tally["percent", name] = 1, found.percent
        tally["currency", name] = [*filter(None, [kinds.forms[name].currency])]
        return found.values

    as_category = " If the column holds codes, name it in --categorical."
    y = read(choices.target, kinds.target, as_category * choices.classify)
    roles = {role: read_role(reader, role, name) for role, name in choices.roles.items()}
    columns = {}
    for name, kind in kinds.features.items():
        cells = columns[name] = read(name, kind, f"{as_category} Or leave it out with --drop.")
        if isinstance(kind, NumberColumn):
            sizes = np.abs(cells[:: len(cells) // _SIZED_ROWS + 1])
            tally["size", name] = np.array([np.nansum(sizes), (sizes == sizes).sum()])
            tally |= {} if kind.is_date else signs_of_an_identifier(name, cells)
        del table.columns[name]
    table.columns.clear()

    usable = np.ones(len(table), bool)
    required = {choices.target: y, **{choices.roles[r]: roles[r] for r in roles}}
    for name, cells in (required | {name: columns[name] for name in choices.in_offsets}).items():
        tally["lacking", name] = int((lacks := _is_missing(cells)).sum())
        usable &= ~lacks
    for role in {"weights", "trials"} & set(roles):
        tally["zero", role] = int((usable & (roles[role] == 0)).sum())
        usable &= roles[role] != 0
    is_complete = usable.copy()
    for name, cells in columns.items():
        tally["missing", name] = int((missing := _is_missing(cells) & usable).sum())
        is_complete &= ~missing
    tally["usable", ""], tally["complete", ""] = int(usable.sum()), int(is_complete.sum())
    # Two distinct targets from each piece are enough to tell whether all are alike.
    for what, rows in ("usable", usable), ("complete", is_complete):
        tally["targets", what] = [y[rows].min(), y[rows].max()] if rows.any() else []

    beside = {argument: roles[role] for argument, role in ROLES.items() if role in roles}
    beside |= {} if table.offset is None else {"offset": table.offset}
    piece = UsableRows(columns, y, beside, np.arange(len(table)) + first_row, is_complete)
    tally["sample", ""] = RowSample.of(columns, piece.weight, first_row)
    _check_counts(table, kinds, piece, usable)
    _check_formula(table, kinds, piece)
    tally["beside", "offset"] = int(table.offset is not None)
    tally["fractional", "weights"] = int((roles.get("weights", np.zeros(1)) % 1 > 0).any())
    return piece.where(usable), tally


def _is_missing(cells: np.ndarray) -> np.ndarray:
    if cells.dtype == object:
        return np.zeros(len(cells), bool)
    return cells < 0 if cells.dtype.kind == "i" else np.isnan(cells)


def _check_counts(table: Table, kinds: Kinds, piece: UsableRows, usable: np.ndarray) -> None:
    """Here, where a message can name the line."""
    y, beside, choices = piece.y, piece.beside, kinds.choices
    if "exposure" in beside and len(bad := np.flatnonzero(usable & (beside["exposure"] == 0))):
        name, place = choices.roles["exposure"], table.place(bad[0])
        raise InputError(f"Column {name!r}, {place}: exposure must be above zero.")
    if "trials" in beside:
        if len(bad := np.flatnonzero(usable & ((y < 0) | (y > beside["trials"])))):
            counts = f"{y[bad[0]]:g} successes in {beside['trials'][bad[0]]:g} trials"
            raise InputError(f"Column {choices.target!r}, {table.place(bad[0])}: {counts}.")


def _check_formula(table: Table, kinds: Kinds, piece: UsableRows) -> None:
    """Likewise, that each of a formula's functions is defined."""
    formula, columns = kinds.choices.formula, kinds.features
    for factor in formula.factors if formula else ():
        if factor.function and all(isinstance(columns.get(n), NumberColumn) for n in factor.inputs):
            numbers = {name: NumberColumn(name, mean=np.nan) for name in factor.inputs}
            found = Computed(factor.label, factor.expression).argument(numbers, piece.columns)
            if len(bad := np.flatnonzero(piece.is_complete & ~np.isfinite(found))):
                cells = " and ".join(f"{n} is {piece.columns[n][bad[0]]:g}" for n in factor.inputs)
                raise InputError(
                    f"In the formula, {factor.label} is not finite in {table.place(bad[0])}, "
                    f"where {cells}."
                )
