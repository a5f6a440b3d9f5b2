"""The settings of a fit that do not describe its data."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.solvers.iterate import DEFAULT_TOLERANCE, Stopping

SOLVERS = ("auto", "gd", "sgd", "lbfgs", "newton", "newton-autograd")
_BUDGETS = {"gd": 1000, "sgd": 50, "lbfgs": 5000}
_DEFAULT_BUDGET = 200


@dataclass(frozen=True)
class Options:
    """See `torch_logreg.fit`."""

    alpha: float | None = None
    l1_ratio: float = 0.0
    standardize: bool = True
    firth: bool = False
    solver: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    init: Any = None
    learning_rate: float | None = None
    batch_size: int | None = None
    target_log_likelihood: float | None = None
    seed: int = 0
    check_autograd: bool = False

    def __post_init__(self) -> None:
        if self.solver not in SOLVERS:
            raise InputError(f"Unknown solver {self.solver!r}. Choose from {', '.join(SOLVERS)}.")
        self._number("alpha", float, 0, math.inf, "zero or more")
        self._number("l1_ratio", float, 0, 1, "between 0 and 1")
        self._number("tol", float, 0, math.inf, "zero or more")
        self._number("max_iter", int, 0, math.inf, "zero or more")
        self._number("learning_rate", float, math.ulp(0), math.inf, "above zero")
        self._number("batch_size", int, 1, math.inf, "1 or more")
        self._number("target_log_likelihood", float, -math.inf, math.inf, "finite")
        self._number("seed", int, 0, 2**63 - 1, "zero or more")

        if self.l1_ratio > 0 and self.alpha is None:
            raise InputError("l1_ratio divides a penalty between L1 and L2, so it needs an alpha.")
        if self.l1_ratio > 0 and self.alpha and self.solver not in ("auto", "gd"):
            raise InputError(f"Solver {self.solver} cannot fit an L1 penalty. Use auto or gd.")
        if self.learning_rate is not None and not self.runs_for_a_budget:
            raise InputError(f"Solver {self.solver} has no learning rate; gd and sgd do.")
        if self.batch_size is not None and self.solver != "sgd":
            raise InputError(f"Solver {self.solver} has no batch size; sgd does.")
        if self.firth and self.alpha:
            raise InputError("Firth's method is a penalty of its own. Leave alpha out.")
        if self.firth and self.solver != "auto":
            raise InputError(f"Solver {self.solver} cannot fit Firth's method. Use auto.")

    @property
    def runs_for_a_budget(self) -> bool:
        return self.solver in ("gd", "sgd")

    @property
    def is_unpenalised(self) -> bool:
        return not (self.alpha or self.firth)

    def stopping(self, precise: bool) -> Stopping:
        budget = _BUDGETS.get(self.solver, _DEFAULT_BUDGET)
        return Stopping(
            tolerance=DEFAULT_TOLERANCE if self.tol is None else self.tol,
            max_iter=budget if self.max_iter is None else self.max_iter,
            settle=precise and self.tol is None,
        )

    def _number(self, name: str, kind: type, low: float, high: float, wanted: str) -> None:
        value = getattr(self, name)
        if value is None and name not in ("l1_ratio", "seed"):
            return
        if getattr(value, "ndim", None) == 0:  # a NumPy scalar or a tensor
            value = value.item()
        if not isinstance(value, Integral if kind is int else Real):
            what = "a whole number" if kind is int else "a number"
            raise InputError(f"{name} must be {what}, not {value!r}.")
        if not (math.isfinite(value) and low <= kind(value) <= high):
            raise InputError(f"{name} must be {wanted}, not {value}.")
        object.__setattr__(self, name, kind(value))
