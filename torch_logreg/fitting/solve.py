"""One problem, from its settings to its minimum."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

from torch import Tensor

from torch_logreg.families.profiled import ProfiledFamily
from torch_logreg.fitting.checkpoint import NO_CHECKPOINT, Checkpoint
from torch_logreg.fitting.constrained import (
    diagnose_among,
    free_columns,
    objective_for,
    pinned,
    under_a_faint_ridge,
)
from torch_logreg.fitting.methods import Attempt, begin
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.rank import find_redundant
from torch_logreg.fitting.separation.diagnosis import Diagnosis, NoEstimate
from torch_logreg.fitting.separation.test import SeparationTest
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.solved import Solved
from torch_logreg.fitting.start import Start, first_start
from torch_logreg.fitting.strategy import Strategy, choose_method, choose_precision
from torch_logreg.objective.firth import FirthObjective
from torch_logreg.objective.objective import Objective
from torch_logreg.solvers.driver import Driver, Record, Solution, Status, Verdict, Watcher
from torch_logreg.solvers.lasso.subproblem import WarmState
from torch_logreg.solvers.stopping import DEFAULT_TOLERANCE, Tolerance

# A fit that float32 cannot finish, or not within this many steps, goes on in float64.
_MAX_FLOAT32_STEPS = 60
_FEW_ROWS = 200
_UNFINISHED = Status.STALLED, Status.BUDGET_SPENT

Observer = Callable[[Objective, Record, Tensor], None]


def solve(
    problem: Problem,
    settings: FitSettings,
    observer: Observer | None,
    previous: Solved | None,
    checkpoint: Checkpoint,
) -> Solved:
    """`previous` is the same problem solved under another alpha, to start from."""
    saved = {name: value.to(problem.reach.device) for name, value in checkpoint.read().items()}
    start = first_start(problem, settings, saved)
    fit = _Fit(problem, settings, observer, checkpoint, start.done)

    if settings.bounds is not None or settings.penalty_factor is not None:
        return _solve_constrained(fit, start, None if saved else previous)

    # 1. Without a penalty there may be no minimum. The test for that watches the fit itself,
    #    unless the method's steps can tell it nothing.
    if "separation" in saved:
        fit.diagnosis = Diagnosis.restored(saved)
    elif not settings.alpha and settings.takes_newton_steps:
        start = fit.run_watched(SeparationTest(problem, settings, start))
    elif not settings.alpha:
        fit.diagnosis = diagnose(problem)

    # 2. Settle on the objective: the one asked for, or the fallback ridge under separation.
    objective = fit.final_objective()
    if previous is not None and settings.alpha and not saved:
        start = previous.warm_start(objective, settings)

    # 3. Minimise it, unless the watched fit has done so already.
    fit.minimise(objective, start)
    if previous is None:
        fit.try_a_second_start()
    return fit.solved(start.warm, previous)


def _solve_constrained(fit: "_Fit", start: Start, previous: Solved | None) -> Solved:
    """With bounds, or with penalty factors, which may be zero. See `constrained.py`."""
    problem, settings, is_warm = fit.problem, fit.settings, bool(fit.settings.alpha)
    while (free := free_columns(problem, settings)).any() or not settings.alpha:
        found = fit.diagnosis = diagnose_among(problem, free, diagnose)
        is_sound = not (found.is_separated or (found.redundant & ~problem.constant).any())
        if settings.bounds is None or is_sound:
            break
        trial, is_warm = _Fit(problem, FitSettings()), False
        trial.driver = Driver(Tolerance(settle=True))
        trial.run(under_a_faint_ridge(problem, settings, found), Start(problem.null_start()))
        bounds = pinned(settings.bounds, free, trial.solution.objective, trial.solution.theta)
        if bounds.equal(settings.bounds):
            break
        settings = fit.settings = replace(settings, bounds=bounds)
        fit.diagnosis = None
    objective = objective_for(problem, settings, fit.diagnosis)
    if previous is not None and is_warm and previous.diagnosis is fit.diagnosis:
        start = previous.warm_start(objective, settings)
    fit.minimise(objective, start)
    if fit.diagnosis and fit.diagnosis.is_separated and settings.alpha == 0:
        raise NoEstimate(fit.diagnosis)
    return fit.solved(start.warm, previous)


def diagnose(problem: Problem) -> Diagnosis:
    """The separation test by itself, on a Newton fit that ends as soon as the test has."""
    settings = FitSettings(tol=DEFAULT_TOLERANCE)
    fit = _Fit(problem, settings)
    fit.run_watched(SeparationTest(problem, settings, Start(problem.null_start()), is_alone=True))
    assert fit.diagnosis is not None
    return fit.diagnosis


class _Fit:
    """The attempts of one fit. They share a driver, and so a history and a budget."""

    attempt: Attempt  # the latest, as is the next
    solution: Solution

    def __init__(
        self,
        problem: Problem,
        settings: FitSettings,
        observer: Observer | None = None,
        checkpoint: Checkpoint = NO_CHECKPOINT,
        done: int = 0,
    ) -> None:
        self.problem, self.settings = problem, settings
        self.observer, self.checkpoint = observer, checkpoint
        self.diagnosis: Diagnosis | None = None
        self._released: Objective | None = None  # where a watched fit went on to its end
        target = settings.target_log_likelihood
        self.driver = Driver(
            settings.tolerance(problem.is_precise),
            checks_autograd=settings.runs_for_a_budget or settings.check_autograd,
            reaches_target=None
            if target is None
            else lambda x: problem.log_likelihood(x) >= target,
            iteration=done,
        )

    def run_watched(self, test: SeparationTest) -> Start:
        """Run each attempt that the test asks for. Returns where a refit should start."""
        for attempt, watch in test.attempts():
            if self._is_spent:
                break
            self._drive(attempt, watch)
            if watch.verdict is Verdict.GO_ON and self.solution.status is Status.BUDGET_SPENT:
                break
            if watch.verdict is Verdict.RELEASE:
                self._released = attempt.objective
        self.diagnosis = test.diagnosis
        return Start(self.solution.theta, is_near=True) if self._released else test.start

    def final_objective(self) -> Objective:
        problem, settings, diagnosis = self.problem, self.settings, self.diagnosis
        penalty = settings.scaled_penalty(problem)
        if diagnosis is None:
            return problem.objective(penalty)
        if settings.firth:  # which always has a minimum
            if diagnosis.separation in ("complete", None):
                diagnosis = self.diagnosis = replace(diagnosis, redundant=find_redundant(problem))
            return FirthObjective.of(problem.objective(penalty, diagnosis.redundant))
        if diagnosis.is_separated and settings.alpha is None:
            penalty = problem.fallback_penalty(diagnosis.responsible[:-1])
        elif diagnosis.is_separated and not settings.runs_for_a_budget:
            raise NoEstimate(diagnosis)
        return self._released or problem.objective(penalty, diagnosis.redundant)

    def minimise(self, objective: Objective, start: Start) -> None:
        """If float32 cannot finish, go on in float64."""
        if not self.settings.runs_for_a_budget:
            if choose_precision(objective, self.settings.strategy) == "float64":
                objective = objective.in_float64()
        if objective is not self._released:
            self.run(objective, start)
        solution = self.solution
        if solution.status in _UNFINISHED and self.may_change_precision(solution.objective):
            self.run(objective.in_float64(), Start(solution.theta, is_near=True))

    def try_a_second_start(self) -> None:
        """On few rows, a family's own parameter may have a second and better minimum."""
        problem, solution, other = self.problem, self.solution, self.problem.family.second_start
        if not isinstance(other, ProfiledFamily) or problem.rows.count > _FEW_ROWS:
            return
        if solution.status is not Status.CONVERGED or self.settings.runs_for_a_budget:
            return
        terms = solution.objective.penalty, self.diagnosis.redundant if self.diagnosis else None
        trial = _Fit(replace(problem, family=other.fixed()), FitSettings())
        trial.run(trial.problem.objective(*terms), Start(solution.theta))
        if trial.solution.value < solution.value:
            self.problem = replace(problem, family=other)
            self.run(self.problem.objective(*terms), Start(trial.solution.theta))

    def may_change_precision(self, objective: Objective) -> bool:
        return self.settings.solver == "auto" and not objective.is_float64

    def run(self, objective: Objective, start: Start) -> None:
        if self._is_spent:
            return
        has_target = self.settings.target_log_likelihood is not None
        method = choose_method(objective, self.settings.asked_strategy, has_target)
        attempt = begin(method, self.problem, objective, start, self.settings)
        # A small gap means nothing unless a minimum is known to exist.
        verdict = Verdict.RELEASE if self._has_a_minimum else Verdict.GO_ON
        self._drive(attempt, lambda iterate: verdict)

    def solved(self, warm: WarmState, previous: Solved | None) -> Solved:
        solution, diagnosis, settings = self.solution, self.diagnosis, self.settings
        objective, status = solution.objective, solution.status
        if status is Status.INTERRUPTED:  # with no budget left for the refit
            status = Status.BUDGET_SPENT
        elif status is Status.BUDGET_SPENT and diagnosis and diagnosis.is_separated:
            status = status if self._has_a_minimum else Status.NO_MINIMUM

        alpha, trend = settings.alpha or 0.0, None
        if diagnosis and not alpha and (objective.penalty.l2 > objective.scaling.idle).any():
            alpha = self.problem.fallback_alpha
        if previous and settings.alpha and abs(change := math.log(alpha / previous.alpha)) > 1e-3:
            trend = (solution.theta - previous.solution.theta) / change
        strategy = Strategy(self.attempt.method, "float64" if objective.is_float64 else "float32")
        loss = objective.loss(solution.theta, solution.value)
        objective.sums.logits(solution.theta)  # which sets a family's own parameters
        family = copy(objective.family) if objective.family.own_names else objective.family
        objective.sums.forget()
        if objective.category is not None:
            objective.category.forget()
        about = (
            self.driver.history,
            strategy,
            diagnosis,
            alpha,
            loss,
            trend,
            warm,
            family,
            settings.bounds,
        )
        return Solved(self.problem, replace(solution, status=status), *about)

    @property
    def _has_a_minimum(self) -> bool:
        if self.diagnosis is None or self.settings.firth:
            return True
        has_a_ridge = self.settings.alpha is None or self.settings.names_columns
        falls_back = self.diagnosis.is_separated and has_a_ridge
        return falls_back or self.diagnosis.separation == "none"

    @property
    def _max_iter(self) -> int:
        """The user's budget is for all the attempts together. The default one is for each."""
        is_renewed = self.settings.max_iter is None and not self.settings.runs_for_a_budget
        return self.settings.budget + self.driver.iteration * is_renewed

    @property
    def _is_spent(self) -> bool:
        return bool(self.driver.history) and self.driver.iteration > self._max_iter

    def _drive(self, attempt: Attempt, watch: Watcher) -> None:
        max_iter = self._max_iter
        if self.may_change_precision(attempt.objective):
            max_iter = min(max_iter, self.driver.iteration + _MAX_FLOAT32_STEPS)
        self.attempt = attempt
        self.driver.observer = partial(_report, self.observer, self.checkpoint, self.diagnosis)
        self.solution = self.driver.run(attempt.objective, attempt.iterates, max_iter, watch)


def _report(
    observer: Observer | None,
    checkpoint: Checkpoint,
    diagnosis: Diagnosis | None,
    objective: Objective,
    record: Record,
    theta: Tensor,
) -> None:
    if checkpoint.changed is not None:
        iteration, step_size = theta.new_tensor([record.iteration, record.step_size])
        found = {} if diagnosis is None else diagnosis.as_tensors()
        checkpoint.write(theta=theta, iteration=iteration, step_size=step_size, **found)
    if observer is not None:
        observer(objective, record, theta)
