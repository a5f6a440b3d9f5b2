"""A drop-in for scikit-learn's `LogisticRegression`."""

import warnings
from typing import Any, Self

import numpy as np

from torch_logreg.sklearn.base import UNSET, LinearClassifier, l1_ratio_of


class LogisticRegressionClassifier(LinearClassifier):
    """The same model as scikit-learn's, fitted to convergence.

    Args:
        penalty: "l1", "l2", "elasticnet" or None. If it is given, it overrules `l1_ratio`.
        C: The inverse of the penalty's strength. `np.inf` is none.
        l1_ratio: 0 for ridge, 1 for lasso.
        class_weight: None, "balanced", or a dict from label to weight.
        fit_intercept: Whether there is an (unpenalised) intercept.
        tol: Its square bounds the relative gap. None is as in `torch_logreg.fit`.
        max_iter: The budget in Newton steps. None is ample.
        warm_start: Whether a fit starts from the last one's coefficients.
        verbose: Whether to print how the fit ended.
        device: Where to fit.
        solver, dual, intercept_scaling, random_state, n_jobs: These have no effect. The method is
            chosen from the data, is deterministic, and uses torch's threads.
    """

    def __init__(
        self,
        penalty: str | None = UNSET,
        *,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float | None = None,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: Any = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int | None = None,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.penalty = penalty
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device

    @property
    def penalty(self) -> str | None:
        """As it was given. `SelectFromModel` looks here for a lasso, so that always reads "l1"."""
        given = vars(self)["penalty"]
        is_implied = isinstance(given, str) and given == UNSET and np.array_equal(self.l1_ratio, 1)  # type: ignore[arg-type]
        return "l1" if is_implied else given

    @penalty.setter
    def penalty(self, given: str | None) -> None:
        self.__dict__["penalty"] = given

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | {"penalty": vars(self)["penalty"]}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, index, weight = self._read(X, y, sample_weight)
        C, l1_ratio = (
            np.inf if self.penalty is None else self.C,
            l1_ratio_of(self.penalty, self.l1_ratio),
        )
        if self.penalty is None and self.C not in (1, np.inf):
            warnings.warn("Setting penalty=None will ignore the C that is given.", stacklevel=2)
        init = None
        if self.warm_start and hasattr(self, "coef_"):
            init = self.densify().coef_, self.intercept_
        (fit,) = self._fit_at(
            [C], l1_ratio, X, index, self._with_class_weights(index, weight), init
        )
        self.coef_, self.intercept_, self.n_iter_ = fit.coef, fit.intercept, np.array([fit.n_iter])
        return self


class LogisticRegression(LogisticRegressionClassifier):
    """The same under scikit-learn's own name, which `make_pipeline` gives to its step."""
