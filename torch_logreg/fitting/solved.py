"""A solved problem, and the start that it gives to the next fit on a path."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.separation.diagnosis import Diagnosis
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.start import Start
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.objective.objective import Objective, Point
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

    @property
    def objective(self) -> Objective:
        return self.solution.objective

    @property
    def log_likelihood(self) -> float:
        return self.problem.log_likelihood(self.loss)

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Slopes and intercepts in the data's units, with softmax's free shift pinned down."""
        slopes, intercept = self.objective.scaling.to_coefficients(self.solution.theta)
        if not self.objective.family.is_shift_invariant:
            return slopes, intercept
        if self.against_baseline:
            return slopes - slopes[0], intercept - intercept[0]
        return self.objective.penalty.centred(slopes), intercept - intercept.mean()

    @property
    def against_baseline(self) -> bool:
        """Whether a softmax fit has unpenalised terms, which are given against the first class."""
        penalty = self.objective.penalty
        return self.alpha == 0 or bool((penalty.smooth_columns & (penalty.l2 == 0))[:-1].any())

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
