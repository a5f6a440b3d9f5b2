"""From a fit's coefficients to its result, with notices of what was decided on the way."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import listed
from torch_logreg.data.dataset import Dataset
from torch_logreg.fitting.constrained import at_a_bound
from torch_logreg.fitting.estimator import Estimate
from torch_logreg.fitting.rank import is_rank_exact
from torch_logreg.fitting.separation.diagnosis import worst
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.solved import Solved
from torch_logreg.fitting.strategy import Strategy
from torch_logreg.inference.findings import kind_by_design
from torch_logreg.inputs.training import Inputs
from torch_logreg.results.analysis import Analysis
from torch_logreg.results.result import FitResult
from torch_logreg.solvers.driver import Status

# A penalised fit needs no separation test. Up to this size, it gets one if it is asked.
_MAX_WORK_FOR_AN_IDLE_TEST = 3e8
_UNLIKELY_LOGARITHM = 25


def result_of(
    estimate: Estimate,
    inputs: Inputs,
    options: FitSettings,
    null_logits: Tensor,
    robust: Any = False,
) -> FitResult:
    outcome = replace(inputs.dataset.outcome, family=estimate.family)
    parts, dataset = estimate.parts, replace(inputs.dataset, outcome=outcome)
    solutions = [part.solution for part in parts]
    diagnoses = [part.diagnosis for part in parts if part.diagnosis is not None]
    unfinished = [s.status for s in solutions if s.status is not Status.CONVERGED]
    redundant = _columns([diagnosis.redundant for diagnosis in diagnoses], torch.all)
    softmax = outcome.family.is_shift_invariant and not outcome.one_vs_rest
    small = (
        dataset.rows.resident
        and not outcome.is_multilabel
        and all(p.objective.costs.hessian_work <= _MAX_WORK_FOR_AN_IDLE_TEST for p in parts)
    )

    notices = [*inputs.notices, *outcome.family.notices]
    residue = _columns([part.problem.columns.residue for part in parts[:1]], torch.any)
    if residue:
        names = listed([dataset.name(j) for j in residue])
        notices.append(f"Only rounding residue beside the other columns; left at 0: {names}.")
    if named := [j for j in redundant if j not in residue]:
        names = listed([dataset.name(j) for j in named])
        constant = "constant" + " in each stratum" * outcome.has_strata
        notices.append(
            f"Redundant, being {constant} or made of earlier columns; left at 0: {names}."
        )
    if estimate.absent and outcome.classes:
        names = listed([outcome.classes[k] for k in estimate.absent])
        notices.append(
            f"On every row or on none, and so given zero slopes: label {names}."
            if outcome.is_multilabel
            else f"No rows for class {names}: it gets zero slopes and a low intercept."
        )
    if outcome.family.is_ordered and parts and outcome.classes:
        shares = zip(outcome.classes, parts[0].problem.totals.mean.tolist())
        if absent := [label for label, share in shares if not share]:
            notices.append(
                f"No rows for class {listed(absent)}. Each counts as a twentieth of a row, in the "
                "log-likelihood too, so its cutpoints mean little."
            )
    if "exposure" in outcome.family.roles and parts:
        if float(parts[0].problem.totals.mean_offset.max()) > _UNLIKELY_LOGARITHM:
            notices.append("An offset is a logarithm, and these are large. Is it an exposure?")
    if not options.firth and any(diagnosis.separation is None for diagnosis in diagnoses):
        notices.append("max_iter ran out before it was known whether the classes are separated.")
    if not all(diagnosis.is_proved for diagnosis in diagnoses):
        notices.append(
            "The problem is too large for the exact test of separation, so that was judged by a "
            "heuristic, which may blame too many columns or too few."
        )
    if any(_may_hide_redundancy(part) for part in parts):
        notices.append(
            "There are too many columns for the exact test of redundancy. Only constant and "
            "repeated ones were looked for."
        )
    bounded = _columns(
        [at_a_bound(p.objective, p.solution.theta) for p in parts if p.bounds is not None],
        torch.any,
    )
    if bounded:
        notices.append(f"At a bound: {listed([dataset.name(j) for j in bounded])}.")
    if options.alpha and any(diagnosis.is_separated for diagnosis in diagnoses):
        notices.append(
            "Some columns without a penalty separate the classes, so a mild ridge holds them."
        )
    if rare := _likely_typos(estimate, dataset):
        notices.append(f"Classes with only one or two rows, which may be typos: {listed(rare)}.")

    about = kind_by_design(dataset), options.firth, dataset.given
    analysis = Analysis(estimate, replace(inputs, dataset=dataset, relearn=None), *about)
    if not (small or (diagnoses and not options.alpha)):
        analysis.release_rows()
    return FitResult(
        estimate.coef,
        estimate.intercept,
        outcome,
        inputs.design,
        torch.promote_types(dataset.dtype, torch.float32),
        options=options,
        alpha=max((part.alpha for part in parts), default=options.alpha or 0.0),
        converged=not unfinished,
        status=str(unfinished[0] if unfinished else Status.CONVERGED),
        gap=max((solution.gap for solution in solutions), default=0.0),
        objective=sum(part.objective.as_documented(part.solution.value) for part in parts),
        log_likelihood=sum(part.log_likelihood for part in parts),
        deviance=sum(part.deviance for part in parts),
        has_intercept=dataset.has_intercept,
        n_rows=inputs.n_rows,
        left_out=inputs.left_out,
        n_used=dataset.rows.count,
        n_iter=sum(part.history[-1].iteration for part in parts),
        passes=parts[-1].objective.passes if parts else 0.0,
        path=parts[0].objective.sums.path if parts else "torch",
        strategy=parts[0].strategy if parts else Strategy(),
        history=[record for part in parts for record in part.history],
        null_logits=null_logits,
        redundant_slopes=redundant,
        separated_slopes=_columns(
            [diagnosis.responsible[:-1] for diagnosis in diagnoses], torch.any
        ),
        baseline=estimate.outputs[0][0]
        if softmax and parts and parts[0].against_baseline
        else None,
        notices=notices,
        class_weights=estimate.class_weights,
        robust=robust,
        label_smoothing=dataset.label_smoothing,
        has_soft_labels=any(part.problem.totals.saturated_loss for part in parts)
        and "trials" not in dataset.given
        and outcome.family.takes_shares,
        _gives_pandas=inputs.came_as_pandas,
        term_std=parts[0].problem.columns.std if parts else estimate.coef[0].abs(),
        term_means=parts[0].problem.columns.mean if parts else estimate.coef[0].abs(),
        strengths=_strengths(estimate, outcome.is_fitted_by_output),
        _separation=worst([d.separation for d in diagnoses]) if diagnoses else None,
        indicator_slopes=_columns([part.problem.flags for part in parts[:1]], torch.any),
        bounded_slopes=bounded,
        roles=inputs.roles,
        analysis=analysis,
    )


def _may_hide_redundancy(part: Solved) -> bool:
    """It does not matter under complete separation, where a ridge holds every column."""
    if part.diagnosis is None or part.diagnosis.separation == "complete":
        return False
    return not is_rank_exact(part.problem)


def _likely_typos(estimate: Estimate, dataset: Dataset) -> list[str]:
    classes, count = dataset.outcome.classes or [], dataset.rows.count
    if (
        len(classes) < 3
        or dataset.outcome.came_as_matrix
        or count < 20 * len(classes)
        or not isinstance(classes[0], str)
    ):
        return []
    totals = estimate.parts[0].problem.totals if estimate.parts else None
    if totals is None or len(totals.mean) != len(classes) or totals.weight != count:
        return []
    return [label for label, share in zip(classes, totals.mean.tolist()) if share * count < 2.5]


def _columns(masks: list[Tensor], combine: Any) -> list[int]:
    return combine(torch.stack(masks), 0).nonzero()[:, 0].tolist() if masks else []


def _strengths(estimate: Estimate, per_class: bool) -> tuple[Tensor, Tensor]:
    l1, l2 = estimate.coef.new_zeros(2, *estimate.coef[: None if per_class else 1].shape)
    for part, rows in zip(estimate.parts, estimate.outputs):
        row = rows if per_class else [0]
        multiplier = part.objective.scaling.multiplier
        spread = torch.where(multiplier > 0, 1 / multiplier, 0.0)
        l1[row], l2[row] = part.objective.penalty.strengths(spread)
    return l1, l2
