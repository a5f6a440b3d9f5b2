"""The quality of predictions. Row weights count; class weights do not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.analysis.ranking import Ranking
from torch_logreg.model.dataset import Dataset, Outcome

MOST_CONFUSED_CLASSES = 1000

# Each is better when higher, apart from those that are losses.
CLASS_SCORES = (
    "log_loss", "accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc",
    "average_precision", "brier",
)  # fmt: skip
OTHER_SCORES = ("deviance", "rmse")
LOSSES = ("log_loss", "brier", "deviance", "rmse")


@dataclass(frozen=True)
class Predictions:
    """Logits beside the truth, on the CPU. Every tensor has one row for each row of data."""

    outcome: Outcome
    logits: Tensor
    y: Tensor
    weight: Tensor
    offset: Tensor

    @staticmethod
    def of(dataset: Dataset, coef: Tensor, intercept: Tensor) -> "Predictions":
        parts = []
        for block in dataset.rows.blocks(len(coef)):
            z = block.with_offset(block.X.in_float64().product(coef) + intercept)
            ones = torch.ones_like(block.y, dtype=torch.float64)
            weight = ones if block.weight is None else block.weight
            parts.append((z, block.y, weight, 0 * ones if block.offset is None else block.offset))
        return Predictions(dataset.outcome, *(torch.cat(column).cpu() for column in zip(*parts)))

    @staticmethod
    def pooled(parts: Sequence["Predictions"]) -> "Predictions":
        columns = zip(*((part.logits, part.y, part.weight, part.offset) for part in parts))
        return Predictions(parts[0].outcome, *map(torch.cat, columns))

    @property
    def has_classes(self) -> bool:
        return self.outcome.name in ("binomial", "multinomial", "ovr")

    @cached_property
    def by_class(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(n, K) probabilities, true classes and weights. Grouped trials become two rows each."""
        z, y, weight = self.logits, self.y[:, 0], self.weight[:, 0]
        if self.outcome.classes is None:
            z, weight = z.repeat(2, 1), torch.cat([weight * (1 - y), weight * y])
            y = torch.arange(2).repeat_interleave(len(y))
            z, y, weight = z[weight > 0], y[weight > 0], weight[weight > 0]
        p = torch.sigmoid(torch.cat([-z, z], 1)) if z.shape[1] == 1 else self.outcome.predict(z)
        return p.numpy(), y.long().numpy(), weight.numpy()

    @cached_property
    def rankings(self) -> dict[int, Ranking]:
        """Of the positive class or, with more than two, of each against the rest."""
        p, y, weight = self.by_class
        classes = [1] if p.shape[1] == 2 else np.unique(y).tolist()
        return {k: Ranking.of(p[:, k], y == k, weight) for k in classes}

    def losses(self) -> Tensor:
        """Each row's log loss for classes, and otherwise its deviance."""
        family, z = self.outcome.family, self.logits
        losses = family.loss(F.logsigmoid(z) if self.outcome.one_vs_rest else z, self.y)
        if self.has_classes:
            return losses
        least = family.least_loss(self.y, None)
        return 2 * (losses if least is None else losses - least)

    def mean_loss(self) -> float:
        return self._mean(self.losses())

    def loss_std_error(self) -> float:
        variance = self._mean((self.losses() - self.mean_loss()) ** 2)
        return math.sqrt(variance / max(len(self.y) - 1, 1))

    def score(self, name: str) -> float:
        if name in ("log_loss", "deviance"):
            return self.mean_loss()
        value = self.scores()[name]
        return math.nan if value is None else value

    def scores(self, threshold: float = 0.5) -> dict[str, Any]:
        if not self.has_classes:
            family = self.outcome.family
            squares = (
                self._mean((family.mean(self.logits) - self.y) ** 2) if family.has_mean else None
            )
            return {"deviance": self.score("deviance"), "rmse": squares and math.sqrt(squares)}

        p, y, weight = self.by_class
        count, total = p.shape[1], weight.sum()
        predicted = (p[:, 1] > threshold).astype(int) if count == 2 else p.argmax(1)
        actual, called = np.bincount(y, weight, count), np.bincount(predicted, weight, count)
        right = np.bincount(y, weight * (predicted == y), count)
        # Two classes: the positive one. More: the mean over those that occur or are predicted.
        judged = np.array([False, True]) if count == 2 else actual + called > 0
        rankings = [ranking for ranking in self.rankings.values() if ranking.has_both]
        squares = (p**2).sum(1) - 2 * p[np.arange(len(y)), y] + 1

        def share(part: np.ndarray, whole: np.ndarray, among: np.ndarray) -> float:
            return float((part / np.where(whole > 0, whole, 1))[among].mean())

        def mean(values: list[float]) -> float | None:
            return float(np.mean(values)) if values else None

        confusion = None
        if count <= MOST_CONFUSED_CLASSES:
            confusion = np.bincount(y * count + predicted, weight, count**2).reshape(count, count)
        return {
            "log_loss": self.mean_loss(),
            "accuracy": float(right.sum() / total),
            "balanced_accuracy": share(right, actual, actual > 0),
            "precision": share(right, called, judged),
            "recall": share(right, actual, judged),
            "f1": share(2 * right, actual + called, judged),
            "roc_auc": mean([ranking.roc_auc() for ranking in rankings]),
            "average_precision": mean([ranking.average_precision() for ranking in rankings]),
            "brier": float(weight @ squares / total) / (2 if count == 2 else 1),
            "confusion_matrix": None if confusion is None else confusion.tolist(),
        }

    def without_features(self) -> "Predictions":
        """The best constant for these rows; for counts, the best constant rate."""
        family, offset = self.outcome.family, self.offset
        if family.outputs > 1:
            shares = (
                torch.bincount(self.y[:, 0], self.weight[:, 0], family.outputs) / self.weight.sum()
            )
            z = shares.clamp_min(1e-300).log().expand_as(self.logits)
            return replace(self, outcome=replace(self.outcome, one_vs_rest=False), logits=z)
        start = family.link(torch.tensor(self._mean(self.y), dtype=torch.float64)).clamp(
            -1e300, 1e300
        )
        z = offset - self._mean(offset) + (start if family.has_dispersion else start.clamp(-40, 40))
        for _ in range(50 if offset.any() or not start else 0):  # Newton, on the intercept
            curvature = max(self._mean(family.curvature(z, self.y).scale), 1e-300)
            step = self._mean(family.residual(z, self.y)) / curvature
            z = z - (step if family.has_dispersion else min(max(step, -2.0), 2.0))
            if abs(step) < 1e-10:
                break
        return replace(self, logits=z)

    def _mean(self, values: Tensor) -> float:
        return float((values * self.weight).sum() / self.weight.sum())


def quality(
    predictions: Predictions,
    threshold: float,
    source: str,
    held_out: bool | None,
    chose: Sequence[str] = (),
) -> dict[str, Any]:
    """The `metrics` of summary.json. `chose` is what these same rows were used to choose."""
    baseline, outcome = predictions.without_features().scores(), predictions.outcome
    baseline.pop("confusion_matrix", None)
    report: dict[str, Any] = {"source": source, "held_out": held_out, "also_chose": list(chose)}
    if predictions.has_classes:
        classes = [str(label) for label in outcome.classes or ("failure", "success")]
        report |= {"classes": classes, "threshold": threshold if len(classes) == 2 else None}
    scores = predictions.scores(threshold)
    scores = {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in scores.items()
    }
    return report | {"n_rows": len(predictions.y), **scores, "baseline": baseline}
