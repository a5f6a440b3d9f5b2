"""Reading a new table by a model's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_logreg.core.errors import InputError, listed
from torch_logreg.tables import names
from torch_logreg.tables.columns import ColumnReader, Numbers
from torch_logreg.tables.features import Features
from torch_logreg.tables.levels import read_levels
from torch_logreg.tables.schema import MISSING_LEVEL, CategoryColumn, Conventions, NumberColumn
from torch_logreg.tables.table import Table


@dataclass(frozen=True)
class NewRows:
    """Every row of a table. One with a note cannot be scored, and holds stand-in values."""

    X: Any
    notes: np.ndarray  # of text, and None where all is well
    exposure: np.ndarray | None

    @property
    def usable(self) -> np.ndarray:
        return self.notes == None  # noqa: E711


def encode_new_rows(
    table: Table, features: Features, conventions: Conventions, with_exposure: bool = True
) -> NewRows:
    reader, notes = ColumnReader(table, conventions), np.full(len(table), None, object)

    def note(rows: np.ndarray, text: Any) -> None:
        if rows.any():
            earlier = [f"{said}; " if said else "" for said in notes[rows]]
            notes[rows] = np.array(earlier, object) + text

    def numbers(column: NumberColumn) -> np.ndarray:
        found = reader.numbers(table.find(column.name), column)
        _check_percent(column, found)
        if column.fill is None:
            note(found.gaps, f"{column.name} is missing")
        return np.where(found.gaps, column.fill or 0.0, found.values)

    def levels(column: CategoryColumn) -> np.ndarray:
        found, own = read_levels(reader.text(table.find(column.name)))
        codes = positions([*found, MISSING_LEVEL], column.levels)[own]
        note((codes < 0) & (own < 0), f"{column.name} is missing")
        unseen = (codes < 0) & (own >= 0)
        said = [f"{column.name} has the unseen level {level!r}" for level in found]
        note(unseen, np.array(said, object)[own[unseen]])
        return np.where(codes < 0, column.reference, codes)

    values = [numbers(c) if isinstance(c, NumberColumn) else levels(c) for c in features.columns]
    exposure = None
    if with_exposure and (name := features.roles.get("exposure")):
        exposure = reader.numbers(table.find(name), NumberColumn(name)).values
        note(~(exposure > 0), f"{name} is missing or not above zero")
        exposure = np.where(exposure > 0, exposure, 1.0)
    return NewRows(features.encode(values, len(table)), notes, exposure)


def read_labels(reader: ColumnReader, name: str, labels: Sequence[Any]) -> np.ndarray:
    """Each row's position among the model's labels, or -1 for a gap."""
    if all(type(label) in (int, float) for label in labels):
        values = reader.numbers(name, NumberColumn(name)).values
        distinct, codes = np.unique(values, return_inverse=True)
        found = [f"{value:.15g}" for value in distinct if value == value]
        known = positions(found, [f"{label:.15g}" for label in labels])
        codes[np.isnan(values)] = -1
    else:
        found, codes = read_levels(reader.text(name), is_target=True)
        known = positions(found, [str(label) for label in labels])
    if len(unknown := np.flatnonzero(known < 0)):
        place = reader.table.place(int((codes == unknown[0]).argmax()))
        raise InputError(
            f"Column {name!r}, {place}: {found[unknown[0]]!r} is none of the model's classes, "
            f"{listed(list(labels))}."
        )
    return np.append(known, -1)[codes]


def positions(found: Sequence[str], known: Sequence[str]) -> np.ndarray:
    """Where each of `found` stands in `known`, or -1."""
    position = {names.key(level): at for at, level in enumerate(known)}
    return np.array([position.get(names.key(level), -1) for level in found], np.int32)


def _check_percent(column: NumberColumn, found: Numbers) -> None:
    """`12%` is read as 0.12. Refuse a file that, by its sizes, means 12 by it, or the reverse."""
    if found.percent == column.percent or found.gaps.all():
        return
    size, trained = np.nanmean(np.abs(found.values)), column.typical_size
    if size > 20 * trained if column.percent else 0 < 20 * size < trained:
        had, has = ("had", "has none") if column.percent else ("had no", "has them")
        raise InputError(
            f"Column {column.name!r} {had} percent signs in training and {has} now, so its values "
            "are about 100 times off. Write it as it was in training."
        )
