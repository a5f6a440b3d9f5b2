"""What standard errors need from the rows, whatever the level."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.rows import Block
from torch_logreg.data.sources import CLUSTERS
from torch_logreg.fitting.estimator import Estimate
from torch_logreg.fitting.solved import Solved
from torch_logreg.inference import sandwich
from torch_logreg.inference.covariance import (
    Covariance,
    Kind,
    expected_inverse,
    in_data_units,
    joint_inverse,
)
from torch_logreg.inference.goodness import Goodness, count_parameters, goodness_of
from torch_logreg.inference.leverage import require_leverages
from torch_logreg.inference.residuals import residuals
from torch_logreg.objective.objective import Objective

# Past these sizes, inference is made only when it is asked for by name.
_MAX_ROUTINE_PARAMETERS = 1000
_MAX_ROUTINE_WORK = 2e10


def is_routine(estimate: Estimate, is_profiled: bool) -> bool:
    work = sum(part.objective.costs.hessian_work for part in estimate.parts)
    size = max((part.solution.theta.numel() for part in estimate.parts), default=0)
    work *= 20 * size if is_profiled else 1
    return size <= _MAX_ROUTINE_PARAMETERS and work <= _MAX_ROUTINE_WORK


def kind_by_design(dataset: Dataset) -> Kind | None:
    """The errors that the way the rows were drawn leaves no choice of."""
    if dataset.has_sampling_weights:
        return "sampling"
    return "cluster" if "cluster" in dataset.given else None


def require_the_same_rows(part: Solved) -> None:
    now, value = part.objective.evaluate(part.solution.theta), part.solution.value
    if not abs(now.value - value) <= 100 * part.objective.rounding(now) + 1e-4 * abs(now.value):
        raise InputError("X has been changed since the fit, so its errors are lost. Fit again.")


@dataclass(frozen=True)
class Findings:
    residual_df: float
    dispersion: float  # that the errors are scaled by
    pearson_dispersion: float | None  # where it says whether the family's variance is right
    goodness: Goodness | None
    covariances: dict[Kind, Covariance] = field(default_factory=dict)

    @staticmethod
    def of(estimate: Estimate, dataset: Dataset, kind: Kind) -> "Findings":
        for part in estimate.parts:
            require_the_same_rows(part)
        first, family = estimate.parts[0], estimate.parts[0].problem.family
        residual_df, pearson = first.problem.totals.frequency - sum(count_parameters(first)), None
        is_counted = dataset.outcome.classes is None and family.has_mean and family.has_likelihood
        if family.has_dispersion or is_counted:
            pearson = pearson_statistic(first) / residual_df if residual_df > 0 else math.nan
        # Class weights are not counts of rows, so the likelihood is then not the data's.
        is_likelihood = estimate.class_weights is None
        found = Findings(
            residual_df,
            pearson if family.has_dispersion and pearson is not None else 1.0,
            None if family.has_dispersion or pearson is None else pearson / dataset.weight_unit,
            goodness_of(estimate.parts, kind_by_design(dataset)) if is_likelihood else None,
        )
        found.add(estimate, dataset, "observed", "hc0", kind)
        return found

    def add(self, estimate: Estimate, dataset: Dataset, *kinds: Kind) -> None:
        """Work out these covariances too."""
        unknown = torch.ones(len(estimate.coef), estimate.coef.shape[1] + 1, dtype=torch.bool)
        blocks: dict[Kind, list[tuple[list[int], Tensor]]] = {kind: [] for kind in kinds}
        counts: dict[Kind, list[int]] = {}
        joints: dict[Kind, Tensor | None] = {}
        dispersion = self.dispersion if estimate.class_weights is None else math.nan
        for part, outputs in zip(estimate.parts, estimate.outputs):
            theta, unknown[outputs] = part.solution.theta, _without_errors(part)
            objective, bread = joint_inverse(part.objective, theta)
            size = theta.numel()
            for kind, own in blocks.items():
                if kind == "observed":
                    matrix = bread * dispersion
                elif kind == "expected":
                    matrix = expected_inverse(objective, theta) * dispersion
                else:
                    meat, counts[kind] = _meat(kind, objective, theta, bread, dataset)
                    matrix = bread @ meat @ bread
                converted = in_data_units(matrix, objective)
                if len(counts.get(kind, ())) > 1 and (converted.diagonal() < 0).any():
                    converted = in_data_units(
                        sandwich.without_negative_variances(matrix), objective
                    )
                own.append((outputs, converted[:size, :size]))
                joints[kind] = converted if len(converted) > size else None
            objective.sums.forget()
        for kind, own in blocks.items():
            self.covariances[kind] = Covariance(
                kind, own, unknown, counts.get(kind, []), joints[kind]
            )


def _meat(
    kind: Kind, objective: Objective, theta: Tensor, bread: Tensor, dataset: Dataset
) -> tuple[Tensor, list[int]]:
    ways = sum(name in dataset.given for name in CLUSTERS)
    if kind == "hc3":
        require_leverages(objective.family, "HC3 errors")
        return sandwich.hc3_meat(objective, theta, bread), []
    if (ways and kind != "hc0") or dataset.outcome.has_strata:  # whose rows have one score in all
        meat, counts = sandwich.clustered_meat(objective, theta, max(ways, 1))
        if ways and min(counts) < 2:
            raise InputError("All rows are in one cluster, and clustered errors need several.")
        return meat, counts
    if kind == "hc0":
        return sandwich.hc0_meat(objective, theta), []
    count = dataset.rows.count  # each row of a survey is a cluster of its own
    return sandwich.hc0_meat(objective, theta) * count / max(count - 1, 1), [count]


def _without_errors(part: Solved) -> Tensor:
    assert part.diagnosis is not None
    has_none = pad(part.diagnosis.redundant, (0, 1), value=not part.objective.scaling.has_intercept)
    has_none = (has_none | (part.diagnosis.responsible & (part.alpha > 0))).roll(1)
    has_none = has_none.repeat(len(part.solution.theta), 1)
    has_none[0] |= len(has_none) > 1  # the baseline class
    return has_none.cpu()


def pearson_statistic(part: Solved) -> float:
    """The sum of squared residuals over their variances; for least squares, the RSS."""
    objective, family = part.objective.in_float64(), part.problem.family
    if family.is_quadratic or not family.has_mean:
        return 2 * objective.totals.weight * part.loss

    def squares(block: Block, z: Tensor) -> tuple[Tensor]:
        each = residuals(family, block, z, "pearson")[:, None] ** 2
        return (block.weighted_sum(each if block.trials is None else each / block.trials),)

    logits = objective.sums.logits(part.solution.theta)
    return float(objective.rows.total(squares(block, z) for block, z in logits)[0])
