"""What happens at every threshold on a score: ROC and precision-recall curves."""

from dataclasses import dataclass

import numpy as np

from torch_logreg.core.errors import InputError


@dataclass(frozen=True)
class Ranking:
    """The weight of positives and of negatives at or above each distinct score, highest first."""

    scores: np.ndarray
    true: np.ndarray
    false: np.ndarray

    @staticmethod
    def of(scores: np.ndarray, is_positive: np.ndarray, weight: np.ndarray) -> "Ranking":
        order = np.argsort(-scores)
        scores, is_positive, weight = scores[order], is_positive[order], weight[order]
        ends = np.append(scores[1:] != scores[:-1], True)
        true, false = (weight * is_positive).cumsum(), (weight * ~is_positive).cumsum()
        return Ranking(scores[ends], true[ends], false[ends])

    @property
    def has_both(self) -> bool:
        return bool(self.true[-1] > 0 and self.false[-1] > 0)

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates."""
        return np.append(0, self.false / self.false[-1]), np.append(0, self.true / self.true[-1])

    def roc_auc(self) -> float:
        false, true = self.roc()
        return float(np.trapezoid(true, false))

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
