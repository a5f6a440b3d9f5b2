"""Whether an unpenalised fit has one finite answer, and if not, which columns are to blame.

The test is the fit itself, watched (see `margins`), so on ordinary data it costs next to nothing.
"""

from itertools import chain, islice

import torch
from torch import Tensor

from torch_logreg.core.objective import Point
from torch_logreg.model.checkpoint import NO_CHECKPOINT, Checkpoint
from torch_logreg.model.diagnosis import Diagnosis, complete, exists, no_columns
from torch_logreg.model.drift import by_drift, by_weakening_ridges, watch_cg
from torch_logreg.model.margins import read_margins, undetermined, worth_reading
from torch_logreg.model.problem import Problem
from torch_logreg.model.redundancy import find_redundant, is_well_conditioned
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.auto import TRIVIAL_WORK, choose_method
from torch_logreg.solvers.iterate import Stopping, relative_gap
from torch_logreg.solvers.newton import newton_step
from torch_logreg.solvers.sampled import sampled_newton, warm_start
from torch_logreg.solvers.thrifty_newton import TRUSTED_BELOW, thrifty_newton

# The exact test forms Hessians. Past these sizes, conjugate gradients stand in for them.
_MOST_EXACT_PARAMETERS = 2500
_MOST_EXACT_WORK = {"cpu": 5e10, "cuda": 2e12}
_MOST_NEWTON_STEPS = 80
_MOST_FLOAT32_STEPS = 25
# With fewer rows than this for each parameter, complete separation is worth trying for first.
# Where Hessians are at hand, it takes fewer rows than parameters.
_CAPACITY = 10


def diagnose(
    problem: Problem, stopping: Stopping, checkpoint: Checkpoint = NO_CHECKPOINT
) -> Diagnosis:
    objective, start = problem.objective(problem.penalty(0.0)), problem.null_start()
    method = choose_method(objective, start)
    if method == "sampled-newton" and (warm := warm_start(objective, start)):
        # Rows of full rank that are not separated prove that the whole is not.
        assert isinstance(warm.sample, GlmObjective)
        if _proves_existence(warm.sample, warm.theta, warm.last_step, warm.hessian):
            iterates = sampled_newton(objective, warm, stopping)
            return exists(problem, problem.constant, objective, iterates)

    if problem.family.has_dispersion:  # least squares always has a minimum
        return Diagnosis("none", find_redundant(problem), no_columns(problem))
    affordable = (
        start.numel() <= _MOST_EXACT_PARAMETERS
        and objective.costs.hessian_work <= _MOST_EXACT_WORK[start.device.type]
    )
    is_exact = method != "newton-cg" and affordable
    is_wide = (1 if is_exact else _CAPACITY) * start.numel() > objective.costs.rows
    if is_wide and not (is_exact and objective.costs.hessian_work <= TRIVIAL_WORK):
        found = by_weakening_ridges(problem, stopping)
        if isinstance(found, Diagnosis):
            return found
        start = found
    if is_exact:
        return _by_newton(problem, stopping, checkpoint.within("newton"))
    if not affordable:
        return by_drift(problem, objective, start, stopping, checkpoint.within("cg"))
    verdict, seen, rest = watch_cg(objective, start, stopping, checkpoint.within("cg"))
    if verdict == "complete":
        return complete(problem)
    if verdict == "settled" and _is_near_a_minimum(objective, seen[-1].point):
        return exists(problem, problem.constant, objective, chain(seen, rest))
    return _by_newton(problem, stopping, checkpoint.within("newton"))


def _is_near_a_minimum(objective: GlmObjective, point: Point) -> bool:
    """The proof holds if only some rows' residuals are corrected, so a sample is tried first.

    Those rows have to take up the gradient of all, by a step that is so many times longer.
    """

    def is_proved_by(part: GlmObjective) -> bool:
        hessian = part.hessian(point.theta)
        step = newton_step(point, hessian).direction * objective.totals.weight / part.totals.weight
        return _proves_existence(part, point.theta, step, hessian)

    costs = objective.costs
    size = max(costs.rows // 10, _CAPACITY * point.theta.numel())
    # Each rank would round a sample's Hessian in its own way, and they have to keep in step.
    may_sample = 3 * size <= costs.rows and not costs.is_sharded
    return (may_sample and is_proved_by(objective.sample(size))) or is_proved_by(objective)


def _proves_existence(
    objective: GlmObjective, theta: Tensor, step: Tensor, hessian: Tensor
) -> bool:
    curvature = hessian.diagonal().view(theta.shape)
    if not (curvature > 1e-3 * curvature[:, -1:]).all():
        return False
    if not is_well_conditioned(hessian, objective.rows.like.dtype):
        return False
    if objective.family.has_dispersion:
        return True
    return read_margins(objective, theta, step).too_short_to_separate


def _by_newton(problem: Problem, stopping: Stopping, checkpoint: Checkpoint) -> Diagnosis:
    redundant = find_redundant(problem)
    objective, theta = problem.objective(problem.penalty(0.0), redundant), problem.null_start()
    theta, seen = checkpoint.read().get("theta", theta).to(theta), []
    if objective.rows.like.dtype != torch.float64:  # which is much slower, and seldom needed
        iterates = thrifty_newton(objective, objective.evaluate(theta), stopping)
        for iterate in islice(iterates, _MOST_FLOAT32_STEPS):
            seen.append(iterate)
            checkpoint.write(theta=iterate.point.theta)
            if worth_reading(objective, iterate, below=1e-5):
                break
        if _is_near_a_minimum(objective, seen[-1].point):
            return exists(problem, redundant, objective, chain(seen, iterates))
        objective, theta = objective.in_float64(), seen.pop().point.theta

    iterates = thrifty_newton(objective, objective.evaluate(theta), stopping)
    for iterate in islice(iterates, _MOST_NEWTON_STEPS):
        seen.append(iterate)
        assert iterate.step is not None
        theta, step = iterate.point.theta, iterate.step.direction
        checkpoint.write(theta=theta)
        is_sound = (
            iterate.step.exact
            or relative_gap(objective, iterate.point, iterate.step) < TRUSTED_BELOW
        )
        if not (is_sound and worth_reading(objective, iterate, below=1e-4)):
            continue
        margins = read_margins(objective, theta, step)
        if margins.all_positive:
            return complete(problem)
        if margins.settled and not margins.saturated:
            return exists(problem, redundant, objective, chain(seen, iterates))
        if margins.settled:
            break
        if margins.receding and (free := undetermined(objective, theta, step))[:-1].any():
            return Diagnosis("quasi", redundant, free)

    if (free := undetermined(objective, theta, step))[:-1].any():
        return Diagnosis("quasi", redundant, free)
    return exists(problem, redundant, objective, chain(seen, iterates))
