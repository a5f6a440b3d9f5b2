"""A probe's quality by depth, beside the runs of its layers."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from torch_logreg.results.lettering import Lettering
from torch_logreg.runs.dashboard import add_picture, writer_for
from torch_logreg.runs.figures import pictures

_SCORES = {"accuracy": "accuracy", "log_loss": "log loss"}
_MAX_TICKS = 14


def show_depth(folder: Path, scores: dict[str, dict[str, Any]]) -> None:
    """`scores` has each layer's metrics, in order."""
    lettering, places = Lettering(scores), range(len(scores))
    curves = {name: [metrics[name] for metrics in scores.values()] for name in _SCORES}

    def draw(figure: Figure) -> None:
        panels = figure.subplots(2, sharex=True)
        for axes, (name, title) in zip(panels, _SCORES.items()):
            axes.plot(places, curves[name], "o-")
            axes.set_ylabel(title)
        labels = [lettering.label(name, f"layer {at + 1}", 20) for at, name in enumerate(scores)]
        shown = slice(None, None, -(-len(labels) // _MAX_TICKS))
        panels[1].set_xticks(places[shown], labels[shown], rotation=40, ha="right")
        figure.suptitle("Quality by depth, on the rows that chose alpha")

    with writer_for(folder, resume=False) as writer:
        for name, values in curves.items():
            for at, value in enumerate(values):
                writer.add_scalar(f"depth/{name}", value, at)
        for name, picture in pictures({"depth": draw}, lettering):
            add_picture(writer, name, picture, 0)
