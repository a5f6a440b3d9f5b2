"""The figures of `result.plot()`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from torch_logreg.core.errors import InputError, warn
from torch_logreg.inference.wald import Reference
from torch_logreg.results.artist import Artist
from torch_logreg.results.coefficients import Report
from torch_logreg.results.drawing import Figures, new_figure
from torch_logreg.results.lettering import Lettering
from torch_logreg.results.questions import Curve
from torch_logreg.results.report import report_of
from torch_logreg.selection.metrics import quality

if TYPE_CHECKING:
    from torch_logreg.results.result import FitResult

_MAX_VARIABLES, _MAX_OUTPUTS, _MAX_LEVELS = 12, 6, 20


def plot(
    result: "FitResult", variables: str | Sequence[str] | None = None, level: float = 0.95
) -> Figures:
    """The coefficients, the effect of each variable, and how well the training rows are fitted."""
    Reference().critical(level)  # which refuses a bad level, also where there are no errors
    report = report_of(result, None, None, 0.95, None)
    curves: dict[str, Curve] = {}
    artist, calibration = Artist(report | {"metrics": None}, {}), None
    try:
        named = [variables] if isinstance(variables, str) else variables
        chosen = _strongest_variables(result, report) if named is None else list(named)
        has_curves = chosen and (named or result.outcome.family.has_mean)
        curves = result.curves(chosen, level) if has_curves else {}
        predictions = result.analysis.predictions()
    except InputError as error:
        if variables is not None:
            raise
        warn(f"Only the figures that need no rows are drawn: {error}")
    else:
        assert result.null_logits is not None
        scored = quality(
            predictions, result.null_logits, result.threshold, "the training rows", False
        )
        rankings = predictions.rankings if predictions.has_classes else {}
        calibration = predictions.calibration() if predictions.has_means else None
        artist = Artist(report | {"metrics": scored}, rankings)

    # Profile limits are known at the fit's own level alone, which the title gives.
    drawings = artist.of_coefficients(None if report["intervals"] == "profile" else level)
    levels = (v for curve in curves.values() for v in curve.values if isinstance(v, str))
    lettering = Lettering([report["target"], *artist.names, *curves, *levels])
    for variable, curve in curves.items():
        drawings[f"effect_{variable}"] = partial(_effect, report, lettering, variable, curve, level)
    drawings |= artist.of_quality(calibration)
    if artist.has_alphas:
        drawings["cross_validation"] = artist.cross_validation

    figures = Figures()
    for name, draw in drawings.items():
        with new_figure(lettering) as figures[name]:
            draw(figures[name])
    return figures


def _strongest_variables(result: "FitResult", report: Report) -> list[str]:
    """In the model's order. Each counts as its largest coefficient per standard deviation."""
    names = list(result.design.columns)
    sizes = (result.slopes.abs().amax(0).cpu() * result.term_std.cpu()).numpy()
    places, sources = (np.array(each, int) for each in result.design.sources()[:2])
    is_slope, strength = places < len(sizes), np.full(len(names), -1.0)
    np.maximum.at(strength, sources[is_slope], sizes[places[is_slope]])
    ranked = (at for at in np.argsort(-strength, kind="stable") if strength[at] >= 0)
    kept = [at for at in ranked if names[at] not in report["text"]][:_MAX_VARIABLES]
    return [names[at] for at in sorted(kept)]


def _effect(
    report: Report, lettering: Lettering, variable: str, curve: Curve, level: float, figure: Figure
) -> None:
    """A curve in its band for a number; for a category, a point and a bar at each level."""
    axes, name = figure.subplots(), lettering.label(variable, "the variable", 36)
    outputs = np.sort(np.argsort(-np.ptp(curve.mean, axis=0), kind="stable")[:_MAX_OUTPUTS])
    labels = [lettering.label(curve.outputs[k], f"class {k + 1}", 20) for k in outputs]
    target = lettering.label(report["target"], "the target", 24)
    quantity, notes = f"predicted {target}", []
    if report["classes"]:
        quantity = (
            f"probability of {target} = {labels[0]}" if len(curve.outputs) == 1 else "probability"
        )
    if np.isfinite(curve.lower).any():
        notes.append(f"with {100 * level:g}% intervals")
    if len(outputs) < len(curve.outputs):
        notes.append(f"the {len(outputs)} of {len(curve.outputs):,} classes that vary most")

    marks: list[Any] = []
    if curve.values.dtype.kind in "fiu" and len(curve.values) > 2:
        for k in outputs:
            marks += axes.plot(curve.values, curve.mean[:, k])
            band = {"color": marks[-1].get_color(), "alpha": 0.2, "linewidth": 0}
            axes.fill_between(curve.values, curve.lower[:, k], curve.upper[:, k], **band)
        axes.set(xlabel=name, ylabel=quantity)
        axes.locator_params("x", nbins=5)
        if variable in report["dates"]:  # days since 1970, as Matplotlib counts them too
            axes.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        distance = abs(curve.mean - np.median(curve.mean, axis=0)).max(1)
        shown = np.sort(np.argsort(-distance, kind="stable")[:_MAX_LEVELS])
        if len(shown) < len(distance):
            notes.append(f"the {len(shown)} most extreme of {len(distance):,} levels")
        places = -np.arange(len(shown))
        for at, k in enumerate(outputs):
            beside = places - 0.7 * ((at + 0.5) / len(outputs) - 0.5)
            marks += axes.plot(curve.mean[shown, k], beside, "o", markersize=5)
            limits = curve.lower[shown, k], curve.upper[shown, k]
            axes.hlines(beside, *limits, color=marks[-1].get_color())
        levels = [
            lettering.label(str(curve.values[at]).removesuffix(".0"), f"level {at + 1}", 20)
            for at in shown
        ]
        axes.set_yticks(places, levels, fontsize=11 if len(shown) < 15 else 9)
        axes.set(xlabel=quantity, ylim=(places[-1] - 0.7, 0.7))
    if len(curve.outputs) > 1:
        figure.legend(
            marks,
            labels,
            loc="outside lower center",
            ncols=2 if max(map(len, labels)) > 10 else 3,
            frameon=False,
        )
    figure.suptitle(",\n".join([f"Effect of {name}", *notes]), size=13)
