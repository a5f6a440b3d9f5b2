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
from torch_logreg.penalties.group_lasso import GroupLasso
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
    # As they were given, until `by_column.py` has made each a tensor with a value for each term.
    penalty_factor: Any = None
    bounds: Any = None
    group_lasso: Any = False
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

        for name, is_given in (
            ("penalty_factor", self.penalty_factor is not None),
            ("group_lasso", self.has_groups),
        ):
            if is_given and self.alpha is None:
                raise InputError(f"{name} shapes a penalty, so it needs an alpha: a number, or cv.")
        if self.has_groups and not self.l1_ratio:
            object.__setattr__(self, "l1_ratio", 1.0)
        if self.names_columns and (self.penalty is not None or self.firth):
            raise InputError(
                "Firth's method and your own penalty take no factors, bounds or groups."
            )
        if self.has_groups and self.bounds is not None:
            raise InputError("The group lasso takes no bounds.")
        if self.bounds is not None and self.solver not in ("auto", "gd"):
            raise InputError(f"Solver {self.solver} cannot keep to bounds. Use auto or gd.")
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
    def has_groups(self) -> bool:
        return self.group_lasso is not False and self.group_lasso is not None

    @property
    def names_columns(self) -> bool:
        return self.has_groups or self.penalty_factor is not None or self.bounds is not None

    def unpenalised(self) -> "FitSettings":
        """Any bounds stay."""
        return replace(
            self, alpha=None, l1_ratio=0.0, penalty=None, penalty_factor=None, group_lasso=False
        )

    @property
    def is_ridge(self) -> bool:
        """Whether any penalty is a plain ridge, which every solver can fit."""
        return self.penalty is None and not self.l1_ratio

    @property
    def penalty_kind(self) -> PenaltyKind:
        return (
            "custom"
            if self.penalty or self.names_columns
            else "built-in"
            if self.alpha or self.firth
            else "none"
        )

    @property
    def takes_newton_steps(self) -> bool:
        """On the likelihood, from a sound start and to the end, as the separation test needs."""
        if self.firth or self.target_log_likelihood is not None:
            return False
        method = self.asked_strategy.method
        return method is None or ("newton" in method and self.init is None)

    @property
    def chosen_penalty(self) -> Penalty:
        if self.has_groups:
            return GroupLasso(self.l1_ratio, self.penalty_factor, group_of=self.group_lasso)
        return self.penalty or ElasticNet(self.l1_ratio, self.penalty_factor)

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
