"""Where a probability becomes a decision, and what the mistakes cost there."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.data.outcome import Outcome

AIMS = "f1", "youden"  # what a threshold can be tuned for


def check_threshold(threshold: Any, can_tune: bool = True) -> None:
    is_number = isinstance(threshold, Real) and 0 <= float(threshold) <= 1
    if not (is_number or (can_tune and isinstance(threshold, str) and threshold in AIMS)):
        words = ", f1 or youden" * can_tune
        raise InputError(f"threshold must be from 0 to 1{words}, not {threshold!r}.")


def require_decisions(outcome: Outcome, is_chosen: bool) -> None:
    """`is_chosen` says that the threshold is to come from the rows, or from costs."""
    if outcome.has_strata or not (outcome.is_binary or outcome.is_multilabel):
        raise InputError("A threshold is for a target with two classes, and no strata.")
    if is_chosen and outcome.is_multilabel:
        raise InputError("Several labels share one threshold, which has to be a number.")


@dataclass(frozen=True)
class Costs:
    false_positive: float
    false_negative: float

    @staticmethod
    def given(cost_fp: Any, cost_fn: Any) -> "Costs | None":
        if cost_fp is None and cost_fn is None:
            return None
        for mistake, cost in ("false positive", cost_fp), ("false negative", cost_fn):
            if cost is None:
                raise InputError(f"Give the cost of a {mistake} too.")
            if not (isinstance(cost, Real) and 0 < float(cost) < math.inf):
                raise InputError(f"The cost of a {mistake} must be above zero, not {cost!r}.")
        return Costs(float(cost_fp), float(cost_fn))

    @property
    def threshold(self) -> float:
        """Bayes's: a positive call costs (1 - p) fp on average, and a negative one p fn."""
        return 1 / (1 + self.false_negative / self.false_positive)

    def report(self, confusion: list[list[float]]) -> dict[str, float]:
        """Mean costs for a row: of these decisions, and of calling every row the same."""
        (tn, fp), (fn, tp) = confusion
        total = tn + fp + fn + tp
        return {
            "false_positive": self.false_positive,
            "false_negative": self.false_negative,
            "bayes_threshold": self.threshold,
            "mean": fp / total * self.false_positive + fn / total * self.false_negative,
            "all_positive": (tn + fp) / total * self.false_positive,
            "all_negative": (fn + tp) / total * self.false_negative,
        }
