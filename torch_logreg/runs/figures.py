"""The figures of a run."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from torch_logreg.core.errors import warn
from torch_logreg.results.artist import Artist, Boundary, Drawings
from torch_logreg.results.coefficients import Report
from torch_logreg.results.drawing import new_figure
from torch_logreg.results.lettering import Lettering
from torch_logreg.selection.calibration import Bins
from torch_logreg.selection.ranking import Ranking

# Fitting a layout to its labels takes as long as drawing. These figures' labels have a known size.
_OF_FIXED_LAYOUT = "loss", "roc", "calibration"


@dataclass(frozen=True)
class Material:
    report: Report
    rankings: dict[int, Ranking]
    calibration: Bins | None
    path: np.ndarray | None  # standardised coefficients, of shape (alphas, k, d)
    boundary: Boundary | None
    losses: dict[str, list[tuple[int, float]]] = field(default_factory=dict)  # by step


def draw_all(material: Material) -> Iterator[tuple[str, Image.Image]]:
    artist = Artist(material.report, material.rankings)
    path, boundary = material.path, material.boundary
    drawings: Drawings = {}
    if material.losses.get("training"):
        drawings["loss"] = lambda figure: _loss_curves(figure, material.losses)
    drawings |= artist.of_coefficients() | artist.of_quality(material.calibration)
    if path is not None and artist.has_alphas:
        drawings["regularisation_path"] = lambda figure: artist.path(figure, path)
    if boundary is not None:
        drawings["decision_boundary"] = lambda figure: artist.boundary(figure, boundary)
    return pictures(drawings, artist.lettering)


def pictures(drawings: Drawings, lettering: Lettering) -> Iterator[tuple[str, Image.Image]]:
    for name, draw in drawings.items():
        try:
            with new_figure(lettering, fits_labels=name not in _OF_FIXED_LAYOUT) as figure:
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
