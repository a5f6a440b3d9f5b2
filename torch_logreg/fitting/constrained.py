"""Fits in which the penalty leaves some columns free, or bounds hold some.

Only the free columns can be separated or redundant, so the test is made on those alone. If it finds
either, a bound may be what stops it. So a fit under a faint ridge shows which columns come to rest
on one. They are pinned there, and the test is made again without them.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.separation.diagnosis import Diagnosis
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.objective.objective import Objective
from torch_logreg.penalties.base import ScaledPenalty
from torch_logreg.penalties.bounds import Bounded

# It moves no estimate that exists by much, and float64 can still follow it.
_FAINT = 1e-7


def free_columns(problem: Problem, settings: FitSettings) -> Tensor:
    """A mask of those that no penalty holds, and that their bounds leave some room."""
    free = torch.full_like(problem.constant, not settings.alpha)
    if settings.penalty_factor is not None:
        free |= (settings.penalty_factor == 0).to(free.device)
    if settings.bounds is not None:
        free &= torch.lt(*settings.bounds).to(free.device)
    return free


def diagnose_among(
    problem: Problem, free: Tensor, diagnose: Callable[[Problem], Diagnosis]
) -> Diagnosis:
    columns = free.nonzero()[:, 0]
    key = columns.cpu().numpy().tobytes()
    if key not in problem.diagnoses:  # a path asks at every alpha
        found = (
            diagnose(problem.among(columns))
            if len(columns)
            else Diagnosis.blameless("none", free[:0])
        )
        redundant = torch.zeros_like(free).index_copy_(0, columns, found.redundant)
        responsible = torch.zeros_like(free).index_copy_(0, columns, found.responsible[:-1])
        is_partial = found.separation == "complete" and not free.all()
        problem.diagnoses[key] = replace(
            found,
            separation="quasi" if is_partial else found.separation,
            redundant=redundant,
            responsible=torch.cat([responsible, found.responsible[-1:]]),
        )
    return problem.diagnoses[key]


def objective_for(
    problem: Problem, settings: FitSettings, diagnosis: Diagnosis | None
) -> Objective:
    """With the fallback ridge on any separated columns, and without the redundant ones."""
    penalty = settings.scaled_penalty(problem) or ScaledPenalty(problem.scaling.idle)
    left_out = None
    if diagnosis is not None:
        ridge = problem.fallback_penalty(diagnosis.responsible[:-1])
        penalty = replace(penalty, l2=penalty.l2 + ridge.l2)
        left_out = diagnosis.redundant if diagnosis.redundant.any() else None
    if settings.bounds is not None:
        multiplier = problem.scaling.multiplier * (1 if left_out is None else ~left_out)
        penalty = Bounded.of(penalty, settings.bounds, multiplier)
    return problem.objective(penalty, left_out)


def under_a_faint_ridge(problem: Problem, settings: FitSettings, found: Diagnosis) -> Objective:
    """Separated columns go as far as their bounds allow, and redundant ones as near to zero."""
    penalty = objective_for(problem, settings, None).penalty
    ridge = problem.fallback_penalty(found.responsible[:-1]).l2 + pad(found.redundant, (0, 1))
    return problem.objective(replace(penalty, l2=penalty.l2 + _FAINT * ridge)).in_float64()


def pinned(bounds: Tensor, among: Tensor, objective: Objective, theta: Tensor) -> Tensor:
    """With no room left for those of these columns that have come to rest on a bound."""
    assert isinstance(objective.penalty, Bounded)
    at_low, at_high = ((side[0, :-1] & among).cpu() for side in objective.penalty.sides(theta))
    return torch.where(at_low, bounds[0], torch.where(at_high, bounds[1], bounds))


def at_a_bound(objective: Objective, theta: Tensor) -> Tensor:
    """A mask of columns."""
    if not isinstance(objective.penalty, Bounded):
        return torch.zeros_like(theta[0, :-1], dtype=torch.bool)
    return torch.logical_or(*objective.penalty.sides(theta)).any(0)[:-1]
