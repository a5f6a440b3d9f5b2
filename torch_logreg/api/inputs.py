"""From the arguments that describe the data, as arrays or as a table, to a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_column, as_matrix
from torch_logreg.data.polynomial import Polynomial
from torch_logreg.model.dataset import Dataset, prepare
from torch_logreg.model.labels import IndexedLabels
from torch_logreg.tables.features import Features
from torch_logreg.tables.schema import Conventions

# The arguments that a table may supply from a column, and what the column is then called.
ROLES = {"sample_weight": "weights", "trials": "trials", "exposure": "exposure", "groups": "groups"}
_TABLE_OPTIONS = (
    "features",
    "drop",
    "categorical",
    "reference",
    "missing",
    "decimal",
    "date_order",
)
_KNOWN = {*signature(prepare).parameters, *_TABLE_OPTIONS, *ROLES}


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    features: Features
    n_rows: int
    left_out: dict[str, int]
    groups: np.ndarray | None = None
    notices: Sequence[str] = ()
    conventions: Conventions = field(default_factory=Conventions)
    # All rows encoded anew, with whatever the encoding learns taken from the rows given.
    relearn: Callable[[np.ndarray], Any] | None = None

    def split(self, fitted: Tensor, held_out: Tensor) -> tuple[Dataset, Dataset]:
        dataset = self.dataset
        if self.relearn is not None:
            source = dataset.source_rows
            rows = fitted if source is None else source[fitted]
            X = as_matrix(self.relearn(rows.cpu().numpy()), fitted.device)
            X = X if source is None else X.take(source)
            dataset = replace(dataset, rows=dataset.rows.map_matrix(lambda _: X))
        return dataset.take(fitted), dataset.take(held_out)


def is_table(X: Any) -> bool:
    """A pandas or polars frame, or a table that was read from a file."""
    return any(kind.__name__ in ("DataFrame", "LazyFrame", "Table") for kind in type(X).__mro__)


def as_table(X: Any) -> Any:
    from torch_logreg.tables.table import Table, from_frame

    return X if isinstance(X, Table) else from_frame(X)


def read_inputs(X: Any, y: Any, *, degree: int = 1, **data: Any) -> Inputs:
    if not hasattr(degree, "__index__") or not 1 <= degree <= 50:
        raise InputError(f"degree must be a whole number from 1 to 50, not {degree!r}.")
    if unknown := [name for name in data if name not in _KNOWN]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    if is_table(X):
        return _from_table(as_table(X), y, int(degree), data)
    for option in _TABLE_OPTIONS:
        if data.pop(option, None) not in (None, "drop", (), [], {}):
            raise InputError(f"The option {option} is for tables, and X is an array.")
    if named := [name for name in ROLES if isinstance(data.get(name), str)] + ["y"] * isinstance(
        y, str
    ):
        raise InputError(f"{named[0]} names a column, and X is an array without any.")
    return _from_arrays(X, y, int(degree), data)


def _from_arrays(X: Any, y: Any, degree: int, data: dict[str, Any]) -> Inputs:
    names, groups = data.pop("feature_names", None), data.pop("groups", None)
    if names is not None:
        names = [str(name) for name in names]
        if len({*names, "(Intercept)"}) <= len(names):
            raise InputError("feature_names must be distinct.")
    if degree == 1:
        dataset = prepare(X, y, feature_names=names, **data)
        return _inputs(dataset, Features(dataset.rows.like.shape[1], names), groups)

    matrix = as_matrix(X, data.get("device"), "torch")
    if matrix.sparse:
        raise InputError("Polynomial terms are centred, which would fill a sparse X.")
    values = matrix.dense()
    if names is not None and len(names) != values.shape[1]:
        raise InputError(f"X has {values.shape[1]:,} columns but {len(names):,} names.")
    weight = values.new_ones(len(values), 1, dtype=torch.float64)
    for name in "sample_weight", "trials":
        if data.get(name) is not None:
            weight *= as_column(data[name], name, len(values), values.device).abs()

    def learn(rows: Any) -> Polynomial:
        return Polynomial.learn(values[rows], degree, weight[rows])

    features = Features(values.shape[1], names, learn(slice(None)))
    assert features.polynomial is not None
    dataset = prepare(features.polynomial(values), y, feature_names=features.terms, **data)
    return _inputs(dataset, features, groups, relearn=lambda rows: learn(rows)(values))


def _from_table(table: Any, y: Any, degree: int, data: dict[str, Any]) -> Inputs:
    from torch_logreg.tables.table import with_column
    from torch_logreg.tables.training import Choices, choose_training_data

    if y is None:
        raise InputError("y is missing: give the target column's name, or its values.")
    if data.pop("feature_names", None) is not None:
        raise InputError("A frame has its own column names; feature_names is for arrays.")
    # Values given beside the table become columns of it, so that the same rules apply to them.
    given = {role: data.pop(name) for name, role in ROLES.items() if data.get(name) is not None}
    roles = {role: with_column(table, values, role) for role, values in given.items()}
    family = data.get("family", "auto")
    conventions = Conventions(*(data.pop(f.name, None) for f in fields(Conventions)))
    choices = Choices(
        with_column(table, y, "y"),
        roles,
        classify=family in ("auto", "binomial", "multinomial", "ovr") and "trials" not in roles,
        degree=degree,
        conventions=conventions,
        **{name: v for name in _TABLE_OPTIONS if (v := data.pop(name, None)) is not None},
    )
    training = choose_training_data(table, choices)
    features, X = training.encode()

    data |= {name: training.roles.get(role) for name, role in ROLES.items()}
    groups = data.pop("groups")
    if data.get("offset") is not None:
        offset = np.asarray(data["offset"])
        if len(offset) != training.n_rows:
            raise InputError(f"X has {training.n_rows:,} rows but offset has {len(offset):,}.")
        data["offset"] = offset[training.rows]
    target = training.y if training.labels is None else IndexedLabels(training.y, training.labels)
    dataset = prepare(X, target, feature_names=features.terms, **data)
    relearn = (lambda rows: training.encode(rows)[1]) if training.learns_from_rows else None
    return Inputs(
        dataset, features, training.n_rows, training.left_out, groups, training.notices,
        conventions, relearn,
    )  # fmt: skip


def _inputs(dataset: Dataset, features: Features, groups: Any, relearn: Any = None) -> Inputs:
    n_rows = dataset.rows.count + dataset.n_weightless
    if groups is not None:
        groups = np.asarray(groups.cpu() if torch.is_tensor(groups) else groups)
        if groups.shape != (n_rows,):
            raise InputError(f"X has {n_rows:,} rows but groups has shape {groups.shape}.")
        groups = groups.astype(str) if groups.dtype == object else groups
        groups = (
            groups if dataset.source_rows is None else groups[dataset.source_rows.cpu().numpy()]
        )
    left_out = {"zero weight": dataset.n_weightless} if dataset.n_weightless else {}
    return Inputs(dataset, features, n_rows, left_out, groups, relearn=relearn)
