"""What happens at every threshold on a score: ROC and precision-recall curves."""

import math
from dataclasses import dataclass

import numpy as np

from torch_logreg.core.errors import InputError
from torch_logreg.inference.wald import Reference

_FARTHEST_LOGIT = 40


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

    @staticmethod
    def of(scores: np.ndarray, positive: np.ndarray, negative: np.ndarray) -> "Ranking":
        """From each row's score, and the weight that it has as a positive and as a negative."""
        order = np.argsort(-scores)
        scores = scores[order]
        ends = np.append(scores[1:] != scores[:-1], True)
        return Ranking(scores[ends], positive[order].cumsum()[ends], negative[order].cumsum()[ends])

    def __add__(self, other: "Ranking") -> "Ranking":
        scores = np.union1d(self.scores, other.scores)[::-1]
        return Ranking(scores, *(self.at_or_above(scores) + other.at_or_above(scores)))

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

    def auc_with_error(self, weight_unit: float) -> tuple[float, float]:
        """By DeLong's method, from each row's share of the other class that it is ranked past."""
        if not self.has_both:
            return math.nan, math.nan
        estimate, variance = self.roc_auc(), 0.0
        false, true = self.roc()
        for own, placement in (self.true, 1 - false), (self.false, true):
            squares = ((placement[1:] + placement[:-1]) / 2 - estimate) ** 2
            pairs = own[-1] * (own[-1] / weight_unit - 1)
            variance += np.diff(own, prepend=0) @ squares / pairs if pairs > 0 else math.nan
        return estimate, math.sqrt(variance)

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
