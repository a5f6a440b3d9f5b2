"""Figures of a result, which a run's dashboard and `result.plot()` both draw."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from torch_logreg.results.coefficients import Report
from torch_logreg.results.forest import forest, plotted_terms
from torch_logreg.results.lettering import Lettering
from torch_logreg.results.quality import TITLES, source
from torch_logreg.results.reliability import reliability_diagram
from torch_logreg.results.text import shortened
from torch_logreg.selection.calibration import Bins
from torch_logreg.selection.ranking import Ranking

Drawings = dict[str, Callable[[Figure], None]]

_MAX_NAMED_CURVES = 6
_MAX_CLASSES_IN_A_MATRIX, _MAX_PAIRS = 10, 12
_MAX_PATHS, _MAX_NAMED_PATHS = 60, 4


@dataclass(frozen=True)
class Boundary:
    points: np.ndarray  # (n, 2)
    classes: np.ndarray
    axes: np.ndarray  # (2, m)
    probabilities: np.ndarray  # (m, m, K)


class Artist:
    def __init__(self, report: Report, rankings: dict[int, Ranking]) -> None:
        self.report, self.rankings, self.metrics = report, rankings, report["metrics"] or {}
        classes = self.metrics.get("classes", [])
        self.names = [*classes, *report["coefficients"], *report["terms"]]
        self.lettering = Lettering(self.names)
        self.classes = [
            self.lettering.label(c, f"class {at + 1}", 20) for at, c in enumerate(classes)
        ]

    @property
    def has_alphas(self) -> bool:
        """Whether cross-validation tried any that a logarithmic axis can show."""
        return bool(self.report["cv"]) and max(self.report["cv"]["alphas"]) > 0

    def of_coefficients(self, level: float | None = None) -> Drawings:
        if not plotted_terms(self.report).any():
            return {}
        return {"coefficients": lambda figure: forest(figure, self.report, self.lettering, level)}

    def of_quality(self, calibration: Bins | None) -> Drawings:
        drawings: Drawings = {}
        if self.metrics.get("roc_auc") is not None and self.rankings:
            drawings["roc"] = self.roc
        if calibration is not None:
            drawings["calibration"] = lambda figure: self.calibration(figure, calibration)
        if confusion := self.metrics.get("confusion_matrix"):
            is_large = len(confusion) > _MAX_CLASSES_IN_A_MATRIX
            drawings["confusion_matrix"] = (
                self.confused_pairs if is_large else self.confusion_matrix
            )
        return drawings

    def roc(self, figure: Figure) -> None:
        axes = self._scored_axes(figure, f"ROC curve, AUC {self.metrics['roc_auc']:.3f}")
        rankings = {k: ranking for k, ranking in self.rankings.items() if ranking.has_both}
        areas = {k: ranking.roc_auc() for k, ranking in rankings.items()}
        many = len(rankings) > _MAX_NAMED_CURVES
        named = sorted(areas, key=areas.__getitem__)[:5] if many else list(areas)
        lines = {}
        for k in [k for k in rankings if k not in named][:200] + named:
            false, true = rankings[k].roc()
            style: Any = {} if k in named else {"color": "0.8", "linewidth": 0.6}
            (lines[k],) = axes.plot(false, true, **style)
        axes.plot([0, 1], [0, 1], ":", color="grey")
        labels = [f"{self.classes[k]} ({areas[k]:.3f})" for k in named]
        title = f"the 5 hardest of {len(areas)}" if many else None
        axes.legend([lines[k] for k in named], labels, title=title, loc="lower right")
        axes.set(xlabel="false positive rate", ylabel="true positive rate")

    def calibration(self, figure: Figure, bins: Bins) -> None:
        axes = self._scored_axes(figure, "Calibration")
        if self.classes:
            what = self.classes[1] if len(self.classes) == 2 else "the chosen class"
            what = "each label" if self.report["parameterization"] == "multilabel" else what
            axes.set(xlabel=f"predicted probability of {what}", ylabel="observed share")
        else:
            axes.set(xlabel="predicted mean", ylabel="observed mean")
        reliability_diagram(axes, bins)

    def confusion_matrix(self, figure: Figure) -> None:
        axes = self._scored_axes(
            figure, f"Confusion matrix, accuracy {self.metrics['accuracy']:.3f}"
        )
        counts = np.array(self.metrics["confusion_matrix"])
        shares, size = counts / np.maximum(counts.sum(1, keepdims=True), 1e-300), len(counts)
        axes.imshow(
            shares, cmap="Blues", norm=matplotlib.colors.PowerNorm(0.5, 0, 1), aspect="auto"
        )
        labels = [shortened(label, 12) for label in self.classes]
        axes.set_xticks(range(size), labels, rotation=90 * (sum(map(len, labels)) > 24))
        axes.set_yticks(range(size), labels)
        axes.set(xlabel="predicted", ylabel="true")
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.35 else "black"
            text = f"{count:,.0f}" if count >= 100 or count % 1 == 0 else f"{count:.3g}"
            axes.text(
                column, row, text, ha="center", va="center", color=colour, size=14 - size // 2
            )

    def confused_pairs(self, figure: Figure) -> None:
        counts = np.array(self.metrics["confusion_matrix"])
        np.fill_diagonal(counts, 0)
        worst = np.argsort(-counts, axis=None, kind="stable")[:_MAX_PAIRS]
        true, called = np.unravel_index(worst[counts.flat[worst] > 0], counts.shape)
        title = f"Most confused pairs, accuracy {self.metrics['accuracy']:.3f}"
        axes, places = self._scored_axes(figure, title), -np.arange(len(true))
        axes.barh(places, counts[true, called], color="#c6dbef")
        for place, a, b in zip(places, true, called):  # on the bars, since names need the width
            pair = f" {self.classes[a]} → {self.classes[b]}"
            axes.text(0, int(place), pair, va="center", size=11, in_layout=False)
        axes.set(xlabel="rows, by true class → prediction", yticks=[])

    def path(self, figure: Figure, path: np.ndarray) -> None:
        cv, (_, outputs, width) = self.report["cv"], path.shape
        above, below = figure.subplots(2, sharex=True, height_ratios=[3, 2])
        alphas, positive = np.array(cv["alphas"]), np.array(cv["alphas"]) > 0
        flat, lines = path.reshape(len(path), -1), []
        largest = np.argsort(
            -abs(flat[cv["alphas"].index(self.report["alpha"])]) - 1e-6 * abs(flat[-1])
        )
        for rank, at in reversed(list(enumerate(largest[:_MAX_PATHS]))):
            style: Any = (
                {"color": f"C{rank}"}
                if rank < _MAX_NAMED_PATHS
                else {"color": "0.8", "linewidth": 0.6}
            )
            lines += above.plot(alphas[positive], flat[positive, at], **style)
        classes = self.metrics.get("classes", [])
        labels = [
            self._term(at % width, classes[at // width] if outputs > 1 else None)
            for at in largest[:_MAX_NAMED_PATHS]
        ]
        legend = above.legend(lines[::-1][: len(labels)], labels, fontsize=9, handlelength=1)
        legend.set_in_layout(False)
        above.set(title="Regularisation path", ylabel="standardised\ncoefficient")
        if self.report["alpha"] > 0:
            above.axvline(self.report["alpha"], linestyle=":", color="black")
        self._held_out_scores(below)

    def cross_validation(self, figure: Figure) -> None:
        self._held_out_scores(figure.subplots(subplot_kw={"title": "Cross-validation"}))

    def _held_out_scores(self, axes: Axes) -> None:
        cv = self.report["cv"]
        alphas, positive = np.array(cv["alphas"]), np.array(cv["alphas"]) > 0
        mean, error = (np.array(cv[key], float)[positive] for key in ("mean", "std_error"))
        axes.errorbar(alphas[positive], mean, error, fmt="o-", markersize=3)
        axes.set(
            xscale="log",
            xlabel="alpha (dotted: chosen)",
            ylabel=f"held-out\n{TITLES[cv['scoring']].lower()}",
        )
        axes.locator_params("x", numticks=6)
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
        if self.report["alpha"] > 0:
            axes.axvline(self.report["alpha"], linestyle=":", color="black")

    def boundary(self, figure: Figure, boundary: Boundary) -> None:
        axes, p, count = figure.subplots(), boundary.probabilities, len(self.classes)
        palette = matplotlib.colormaps["tab10" if count <= 10 else "tab20"]
        colours = palette(np.arange(count) % palette.N)
        if count == 2:
            colours = matplotlib.colormaps["coolwarm"]([0.0, 1.0])
            shade = axes.contourf(
                *boundary.axes, p[..., 1], np.linspace(0, 1, 11), cmap="coolwarm", alpha=0.35
            )
            figure.colorbar(shade, label=f"probability of {self.classes[1]}")
            if p[..., 1].min() < self.metrics["threshold"] < p[..., 1].max():
                axes.contour(*boundary.axes, p[..., 1], [self.metrics["threshold"]], colors="black")
        else:
            regions = ListedColormap(0.7 + 0.3 * colours)
            axes.pcolormesh(*boundary.axes, p.argmax(-1), cmap=regions, vmin=-0.5, vmax=count - 0.5)
        held, (x, y) = np.unique(boundary.classes), boundary.points.T
        dots = [
            axes.scatter(x[boundary.classes == k], y[boundary.classes == k], s=14, color=colours[k])
            for k in held
        ]
        if count <= _MAX_CLASSES_IN_A_MATRIX:
            axes.legend(dots, [self.classes[k] for k in held], loc="upper right")
        names = [
            self.lettering.label(n, f"column {j + 1}", 40)
            for j, n in enumerate(self.report["features"])
        ]
        axes.set(title="Decision boundary", xlabel=names[0], ylabel=names[1])

    def _term(self, column: int, label: str | None) -> str:
        term = self.lettering.label(self.report["terms"][column + 1], f"term {column + 1}", 22)
        if label is None:
            return term
        return f"{shortened(self.classes[self.metrics['classes'].index(label)], 16)}: {term}"

    def _scored_axes(self, figure: Figure, title: str) -> Axes:
        axes = figure.subplots()
        axes.set_title(f"{title}\n{source(self.metrics)}")
        return axes
