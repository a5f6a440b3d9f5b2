"""Scores of several models on the same rows, and the errors of their differences.

A score's error is a weighted sum of one term for each row, its influence. The models share their
rows, so a difference's error is the sum of the differences of those terms. For the AUC that is
DeLong's method.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from torch_logreg.inference.wald import Reference
from torch_logreg.selection.predictions import Predictions
from torch_logreg.selection.ranking import Ranking

_ROUNDING = 1e-12  # scores that are closer than this, relatively, are the same


@dataclass(frozen=True)
class Estimate:
    value: float
    influence: np.ndarray  # scaled so that its squares add up to the variance

    def against(self, other: "Estimate") -> dict[str, float | None]:
        """This less the other, with 95% limits."""
        difference = self.value - other.value
        with np.errstate(over="ignore", invalid="ignore"):  # as when a loss is infinite
            error = float(np.linalg.norm(self.influence - other.influence))
        if abs(difference) < (noise := _ROUNDING * abs(self.value)):
            difference, error = 0.0, 0.0 if error < noise else error
        reach = Reference().critical(0.95) * error
        statistic = difference / error if error else math.inf if difference else 0.0
        found = {
            "estimate": difference,
            "std_error": error,
            "lower": difference - reach,
            "upper": difference + reach,
            "p_value": float(Reference().p_values(torch.tensor(statistic, dtype=torch.float64))),
        }
        return {name: value if math.isfinite(value) else None for name, value in found.items()}


def mean_loss(predictions: Predictions) -> Estimate:
    piece, unit = predictions.whole(), predictions.weight_unit
    if predictions.outcome.has_two_outcomes and predictions.outcome.classes is None:
        piece = piece.by_trial()
    losses, weight = predictions.losses(piece)[:, 0].numpy(), piece.weight[:, 0].numpy()
    total = weight.sum()
    mean = float(weight @ losses / total)
    deviations = losses - mean
    if predictions.outcome.has_strata:  # each is one observation, and its rows share a weight
        first, stratum = np.unique(piece.y[:, 1], return_index=True, return_inverse=True)[1:]
        deviations, weight = np.bincount(stratum, deviations), weight[first]
    count = len(weight) if unit is None else weight.sum() / unit
    correction = math.sqrt(count / (count - 1)) if count > 1 else math.nan
    spread = weight if unit is None else np.sqrt(weight * unit)
    return Estimate(mean, spread * deviations * correction / total)


def mean_auc(predictions: Predictions) -> Estimate | None:
    """Of the positive class, or the mean over the classes that occur, each against the rest."""
    areas, influence, unit = [], np.zeros(1), predictions.weight_unit
    for _, p, true, weight in predictions.against_the_rest(predictions.whole()):
        ranking, places = Ranking.with_places(p, weight * true, weight * ~true)
        if ranking.has_both:
            side, units = (~true).astype(int), ranking.units(unit)
            spread = weight / np.sqrt(units)[side] if unit is None else np.sqrt(weight)
            influence = influence + spread * ranking.auc_influence(units)[side, places]
            areas.append(ranking.roc_auc())
    return Estimate(float(np.mean(areas)), influence / len(areas)) if areas else None
