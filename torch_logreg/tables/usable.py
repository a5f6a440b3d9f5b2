"""The second reading of a table: cells become numbers, and the rows that can be used are kept."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from torch_logreg.core.errors import InputError
from torch_logreg.core.hashing import text_hash
from torch_logreg.core.ranks import Ranks, added
from torch_logreg.data.spool import stored
from torch_logreg.tables import names
from torch_logreg.tables.columns import ColumnReader
from torch_logreg.tables.identifiers import Tally, signs_of_an_identifier
from torch_logreg.tables.kinds import Kinds
from torch_logreg.tables.levels import Levels, read_levels
from torch_logreg.tables.sentences import Sentences, read_sentences
from torch_logreg.tables.table import Table
from torch_logreg.terms.columns import ROLES, NumberColumn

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
    values = reader.numbers(name, NumberColumn(name)).values
    if len(bad := np.flatnonzero(values < 0)):
        place, value = reader.table.place(bad[0]), values[bad[0]]
        raise InputError(f"Column {name!r}, {place}: {role} cannot be negative, and {value:g} is.")
    return values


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
    for name, cells in {choices.target: y, **{choices.roles[r]: roles[r] for r in roles}}.items():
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
    _check_counts(table, kinds, piece, usable)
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
