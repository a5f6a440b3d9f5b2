"""What the two estimators share: reading the data, fitting at some values of C, and predicting."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from scipy.special import expit, log_expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_column
from torch_logreg.options import Options
from torch_logreg.results.result import FitResult
from torch_logreg.runs.run import Interface, run
from torch_logreg.runs.specification import Specification

UNSET = "deprecated"  # scikit-learn's default for `penalty`
_READING = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
_SOLVERS = "auto", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"
_LEAST_GAP = 1e-14


@dataclass(frozen=True)
class Fitted:
    coef: np.ndarray
    intercept: np.ndarray
    n_iter: int


class LinearClassifier(ClassifierMixin, BaseEstimator):
    classes_: np.ndarray
    coef_: Any
    intercept_: np.ndarray

    class_weight: Any
    fit_intercept: bool
    solver: str
    tol: float | None
    max_iter: int | None
    verbose: int
    device: str | None

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_READING)
        z = safe_sparse_dot(X, self.coef_.T, dense_output=True) + self.intercept_
        return z[:, 0] if z.shape[1] == 1 else z

    def predict(self, X: Any) -> np.ndarray:
        z = self.decision_function(X)
        return self.classes_[(z > 0).astype(int) if z.ndim == 1 else z.argmax(1)]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        z = self.decision_function(X)
        return log_expit(np.column_stack([-z, z])) if z.ndim == 1 else log_softmax(z, 1)

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        if len(self.classes_) == 2:
            return self._predict_proba_lr(X)
        return softmax(self.decision_function(X), 1)

    def _predict_proba_lr(self, X: Any) -> np.ndarray:
        """By sigmoids, under scikit-learn's name for that."""
        z = self.decision_function(X)
        p = expit(np.column_stack([-z, z]) if z.ndim == 1 else z)
        return p if z.ndim == 1 else p / p.sum(1, keepdims=True)

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix."""
        check_is_fitted(self)
        self.coef_ = scipy.sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        check_is_fitted(self)
        self.coef_ = self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else self.coef_
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _read(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray, Any]:
        """X, each row's index into `classes_`, which is set, and the weights or None."""
        if self.solver not in _SOLVERS:
            raise InputError(f"Unknown solver {self.solver!r}. Choose from {', '.join(_SOLVERS)}.")
        X, y = validate_data(self, X, y, **_READING)
        if y.dtype.kind not in "biu":  # it takes a tenth of a small fit's time
            check_classification_targets(y)
        classes, index = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(
                f"The target has one class only ({classes[0]}); a fit needs two or more."
            )
        if (given := sample_weight) is not None:
            given = np.full(len(y), given) if isinstance(given, Real) else given
            given = as_column(given, "sample_weight", len(y), torch.device("cpu"))[:, 0].numpy()
        self.classes_ = classes
        return X, index, given

    def _with_class_weights(self, index: np.ndarray, weight: Any) -> Any:
        if self.class_weight is None:
            return weight
        by_class = compute_class_weight(
            self.class_weight, classes=self.classes_, y=self.classes_[index], sample_weight=weight
        )
        return np.nan_to_num(by_class, posinf=0.0)[index] * (1 if weight is None else weight)

    def _fit_at(
        self,
        Cs: Sequence[float],
        l1_ratio: float,
        X: Any,
        index: np.ndarray,
        weight: Any,
        init: Any = None,
    ) -> list[Fitted]:
        """A fit for each C, in their order. Several are made as one path."""
        if bad := [C for C in Cs if not (isinstance(C, Real) and C > 0)]:
            raise InputError(f"C must be a number above zero, not {bad[0]!r}.")
        # Its tol bounds the gradient, whose square the gap goes with.
        gap = (
            max(min(self.tol, 1) ** 2, _LEAST_GAP)
            if isinstance(self.tol, Real) and self.tol > 0
            else self.tol
        )
        options: Options = {
            "standardize": False,
            "fit_intercept": bool(self.fit_intercept),
            "sample_weight": weight,
            "classes": range(len(self.classes_)),
            "tol": gap,
            "max_iter": self.max_iter,
            "init": "zeros" if init is None and self.max_iter == 0 else init,
            "device": self.device,
        }
        # scikit-learn minimises C times the summed loss plus the penalty.
        total = len(index) if weight is None else float(weight.sum()) or 1.0
        finite = sorted({float(C) for C in Cs} - {np.inf})
        alphas = [1 / (C * total) for C in finite]
        asked: list[tuple[list[float], Options]] = [([np.inf], options)] if np.inf in Cs else []
        if len(finite) == 1:
            asked.append((finite, {**options, "alpha": alphas[0], "l1_ratio": l1_ratio}))
        elif finite:
            asked.append((finite, {**options, "alphas": alphas, "l1_ratio": l1_ratio}))

        results: dict[float, FitResult] = {}
        for values, own in asked:
            specification = Specification.of(own, len(values) > 1, may_choose_a_ridge=False)
            results |= zip(values, run(specification, Interface(X, index)))
        return [self._reported(results[C], C, X.dtype) for C in Cs]

    def _reported(self, result: FitResult, C: float, dtype: np.dtype) -> Fitted:
        if result.fallback:
            message = f"The classes are separated, so a ridge holds the columns {result.separated}."
            warnings.warn(message, stacklevel=4)
        if result.shortfall:
            warnings.warn(f"The fit {result.shortfall}.", ConvergenceWarning, stacklevel=4)
        if self.verbose:
            print(f"C={C:g}: {result.status}; {result.n_iter} iterations, gap {result.gap:.1e}")
        coef, intercept = result.coef.cpu().numpy(), result.intercept.cpu().numpy()
        if result.baseline is not None:
            coef, intercept = coef - coef.mean(0), intercept - intercept.mean()
        n_iter = max(result.n_iter, int(self.max_iter != 0))  # the start was looked at, at least
        return Fitted(coef.astype(dtype), intercept.astype(dtype), n_iter)


def l1_ratio_of(penalty: str | None, l1_ratio: Any) -> float:
    """`penalty`, where it is given, overrules the ratio."""
    if penalty not in (UNSET, "l1", "l2", "elasticnet", None):
        raise InputError(f"penalty must be 'l1', 'l2', 'elasticnet' or None, not {penalty!r}.")
    if penalty == "elasticnet" and l1_ratio is None:
        raise InputError("l1_ratio must be specified when penalty is elasticnet.")
    return {"l1": 1.0, "l2": 0.0, None: 0.0}.get(penalty, l1_ratio or 0.0)
