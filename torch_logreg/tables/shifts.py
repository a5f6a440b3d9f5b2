"""Profiling a training table's columns, and saying in words which of a new table's have shifted."""

from datetime import date, timedelta
from typing import Any

import numpy as np

from torch_logreg.core.errors import ShiftWarning, warn
from torch_logreg.tables.levels import LONGEST_LEVEL_SHOWN
from torch_logreg.tables.sample import RowSample
from torch_logreg.terms.columns import CategoryColumn, NumberColumn, TextColumn
from torch_logreg.terms.design import Design
from torch_logreg.terms.profile import ABSENT, QUANTILES, Profile, Shift, landmarks_of, n_levels
from torch_logreg.terms.term import Columns
from torch_logreg.terms.text import count_words

_MAX_WARNINGS = 8
_MOSTLY = 1 + np.flatnonzero(np.isin(QUANTILES, (0.05, 0.95)))  # among the landmarks
_SHARE_WORTH_NAMING = 0.25  # of the rows at a number column's usual value
_EPOCH = date(1970, 1, 1)


def profile_of(
    columns: Columns,
    sample: RowSample,
    level_counts: dict[str, np.ndarray],
    renumbered: dict[str, np.ndarray],
) -> Profile:
    """`sample` is of all the rows, since new ones will include the like of those left out."""
    as_given: dict[str, np.ndarray] = {}
    as_if_new: dict[str, np.ndarray] = {}
    for name, column in columns.items():
        cells = as_given[name] = sample.columns[name]
        if isinstance(column, TextColumn):
            as_given[name] = has_words(count_words([*cells], column.unit, column.vocabulary)[0])
        elif isinstance(column, CategoryColumn):
            # A level with one row would have been unseen without it (Good and Turing).
            for view, most in (as_given, 0), (as_if_new, 1):
                places = np.where(level_counts[name] > most, renumbered[name], n_levels(column))
                view[name] = np.where(cells < 0, ABSENT, places[cells])
    even, weight = np.ones(len(sample)), np.nan_to_num(sample.weight)
    views = [(as_given, even)]
    if any((as_given[name] != cells).any() for name, cells in as_if_new.items()):
        views.append((as_given | as_if_new, even))
    if np.ptp(weight):  # new rows may be like these rows, or like the cases that they stand for
        views.append((as_given, weight))
    return Profile.learn(columns, views)


def has_words(counts: Any) -> np.ndarray:
    """A text column's cells, for a profile."""
    return np.where(np.diff(counts.indptr) > 0, 0, ABSENT)


def report_shifts(design: Design, sample: RowSample | None) -> dict[str, str]:
    """Warns of the columns that have shifted, and gives what is said of each."""
    if design.profile is None or sample is None:
        return {}
    shifts = design.profile.shifts(design.columns, sample.columns, len(sample))
    said = {s.column.name: _described(s, sample.columns[s.column.name]) for s in shifts}
    for name in [*said][:_MAX_WARNINGS]:
        warn(f"Column {name!r} has shifted: {said[name]}.", ShiftWarning)
    if len(said) > _MAX_WARNINGS:
        warn(f"{len(said):,} columns have shifted in all.", ShiftWarning)
    return said


def _described(shift: Shift, cells: np.ndarray) -> str:
    column, event = shift.column, int(shift.effects.argmax())
    if shift.effects[-1] and isinstance(column, CategoryColumn):
        event = -1  # unseen levels explain why the others have dwindled
    if shift.effects[0] and shift.now[0] > shift.before[0]:
        event = 0
    if event == 0:
        what = "has no known word" if isinstance(column, TextColumn) else "is missing"
    elif isinstance(column, NumberColumn):
        assert shift.landmarks is not None
        what = f"is {_written(column, shift.landmarks[0])}"
        if shift.effects[2:].any():
            now = landmarks_of(cells[None], shift.landmarks[None, :1])[0]
            aside = f"where it is not {what[3:]}, " * bool(shift.before[1] > _SHARE_WORTH_NAMING)
            new, old = (_range(column, marks) for marks in (now, shift.landmarks))
            return f"{aside}it is mostly {new}, against {old} in training"
        event = 1
    elif isinstance(column, CategoryColumn) and event > 0:
        what = f"is {column.levels[event - 1][:LONGEST_LEVEL_SHOWN]!r}"
    else:
        what = "has an unseen level"
    now, before = shift.now[event], shift.before[event]
    return f"it {what} in {now:.0%} of rows, against {before:.0%} in training"


def _range(column: NumberColumn, landmarks: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(_written(column, value) for value in landmarks[_MOSTLY]))


def _written(column: NumberColumn, value: float) -> str:
    if column.is_date and (date.min - _EPOCH).days <= value <= (date.max - _EPOCH).days:
        return str(_EPOCH + timedelta(value))
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
