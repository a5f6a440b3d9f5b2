"""Connecting a fit to a dashboard. Without one, nothing here imports TensorBoard or draws."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from torch_logreg.core.ranks import Ranks
from torch_logreg.data.dataset import Dataset
from torch_logreg.fitting.estimator import Callback, Progress
from torch_logreg.fitting.problem import against_the_rest
from torch_logreg.results.result import FitResult
from torch_logreg.selection.predictions import Predictions
from torch_logreg.selection.validation import Fold
from torch_logreg.terms.design import Design

if TYPE_CHECKING:
    from torch_logreg.results.artist import Boundary
    from torch_logreg.runs.dashboard import Dashboard

_VALIDATION_CURVE_ROWS = 20_000
_BOUNDARY_ROWS, _BOUNDARY_GRID = 2000, 200


@contextmanager
def dashboard_for(destination: Any, ranks: Ranks, resume: bool) -> Iterator["Dashboard | None"]:
    """Rank 0's destination counts. The other ranks help with its sums, and write nothing."""
    if ranks.gather(destination is None)[0]:
        yield None
        return
    from torch_logreg.runs.dashboard import Dashboard, SilentDashboard, writer_for

    if ranks.rank:
        yield SilentDashboard()
        return
    with writer_for(destination, resume) as writer:
        yield (dashboard := Dashboard(writer))
        dashboard.draw()  # last of all, so that a figure can never cost the model


def combined(callbacks: Iterable[Any]) -> Callback | None:
    chosen = [callback for callback in callbacks if callback]

    def call_each(progress: Progress) -> None:
        for callback in chosen:
            callback(progress)

    return call_each if chosen else None


def with_every_column(callback: Callback | None, design: Design) -> Callback | None:
    """The user's callback sees slopes for the empty columns too."""
    return callback and (lambda progress: callback(replace(progress, widen=design.widened)))


def validation_watcher(dashboard: "Dashboard | None", held_out: Dataset | None) -> Callback | None:
    """Logs the loss on held-out rows, on the scale of the training loss; and the accuracy."""
    if dashboard is None or held_out is None:
        return None
    rows = held_out.rows.sample(
        held_out.rows.count if held_out.outcome.has_strata else _VALIDATION_CURVE_ROWS
    )

    def scores(progress: Progress) -> dict[str, float]:
        (coef, intercept), family = progress.coefficients(), progress.objective.family
        if progress.output is None and len(coef) != held_out.outcome.family.outputs:
            return {}  # this fit lacks a class
        block = (
            rows.block if progress.output is None else against_the_rest(progress.output, rows.block)
        )
        z = block.X.in_float64().product(held_out.scoring_slopes(coef)) + intercept
        z, y, weight = block.with_offset(z), block.y, block.weights
        least = family.saturated_loss(y, block.trials)
        found = {"loss": family.loss(z, y) - (0 if least is None else least)}
        if family.reads_indices:
            found["accuracy"] = (family.mean(z).argmax(1) == held_out.outcome.likeliest(y))[:, None]
        elif family.takes_labels and family.has_mean:
            found["accuracy"] = torch.where(family.mean(z) > 0.5, y, 1 - y).prod(1, keepdim=True)
        return {name: float((v * weight).sum() / weight.sum()) for name, v in found.items()}

    return lambda progress: dashboard.log_validation(progress, scores)


def show_result(
    dashboard: "Dashboard",
    result: FitResult,
    dataset: Dataset,
    predictions: Predictions,
    folds: list[Fold],
) -> None:
    from torch_logreg.runs.figures import Material

    path = None
    if result.cv is not None:
        by_alpha = zip(*(fold.fits for fold in folds))
        means = [torch.stack([coef for coef, _ in fits]).mean(0) for fits in by_alpha]
        path = (torch.stack(means) * result.term_std).cpu().numpy()
    # Whatever takes the rows of every rank comes before the drawing, which is one rank's.
    calibration = predictions.calibration() if predictions.has_means else None
    rankings = predictions.rankings if predictions.has_classes else {}
    material = Material(result.to_dict(), rankings, calibration, path, _boundary(result, dataset))
    dashboard.finish(material)


def _boundary(result: FitResult, dataset: Dataset) -> "Boundary | None":
    from torch_logreg.results.artist import Boundary

    design, block = result.design, dataset.rows.sample(_BOUNDARY_ROWS).block
    if (
        design.width != 2
        or not design.is_numeric
        or result.classes is None
        or result.outcome.is_multilabel
        or result.outcome.has_strata
    ):
        return None
    points = block.X.select(torch.arange(2, device=block.y.device)).dense().double()
    if design.polynomial is not None:
        points = points.cpu() * design.polynomial.scale + design.polynomial.centre
    values = points.cpu().numpy()
    margins = 0.05 * np.ptp(values, axis=0) + (np.ptp(values, axis=0) == 0)
    axes = np.linspace(values.min(0) - margins, values.max(0) + margins, _BOUNDARY_GRID).T
    places = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    p = result.predict_proba(places, np.zeros((len(places), len(result.slopes)))).cpu().numpy()
    grid = p.reshape(_BOUNDARY_GRID, _BOUNDARY_GRID, -1)
    return Boundary(values, result.outcome.likeliest(block.y).cpu().numpy(), axes, grid)
