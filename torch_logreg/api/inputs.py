"""From the arguments that describe the data to a dataset."""

from collections.abc import Sequence
from typing import Any

from torch_logreg.api.features import Features
from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_column, as_matrix
from torch_logreg.data.polynomial import Polynomial
from torch_logreg.model.dataset import Dataset, prepare


def read_inputs(
    X: Any, y: Any, *, degree: int = 1, feature_names: Sequence[str] | None = None, **data: Any
) -> tuple[Dataset, Features]:
    polynomial, names = None, None
    if feature_names is not None:
        names = [str(name) for name in feature_names]
        if len(set(names)) < len(names):
            raise InputError("feature_names must be distinct.")
    if check_degree(degree) > 1:
        matrix = as_matrix(X, data.get("device"), "torch")
        if matrix.sparse:
            raise InputError("Polynomial terms are centred, which would fill a sparse X.")
        values, weight = matrix.dense(), data.get("sample_weight")
        if weight is not None:
            weight = as_column(weight, "sample_weight", len(values), values.device).abs()
        polynomial = Polynomial.learn(values, degree, weight)
        if names is not None and len(names) != values.shape[1]:
            raise InputError(f"X has {values.shape[1]:,} columns but {len(names):,} names.")
        X = polynomial(values)
        feature_names = Features(values.shape[1], names, polynomial).terms

    dataset = prepare(X, y, feature_names=feature_names, **data)
    width = polynomial.in_features if polynomial else dataset.rows.like.shape[1]
    n_rows = dataset.rows.count + dataset.n_weightless
    left_out = {"zero weight": dataset.n_weightless} if dataset.n_weightless else {}
    return dataset, Features(width, names, polynomial, n_rows=n_rows, left_out=left_out)


def check_degree(degree: Any) -> int:
    if not hasattr(degree, "__index__") or not 1 <= degree <= 50:
        raise InputError(f"degree must be a whole number from 1 to 50, not {degree!r}.")
    return int(degree)
