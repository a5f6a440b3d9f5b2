"""Whether an unpenalised fit has one finite answer, and if not, which columns are to blame.

The test is the fit itself, watched (see `margins`), so on ordinary data it costs next to nothing.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Literal, get_args

import torch
from torch import Tensor

from torch_logreg.core.families import Bernoulli, Categorical, Poisson
from torch_logreg.core.penalty import Penalty
from torch_logreg.data.rows import Block
from torch_logreg.model.checkpoint import NO_CHECKPOINT, Checkpoint
from torch_logreg.model.margins import read_margins, separates_completely, undetermined
from torch_logreg.model.problem import Problem
from torch_logreg.model.redundancy import find_redundant, is_well_conditioned
from torch_logreg.model.wide import newton_cg_with_leap
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.auto import choose_method
from torch_logreg.solvers.iterate import Iterate, Stopping, relative_gap
from torch_logreg.solvers.newton import newton_step
from torch_logreg.solvers.newton_cg import newton_cg
from torch_logreg.solvers.sampled import sampled_newton, warm_start
from torch_logreg.solvers.thrifty_newton import TRUSTED_BELOW, thrifty_newton

Separation = Literal["none", "quasi", "complete"]

# The exact test forms Hessians. Past these sizes, conjugate gradients stand in for them.
_MOST_EXACT_PARAMETERS = 2500
_MOST_EXACT_WORK = {"cpu": 5e10, "cuda": 2e12}
_MOST_NEWTON_STEPS = 80
_MOST_CG_STEPS = 25
# With fewer rows than this for each parameter, complete separation is worth trying for first.
_CAPACITY = 10


@dataclass(frozen=True)
class Diagnosis:
    separation: Separation
    redundant: Tensor  # a mask of columns
    responsible: Tensor  # a mask of columns, with the intercept last
    # The default fit, if the test has already begun it.
    under_way: tuple[GlmObjective, Iterator[Iterate]] | None = None

    def as_tensors(self) -> dict[str, Tensor]:
        kind = torch.tensor(get_args(Separation).index(self.separation))
        return {"separation": kind, "redundant": self.redundant, "responsible": self.responsible}

    @staticmethod
    def restored(tensors: dict[str, Tensor]) -> "Diagnosis":
        kind = get_args(Separation)[int(tensors["separation"])]
        return Diagnosis(kind, tensors["redundant"], tensors["responsible"])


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
            return _exists(problem, problem.constant, objective, iterates)

    if problem.family.has_dispersion:  # least squares always has a minimum
        return Diagnosis("none", find_redundant(problem), _no_columns(problem))
    affordable = (
        start.numel() <= _MOST_EXACT_PARAMETERS
        and objective.costs.hessian_work <= _MOST_EXACT_WORK[start.device.type]
    )
    if method != "newton-cg" and affordable:
        return _by_newton(problem, stopping, checkpoint.within("newton"))

    if _CAPACITY * start.numel() > objective.costs.rows:
        found = _by_weakening_ridges(problem, stopping)
        if isinstance(found, Diagnosis):
            return found
        start = found
    verdict, seen, rest = _watch_cg(objective, start, stopping, checkpoint.within("cg"))
    if verdict == "complete":
        return _complete(problem)
    if not affordable:
        return _by_drift(problem, objective, verdict, seen, rest, stopping)
    if verdict == "none":
        point = seen[-1].point
        hessian = objective.hessian(point.theta)
        if _proves_existence(
            objective, point.theta, newton_step(point, hessian).direction, hessian
        ):
            return _exists(problem, problem.constant, objective, chain(seen, rest))
    return _by_newton(problem, stopping, checkpoint.within("newton"))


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
    margins = read_margins(objective, theta, step)
    built_in = type(objective.family) in (Bernoulli, Categorical, Poisson)
    return margins.settled or (built_in and margins.move < 0.5)


def _by_newton(problem: Problem, stopping: Stopping, checkpoint: Checkpoint) -> Diagnosis:
    redundant = find_redundant(problem)
    objective, theta = problem.objective(problem.penalty(0.0), redundant), problem.null_start()
    theta, seen = checkpoint.read().get("theta", theta).to(theta), []
    if objective.rows.like.dtype != torch.float64:  # which is much slower, and seldom needed
        iterates = thrifty_newton(objective, objective.evaluate(theta), stopping)
        for iterate in islice(iterates, _MOST_CG_STEPS):
            seen.append(iterate)
            checkpoint.write(theta=iterate.point.theta)
            if _worth_reading(objective, iterate, below=1e-5):
                break
        point = seen[-1].point
        hessian, theta = objective.hessian(point.theta), point.theta
        if _proves_existence(objective, theta, newton_step(point, hessian).direction, hessian):
            return _exists(problem, redundant, objective, chain(seen, iterates))
        objective, seen = objective.in_float64(), seen[:-1]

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
        if not (is_sound and _worth_reading(objective, iterate, below=1e-4)):
            continue
        margins = read_margins(objective, theta, step)
        if margins.all_positive:
            return _complete(problem)
        if margins.settled and not margins.saturated:
            return _exists(problem, redundant, objective, chain(seen, iterates))
        if margins.settled:
            break
        if margins.receding and (free := undetermined(objective, theta, step))[:-1].any():
            return Diagnosis("quasi", redundant, free)

    if (free := undetermined(objective, theta, step))[:-1].any():
        return Diagnosis("quasi", redundant, free)
    return _exists(problem, redundant, objective, chain(seen, iterates))


def _by_weakening_ridges(problem: Problem, stopping: Stopping) -> Diagnosis | Tensor:
    """Ridge fits are far better conditioned, and the first is the fallback itself.

    If one separates the classes, that settles it. Otherwise the last is a place to start from.
    """
    fallback = problem.fallback_penalty(~problem.constant)
    theta, value, first = problem.null_start(), math.inf, None
    for strength in 1.0, 3e-2, 1e-3, 1e-5:
        objective = problem.objective(Penalty(strength * fallback.l2))
        seen: list[Iterate] = []
        iterates = newton_cg_with_leap(problem, objective, objective.evaluate(theta), stopping)
        first = first or (objective, chain(seen, iterates))
        for iterate in islice(iterates, _MOST_CG_STEPS):
            seen.append(iterate)
            assert iterate.step is not None
            theta = iterate.point.theta
            close = relative_gap(objective, iterate.point, iterate.step) < 1e-2
            if (close or strength < 1) and separates_completely(objective, theta):
                return replace(_complete(problem), under_way=first)
            if close:
                break
        value, before = seen[-1].point.value, value
        if value > 0.8 * before:
            break
    return theta


def _watch_cg(
    objective: GlmObjective,
    start: Tensor,
    stopping: Stopping,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> tuple[Separation, list[Iterate], Iterator[Iterate]]:
    """Here "quasi" means only that the margins did not settle."""
    stopping = replace(stopping, tolerance=min(stopping.tolerance, 1e-8))
    point, seen = objective.evaluate(checkpoint.read().get("theta", start).to(start)), []
    iterates = newton_cg(objective, point, stopping, most_products=60, renew_after=1e-4)
    for iterate in islice(iterates, _MOST_CG_STEPS):
        seen.append(iterate)
        assert iterate.step is not None
        checkpoint.write(theta=iterate.point.theta)
        if _worth_reading(objective, iterate, below=1e-6):
            margins = read_margins(objective, iterate.point.theta, iterate.step.direction)
            if margins.all_positive or margins.settled:
                return "complete" if margins.all_positive else "none", seen, iterates
    return "quasi", seen, iterates


def _by_drift(
    problem: Problem,
    objective: GlmObjective,
    verdict: Separation,
    seen: list[Iterate],
    rest: Iterator[Iterate],
    stopping: Stopping,
) -> Diagnosis:
    """Without a Hessian: penalise the columns that keep moving, until the others come to rest."""
    redundant = find_redundant(problem)
    if _classes_fall_apart(objective, seen[-1].point.theta):
        return Diagnosis(
            "quasi", redundant, torch.nn.functional.pad(~redundant, (0, 1), value=True)
        )
    blamed = _separating_alone(problem)
    if verdict == "none" and not blamed.any():
        if redundant.equal(problem.constant):
            return _exists(problem, redundant, objective, chain(seen, rest))
        return Diagnosis("none", redundant, _no_columns(problem))

    for _ in range(3):
        if verdict != "none":
            moved = seen[-1].point.theta - seen[max(len(seen) - 6, 0)].point.theta
            blamed |= (moved.abs().amax(0) * problem.reach)[:-1] > 0.1
        objective = problem.objective(problem.fallback_penalty(blamed), redundant)
        verdict, seen, _ = _watch_cg(objective, problem.null_start(), stopping)
        if verdict == "none":
            break
    else:
        blamed = ~redundant
    blamed &= ~redundant
    kind: Separation = "quasi" if blamed.any() else "none"
    return Diagnosis(kind, redundant, torch.nn.functional.pad(blamed, (0, 1)))


def _classes_fall_apart(objective: GlmObjective, theta: Tensor) -> bool:
    """Whether the classes form groups between which not even a tenth of a row is in doubt."""
    if not 2 < len(theta) <= _MOST_EXACT_PARAMETERS:
        return False
    parts = (
        (objective.family.curvature(z, b.y).summed(),) for b, z in objective.sums.logits(theta)
    )
    return bool(torch.linalg.eigvalsh(objective.rows.total(parts)[0])[1] < 0.1)


def _separating_alone(problem: Problem) -> Tensor:
    """Columns of one sign whose non-zero rows never show some outcome, such as a rare word."""
    family, columns = problem.family, problem.columns

    def evidence(block: Block) -> tuple[Tensor]:
        if family.outputs > 1:
            shows = torch.nn.functional.one_hot(block.y[:, 0], family.outputs)
        else:
            up = torch.ones_like(block.y)
            shows = torch.cat([family.margins(z, block.y) < 0 for z in (up, -up)], 1)
        return (block.X.transposed_product(shows.to(block.X.dtype)),)

    shown = problem.rows.total(map(evidence, problem.rows.blocks(family.outputs)))[0]
    one_sign = ((columns.low >= 0) | (columns.high <= 0)) & (columns.shift == 0)
    return one_sign & (shown == 0).any(0) & ~problem.constant


def _worth_reading(objective: GlmObjective, iterate: Iterate, below: float) -> bool:
    """Margins tell something only near a minimum, or where the loss is heading for zero."""
    assert iterate.step is not None
    point = iterate.point
    return point.value < 0.05 or relative_gap(objective, point, iterate.step) < below


def _no_columns(problem: Problem) -> Tensor:
    return torch.zeros_like(problem.reach, dtype=torch.bool)


def _exists(
    problem: Problem, redundant: Tensor, objective: GlmObjective, iterates: Iterator[Iterate]
) -> Diagnosis:
    return Diagnosis("none", redundant, _no_columns(problem), (objective, iterates))


def _complete(problem: Problem) -> Diagnosis:
    responsible = torch.nn.functional.pad(~problem.constant, (0, 1), value=True)
    return Diagnosis("complete", problem.constant, responsible)
