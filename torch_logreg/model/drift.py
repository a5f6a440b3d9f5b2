"""The separation test without Hessians: watching which coefficients fail to come to rest."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, islice
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.penalty import Penalty
from torch_logreg.data.rows import Block
from torch_logreg.model.checkpoint import NO_CHECKPOINT, Checkpoint
from torch_logreg.model.diagnosis import Diagnosis, complete, exists
from torch_logreg.model.margins import (
    Margins,
    lifts_a_margin,
    outcomes_shown,
    read_margins,
    separates_completely,
    worth_reading,
)
from torch_logreg.model.problem import Problem
from torch_logreg.model.redundancy import find_redundant
from torch_logreg.model.wide import newton_cg_with_leap
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.iterate import Iterate, Stopping, relative_gap
from torch_logreg.solvers.newton_cg import conjugate_gradients, newton_cg, watching_volatile

Verdict = Literal["complete", "drifting", "settled", "cut short"]

_MOST_RIDGE_STEPS = 25
_MOST_WATCHED_STEPS = 50
_MOST_LEVEL_STEPS = 28  # a wild value looks like a drift for twenty
_MOST_REFITS = 4
_MOST_COMPARED_CLASSES = 2500
_LEVELLED_OFF, _NEARLY_THERE = 1e-4, 1e-6  # gaps
_ROUNDING_GAP = 1e-13
_FAINTEST_GAP = 1e-5  # over the number of rows, so that the drift of a single one shows
_FLATNESS = 1.0, 1e-3, 1e-6  # the loss that is left to find, over the number of rows likewise


def by_weakening_ridges(problem: Problem, stopping: Stopping) -> Diagnosis | Tensor:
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
        for iterate in islice(iterates, _MOST_RIDGE_STEPS):
            seen.append(iterate)
            assert iterate.step is not None
            theta = iterate.point.theta
            close = relative_gap(objective, iterate.point, iterate.step) < 1e-2
            if (close or strength < 1) and separates_completely(objective, theta):
                return replace(complete(problem), under_way=first)
            if close:
                break
        value, before = seen[-1].point.value, value
        if value > 0.8 * before:
            break
    return theta


def watch_cg(
    objective: GlmObjective,
    start: Tensor,
    stopping: Stopping,
    checkpoint: Checkpoint = NO_CHECKPOINT,
    briefly: bool = False,
) -> tuple[Verdict, list[Iterate], Iterator[Iterate]]:
    """Whether the margins all become positive, come to rest, or do neither.

    A watch that is kept `briefly` looks for the first alone, and is otherwise "cut short".
    """
    tolerance = min(stopping.tolerance, 1e-8, _FAINTEST_GAP / objective.costs.rows)
    stopping = replace(stopping, tolerance=tolerance)
    point, seen = objective.evaluate(checkpoint.read().get("theta", start).to(start)), []
    iterates = newton_cg(objective, point, stopping, most_products=60, renew_after=1e-4)
    gaps: list[float] = []
    last: Margins | None = None
    for iterate in iterates:
        assert iterate.step is not None
        seen.append(iterate)
        gaps.append(relative_gap(objective, iterate.point, iterate.step))
        checkpoint.write(theta=iterate.point.theta)
        margins = None
        if worth_reading(objective, iterate, below=_NEARLY_THERE):
            margins = read_margins(objective, iterate.point.theta, iterate.step.direction)
        if margins and margins.all_positive:
            return "complete", seen, iterates
        if briefly and gaps[-1] < _LEVELLED_OFF:
            break
        if last and not last.too_short_to_separate and _lost_sight_of_a_drift(gaps, tolerance):
            return "drifting", seen, iterates
        # One inexact step proves little. Nor do early ones, which many trials to a row keep short.
        if margins and last and margins.settled and last.settled and gaps[-2] < _NEARLY_THERE:
            return "settled", seen, iterates
        last, level_steps = margins, sum(gap < _LEVELLED_OFF for gap in gaps)
        if level_steps == _MOST_LEVEL_STEPS or len(seen) == _MOST_WATCHED_STEPS:
            break
    else:  # it stalled
        if last and last.settled and not briefly:
            return "settled", seen, iterates
    return "cut short" if briefly else "drifting", seen, iterates


def _lost_sight_of_a_drift(gaps: list[float], tolerance: float) -> bool:
    """On the way to infinity the gap falls by a factor of e a step, and a real end is gradual.

    Near the tolerance, conjugate gradients stop looking for so flat a direction, and it vanishes.
    If they do keep sight of it, rounding soon hides it.
    """
    if len(gaps) < 3:
        return False
    earlier, before, now = gaps[-3:]
    return earlier / 10 < before < 100 * tolerance and now < max(before / 1000, _ROUNDING_GAP)


def by_drift(
    problem: Problem,
    objective: GlmObjective,
    start: Tensor,
    stopping: Stopping,
    checkpoint: Checkpoint,
) -> Diagnosis:
    """Penalise the columns that keep moving, until the others come to rest."""
    # With some to blame already, the first fit cannot settle. It only tests whether all are.
    blamed = _separating_alone(problem)
    verdict, seen, rest = watch_cg(objective, start, stopping, checkpoint, bool(blamed.any()))
    if verdict == "complete":
        return complete(problem)
    redundant = find_redundant(problem)
    for refits in count():
        if _classes_fall_apart(objective, seen[-1].point.theta):
            break
        moving = (_drift(objective, verdict, seen).abs().amax(0) * problem.reach)[:-1] > 0.1
        if verdict != "cut short" and not (moving & ~blamed).any():
            if verdict == "drifting" and not moving.any():  # too many move, each too little to name
                break
            if not refits and redundant.equal(problem.constant):
                return exists(problem, redundant, objective, chain(seen, rest))
            blamed &= ~redundant
            return Diagnosis("quasi" if blamed.any() else "none", redundant, pad(blamed, (0, 1)))
        if refits == _MOST_REFITS:
            break
        blamed |= moving
        objective = problem.objective(problem.fallback_penalty(blamed), redundant)
        verdict, seen, _ = watch_cg(objective, problem.null_start(), stopping)
        if verdict == "complete":
            return complete(problem)
    return Diagnosis("quasi", redundant, pad(~redundant, (0, 1), value=True))


def _drift(objective: GlmObjective, verdict: Verdict, seen: list[Iterate]) -> Tensor:
    """The way to infinity that a watch has shown, or zeros."""
    if verdict == "drifting":
        return torch.stack([last.step.direction for last in seen[-2:] if last.step]).sum(0)
    theta = seen[-1].point.theta
    return _finished_drift(objective, theta) if verdict == "settled" else torch.zeros_like(theta)


def _finished_drift(objective: GlmObjective, theta: Tensor) -> Tensor:
    """One long step can take rows so far that no later one feels them, and the fit seems settled.

    That step is still in theta, as a part with no curvature that lifts margins and lowers none.
    Conjugate gradients take the curved part away; as a rule, a few show that nothing is left.
    """
    product = objective.hessian_product(theta)
    precondition = watching_volatile(objective.preconditioner(theta), objective, theta)
    flat = theta
    for goal in _FLATNESS:
        flat = flat + conjugate_gradients(
            product, precondition, product(flat), share_left=0.0,
            goal=goal / objective.costs.rows, most_products=100,
        ).direction  # fmt: skip
        if not lifts_a_margin(objective, theta, flat):
            return torch.zeros_like(theta)
    return torch.zeros_like(theta) if lifts_a_margin(objective, theta, -flat) else flat


def _classes_fall_apart(objective: GlmObjective, theta: Tensor) -> bool:
    """Whether the classes form groups between which not even a tenth of a row is in doubt."""
    if not 2 < len(theta) <= _MOST_COMPARED_CLASSES:
        return False
    parts = (
        (objective.family.curvature(z, b.y).summed(),) for b, z in objective.sums.logits(theta)
    )
    return bool(torch.linalg.eigvalsh(objective.rows.total(parts)[0])[1] < 0.1)


def _separating_alone(problem: Problem) -> Tensor:
    """Columns of one sign whose non-zero rows never show some outcome, such as a rare word."""
    family, columns = problem.family, problem.columns

    def evidence(block: Block) -> tuple[Tensor]:
        shows = outcomes_shown(family, block.y)
        return (block.X.transposed_product(shows.to(block.X.dtype)),)

    shown = problem.rows.total(map(evidence, problem.rows.blocks(family.outputs)))[0]
    one_sign = ((columns.low >= 0) | (columns.high <= 0)) & (columns.shift == 0)
    return one_sign & (shown == 0).any(0) & ~problem.constant
