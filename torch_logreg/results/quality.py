"""The metrics as text."""

import textwrap
from typing import Any

from torch_logreg.results.text import counted, number, shortened, table

TITLES = {
    "log_loss": "Log loss",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "micro_f1": "F1 of all labels pooled",
    "hamming_loss": "Hamming loss",
    "brier": "Brier score",
    "deviance": "Mean deviance",
    "rmse": "RMSE",
}
_AVERAGED = ("precision", "recall", "f1", "roc_auc", "average_precision")
_OF_SEVERAL_LABELS = {"accuracy": " (every label right)", "micro_f1": "", "hamming_loss": ""}
_MAX_CLASSES_SHOWN = 12


def render_quality(metrics: dict[str, Any]) -> str:
    classes = metrics.get("classes", ())
    rows = [["", "model", "no features"]]
    for name, title in TITLES.items():
        if name in metrics:
            if "hamming_loss" in metrics:
                title += _OF_SEVERAL_LABELS.get(name, " (mean over labels)")
            elif len(classes) > 2 and name in _AVERAGED:
                title += " (mean over classes)"
            values = metrics[name], metrics["baseline"][name]
            rows.append([title, *(_fixed(v) if classes else number(v) for v in values)])
    lines = [*textwrap.wrap(_heading(metrics), 100), *table(rows)]

    if metrics.get("confusion_matrix") and len(classes) <= _MAX_CLASSES_SHOWN:
        names = [shortened(label, 18 if len(classes) < 5 else 8) for label in classes]
        counts = [
            [f"{c:,.0f}" if c % 1 == 0 else number(c) for c in row]
            for row in metrics["confusion_matrix"]
        ]
        lines += [
            "",
            *table([["true \\ predicted", *names], *([n, *row] for n, row in zip(names, counts))]),
        ]
    return "\n".join(lines)


def caveat(metrics: dict[str, Any]) -> str:
    """Why the figures may flatter the model, if they may."""
    if metrics["held_out"] is False:
        return "the model has seen them, so these figures are optimistic"
    if metrics["also_chose"]:
        chosen = " and ".join(metrics["also_chose"])
        return f"these rows also chose {chosen}, so the figures are a little optimistic"
    return ""


def _heading(metrics: dict[str, Any]) -> str:
    text = f"Quality from {metrics['source']} ({counted(metrics['n_rows'], 'row')})"
    if metrics.get("threshold") not in (None, 0.5):
        text += f", at threshold {metrics['threshold']:.4g}"
    text += f"; {caveat(metrics)}." if caveat(metrics) else "."
    if metrics["n_skipped"]:
        text += f" Rows that could not be scored: {metrics['n_skipped']:,}."
    if metrics["n_averaged"]:
        text += f" With a missing value or an unseen level: {metrics['n_averaged']:,}."
    if metrics.get("fallback_folds"):
        text += f" Folds that were separated, and took the ridge: {metrics['fallback_folds']}."
    return text


def _fixed(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"
