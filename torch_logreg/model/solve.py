"""One problem, from its options to its minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torch_logreg.core.errors import SeparationError, listed
from torch_logreg.core.objective import Point
from torch_logreg.model.checkpoint import Checkpoint
from torch_logreg.model.conditioning import needs_float64
from torch_logreg.model.dataset import Dataset
from torch_logreg.model.existence import Diagnosis, diagnose
from torch_logreg.model.methods import start_method, starting_theta
from torch_logreg.model.options import Options
from torch_logreg.model.problem import Problem
from torch_logreg.model.redundancy import find_redundant
from torch_logreg.objective.firth import FirthObjective
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.driver import Record, Solution, Status, minimise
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
    alpha, diagnosis, iterates, unbounded = options.alpha or 0.0, None, None, False
    saved = {name: value.to(problem.reach.device) for name, value in checkpoint.read().items()}

    if alpha > 0:
        objective = problem.objective(problem.penalty(alpha, options.l1_ratio, options.standardize))
    else:
        diagnosis = Diagnosis.restored(saved) if saved else diagnose(problem, stopping, checkpoint)
        penalty = problem.penalty(0.0)
        if diagnosis.separation != "none" and not options.firth:
            if options.alpha is None:
                alpha = problem.fallback_alpha
                penalty = problem.fallback_penalty(diagnosis.responsible[:-1])
            elif options.runs_for_a_budget:
                unbounded, stopping = True, replace(stopping, tolerance=-1.0)
            else:
                raise SeparationError(_no_estimate(diagnosis, dataset))
        if options.firth and diagnosis.separation == "complete":
            diagnosis = replace(diagnosis, redundant=find_redundant(problem))
        objective = problem.objective(penalty, diagnosis.redundant)
        if options.firth:
            objective = FirthObjective.of(objective)
        elif diagnosis.under_way and options.solver == "auto" and options.init is None:
            objective, iterates = diagnosis.under_way
        diagnosis = replace(diagnosis, under_way=None)

    if not options.runs_for_a_budget and needs_float64(objective):
        objective, iterates = objective.in_float64(), None

    experience = Experience() if previous is None else previous.experience
    done = int(saved.get("iteration", 0))
    if saved:
        iterates = start_method(
            problem,
            objective,
            saved["theta"],
            options,
            stopping,
            experience,
            None,
            done,
            float(saved["step_size"]),
        )
    elif iterates is None:
        start: Point | Tensor
        if previous is not None and diagnosis is None:
            start = _repriced(previous, objective)
        else:
            start = starting_theta(problem, objective, options)
        guess = _heading(previous, options)
        iterates = start_method(problem, objective, start, options, stopping, experience, guess)

    def observer(record: Record, theta: Tensor) -> None:
        if checkpoint.changed is not None:
            numbers = theta.new_tensor([record.iteration, record.step_size])
            findings = {} if diagnosis is None else diagnosis.as_tensors()
            checkpoint.write(theta=theta, iteration=numbers[0], step_size=numbers[1], **findings)
        if observe is not None:
            observe(objective, record, theta)

    check_autograd = options.runs_for_a_budget or options.check_autograd
    is_narrow = objective.rows.like.dtype != torch.float64 and options.solver == "auto"
    budget = min(stopping.max_iter, _MOST_FLOAT32_STEPS) if is_narrow else stopping.max_iter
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
    if unbounded and solution.status is Status.BUDGET_SPENT:
        solution = replace(solution, status=Status.NO_MINIMUM)

    if options.firth:
        loss = GlmObjective.evaluate(objective, solution.theta).value
    else:
        loss = solution.value - float(objective.penalty(solution.theta))
    objective.sums.forget()
    trend = None
    if previous is not None and diagnosis is None and abs(math.log(alpha / previous.alpha)) > 1e-3:
        trend = (solution.theta - previous.solution.theta) / math.log(alpha / previous.alpha)
    return Solved(problem, objective, solution, diagnosis, alpha, loss, trend, experience)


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


def _heading(previous: Solved | None, options: Options) -> Tensor | None:
    """Where a path's last two fits point. A slope that would change its sign stops at zero."""
    if previous is None or previous.trend is None or not options.alpha or options.solver != "auto":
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


def _no_estimate(diagnosis: Diagnosis, dataset: Dataset) -> str:
    names = [dataset.name(j) for j in diagnosis.responsible[:-1].nonzero()[:, 0].tolist()]
    kind = "complete" if diagnosis.separation == "complete" else "quasi-complete"
    firth = ", or use Firth's method" if dataset.outcome.name == "binomial" else ""
    return (
        f"There is no maximum-likelihood estimate: {kind} separation by {listed(names)}. "
        f"Leave alpha out for a mild ridge on those columns, or give an alpha above 0{firth}."
    )
