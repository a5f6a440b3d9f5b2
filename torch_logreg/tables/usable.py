"""The second reading of a table: cells become numbers, and the rows that can be used are kept."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.hashing import mixed, text_hash
from torch_logreg.core.ranks import Ranks, added
from torch_logreg.data.spool import stored
from torch_logreg.model.dataset import NO_WEIGHT
from torch_logreg.tables import names
from torch_logreg.tables.columns import ColumnReader
from torch_logreg.tables.kinds import Kinds
from torch_logreg.tables.levels import Levels, read_levels
from torch_logreg.tables.schema import NumberColumn
from torch_logreg.tables.table import Table

_INDEX = re.compile(
    r"^(\(column \d+\)|unnamed: \d+|__index_level_\d+__|#|row|index|idx|rownames?)$", re.IGNORECASE
)
_IDENTIFIER = re.compile(rf"(?i:{_INDEX.pattern}|(^|[ _.-])id$)|[a-z](Id|ID)$")
_SKETCH = 32

# Counts over all pieces, by what is counted and in which column.
Tally = dict[tuple[str, str], Any]


@dataclass(frozen=True)
class UsableRows:
    """Numbers with NaN for a gap, and level indices with -1 for one."""

    columns: dict[str, np.ndarray]
    y: np.ndarray
    roles: dict[str, np.ndarray]
    rows: np.ndarray  # which of the piece's these are

    @property
    def weight(self) -> np.ndarray:
        return np.ones(len(self.y)) * self.roles.get("weights", 1) * self.roles.get("trials", 1)

    @staticmethod
    def joined(pieces: list["UsableRows"]) -> "UsableRows":
        """The pieces are emptied one column at a time, so that the rows are never held twice."""
        if len(pieces) == 1:
            return pieces[0]
        first = pieces[0]
        return UsableRows(
            {
                name: np.concatenate([p.columns.pop(name) for p in pieces])
                for name in [*first.columns]
            },
            np.concatenate([piece.y for piece in pieces]),
            {role: np.concatenate([piece.roles[role] for piece in pieces]) for role in first.roles},
            np.concatenate([piece.rows for piece in pieces]),
        )


def read_usable_rows(
    kinds: Kinds, streamed: bool, ranks: Ranks
) -> tuple[Iterable[UsableRows], Tally]:
    tally: Tally = {}

    def read(table: Table) -> UsableRows:
        nonlocal tally
        usable, counts = _read_piece(table, kinds)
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


def rows_left_out(tally: Tally, strict: bool) -> dict[str, int]:
    """By the reason. Too many are refused."""
    gaps = Counter({name: count for (what, name), count in tally.items() if what == "lost to"})
    gaps, n_rows, lost = +gaps, tally["rows", ""], tally["gapped", ""]
    if lost == n_rows or (strict and 2 * lost > n_rows):
        where = listed([f"{name} ({count:,})" for name, count in gaps.most_common()])
        advice = " Leave such columns out with --drop, or keep the rows with --missing impute."
        raise InputError(f"{lost:,} of {n_rows:,} rows have a gap: {where}.{advice * strict}")
    if not tally["usable", ""]:
        raise InputError(NO_WEIGHT)
    weightless = {f"zero {role}": n for (what, role), n in tally.items() if what == "zero" and n}
    return {f"a gap in {name}": count for name, count in gaps.most_common()} | weightless


def counts_rows(name: str, tally: Tally) -> bool:
    """Whether a number column is a row counter or an identifier."""
    if not tally.get(("judged", name)) or tally.get(("no identifier", name)):
        return False
    # An index may start again in each file. Anything else that does so is a real column.
    some = tally["sketch", name]
    if len(set(some)) < len(some) and not _INDEX.search(name):
        return False
    # A short run that starts elsewhere may be years or doses.
    is_long = tally.get(("starts a count", name)) or tally["rows", ""] > 300
    return bool(_IDENTIFIER.search(name) or is_long)


def _read_piece(table: Table, kinds: Kinds) -> tuple[UsableRows, Tally]:
    """The table's text is let go of, column by column, as it is read."""
    table.forms, choices = kinds.forms, kinds.choices
    reader, tally = ColumnReader(table, choices.conventions), {("rows", ""): len(table)}

    def read(name: str, kind: NumberColumn | Levels, may_be_text: bool) -> np.ndarray:
        if isinstance(kind, Levels):
            return kind.codes(reader.text(name))
        found = reader.numbers(name, kind, offer_category=may_be_text)
        tally[f"written {found.convention}", name], tally["percent", name] = 1, found.percent
        return found.values

    y = read(choices.target, kinds.target, choices.classify)
    roles = {role: read_role(reader, role, name) for role, name in choices.roles.items()}
    columns = {}
    for name, kind in kinds.features.items():
        columns[name] = read(name, kind, True)
        if isinstance(kind, NumberColumn) and not kind.is_date:
            tally |= _signs_of_an_identifier(name, columns[name])
        table.columns[name] = table.columns[name].clear()
    table.columns.clear()

    usable = np.ones(len(table), bool)
    needed = {choices.target: y} | {choices.roles[role]: roles[role] for role in roles}
    for name, cells in (needed | columns).items():
        gaps = cells < 0 if cells.dtype.kind == "i" else np.isnan(cells)
        loses_rows = name in needed or choices.missing == "drop"
        tally["lost to" if loses_rows else "filled", name] = int(gaps.sum())
        usable &= ~(gaps & loses_rows)
    tally["gapped", ""] = len(table) - int(usable.sum())
    for role in {"weights", "trials"} & set(roles):
        tally["zero", role] = int((usable & (roles[role] == 0)).sum())
        usable &= roles[role] != 0

    rows = np.flatnonzero(usable)
    if len(rows) < len(table):
        columns, roles = ({k: cells[rows] for k, cells in d.items()} for d in (columns, roles))
        y = y[rows]
    piece = UsableRows(columns, y, roles, rows)
    _check_counts(table, kinds, piece)
    tally["usable", ""] = len(rows)
    return piece, tally | _contents(kinds, piece)


def _contents(kinds: Kinds, piece: UsableRows) -> Tally:
    tally: Tally = {}
    for name, kind in kinds.features.items():
        cells = piece.columns[name]
        if isinstance(kind, Levels):  # gaps are counted last
            count = len(kind.levels) + 1
            tally["levels", name] = np.bincount(cells % count, minlength=count)
        else:
            sizes = np.abs(cells[:: len(cells) // 10_000 + 1])
            tally["size", name] = np.array([np.nansum(sizes), (sizes == sizes).sum()])
    return tally


def _signs_of_an_identifier(name: str, values: np.ndarray) -> Tally:
    if values[0] % 1 or (values % 1).any():
        return {("no identifier", name): 1}
    if _IDENTIFIER.search(name):
        fits = len(np.unique(values)) == len(values)
    else:
        fits = bool((np.diff(values) == 1).all())
    if not fits:
        return {("no identifier", name): 1}
    # The least hashes are a sample in which pieces that share many values share some.
    hashes = mixed(torch.tensor(values).view(torch.int64))
    return {
        ("sketch", name): hashes.topk(min(_SKETCH, len(values)), largest=False).values.tolist(),
        ("judged", name): int(len(values) >= 3),
        ("starts a count", name): int(values[0] in (0, 1)),
    }


def _check_counts(table: Table, kinds: Kinds, piece: UsableRows) -> None:
    """Here, where a message can name the line."""
    y, roles, choices = piece.y, piece.roles, kinds.choices
    if "exposure" in roles and len(bad := np.flatnonzero(roles["exposure"] == 0)):
        name, place = choices.roles["exposure"], table.place(piece.rows[bad[0]])
        raise InputError(f"Column {name!r}, {place}: exposure must be above zero.")
    if "trials" in roles and len(bad := np.flatnonzero((y < 0) | (y > roles["trials"]))):
        counts = f"{y[bad[0]]:g} successes in {roles['trials'][bad[0]]:g} trials"
        raise InputError(f"Column {choices.target!r}, {table.place(piece.rows[bad[0]])}: {counts}.")
