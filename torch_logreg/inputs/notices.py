"""How the target and the weights were read, where the user may have meant something else."""

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.labels import has_no_order
from torch_logreg.data.outcome import Outcome
from torch_logreg.families.registry import AUTO
from torch_logreg.inputs.settings import DataSettings

_FAR_MORE_THAN_THE_ROWS = 3


def notices_on(dataset: Dataset, data: DataSettings, is_a_table: bool) -> list[str]:
    strata = _on_strata(dataset) if dataset.outcome.has_strata else None
    found = _on_weights(dataset, data), strata or _on_target(dataset.outcome, data, is_a_table)
    return [notice for notice in found if notice]


def _on_target(outcome: Outcome, data: DataSettings, is_a_table: bool) -> str | None:
    classes = outcome.classes or []
    if data.family == AUTO and is_a_table and len(classes) > 2:
        if len(classes) > 3 and all(type(label) is int for label in classes):
            return (
                "The target's numbers were read as classes with no order. "
                "For a rating set the family to ordinal, and for a count to poisson."
            )
        if data.classes is not None:
            return "The classes were fitted with no order. For a rating, use the ordinal family."
    if outcome.family.is_ordered and data.classes is None and has_no_order(classes):
        return "The classes' declared order is the alphabet's. If that is wrong, give classes."
    if _is_a_proportion(outcome):
        return "The target lies between 0 and 1, so it was read as a proportion."
    if outcome.came_as_matrix and outcome.family.outputs == 1:
        return "The target lies between 0 and 1, so it was read as each row's probability of 1."
    if outcome.has_fractions and outcome.as_shares:
        return "The target lies between 0 and 1, so it was read as each row's share of successes."
    if outcome.has_fractions:
        return "The target has fractions, yet was read as counts. Shares lie from 0 to 1."
    return None


def _on_weights(dataset: Dataset, data: DataSettings) -> str | None:
    total, count = dataset.weights.total, dataset.rows.count
    if dataset.has_sampling_weights:
        said = "The weights are not whole numbers, so they were read as sampling weights."
        return said if data.sampling_weights is None else None
    if total < _FAR_MORE_THAN_THE_ROWS * count:
        return None
    others = "A survey's weights go in --sampling-weights"
    if _is_a_proportion(dataset.outcome):
        others = "The number behind each share goes in --trials"
    elif dataset.outcome.family.has_dispersion:
        others = "A survey's weights, or the number behind each average, go in --sampling-weights"
    return (
        f"The weights were read as counts, so these {count:,} rows stand for {total:,.0f} "
        f"observations. {others}, or the errors are too small."
    )


def _on_strata(dataset: Dataset) -> str | None:
    event, stratum = dataset.rows.example.y.T
    size, events = (torch.bincount(stratum.long(), weights) for weights in (None, event))
    count, idle = int((size > 0).sum()), int(((size > 0) & (events % size == 0)).sum())
    if idle == count:
        raise InputError(
            "No stratum has both outcomes, so none tells anything. Is it the right column?"
        )
    return (
        f"{idle:,} of {count:,} strata have one outcome only, and tell nothing." if idle else None
    )


def _is_a_proportion(outcome: Outcome) -> bool:
    return not (outcome.family.has_likelihood or outcome.family.has_dispersion)
