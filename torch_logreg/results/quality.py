"""The metrics, for a reader."""

from collections.abc import Sequence
from typing import Any

from torch_logreg.results.sections import WIDTH, Section, Summary, Table
from torch_logreg.results.text import counted, number, shortened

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
    "ranked_probability": "Ranked probability score",
    "rank_error": "Mean error in ranks",
    "hit_rate": "Events ranked first",
    "concordance": "Concordance within strata",
    "deviance": "Mean deviance",
    "rmse": "RMSE",
}
_AVERAGED = ("precision", "recall", "f1", "roc_auc", "average_precision")
_OF_SEVERAL_LABELS = {"accuracy": " (every label right)", "micro_f1": "", "hamming_loss": ""}
_HEADLINE = {
    "roc_auc": "AUC",
    "concordance": "concordance",
    "accuracy": "accuracy",
    "log_loss": "log loss",
    "deviance": "mean deviance",
    "rmse": "RMSE",
}
_MAX_CLASSES_SHOWN = 12
_CORNER = "true \\ predicted"


def render_quality(metrics: dict[str, Any]) -> Summary:
    return Summary.of(quality_tables(metrics))


def quality_tables(metrics: dict[str, Any]) -> list[Section]:
    classes, rows = metrics.get("classes", ()), []
    for name, title in TITLES.items():
        if name in metrics:
            if "hamming_loss" in metrics:
                title += _OF_SEVERAL_LABELS.get(name, " (mean over labels)")
            elif len(classes) > 2 and name in _AVERAGED:
                title += " (mean over classes)"
            values = metrics[name], metrics["baseline"][name]
            limits = interval(metrics.get("roc_auc_interval")) if name == "roc_auc" else ""
            rows.append([title, *(_fixed(v) if classes else number(v) for v in values), limits])
    tables: list[Section] = [Table(["", "model", "no features", ""], rows, _heading(metrics))]

    if metrics.get("confusion_matrix") and len(classes) <= _MAX_CLASSES_SHOWN:
        room = min(18, (WIDTH - len(_CORNER)) // len(classes) - 2)
        counts = [
            [
                shortened(label, len(_CORNER)),
                *(f"{c:,.0f}" if c % 1 == 0 else number(c) for c in row),
            ]
            for label, row in zip(classes, metrics["confusion_matrix"])
        ]
        tables.append(Table([_CORNER, *(shortened(label, room) for label in classes)], counts))
    return tables


def headline(metrics: dict[str, Any]) -> str:
    """The few figures that say how good a model is, and which rows they are from."""
    digits = _fixed if metrics.get("classes") else number
    figures = [
        f"{label} {digits(metrics[name])}"
        for name, label in _HEADLINE.items()
        if metrics.get(name) is not None
    ]
    return f"{', '.join(figures)}, from {source(metrics)}"


def source(metrics: dict[str, Any]) -> str:
    return metrics["source"] + (" (optimistic)" if caveat(metrics) else "")


def interval(limits: Sequence[float | None] | None) -> str:
    """Of an AUC."""
    if not limits or None in limits:
        return ""
    return f"(95%: {_fixed(limits[0])} to {_fixed(limits[1])})"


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
