"""The forest plot: the strongest coefficients, each with its interval."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from torch_logreg.results.coefficients import Report, coefficient_columns, is_of_a_basis
from torch_logreg.results.lettering import Lettering

_MAX_COEFFICIENTS = 14
_FARTHEST_LOG_RATIO = 30  # which a logarithmic axis can still label


def plotted_terms(report: Report) -> np.ndarray:
    """Which of the slopes mean something by themselves."""
    return np.array([not is_of_a_basis(report, term) for term in report["terms"][1:]], bool)


def forest(
    figure: Figure, report: Report, lettering: Lettering, level: float | None = None
) -> None:
    """A number's coefficient is per standard deviation, and an indicator's from 0 to 1."""
    terms, outputs = report["terms"][1:], list(report["coefficients"])
    columns = coefficient_columns(report | {"has_intercept": False}, level=level)
    estimate, lower, upper = (
        columns[name].reshape(len(outputs), -1) for name in ("estimate", "lower", "upper")
    )
    spread, indicators = (
        np.array(list(report["term_std"].values())),
        set(report["indicator_terms"]),
    )
    is_indicator, plotted = np.array([term in indicators for term in terms]), plotted_terms(report)
    sizes = np.where(plotted, np.nan_to_num(abs(estimate * spread), nan=-1), -2)
    count = len(outputs) * int(plotted.sum())
    largest = np.argsort(-sizes, axis=None, kind="stable")[: min(count, _MAX_COEFFICIENTS)]
    k, j = np.unravel_index(largest, sizes.shape)
    values = (
        np.stack([estimate[k, j], lower[k, j], upper[k, j]]) * np.where(is_indicator, 1, spread)[j]
    )

    axes, places, ratio = figure.subplots(), -np.arange(len(largest)), report["ratio_name"]
    if ratio:
        values = np.exp(values.clip(-_FARTHEST_LOG_RATIO, _FARTHEST_LOG_RATIO))
    axes.axvline(1 if ratio else 0, color="grey", linewidth=0.8)
    axes.plot(values[0], places, "o")
    axes.hlines(places, values[1], values[2])
    if ratio:
        _ratio_axis(axes)

    def label(output: int, term: int) -> str:
        name = lettering.label(terms[term], f"term {term + 1}", 22)
        if len(outputs) == 1:
            return name
        return f"{lettering.label(outputs[output], f'class {output + 1}', 16)}: {name}"

    axes.set_yticks(places, list(map(label, k, j)), fontsize=11)
    axes.set_ylim(places[-1] - 0.7, 0.7)
    unit = ratio or "coefficient"
    if not is_indicator[j].all():
        unit += " per standard deviation" + ",\nor from 0 to 1 of an indicator" * bool(
            is_indicator[j].any()
        )
    figure.supxlabel(unit, size=12)
    title = "Coefficients"
    if count > len(largest):
        title = f"The {len(largest)} largest of {count:,} coefficients"
    if report["lower"]:
        title += f",\nwith {100 * (level or report['confidence_level']):g}% intervals"
    figure.suptitle(title, size=13)


def _ratio_axis(axes: Axes) -> None:
    """Logarithmic, so that a ratio and its inverse lie equally far from one."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    if high / low < 8:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if high / low < 100 else (1,), numticks=5)
        )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
