"""The quality of predictions. Row weights count; class weights do not."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from torch_logreg.data.outcome import Outcome
from torch_logreg.selection.predictions import Piece, Predictions
from torch_logreg.selection.ranking import auc_interval

MAX_CONFUSED_CLASSES = 1000

# Each is better when higher, apart from those that are losses.
CLASS_SCORES = (
    "log_loss", "accuracy", "balanced_accuracy", "precision", "recall", "f1", "roc_auc",
    "average_precision", "brier",
)  # fmt: skip
LABEL_SCORES = (*CLASS_SCORES, "micro_f1", "hamming_loss")  # of several labels
OTHER_SCORES = ("deviance", "rmse")
LOSSES = "log_loss", "brier", "hamming_loss", "deviance", "rmse", "ranked_probability", "rank_error"


def score_names(outcome: Outcome) -> tuple[str, ...]:
    """The first is the loss, which `Predictions.losses` gives."""
    if outcome.is_multilabel:
        return LABEL_SCORES
    return outcome.family.scores or (CLASS_SCORES if outcome.family.takes_labels else OTHER_SCORES)


def score(predictions: Predictions, name: str) -> float:
    if name == score_names(predictions.outcome)[0]:
        return predictions.mean(predictions.losses)
    value = scores(predictions)[name]
    return math.nan if value is None else value


def loss_std_error(predictions: Predictions) -> float:
    mean = predictions.mean(predictions.losses)
    variance = predictions.mean(lambda piece: (predictions.losses(piece) - mean) ** 2)
    return math.sqrt(variance / max(predictions.count - 1, 1))


def scores(predictions: Predictions, threshold: float = 0.5) -> dict[str, Any]:
    names, family = score_names(predictions.outcome), predictions.outcome.family
    found: dict[str, Any] = {names[0]: predictions.mean(predictions.losses)}
    if predictions.outcome.is_multilabel:
        found |= _label_scores(predictions, threshold)
    elif "accuracy" in names:
        found |= _class_scores(predictions, threshold)
    elif "rmse" in names and family.has_mean:
        found["rmse"] = predictions.mean(lambda p: (family.mean(p.logits) - p.y) ** 2) ** 0.5

    def own_sums(piece: Piece) -> dict[str, np.ndarray]:
        parts = family.row_scores(piece.logits, piece.y).items()
        return {
            name: np.array([float((x * piece.weight).sum()) for x in pair]) for name, pair in parts
        }

    if family.scores:
        found |= {n: a / b if b else None for n, (a, b) in predictions.totals(own_sums).items()}
    kept = [*names, *["confusion_matrix"] * ("confusion_matrix" in found)]
    return {name: found.get(name) for name in kept}


def _class_scores(predictions: Predictions, threshold: float) -> dict[str, Any]:
    count = len(predictions.outcome.classes or (0, 1))

    def counts(piece: Piece) -> dict[str, Any]:
        p, y, weight = predictions.by_class(piece)
        predicted = (p[:, 1] > threshold).astype(int) if count == 2 else p.argmax(1)
        found = {
            "actual": np.bincount(y, weight, count),
            "called": np.bincount(predicted, weight, count),
            "right": np.bincount(y, weight * (predicted == y), count),
            "squares": (weight * ((p**2).sum(1) - 2 * p[np.arange(len(y)), y] + 1)).sum(),
        }
        if count <= MAX_CONFUSED_CLASSES:
            found["confusion"] = np.bincount(y * count + predicted, weight, count**2)
        return found

    sums = predictions.totals(counts)
    actual, called, right, confusion = map(sums.get, ("actual", "called", "right", "confusion"))
    assert actual is not None and called is not None and right is not None
    # Two classes: the positive one. More: the mean over those that occur or are predicted.
    judged = np.array([False, True]) if count == 2 else actual + called > 0
    return {
        "accuracy": float(right.sum() / actual.sum()),
        "balanced_accuracy": _share(right, actual, actual > 0),
        **_means_over_classes(predictions, actual, called, right, judged),
        "brier": float(sums["squares"] / actual.sum()) / (2 if count == 2 else 1),
        "confusion_matrix": None if confusion is None else confusion.reshape(count, -1).tolist(),
    }


def _label_scores(predictions: Predictions, threshold: float) -> dict[str, Any]:
    def counts(piece: Piece) -> dict[str, Any]:
        p, weight = piece.logits.sigmoid(), piece.weight
        actual, called = piece.y > 0.5, p > threshold
        found = {"actual": actual, "called": called, "right": actual & called}
        found |= {"whole": (actual == called).all(1, keepdim=True), "squares": (p - piece.y) ** 2}
        return {name: (values * weight).sum(0).numpy() for name, values in found.items()}

    sums, total = predictions.totals(counts), predictions.weight
    actual, called, right = sums["actual"], sums["called"], sums["right"]
    has_both, wrong = (actual > 0) & (actual < total), actual + called - 2 * right
    specificity = _share(total - right - wrong, total - actual, has_both)
    return {
        "accuracy": float(sums["whole"][0] / total),
        "balanced_accuracy": (_share(right, actual, has_both) + specificity) / 2,
        **_means_over_classes(predictions, actual, called, right, actual + called > 0),
        "micro_f1": float(2 * right.sum() / max((actual + called).sum(), 1e-300)),
        "hamming_loss": float(wrong.mean() / total),
        "brier": float(sums["squares"].mean() / total),
    }


def _means_over_classes(
    predictions: Predictions,
    actual: np.ndarray,
    called: np.ndarray,
    right: np.ndarray,
    judged: np.ndarray,
) -> dict[str, float | None]:
    rankings = [ranking for ranking in predictions.rankings.values() if ranking.has_both]

    def mean(values: list[float]) -> float | None:
        return float(np.mean(values)) if values else None

    return {
        "precision": _share(right, called, judged),
        "recall": _share(right, actual, judged),
        "f1": _share(2 * right, actual + called, judged),
        "roc_auc": mean([ranking.roc_auc() for ranking in rankings]),
        "average_precision": mean([ranking.average_precision() for ranking in rankings]),
    }


def _share(part: np.ndarray, whole: np.ndarray, among: np.ndarray) -> float:
    return float((part / np.where(whole > 0, whole, 1))[among].sum() / max(among.sum(), 1))


def quality(
    predictions: Predictions,
    null_logits: Tensor,
    threshold: float,
    source: str,
    held_out: bool | None,
    chose: Sequence[str] = (),
) -> dict[str, Any]:
    """The `metrics` of summary.json. `chose` is what these same rows were used to choose."""
    baseline, outcome = scores(predictions.without_features(null_logits)), predictions.outcome
    baseline.pop("confusion_matrix", None)
    report: dict[str, Any] = {"source": source, "held_out": held_out, "also_chose": list(chose)}
    if predictions.has_classes:
        classes = [str(label) for label in outcome.classes or ("failure", "success")]
        has_threshold = outcome.has_two_outcomes or outcome.is_multilabel
        report |= {"classes": classes, "threshold": threshold if has_threshold else None}
    found = finite_values(scores(predictions, threshold))
    if "roc_auc" in found:
        found["roc_auc_interval"] = None
        if outcome.has_two_outcomes:
            ends = auc_interval(*predictions.auc_with_error())
            found["roc_auc_interval"] = [ends["low"], ends["high"]] if ends["low"] >= 0 else None
    return report | {"n_rows": predictions.count, **found, "baseline": finite_values(baseline)}


def finite_values(values: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN and no infinity."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in values.items()
    }
