"""The settings of a fit that do not describe its data."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Literal

from torch_logreg.core.errors import InputError
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.penalties.base import Penalty, PenaltyKind, ScaledPenalty
from torch_logreg.penalties.elastic_net import ElasticNet
from torch_logreg.solvers.stopping import Tolerance

SOLVERS = ("auto", "gd", "sgd", "lbfgs", "newton", "newton-autograd")
_BUDGETS = {"gd": 1000, "sgd": 50, "lbfgs": 5000}
_DEFAULT_BUDGET = 200


@dataclass(frozen=True)
class FitSettings:
    """See `torch_logreg.fit`."""

    alpha: float | None = None
    l1_ratio: float = 0.0
    penalty: Penalty | None = None
    standardize: bool | Literal["range"] | None = None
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
    strategy: Strategy = Strategy()  # noqa: RUF009 (it is frozen)

    def __post_init__(self) -> None:
        if self.solver not in SOLVERS:
            raise InputError(f"Unknown solver {self.solver!r}. Choose from {', '.join(SOLVERS)}.")
        if self.standardize not in (None, True, False, "range"):
            raise InputError(
                f"standardize must be True, False or 'range', not {self.standardize!r}."
            )
        if self.standardize not in (None, "range"):
            object.__setattr__(self, "standardize", bool(self.standardize))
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
        if self.penalty is not None:
            if not isinstance(self.penalty, Penalty):
                raise InputError(
                    f"penalty must be a tl.Penalty, not {self.penalty!r}. For ridge and lasso, "
                    "give alpha and l1_ratio."
                )
            if self.alpha is None or self.l1_ratio:
                raise InputError("A penalty of your own needs an alpha, and takes no l1_ratio.")
        if self.alpha and not self.is_ridge and self.solver not in ("auto", "gd"):
            what = "an L1 penalty" if self.penalty is None else "a penalty of your own"
            raise InputError(f"Solver {self.solver} cannot fit {what}. Use auto or gd.")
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
    def is_ridge(self) -> bool:
        """Whether any penalty is a plain ridge, which every solver can fit."""
        return self.penalty is None and not self.l1_ratio

    @property
    def penalty_kind(self) -> PenaltyKind:
        return "custom" if self.penalty else "built-in" if self.alpha or self.firth else "none"

    @property
    def takes_newton_steps(self) -> bool:
        """On the likelihood, from a sound start and to the end, as the separation test needs."""
        if self.firth or self.target_log_likelihood is not None:
            return False
        method = self.asked_strategy.method
        return method is None or ("newton" in method and self.init is None)

    @property
    def chosen_penalty(self) -> Penalty:
        return self.penalty or ElasticNet(self.l1_ratio)

    @property
    def asked_strategy(self) -> Strategy:
        """With the method that the other settings leave no choice of."""
        method: Any = None if self.solver == "auto" else self.solver
        if self.firth:  # whose own Hessian is not known; the information stands in for it
            method = "restarted-lbfgs"
        return self.strategy if method is None else replace(self.strategy, method=method)

    @property
    def budget(self) -> int:
        default = _BUDGETS.get(self.solver, _DEFAULT_BUDGET)
        return default if self.max_iter is None else self.max_iter

    def tolerance(self, precise: bool) -> Tolerance:
        return Tolerance(settle=precise) if self.tol is None else Tolerance(self.tol)

    def scaled_penalty(self, problem: Problem) -> ScaledPenalty | None:
        if not self.alpha:
            return None
        return self.chosen_penalty.scaled(self.alpha, problem.penalty_units(self.standardize))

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
