"""The figures of a run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from PIL import Image

from torch_logreg.core.errors import warn
from torch_logreg.results.quality import TITLES, caveat
from torch_logreg.results.summary import Report
from torch_logreg.results.text import shortened
from torch_logreg.runs.lettering import Lettering
from torch_logreg.selection.ranking import Ranking

# TensorBoard shows a figure about 330 pixels wide, so each has few things in it, in large type.
_INCHES = 5.0, 4.3
_MAX_NAMED_CURVES = 6
_MAX_COEFFICIENTS = 14
_MAX_CLASSES_IN_A_MATRIX, _MAX_PAIRS = 10, 12
_MAX_PATHS, _MAX_NAMED_PATHS = 60, 4
# Fitting a layout to its labels takes as long as drawing. These figures' labels have a known size.
_OF_FIXED_LAYOUT = "loss", "roc", "calibration"
_STYLE: dict[Any, Any] = {
    "font.size": 12,
    "axes.titlesize": 12.5,
    "legend.fontsize": 11,
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.formatter.use_mathtext": False,
    "figure.subplot.left": 0.18,
    "figure.subplot.right": 0.96,
    "figure.subplot.top": 0.87,
    "figure.subplot.bottom": 0.13,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True)
class Boundary:
    points: np.ndarray  # (n, 2)
    classes: np.ndarray
    axes: np.ndarray  # (2, m)
    probabilities: np.ndarray  # (m, m, K)


@dataclass(frozen=True)
class Material:
    report: Report
    rankings: dict[int, Ranking]
    calibration: np.ndarray | None  # rows of what was predicted, what was seen, and its weight
    path: np.ndarray | None  # standardised coefficients, of shape (alphas, k, d)
    boundary: Boundary | None
    losses: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # by step


def draw_all(material: Material) -> Iterator[tuple[str, Image.Image]]:
    artist, report = _Artist(material), material.report
    path, boundary, calibration = material.path, material.boundary, material.calibration
    drawings: dict[str, Callable[[Figure], None]] = {}
    if material.losses.get("training"):
        drawings["loss"] = lambda figure: _loss_curves(figure, material.losses)
    if len(report["terms"]) > 1:
        drawings["coefficients"] = artist.coefficients
    if any(ranking.has_both for ranking in material.rankings.values()):
        drawings["roc"] = artist.roc
    if calibration is not None:
        drawings["calibration"] = lambda figure: artist.calibration(figure, *calibration)
    if confusion := report["metrics"].get("confusion_matrix"):
        is_large = len(confusion) > _MAX_CLASSES_IN_A_MATRIX
        drawings["confusion_matrix"] = (
            artist.confused_pairs if is_large else artist.confusion_matrix
        )
    if path is not None and max(report["cv"]["alphas"]) > 0:
        drawings["regularisation_path"] = lambda figure: artist.path(figure, path)
    if boundary is not None:
        drawings["decision_boundary"] = lambda figure: artist.boundary(figure, boundary)
    return pictures(drawings, artist.lettering)


def pictures(
    drawings: dict[str, Callable[[Figure], None]], lettering: Lettering
) -> Iterator[tuple[str, Image.Image]]:
    for name, draw in drawings.items():
        try:
            # From the defaults, since the user's own settings may ask for LaTeX, say.
            with matplotlib.style.context(["default", {**_STYLE, "font.family": lettering.fonts}]):
                layout: Any = None if name in _OF_FIXED_LAYOUT else "constrained"
                figure = Figure(figsize=_INCHES, dpi=140, layout=layout)
                draw(figure)
                canvas = FigureCanvasAgg(figure)
                canvas.draw()
        except Exception as error:  # the fit is worth more than its picture
            warn(f"The figure {name} could not be drawn: {error}")
        else:
            yield name, Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _loss_curves(figure: Figure, losses: dict[str, list[tuple[int, float]]]) -> None:
    axes = figure.subplots()
    for label, points in losses.items():
        if points:
            axes.plot(*zip(*points), "o-" if len(points) < 40 else "-", markersize=4, label=label)
    axes.set(title="Loss", xlabel="iteration", ylabel="mean loss")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend()


class _Artist:
    def __init__(self, material: Material) -> None:
        report = material.report
        self.report, self.rankings, self.metrics = report, material.rankings, report["metrics"]
        classes = self.metrics.get("classes", [])
        self.lettering = Lettering([*classes, *report["terms"]])
        self.classes = [
            self.lettering.label(c, f"class {at + 1}", 20) for at, c in enumerate(classes)
        ]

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

    def calibration(
        self, figure: Figure, predicted: np.ndarray, seen: np.ndarray, weight: np.ndarray
    ) -> None:
        axes = self._scored_axes(figure, "Calibration")
        if self.classes:
            what = self.classes[1] if len(self.classes) == 2 else "the chosen class"
            what = "each label" if self.report["parameterization"] == "multilabel" else what
            axes.set(xlabel=f"predicted probability of {what}", ylabel="observed share")
        else:
            axes.set(xlabel="predicted mean", ylabel="observed mean")
        # Half the edges part the rows equally and half part the range, so neither end is lost.
        steps = np.linspace(0, 1, int(np.clip(len(seen) // 40, 3, 8)) + 1)[1:-1]
        edges = np.append(
            np.quantile(predicted, steps), predicted.min() + steps * np.ptp(predicted)
        )
        bins = np.searchsorted(np.sort(edges), predicted)
        sums = np.array([np.bincount(bins, weight * v) for v in (1, predicted, seen)], float)
        mass = sums[0, sums[0] > 0]
        means, shares = sums[1:, sums[0] > 0] / mass
        axes.axline((means[0], means[0]), slope=1, linestyle=":", color="grey", label="perfect")
        axes.plot(means, shares, linewidth=0.8)
        axes.scatter(means, shares, 10 + 150 * mass / mass.max(), label="a group of rows")
        axes.legend(loc="best")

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

    def coefficients(self, figure: Figure) -> None:
        report, terms = self.report, self.report["terms"][1:]
        outputs, spread = list(report["coefficients"]), np.array(list(report["term_std"].values()))

        def standardised(key: str) -> np.ndarray:
            return spread * np.array([list(report[key][o].values())[1:] for o in outputs], float)

        values = np.nan_to_num(standardised("coefficients"))
        largest = np.argsort(-abs(values), axis=None, kind="stable")[:_MAX_COEFFICIENTS]
        shown, places = np.unravel_index(largest, values.shape), -np.arange(len(largest))
        axes = figure.subplots()
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.plot(values[shown], places, "o")
        if report["lower"]:
            axes.hlines(places, standardised("lower")[shown], standardised("upper")[shown])
        labels = [self._term(j, outputs[k] if len(outputs) > 1 else None) for k, j in zip(*shown)]
        axes.set_yticks(places, labels, fontsize=11)
        axes.set(xlabel="per standard deviation", ylim=(places[-1] - 0.7, 0.7))
        title = "Coefficients"
        if values.size > len(largest):
            title = f"The {len(largest)} largest of {len(outputs) * len(terms):,} coefficients"
        figure.suptitle(title + (",\nwith 95% intervals" if report["lower"] else ""), size=13)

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
        classes = self.metrics.get("classes")
        labels = [
            self._term(at % width, classes[at // width] if outputs > 1 else None)
            for at in largest[:_MAX_NAMED_PATHS]
        ]
        legend = above.legend(lines[::-1][: len(labels)], labels, fontsize=9, handlelength=1)
        legend.set_in_layout(False)
        above.set(title="Regularisation path", ylabel="standardised\ncoefficient")

        mean, error = (np.array(cv[key], float)[positive] for key in ("mean", "std_error"))
        below.errorbar(alphas[positive], mean, error, fmt="o-", markersize=3)
        below.set(
            xscale="log",
            xlabel="alpha (dotted: chosen)",
            ylabel=f"held-out\n{TITLES[cv['scoring']].lower()}",
        )
        below.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        below.xaxis.set_minor_formatter(NullFormatter())
        for axes in (above, below) if self.report["alpha"] > 0 else ():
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
        source = self.metrics["source"] + (" (optimistic)" if caveat(self.metrics) else "")
        axes = figure.subplots()
        axes.set_title(f"{title}\n{source}")
        return axes
