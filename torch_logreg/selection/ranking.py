"""What happens at every threshold on a score: ROC and precision-recall curves."""

import math
from dataclasses import dataclass

import numpy as np

from torch_logreg.core.errors import InputError
from torch_logreg.inference.wald import Reference

_FARTHEST_LOGIT = 40
_ROUNDING = 1e-9  # in a number of observations


def coarsened(p: np.ndarray, most: int) -> np.ndarray:
    """Probabilities rounded to at most `most` values, evenly spaced in log-odds."""
    from scipy.special import expit, logit

    steps = most / (2 * _FARTHEST_LOGIT)
    return expit(np.round(logit(p).clip(-_FARTHEST_LOGIT, _FARTHEST_LOGIT) * steps) / steps)


def auc_interval(estimate: float, error: float, level: float = 0.95) -> dict[str, float]:
    reach = Reference().critical(level) * error
    low, high = np.clip([estimate - reach, estimate + reach], 0, 1).tolist()
    return {"estimate": estimate, "std_error": error, "low": low, "high": high}


@dataclass(frozen=True)
class Ranking:
    """The weight of positives and of negatives at or above each distinct score, highest first."""

    scores: np.ndarray
    true: np.ndarray
    false: np.ndarray
    squares: np.ndarray  # the sum of the squared weights of the positives, and of the negatives

    @staticmethod
    def of(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> "Ranking":
        """From each row's score, and the weight that it has as a positive and as a negative."""
        return Ranking._sorted(scores, positive, negative)[0]

    @staticmethod
    def with_places(
        scores: np.ndarray, positive: np.ndarray, negative: np.ndarray
    ) -> tuple["Ranking", np.ndarray]:
        """Also each row's place among the distinct scores."""
        ranking, order, ends = Ranking._sorted(scores, positive, negative)
        places = np.empty_like(order)
        places[order] = ends.cumsum() - ends
        return ranking, places

    @staticmethod
    def _sorted(
        scores: np.ndarray, positive: np.ndarray, negative: np.ndarray
    ) -> tuple["Ranking", np.ndarray, np.ndarray]:
        order = np.argsort(-scores)
        scores = scores[order]
        ends = np.append(scores[1:] != scores[:-1], True)
        true, false = positive[order].cumsum()[ends], negative[order].cumsum()[ends]
        squares = np.array([np.square(positive).sum(), np.square(negative).sum()])
        return Ranking(scores[ends], true, false, squares), order, ends

    def __add__(self, other: "Ranking") -> "Ranking":
        scores = np.union1d(self.scores, other.scores)[::-1]
        true, false = self.at_or_above(scores) + other.at_or_above(scores)
        return Ranking(scores, true, false, self.squares + other.squares)

    def at_each_score(self) -> np.ndarray:
        """Two rows: the weight of positives, and of negatives."""
        return np.diff([self.true, self.false], prepend=0)

    def units(self, weight_unit: float | None) -> np.ndarray:
        """What one positive observation weighs, and one negative.

        Under sampling weights, where there is no `weight_unit`, it is the weight that gives each
        class Kish's effective number of rows.
        """
        if weight_unit is not None:
            return np.full(2, weight_unit)
        totals = np.array([self.true[-1], self.false[-1]])
        return (
            self.squares / totals
            if self.has_both
            else np.full(2, self.squares.sum() / totals.sum())
        )

    def at_or_above(self, thresholds: np.ndarray) -> np.ndarray:
        """Two rows: the weight of positives, and of negatives."""
        reached = np.searchsorted(-self.scores, -thresholds, "right")
        return np.stack([np.append(0, self.true)[reached], np.append(0, self.false)[reached]])

    @property
    def has_both(self) -> bool:
        return bool(self.true[-1] > 0 and self.false[-1] > 0)

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates."""
        return np.append(0, self.false / self.false[-1]), np.append(0, self.true / self.true[-1])

    def roc_auc(self) -> float:
        false, true = self.roc()
        return float(np.trapezoid(true, false))

    def auc_influence(self, units: np.ndarray) -> np.ndarray:
        """Two rows: how far a positive at each score moves the AUC, and a negative.

        By DeLong's method, that is the share of the other class that it is ranked past, less the
        AUC. It is scaled so that its squares, times the rows' weights, add up to the variance.
        """
        false, true = self.roc()
        placements, totals = np.stack([1 - false, true]), np.array([self.true[-1], self.false[-1]])
        pairs = totals * (totals / units - 1)
        scale = np.sqrt(np.where(pairs > _ROUNDING * totals, pairs, np.nan))[:, None]
        return ((placements[:, 1:] + placements[:, :-1]) / 2 - self.roc_auc()) / scale

    def auc_with_error(self, weight_unit: float | None) -> tuple[float, float]:
        if not self.has_both:
            return math.nan, math.nan
        squares = self.auc_influence(self.units(weight_unit)) ** 2
        return self.roc_auc(), math.sqrt((self.at_each_score() * squares).sum())

    def average_precision(self) -> float:
        precision = self.true / (self.true + self.false)
        return float(np.diff(self.true, prepend=0) @ precision / self.true[-1])

    def best_threshold(self, aim: str) -> float:
        """For the highest F1, or Youden's index; halfway to the next score down."""
        if not self.has_both:
            raise InputError(f"Tuning the threshold for {aim} needs held-out rows of both classes.")
        if aim == "f1":
            merit = self.true / (self.true + self.false + self.true[-1])
        else:
            merit = self.true / self.true[-1] - self.false / self.false[-1]
        at = int(merit.argmax())
        return float(self.scores[at] + np.append(self.scores, 0)[at + 1]) / 2
