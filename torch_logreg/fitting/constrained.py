"""Fits in which the penalty leaves some columns free, or bounds hold some.

Only the free columns can be separated or redundant, so the test is made on those alone. Which
bounds hold is not known beforehand, so it is made again without the columns that come to rest on
one.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.separation.diagnosis import Diagnosis
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.objective.objective import Objective
from torch_logreg.penalties.base import ScaledPenalty
from torch_logreg.penalties.bounds import Bounded


def free_columns(problem: Problem, settings: FitSettings) -> Tensor:
    """A mask of those that no penalty holds, nor bounds on both sides."""
    free = torch.full_like(problem.constant, not settings.alpha)
    if settings.penalty_factor is not None:
        free |= (settings.penalty_factor == 0).to(free.device)
    if settings.bounds is not None:
        free &= ~settings.bounds.isfinite().all(0).to(free.device)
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


def with_the_bounded_kept(diagnosis: Diagnosis, settings: FitSettings) -> Diagnosis:
    """A column is not redundant beside others whose bounds may keep them from standing in."""
    if settings.bounds is None:
        return diagnosis
    return replace(diagnosis, redundant=torch.zeros_like(diagnosis.redundant))


def at_a_bound(objective: Objective, theta: Tensor) -> Tensor:
    """A mask of columns."""
    if not isinstance(objective.penalty, Bounded):
        return torch.zeros_like(theta[0, :-1], dtype=torch.bool)
    return torch.logical_or(*objective.penalty.sides(theta)).any(0)[:-1]
