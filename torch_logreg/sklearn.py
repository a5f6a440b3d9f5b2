"""A drop-in for scikit-learn's `LogisticRegression`."""

import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
import torch
from scipy.special import log_expit, log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_column
from torch_logreg.options import Options
from torch_logreg.runs.run import Interface, run
from torch_logreg.runs.specification import Specification

_READING = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


class LogisticRegressionClassifier(ClassifierMixin, BaseEstimator):
    """The same model as scikit-learn's, fitted to convergence.

    Args:
        C: The inverse of the penalty's strength. `np.inf` is none.
        l1_ratio: 0 for ridge, 1 for lasso.
        class_weight: None, "balanced", or a dict from label to weight.
        fit_intercept: Whether there is an (unpenalised) intercept.
        tol: A bound on the relative gap, as in `torch_logreg.fit`; not on the gradient.
        max_iter: The budget in Newton steps. None is ample.
        random_state: Has no effect: the fit is deterministic. It is here for tools that set it.
        device: Where to fit.
    """

    classes_: np.ndarray
    coef_: np.ndarray
    intercept_: np.ndarray

    def __init__(
        self,
        *,
        C: float = 1.0,
        l1_ratio: float = 0.0,
        class_weight: Any = None,
        fit_intercept: bool = True,
        tol: float | None = None,
        max_iter: int | None = None,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self.C = C
        self.l1_ratio = l1_ratio
        self.class_weight = class_weight
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.device = device

    @property
    def penalty(self) -> str | None:
        """In scikit-learn's older words, by which `SelectFromModel` recognises a lasso."""
        if not np.isfinite(self.C):
            return None
        return "l2" if self.l1_ratio == 0 else "l1" if self.l1_ratio == 1 else "elasticnet"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        if not (isinstance(self.C, Real) and self.C > 0):
            raise InputError(f"C must be a number above zero, not {self.C!r}.")
        X, y = validate_data(self, X, y, **_READING)
        if y.dtype.kind not in "biu":  # it takes a tenth of a small fit's time
            check_classification_targets(y)
        classes, index = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise InputError(
                f"The target has one class only ({classes[0]}); a fit needs two or more."
            )
        weight = self._weights(y, classes, index, sample_weight)

        # scikit-learn minimises C times the summed loss plus the penalty.
        total, penalised = len(y) if weight is None else weight.sum(), np.isfinite(self.C)
        options: Options = {
            "standardize": False,
            "fit_intercept": bool(self.fit_intercept),
            "sample_weight": weight,
            "classes": range(len(classes)),
            "tol": self.tol,
            "max_iter": self.max_iter,
            "device": self.device,
        }
        if penalised and total > 0:
            options["alpha"], options["l1_ratio"] = 1 / (self.C * total), self.l1_ratio
        (result,) = run(Specification.of(options, may_choose_a_ridge=False), Interface(X, index))
        if result.fallback:
            message = f"The classes are separated, so a ridge holds the columns {result.separated}."
            warnings.warn(message, stacklevel=2)
        if result.shortfall:
            warnings.warn(f"The fit {result.shortfall}.", ConvergenceWarning, stacklevel=2)

        coef, intercept = result.coef.cpu().numpy(), result.intercept.cpu().numpy()
        if result.baseline is not None:
            coef, intercept = coef - coef.mean(0), intercept - intercept.mean()
        self.classes_, self.coef_, self.intercept_ = classes, coef, intercept
        self.n_iter_ = np.array([max(result.n_iter, 1)])
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        z = validate_data(self, X, reset=False, **_READING) @ self.coef_.T + self.intercept_
        return z[:, 0] if z.shape[1] == 1 else z

    def predict(self, X: Any) -> np.ndarray:
        z = self.decision_function(X)
        return self.classes_[(z > 0).astype(int) if z.ndim == 1 else z.argmax(1)]

    def predict_log_proba(self, X: Any) -> np.ndarray:
        z = self.decision_function(X)
        return log_expit(np.column_stack([-z, z])) if z.ndim == 1 else log_softmax(z, 1)

    def predict_proba(self, X: Any) -> np.ndarray:
        return np.exp(self.predict_log_proba(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _weights(self, y: np.ndarray, classes: np.ndarray, index: np.ndarray, given: Any) -> Any:
        if given is not None:
            given = np.full(len(y), given) if isinstance(given, Real) else given
            given = as_column(given, "sample_weight", len(y), torch.device("cpu"))[:, 0].numpy()
        if self.class_weight is None:
            return given
        by_class = compute_class_weight(
            self.class_weight, classes=classes, y=y, sample_weight=given
        )
        return np.nan_to_num(by_class, posinf=0.0)[index] * (1 if given is None else given)
