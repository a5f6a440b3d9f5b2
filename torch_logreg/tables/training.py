"""From a table to training data: which columns and rows to use, and how to encode them."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
import torch

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data.polynomial import Polynomial
from torch_logreg.tables import names
from torch_logreg.tables.columns import MOST_LEVELS, ColumnReader, Levels, Numbers
from torch_logreg.tables.features import Features
from torch_logreg.tables.schema import (
    MISSING_LEVEL,
    CategoryColumn,
    Column,
    Conventions,
    NumberColumn,
)
from torch_logreg.tables.table import Table

Values = Numbers | Levels

_IDENTIFIER = re.compile(
    r"(?i:^\(column \d+\)$|^unnamed: \d+$|^__index_level_\d+__$|^#$|^(row|index|idx|rownames?)$"
    r"|(^|[ _.-])id$)|[a-z](Id|ID)$"
)


@dataclass(frozen=True)
class Choices:
    """What the user said about a table's columns."""

    target: str
    roles: dict[str, str] = field(default_factory=dict)  # "weights", "trials", "exposure", "groups"
    classify: bool = True
    features: Sequence[str] | None = None
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    reference: Mapping[str, Any] = field(default_factory=dict)
    missing: str = "drop"
    degree: int = 1
    conventions: Conventions = Conventions()


@dataclass(frozen=True)
class TrainingTable:
    """The rows that are used, with every column typed."""

    choices: Choices  # with names as the table spells them
    columns: dict[str, Values]
    y: Any
    labels: list[Any] | None  # if y holds indices into them
    roles: dict[str, np.ndarray]
    rows: np.ndarray  # which of the table's these are
    n_rows: int
    left_out: dict[str, int]
    notices: list[str]

    def encode(self, learn_from: np.ndarray | None = None) -> tuple[Features, Any]:
        """All rows as a matrix. Fills and polynomial scales are learnt from the rows given."""
        rows = slice(None) if learn_from is None else learn_from
        weight = np.ones(len(self.rows))
        for role in {"weights", "trials"} & set(self.roles):
            weight = weight * self.roles[role]
        pairs = [self._learn(name, cells, rows, weight) for name, cells in self.columns.items()]
        schema, values = [column for column, _ in pairs], [cells for _, cells in pairs]

        polynomial = None
        if self.choices.degree > 1:
            numbers = [cells[rows] for column, cells in pairs if isinstance(column, NumberColumn)]
            if not numbers:
                raise InputError("Polynomial terms need a number column, and there is none.")
            stacked, weights = (
                torch.from_numpy(np.column_stack(numbers)),
                torch.tensor(weight[rows]),
            )
            polynomial = Polynomial.learn(stacked, self.choices.degree, weights)
        roles = {role: name for role, name in self.choices.roles.items() if role != "groups"}
        features = Features(
            len(schema), list(self.columns), polynomial, schema, self.choices.target, roles
        )
        if len(set(features.terms) | {"(Intercept)"}) <= len(features.terms):
            twice = Counter([*features.terms, "(Intercept)"]).most_common(1)[0][0]
            raise InputError(f"Two terms would both be named {twice!r}. Rename that column.")
        return features, features.encode(values, len(self.rows))

    @property
    def learns_from_rows(self) -> bool:
        """Whether a fold has to be encoded anew, so that it learns nothing from held-out rows."""
        gaps = (isinstance(c, Numbers) and c.gaps.any() for c in self.columns.values())
        return self.choices.degree > 1 or any(gaps)

    def _learn(
        self, name: str, cells: Values, rows: Any, weight: np.ndarray
    ) -> tuple[Column, np.ndarray]:
        if isinstance(cells, Levels):
            levels, codes, reference = cells.levels, cells.codes, 0
            if cells.gaps.any():
                levels, codes = [*levels, MISSING_LEVEL], np.where(cells.gaps, len(levels), codes)
            if name in self.choices.reference:
                wanted = str(self.choices.reference[name])
                reference = levels.index(
                    names.find(wanted, levels, f"Column {name!r} has no level")
                )
            return CategoryColumn(name, levels, reference), codes

        values, fill = cells.values, None
        if self.choices.missing == "impute":
            known = ~cells.gaps[rows]
            fill = (
                float(np.average(values[rows][known], weights=weight[rows][known]))
                if known.any()
                else 0.0
            )
            values = np.where(cells.gaps, fill, values)
        size = float(np.abs(values[:: len(values) // 10_000 + 1]).mean())
        return NumberColumn(
            name, cells.is_date, fill, cells.convention, cells.percent, size
        ), values


def choose_training_data(table: Table, choices: Choices) -> TrainingTable:
    """The table's text is let go of, column by column, as it is read."""
    if choices.missing not in ("drop", "impute"):
        raise InputError(f"missing must be drop or impute, not {choices.missing!r}.")
    choices = _spelt_as_in(table, choices)
    if not len(table):
        raise InputError(f"{table.source} has no rows.")
    reader, notices = ColumnReader(table, choices.conventions), list(table.notices)
    target = _read_target(reader, choices)
    roles = {role: read_role(reader, role, name) for role, name in choices.roles.items()}
    columns = _read_features(reader, choices, notices)

    needed = {choices.target: target} | {choices.roles[role]: roles[role] for role in roles}
    if choices.missing == "drop":
        needed |= columns
    elif filled := [f"{name} ({n:,})" for name, c in columns.items() if (n := c.gaps.sum())]:
        notices.append(
            f"Gaps filled with the mean, or given a level of their own: {listed(filled)}."
        )
    rows, left_out = _usable_rows(needed, roles, len(table), strict=choices.missing == "drop")
    if len(rows) < len(table):
        columns = {name: cells.take(rows) for name, cells in columns.items()}
        roles = {role: cells.take(rows) for role, cells in roles.items()}
        target = target.take(rows)

    plain = {role: c.values if isinstance(c, Numbers) else c.codes for role, c in roles.items()}
    check_counts(table, choices, target, plain, rows)
    y, labels = (
        (target.values, None) if isinstance(target, Numbers) else (target.codes, target.levels)
    )
    return TrainingTable(choices, columns, y, labels, plain, rows, len(table), left_out, notices)


def read_role(reader: ColumnReader, role: str, name: str) -> Values:
    if role == "groups":
        return reader.levels(name)
    found = reader.numbers(name, NumberColumn(name))
    if len(bad := np.flatnonzero(found.values < 0)):
        place, value = reader.table.place(bad[0]), found.values[bad[0]]
        raise InputError(f"Column {name!r}, {place}: {role} cannot be negative, and {value:g} is.")
    return found


def check_counts(
    table: Table, choices: Choices, target: Values, roles: dict[str, np.ndarray], rows: np.ndarray
) -> None:
    """Here, where a message can name the line."""
    if "exposure" in roles and len(bad := np.flatnonzero(roles["exposure"] == 0)):
        place = table.place(rows[bad[0]])
        raise InputError(
            f"Column {choices.roles['exposure']!r}, {place}: exposure must be above zero."
        )
    if "trials" in roles and isinstance(target, Numbers):
        if len(bad := np.flatnonzero((target.values < 0) | (target.values > roles["trials"]))):
            counts = f"{target.values[bad[0]]:g} successes in {roles['trials'][bad[0]]:g} trials"
            raise InputError(f"Column {choices.target!r}, {table.place(rows[bad[0]])}: {counts}.")


def _spelt_as_in(table: Table, choices: Choices) -> Choices:
    def find_all(given: Sequence[str]) -> list[str]:
        given = [given] if isinstance(given, str) else given
        return list(dict.fromkeys(table.find(str(name)) for name in given))

    choices = replace(
        choices,
        target=table.find(choices.target),
        roles={role: table.find(name) for role, name in choices.roles.items()},
        features=None if choices.features is None else find_all(choices.features),
        drop=find_all(choices.drop),
        categorical=find_all(choices.categorical),
        reference={table.find(name): level for name, level in choices.reference.items()},
    )
    if choices.target in [*(choices.features or ()), *choices.roles.values()]:
        raise InputError(f"{choices.target!r} is the target, so it cannot have another use too.")
    return choices


def _read_target(reader: ColumnReader, choices: Choices) -> Values:
    name = choices.target
    if not choices.classify:
        return reader.numbers(name, NumberColumn(name))
    numbers = None if name in choices.categorical else reader.read(name)
    return reader.levels(name, is_target=True) if numbers is None or numbers.is_date else numbers


def _read_features(reader: ColumnReader, choices: Choices, notices: list[str]) -> dict[str, Values]:
    table, insisted = reader.table, choices.features is not None
    taken = {choices.target, *choices.drop, *(() if insisted else choices.roles.values())}
    candidates = [name for name in choices.features or table.columns if name not in taken]
    columns: dict[str, Values] = {}
    passed_over: dict[str, list[str]] = {}
    for name in candidates:
        as_levels = name in choices.categorical or name in choices.reference
        found = None if as_levels else reader.read(name)
        reason = None
        if found is None:
            distinct, filled = reader.count_distinct(name)
            if not (insisted or as_levels) and distinct > max(0.95 * filled, 2):
                reason = "text that differs in " + (
                    "every row" if distinct == filled else "nearly every row"
                )
            elif distinct > MOST_LEVELS:
                raise InputError(
                    f"Column {name!r} has {distinct:,} levels; the limit is {MOST_LEVELS:,}. "
                    "Leave it out with --drop."
                )
        elif found.gaps.all():
            if insisted:
                raise InputError(f"Column {name!r} is empty.")
            reason = "empty"
        elif not insisted and len(candidates) > 1 and _counts_rows(name, found):
            reason = "a row counter or identifier"
        if reason is None:
            columns[name] = found or reader.levels(name)
        else:
            passed_over.setdefault(reason, []).append(name)
        table.columns[name] = pl.Series()

    for reason, left in passed_over.items():
        advice = "" if reason == "empty" else " To use one, list it in --features."
        notices.append(f"Left out as {reason}: {listed(left)}.{advice}")
    if not columns:
        raise InputError(" ".join([f"{table.source} has no feature columns to use.", *notices]))
    return columns


def _counts_rows(name: str, column: Numbers) -> bool:
    values = column.values
    if column.is_date or len(values) < 3 or values[0] % 1 or (values % 1).any():
        return False
    # A short run that starts elsewhere may be years or doses.
    if (np.diff(values) == 1).all() and (values[0] in (0, 1) or len(values) > 300):
        return True
    return bool(_IDENTIFIER.search(name)) and len(np.unique(values)) == len(values)


def _usable_rows(
    needed: dict[str, Values], roles: dict[str, Values], n_rows: int, strict: bool
) -> tuple[np.ndarray, dict[str, int]]:
    usable, gaps = np.ones(n_rows, bool), Counter[str]()
    for name, cells in needed.items():
        if count := int(cells.gaps.sum()):
            usable &= ~cells.gaps
            gaps[name] = count
    lost = n_rows - int(usable.sum())
    if lost == n_rows or (strict and 2 * lost > n_rows):
        where = listed([f"{name} ({count:,})" for name, count in gaps.most_common()])
        advice = " Leave such columns out with --drop, or keep the rows with --missing impute."
        raise InputError(f"{lost:,} of {n_rows:,} rows have a gap: {where}.{advice * strict}")

    left_out = {f"a gap in {name}": count for name, count in gaps.most_common()}
    for role in "weights", "trials":
        column = roles.get(role)
        if isinstance(column, Numbers) and (count := int((usable & (column.values == 0)).sum())):
            usable &= column.values != 0
            left_out[f"zero {role}"] = count
    if not usable.any():
        raise InputError("Every row has a weight of zero, so there is nothing to fit.")
    return np.flatnonzero(usable), left_out
