"""Reading a new table by a model's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data.outcome import Outcome
from torch_logreg.tables import names
from torch_logreg.tables.columns import ColumnReader, Numbers
from torch_logreg.tables.levels import LONGEST_LEVEL_SHOWN, positions, read_levels
from torch_logreg.tables.numbers import MISSING_MARKS
from torch_logreg.tables.reading import Conventions
from torch_logreg.tables.sample import RowSample
from torch_logreg.tables.sentences import read_sentences
from torch_logreg.tables.shifts import has_words
from torch_logreg.tables.table import Table
from torch_logreg.tables.usable import read_role
from torch_logreg.terms.columns import (
    MISSING_LEVEL,
    OTHER_LEVEL,
    CategoryColumn,
    Column,
    NumberColumn,
    TextColumn,
)
from torch_logreg.terms.design import Design
from torch_logreg.terms.profile import ABSENT, n_levels
from torch_logreg.terms.text import count_words

_MAX_CAUSES = 8  # in a row's note


@dataclass(frozen=True)
class NewRows:
    """Every row of a table. One that cannot be scored holds stand-in values."""

    X: Any  # for `Design.scoring_slopes`
    notes: np.ndarray  # of text, and None where all is well
    usable: np.ndarray
    exposure: np.ndarray | None
    offset: np.ndarray | None  # the formula's
    sample: RowSample  # of these rows and any earlier ones, as a profile takes them

    @property
    def averaged(self) -> np.ndarray:
        """The rows in which some column counts at its training average."""
        return self.usable & (self.notes != None)  # noqa: E711


def encode_new_rows(
    table: Table,
    design: Design,
    conventions: Conventions,
    strict: bool,
    exposure_column: str | None = None,
    earlier: RowSample | None = None,
) -> NewRows:
    """If `strict`, a row with a missing value or an unseen level is not usable."""
    reader, notes = ColumnReader(table, conventions), np.full(len(table), None, object)
    usable, causes = np.ones(len(table), bool), np.zeros(len(table), int)
    observed: dict[str, np.ndarray] = {}

    def note(rows: np.ndarray, text: Any, can_be_averaged: bool = True) -> None:
        if rows.any():
            usable[rows] &= can_be_averaged and not strict
            causes[rows] += 1
            shown = causes[rows] <= _MAX_CAUSES
            text = np.broadcast_to(np.array(text, object), shown.shape)[shown]
            rows = np.flatnonzero(rows)[shown]
            notes[rows] = np.array([f"{n}; " if n else "" for n in notes[rows]], object) + text

    def numbers(column: NumberColumn) -> np.ndarray:
        found = reader.numbers(table.find(column.name), column)
        _check_percent(column, found)
        if column.name not in design.flagged:
            has_a_stand_in = column.mean is not None and column.name not in in_offsets
            note(found.is_missing, f"{column.name} is missing", has_a_stand_in)
        observed[column.name] = found.values
        return found.values

    def levels(column: CategoryColumn) -> np.ndarray:
        found, own = read_levels(reader.text(table.find(column.name)))
        known = [*column.levels, *column.pooled]
        places = positions([*found, MISSING_LEVEL], known, column.case_sensitive)
        if column.pooled:
            places[places >= len(column.levels)] = column.levels.index(OTHER_LEVEL)
        if missing := [
            at for at in np.flatnonzero(places[:-1] < 0) if names.key(found[at]) in MISSING_MARKS
        ]:
            own = np.where(np.isin(own, missing), -1, own)  # NA was no level in training
        codes = places[own]
        note((codes < 0) & (own < 0), f"{column.name} is missing")
        unseen = (codes < 0) & (own >= 0)
        said = [f"{column.name} has the unseen level {x[:LONGEST_LEVEL_SHOWN]!r}" for x in found]
        note(unseen, np.array(said, object)[own[unseen]])
        observed[column.name] = np.where(own < 0, ABSENT, np.where(unseen, n_levels(column), codes))
        return codes

    def read(column: Column) -> Any:
        if isinstance(column, TextColumn):
            cells = read_sentences(reader, table.find(column.name)).tolist()
            counts = count_words(cells, column.unit, column.vocabulary)[0]
            observed[column.name] = has_words(counts)
            return counts
        return numbers(column) if isinstance(column, NumberColumn) else levels(column)

    columns, in_offsets = design.columns, {n for term in design.offsets for n in term.inputs}
    reader.prefetch(table.find(n) for n, c in columns.items() if isinstance(c, NumberColumn))
    values = {name: read(column) for name, column in columns.items()}
    for term in design.computed:
        undefined = ~np.isfinite(term.argument(columns, values))
        note(undefined, f"{term.label} is not finite", can_be_averaged=False)
    exposure = None
    if name := exposure_column:
        exposure = reader.numbers(table.find(name), NumberColumn(name)).values
        note(~(exposure > 0), f"{name} is missing or not above zero", can_be_averaged=False)
        exposure = np.where(exposure > 0, exposure, 1.0)
    for row in np.flatnonzero(causes > _MAX_CAUSES):
        notes[row] += f"; and {causes[row] - _MAX_CAUSES:,} more"
    X, offset = design.encode(values, len(table), for_scoring=True), design.offset(values, None)
    offset = offset if offset is None else np.where(usable, offset, 0)
    sample = RowSample.of(observed, np.ones(len(table)), earlier.n_seen if earlier else 0)
    return NewRows(X, notes, usable, exposure, offset, earlier + sample if earlier else sample)


def read_strata(
    table: Table, rows: NewRows, name: str, target: str, outcome: Outcome, conventions: Conventions
) -> np.ndarray:
    """Each row's outcome, or NaN where that is not given; and its stratum. One without is noted."""
    reader, events = ColumnReader(table, conventions), np.full(len(table), np.nan)
    strata = read_role(reader, "strata", table.find(name))
    rows.notes[lacking := np.isnan(strata)] = f"{name} is missing"
    rows.usable[lacking] = False
    if (given := table.index.match(target)) is not None:
        index, labels = read_labels(reader, given, outcome.labels or []), outcome.labels or []
        events = np.where(index < 0, np.nan, index == labels.index((outcome.classes or [])[-1]))
    return np.column_stack([events, strata])


def holds_shares(reader: ColumnReader, name: str, labels: Sequence[Any]) -> bool:
    """Whether the target of a model of 0 and 1 holds soft labels."""
    if [*map(repr, labels)] != ["0", "1"]:
        return False
    values = reader.numbers(name, NumberColumn(name)).values
    return bool((values % 1 > 0).any() and np.nanmin(values) >= 0 and np.nanmax(values) <= 1)


def read_labels(reader: ColumnReader, name: str, labels: Sequence[Any]) -> np.ndarray:
    """Each row's position among the model's labels, or -1 where it is missing."""
    if all(type(label) in (int, float) and abs(label) < 2**53 for label in labels):
        values = reader.numbers(name, NumberColumn(name)).values
        distinct, codes = np.unique(values, return_inverse=True)
        found = [f"{value:.15g}" for value in distinct if value == value]
        known = positions(found, [f"{label:.15g}" for label in labels], case_sensitive=False)
        codes[np.isnan(values)] = -1
    else:
        found, codes = read_levels(reader.text(name))
        known = positions(found, [str(label) for label in labels], case_sensitive=False)
    if unknown := [
        at for at in np.flatnonzero(known < 0) if names.key(found[at]) not in MISSING_MARKS
    ]:
        place = reader.table.place(int((codes == unknown[0]).argmax()))
        raise InputError(
            f"Column {name!r}, {place}: {found[unknown[0]][:LONGEST_LEVEL_SHOWN]!r} is none of "
            f"the model's classes, {listed(list(labels))}."
        )
    return np.append(known, -1)[codes]


def _check_percent(column: NumberColumn, found: Numbers) -> None:
    """`12%` is read as 0.12. Refuse a file that, by its sizes, means 12 by it, or the reverse."""
    if found.percent == column.percent or found.is_missing.all():
        return
    size, trained = np.nanmean(np.abs(found.values)), column.typical_size
    if size > 20 * trained if column.percent else 0 < 20 * size < trained:
        had, has = ("had", "has none") if column.percent else ("had no", "has them")
        raise InputError(
            f"Column {column.name!r} {had} percent signs in training and {has} now, so its values "
            "are about 100 times off. Write it as it was in training."
        )
