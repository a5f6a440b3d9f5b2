"""One problem, from its options to its minimum."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from torch_logreg.core.objective import Point
from torch_logreg.model.aim import Aim, take_aim
from torch_logreg.model.checkpoint import Checkpoint
from torch_logreg.model.dataset import Dataset
from torch_logreg.model.diagnosis import Diagnosis
from torch_logreg.model.existence import diagnose
from torch_logreg.model.methods import start_method, starting_theta
from torch_logreg.model.options import Options
from torch_logreg.model.problem import Problem
from torch_logreg.objective.firth import FirthObjective
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.driver import Record, Solution, Status, minimise
from torch_logreg.solvers.iterate import Iterate, Stopping
from torch_logreg.solvers.lasso_model import Experience

# A fit that float32 cannot finish, or not within this many steps, goes on in float64.
_MOST_FLOAT32_STEPS = 60
_UNFINISHED = Status.STALLED, Status.BUDGET_SPENT


@dataclass(frozen=True)
class Solved:
    problem: Problem
    objective: GlmObjective
    solution: Solution
    diagnosis: Diagnosis | None  # made only where the user chose no penalty
    alpha: float
    loss: float  # half the mean deviance
    trend: Tensor | None  # on a path, the change in theta for each unit of log(alpha)
    experience: Experience

    @property
    def log_likelihood(self) -> float:
        return log_likelihood(self.problem, self.loss)

    @property
    def reported_objective(self) -> float:
        """The objective as documented, with the constants that the solver does without."""
        if isinstance(self.objective, FirthObjective):
            return self.objective.in_data_units(self.solution.value)
        totals = self.problem.totals
        return self.solution.value + totals.least_loss - totals.log_base_measure

    def coefficients(self) -> tuple[Tensor, Tensor]:
        """Slopes and intercepts in the data's units, with softmax's free shift pinned down."""
        coef, intercept = self.objective.scaling.to_coefficients(self.solution.theta)
        if len(coef) == 1:
            return coef, intercept
        if self.against_baseline:
            return coef - coef[0], intercept - intercept[0]
        penalty = self.objective.penalty
        if penalty.l1 is not None and len(coef) % 2 == 0:
            # Under pure L1, any shift between a column's two middle values is as good.
            middle = coef.sort(0).values[len(coef) // 2 - 1 : len(coef) // 2 + 1].mean(0)
            coef = coef - middle * (penalty.l2[:-1] == 0)
        return coef, intercept - intercept.mean()

    @property
    def against_baseline(self) -> bool:
        """Whether a softmax fit has unpenalised terms, which are given against the first class."""
        return bool(self.objective.penalty.unpenalised()[:-1].any()) or self.alpha == 0


def solve(
    problem: Problem,
    dataset: Dataset,
    options: Options,
    observe: Callable[[GlmObjective, Record, Tensor], None] | None,
    previous: Solved | None,
    checkpoint: Checkpoint,
) -> Solved:
    """`previous` is the same problem solved under another penalty, to start from."""
    stopping = options.stopping(problem.precise)
    if options.target_log_likelihood is not None:
        stopping = replace(stopping, target_loss=_loss_at(problem, options.target_log_likelihood))
    saved = {name: value.to(problem.reach.device) for name, value in checkpoint.read().items()}
    diagnosis = None
    if not options.alpha:
        diagnosis = Diagnosis.restored(saved) if saved else diagnose(problem, stopping, checkpoint)
    aim = take_aim(problem, dataset, options, diagnosis)
    if aim.is_unbounded:
        stopping = replace(stopping, tolerance=-1.0)
    objective, experience = aim.objective, Experience() if previous is None else previous.experience

    def observer(record: Record, theta: Tensor) -> None:
        if checkpoint.changed is not None:
            numbers = theta.new_tensor([record.iteration, record.step_size])
            findings = {} if aim.diagnosis is None else aim.diagnosis.as_tensors()
            checkpoint.write(theta=theta, iteration=numbers[0], step_size=numbers[1], **findings)
        if observe is not None:
            observe(objective, record, theta)

    iterates = _iterates(problem, aim, options, stopping, experience, previous, saved)
    check_autograd = options.runs_for_a_budget or options.check_autograd
    is_narrow = objective.rows.like.dtype != torch.float64 and options.solver == "auto"
    budget = min(stopping.max_iter, _MOST_FLOAT32_STEPS) if is_narrow else stopping.max_iter
    done = int(saved.get("iteration", 0))
    solution = minimise(
        objective, iterates, replace(stopping, max_iter=budget), observer, check_autograd, done
    )
    done = solution.history[-1].iteration + 1
    if is_narrow and solution.status in _UNFINISHED and done <= stopping.max_iter:
        objective, experience = objective.in_float64(), Experience()
        iterates = start_method(problem, objective, solution.theta, options, stopping, experience)
        solution = solution.then(
            minimise(objective, iterates, stopping, observer, check_autograd, done)
        )
    if aim.is_unbounded and solution.status is Status.BUDGET_SPENT:
        solution = replace(solution, status=Status.NO_MINIMUM)

    loss, trend = _loss(objective, solution), _trend(previous, aim, solution)
    objective.sums.forget()
    return Solved(problem, objective, solution, aim.diagnosis, aim.alpha, loss, trend, experience)


def _iterates(
    problem: Problem,
    aim: Aim,
    options: Options,
    stopping: Stopping,
    experience: Experience,
    previous: Solved | None,
    saved: dict[str, Tensor],
) -> Iterator[Iterate]:
    """From a checkpoint, the diagnosis, the fit before on a path, or else afresh."""
    start = partial(
        start_method, problem, aim.objective, options=options, stopping=stopping,
        experience=experience,
    )  # fmt: skip
    if saved:
        done, step_size = int(saved["iteration"]), float(saved["step_size"])
        return start(saved["theta"], done=done, last_step_size=step_size)
    if aim.under_way is not None:
        return aim.under_way
    if previous is not None and aim.diagnosis is None:
        return start(_repriced(previous, aim.objective), guess=_heading(previous, options))
    return start(starting_theta(problem, aim.objective, options))


def _loss(objective: GlmObjective, solution: Solution) -> float:
    if isinstance(objective, FirthObjective):
        return GlmObjective.evaluate(objective, solution.theta).value
    return solution.value - float(objective.penalty(solution.theta))


def _trend(previous: Solved | None, aim: Aim, solution: Solution) -> Tensor | None:
    if previous is None or aim.diagnosis is not None:
        return None
    change = math.log(aim.alpha / previous.alpha)
    return (solution.theta - previous.solution.theta) / change if abs(change) > 1e-3 else None


def log_likelihood(problem: Problem, loss: float) -> float:
    totals = problem.totals
    if problem.family.has_dispersion:  # at the variance that maximises it, RSS / n
        return -totals.weight / 2 * (math.log(4 * math.pi * loss) + 1) if loss > 0 else math.inf
    return -totals.weight * (loss + totals.least_loss - totals.log_base_measure)


def _loss_at(problem: Problem, log_likelihood: float) -> float:
    totals, mean = problem.totals, log_likelihood / problem.totals.weight
    if problem.family.has_dispersion:
        return math.exp(min(-2 * mean - 1, 700)) / (4 * math.pi)
    return totals.log_base_measure - totals.least_loss - mean


def _heading(previous: Solved, options: Options) -> Tensor | None:
    """Where a path's last two fits point. A slope that would change its sign stops at zero."""
    if previous.trend is None or not options.alpha or options.solver != "auto":
        return None
    theta = previous.solution.theta
    ahead = theta + math.log(options.alpha / previous.alpha) * previous.trend
    if options.l1_ratio:
        signs = theta[:, :-1].sign()
        ahead[:, :-1] = signs * (signs * ahead[:, :-1]).clamp_min(0)
    return ahead


def _repriced(previous: Solved, objective: GlmObjective) -> Point:
    """The last point of an earlier fit under the new penalty, with no pass over the rows."""
    point, old, new = previous.solution.last_point, previous.objective.penalty, objective.penalty
    value = point.value + float(new(point.theta) - old(point.theta))
    return Point(point.theta, value, torch.addcmul(point.gradient, new.l2 - old.l2, point.theta))
