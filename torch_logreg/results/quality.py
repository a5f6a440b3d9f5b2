"""The metrics, for a reader."""

import math
from collections.abc import Sequence
from typing import Any

from torch_logreg.results.sections import WIDTH, Notes, Section, Summary, Table
from torch_logreg.results.text import counted, number, p_in_full, shortened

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
    extras = ("cost", _cost_table), ("calibration", _calibration_table), ("lift", _lift_table)
    more = [table(metrics) for name, table in extras if metrics.get(name)]
    return Summary.of([*quality_tables(metrics), *more])


def render_comparison(found: dict[str, Any]) -> Summary:
    models, sections = found["models"], list[Section]()
    heading = f"Compared on {found['source']} ({counted(found['n_rows'], 'row')})."
    if found["n_skipped"]:
        heading += f" Left out, since not every model can score them: {found['n_skipped']:,}."
    heading += f" Differences are from {models[0]['name']}, with paired 95% intervals."
    for name in (name for name in ("log_loss", "deviance", "roc_auc") if name in models[0]):
        title, sign = TITLES[name], 1 if name == "roc_auc" else -1
        if name == "deviance":
            title += f" ({found['deviance_of']})"
        elif name == "roc_auc" and len(found["classes"] or ()) > 2:
            title = f"Mean {title}"
        digits = number if name == "deviance" else _fixed
        rows = [
            [model["name"], digits(model[name]), *_difference(model[f"{name}_difference"], sign)]
            for model in models
        ]
        header = ["", title, "difference", "lower", "upper", "p", ""]
        sections.append(Table(header, rows, left=(0, 6)))
    return Summary.of([Notes([heading]), *sections])


def _difference(found: dict[str, Any] | None, sign: int) -> list[str]:
    """`sign` is that of a gain."""
    if found is None:
        return [""] * 5
    figures = [number(found[name], 3) for name in ("estimate", "lower", "upper")]
    if None in found.values():
        return [*figures, "", ""]
    verdict = "better" if sign * found["estimate"] > 0 else "worse"
    is_clear = found["lower"] > 0 or found["upper"] < 0
    return [*figures, p_in_full(found["p_value"]), verdict if is_clear else "no clear difference"]


def _cost_table(metrics: dict[str, Any]) -> Table:
    cost, (negative, positive) = metrics["cost"], metrics["classes"]
    constant = min(cost["all_negative"], cost["all_positive"])
    always = negative if constant == cost["all_negative"] else positive
    rows = [
        [f"The model, at threshold {metrics['threshold']:.4g}", number(cost["mean"])],
        [f"The best constant decision: always {always}", number(constant)],
        ["Saved", number(constant - cost["mean"])],
    ]
    caption = (
        f"Mean cost for a row, if predicting {positive} for a true {negative} costs "
        f"{cost['false_positive']:g}, and {negative} for a true {positive} "
        f"{cost['false_negative']:g}. "
        f"The Bayes threshold is {cost['bayes_threshold']:.4g}."
    )
    return Table([], rows, caption)


def _calibration_table(metrics: dict[str, Any]) -> Table:
    classes = metrics["classes"]
    what = classes[1] if len(classes) == 2 else "the likeliest class"
    what = "each label" if "hamming_loss" in metrics else what
    rows = [
        [
            f"{_fixed(row['lowest'])} to {_fixed(row['highest'])}",
            *(_count(row[name]) for name in ("rows", "events")),
            *(_fixed(row[name]) for name in ("predicted", "observed", "lower", "upper")),
            "" if row["lower"] <= row["predicted"] <= row["upper"] else "*",
        ]
        for row in metrics["calibration"]
    ]
    caption = f"Calibration of the probability of {what}, with 95% intervals."
    caption += " * marks a prediction outside its interval." * any(row[-1] for row in rows)
    header = ["probability", "rows", "events", "predicted", "observed", "lower", "upper", ""]
    return Table(header, rows, caption)


def _lift_table(metrics: dict[str, Any]) -> Table:
    rows = [
        [
            str(row["decile"]),
            *(_count(row[name]) for name in ("rows", "events")),
            f"{row['lift']:.2f}",
            *(f"{row[name]:.1%}" for name in ("cumulative_rows", "cumulative_capture")),
            f"{row['cumulative_lift']:.2f}",
        ]
        for row in metrics["lift"]
    ]
    header = ["decile", "rows", "events", "lift", "rows so far", "events so far", "lift so far"]
    return Table(header, rows, "Lift by decile, likeliest rows first.", left=())


def _count(weight: float) -> str:
    """Sums of shares of trials are whole but for rounding."""
    return f"{weight:,.0f}" if math.isclose(weight, round(weight)) else number(weight)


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
            [shortened(label, len(_CORNER)), *map(_count, row)]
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
