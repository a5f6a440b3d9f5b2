"""What `evaluate` says of a model's predictions on new rows."""

from typing import Any

from torch import Tensor

from torch_logreg.selection.metrics import quality
from torch_logreg.selection.predictions import Predictions
from torch_logreg.selection.thresholds import Costs


def evaluation(
    predictions: Predictions, null_logits: Tensor, threshold: float | str, costs: Costs | None
) -> dict[str, Any]:
    """The metrics and, for classes, the tables. A threshold in words is tuned on these rows."""
    chose = ["the threshold"] if isinstance(threshold, str) else []
    if isinstance(threshold, str):
        threshold = predictions.rankings[1].best_threshold(threshold)
    found = quality(predictions, null_logits, float(threshold), "the rows given", None, chose)
    if costs is not None:
        found["cost"] = costs.report(found["confusion_matrix"])
    if predictions.has_classes:
        bins = predictions.calibration()
        found["calibration"] = bins.calibration_table()
        if predictions.outcome.has_two_outcomes:
            found["lift"] = bins.lift_table()
    return found
