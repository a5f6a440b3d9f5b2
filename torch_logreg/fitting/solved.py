"""A solved problem, and the start that it gives to the next fit on a path."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.families.base import Family
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.separation.diagnosis import Diagnosis
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.start import Start
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.penalties.bounds import Bounded
from torch_logreg.solvers.driver import Record, Solution
from torch_logreg.solvers.lasso.subproblem import WarmState


@dataclass(frozen=True)
class Solved:
    problem: Problem
    solution: Solution
    history: list[Record]
    strategy: Strategy  # of the last attempt
    diagnosis: Diagnosis | None  # made only where the user chose no penalty
    alpha: float
    loss: float  # half the mean deviance
    trend: Tensor | None  # on a path, the change in theta for each unit of log(alpha)
    warm: WarmState
    family: Family  # with any parameters of its own as they were fitted, for theta's logits
    bounds: Tensor | None  # in the data's units

    @property
    def objective(self) -> Objective:
        return self.solution.objective

    @property
    def log_likelihood(self) -> float:
        return self.problem.log_likelihood(self.loss)

    @property
    def deviance(self) -> float:
        if not self.family.own_names:
            return 2 * self.problem.totals.weight * max(self.loss, 0.0)
        return deviance_at(self.objective, self.solution.theta, self.family)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Slopes and intercepts in the data's units, with softmax's free shift pinned down."""
        slopes, intercept = self.objective.scaling.to_coefficients(self.solution.theta)
        if self.bounds is not None and isinstance(penalty := self.objective.penalty, Bounded):
            # One at a bound equals it exactly, and one whose column is constant keeps to it too.
            (low, high), (at_low, at_high) = (
                self.bounds.to(slopes),
                penalty.sides(self.solution.theta),
            )
            exact = torch.where(at_low[:, :-1], low, torch.where(at_high[:, :-1], high, slopes))
            exact = exact.clamp(low, high) + 0.0
            return exact, intercept - (exact - slopes) @ self.objective.scaling.centre
        if not self.objective.family.is_shift_invariant:
            return slopes, intercept
        if self.against_baseline:
            return slopes - slopes[0], intercept - intercept[0]
        return self.objective.penalty.centred(slopes), intercept - intercept.mean()

    @property
    def against_baseline(self) -> bool:
        """Whether a softmax fit has unpenalised terms, which are given against the first class."""
        penalty = self.objective.penalty
        is_the_fallback = self.diagnosis is not None and self.alpha == self.problem.fallback_alpha
        has_free_terms = bool((penalty.smooth_columns & (penalty.l2 == 0))[:-1].any())
        return self.alpha == 0 or (is_the_fallback and penalty.is_smooth and has_free_terms)

    def warm_start(self, objective: Objective, settings: FitSettings) -> Start:
        """This fit's last point under the next alpha, which takes no pass over the rows."""
        last, old, new = self.solution.last_point, self.objective.penalty, objective.penalty
        value = last.value + new(last.theta) - old(last.theta)
        point = Point(last.theta, value, torch.addcmul(last.gradient, new.l2 - old.l2, last.theta))
        guess = None
        if self.trend is not None and settings.alpha and settings.solver == "auto":
            theta = self.solution.theta
            guess = theta + math.log(settings.alpha / self.alpha) * self.trend
            # A penalty with a kink would stop a slope at zero on its way to the other sign.
            guess *= (guess * theta > 0) | new.smooth_columns
        return Start(last.theta, guess, point=point, warm=self.warm)


def deviance_at(objective: Objective, theta: Tensor, family: Family) -> float:
    """From the rows, for a family whose saturated loss depends on its own parameters."""
    logits = objective.sums.logits(theta)
    return float(
        objective.rows.total((b.weighted_sum(family.deviance(z, b.y)),) for b, z in logits)[0]
    )
