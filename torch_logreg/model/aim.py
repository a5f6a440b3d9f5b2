"""Which objective a fit minimises: the one asked for, or a stand-in where that has no minimum."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch_logreg.core.errors import SeparationError, listed
from torch_logreg.model.conditioning import needs_float64
from torch_logreg.model.dataset import Dataset
from torch_logreg.model.diagnosis import Diagnosis
from torch_logreg.model.options import Options
from torch_logreg.model.problem import Problem
from torch_logreg.model.redundancy import find_redundant
from torch_logreg.objective.firth import FirthObjective
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers.iterate import Iterate


@dataclass(frozen=True)
class Aim:
    objective: GlmObjective
    alpha: float
    diagnosis: Diagnosis | None = None
    under_way: Iterator[Iterate] | None = None  # where the diagnosis began this very fit
    is_unbounded: bool = False


def take_aim(
    problem: Problem, dataset: Dataset, options: Options, diagnosis: Diagnosis | None
) -> Aim:
    """There is a `diagnosis` exactly when the user chose no penalty."""
    if diagnosis is None:
        assert options.alpha
        penalty = problem.penalty(options.alpha, options.l1_ratio, options.standardize)
        aim = Aim(problem.objective(penalty), options.alpha)
    else:
        aim = _without_a_penalty(problem, dataset, options, diagnosis)
    if not options.runs_for_a_budget and needs_float64(aim.objective):
        return replace(aim, objective=aim.objective.in_float64(), under_way=None)
    return aim


def _without_a_penalty(
    problem: Problem, dataset: Dataset, options: Options, diagnosis: Diagnosis
) -> Aim:
    begun, diagnosis = diagnosis.under_way, replace(diagnosis, under_way=None)
    alpha, penalty, is_separated = 0.0, problem.penalty(0.0), diagnosis.separation != "none"
    if options.firth:
        if diagnosis.separation == "complete":
            diagnosis = replace(diagnosis, redundant=find_redundant(problem))
        objective = problem.objective(penalty, diagnosis.redundant)
        return Aim(FirthObjective.of(objective), alpha, diagnosis)

    if is_separated and options.alpha is None:
        alpha = problem.fallback_alpha
        penalty = problem.fallback_penalty(diagnosis.responsible[:-1])
    elif is_separated and not options.runs_for_a_budget:
        raise SeparationError(_no_estimate(diagnosis, dataset))
    if begun and options.solver == "auto" and options.init is None:
        return Aim(begun[0], alpha, diagnosis, under_way=begun[1])
    objective = problem.objective(penalty, diagnosis.redundant)
    return Aim(objective, alpha, diagnosis, is_unbounded=is_separated and not alpha)


def _no_estimate(diagnosis: Diagnosis, dataset: Dataset) -> str:
    names = [dataset.name(j) for j in diagnosis.responsible[:-1].nonzero()[:, 0].tolist()]
    kind = "complete" if diagnosis.separation == "complete" else "quasi-complete"
    firth = ", or use Firth's method" if dataset.outcome.name == "binomial" else ""
    return (
        f"There is no maximum-likelihood estimate: {kind} separation by {listed(names)}. "
        f"Leave alpha out for a mild ridge on those columns, or give an alpha above 0{firth}."
    )
