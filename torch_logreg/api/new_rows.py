"""Rows that a model was not fitted on, encoded as its own were."""

from typing import Any

import numpy as np
import torch

from torch_logreg.api.inputs import ROLES, as_table, is_table
from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_matrix
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.matrix import Matrix
from torch_logreg.model.dataset import Dataset, Outcome, prepare
from torch_logreg.model.labels import IndexedLabels
from torch_logreg.tables.features import Features
from torch_logreg.tables.files import Arrays
from torch_logreg.tables.schema import Conventions, NumberColumn


def array_terms(features: Features, X: Any, device: torch.device) -> Matrix:
    if not features.takes_arrays:
        raise InputError("This model has category columns, so it takes a table, not an array.")
    if isinstance(X, Arrays):
        if X.open_width:  # features that training never saw have no coefficient
            X.X.resize(X.X.shape[0], features.width)
        X = X.X
    matrix = as_matrix(X, device, "torch")
    if matrix.shape[1] != features.width:
        raise InputError(f"X has {matrix.shape[1]:,} columns; the model takes {features.width:,}.")
    return DenseMatrix(features.polynomial(matrix.dense())) if features.polynomial else matrix


def labelled_rows(
    features: Features,
    outcome: Outcome,
    X: Any,
    y: Any,
    device: torch.device,
    conventions: Conventions,
    **columns: Any,
) -> tuple[Dataset, int]:
    """Rows to score a model on, and how many of a table's could not be used."""
    skipped = 0
    if is_table(X):
        X, y, columns, skipped = _from_table(
            features, outcome, as_table(X), y, conventions, columns
        )
    else:
        y = X.y if isinstance(X, Arrays) else y
        X = array_terms(features, X, device)
    if outcome.classes is None:
        return prepare(X, y, family=outcome.family, device=device, **columns), skipped
    positive = outcome.classes[-1] if outcome.name == "binomial" else None
    encoding: dict[str, Any] = {
        "family": outcome.name,
        "classes": outcome.labels,
        "positive": positive,
    }
    return prepare(X, y, device=device, **encoding, **columns), skipped


def _from_table(
    features: Features,
    outcome: Outcome,
    table: Any,
    y: Any,
    conventions: Conventions,
    columns: dict[str, Any],
) -> tuple[Any, Any, dict[str, Any], int]:
    from torch_logreg.tables import names
    from torch_logreg.tables.columns import ColumnReader
    from torch_logreg.tables.scoring import encode_new_rows, read_labels
    from torch_logreg.tables.table import with_column
    from torch_logreg.tables.training import read_role

    if not len(table):
        raise InputError(f"{table.source} has no rows.")
    roles = dict(features.roles)
    if names.match(roles.get("weights", ""), list(table.columns)) is None:
        roles.pop("weights", None)  # new rows need not come with weights
    for name, role in ROLES.items():
        if columns.get(name) is not None:
            roles[role] = with_column(table, columns[name], role)
    target = table.find(with_column(table, features.target if y is None else y, "y"))

    rows, reader = encode_new_rows(table, features, conventions), ColumnReader(table, conventions)
    if outcome.labels is None:
        y = reader.numbers(target, NumberColumn(target)).values
        usable = rows.usable & ~np.isnan(y)
    else:
        y = read_labels(reader, target, outcome.labels)
        usable = rows.usable & (y >= 0)
    found = {
        name: read_role(reader, role, table.find(roles[role]))
        for name, role in ROLES.items()
        if role in roles
    }
    for values in found.values():
        usable &= ~values.gaps
    if not usable.any():
        cause = next((note for note in rows.notes if note), f"{target} is missing")
        raise InputError(f"{table.source} has no row that can be scored. In the first, {cause}.")

    kept = {name: values.values[usable] for name, values in found.items()}  # type: ignore[union-attr]
    if columns.get("offset") is not None:
        kept["offset"] = np.asarray(columns["offset"])[usable]
    y = y[usable] if outcome.labels is None else IndexedLabels(y[usable], outcome.labels)
    return rows.X if usable.all() else rows.X[usable], y, kept, int((~usable).sum())
