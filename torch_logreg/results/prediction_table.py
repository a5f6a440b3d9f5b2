"""Predictions as a table: one row for each row of the input."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import require_memory

if TYPE_CHECKING:
    from torch_logreg.results.predictor import Predictor
    from torch_logreg.results.scored import Scored

BASELINE_SHARE = "share_(baseline)"


def prediction_table(
    model: "Predictor", scored: "Scored", keep: Sequence[str], explain: bool, interval: float | None
) -> pl.DataFrame:
    table, keep = scored.table, [keep] if isinstance(keep, str) else keep
    if keep and table is None:
        raise InputError("Columns can be kept from a table only, and this is an array.")
    kept = {name: table.columns[name] for name in (table.find(str(name)) for name in keep)}

    predicted, decided = model.predicted(scored)
    columns = {"prediction": _numbers(predicted[:, 0])}
    if model.classes is not None:
        uniform = len(set(map(type, model.classes))) == 1
        uniform &= type(model.classes[0]) in (str, int, float, bool)
        labels = pl.Series(
            model.classes if uniform else list(map(str, model.classes)), strict=False
        )
        unscored = np.flatnonzero(predicted[:, 0].isnan())
        if model.outcome.is_multilabel:
            labels = pl.Series(model.named(decided).tolist(), dtype=pl.String)
        else:
            labels = labels.gather(decided.numpy())
        columns["prediction"] = labels.scatter(unscored, None)
        columns |= {f"p_{label}": _numbers(p) for label, p in zip(model.classes, predicted.T)}
    if interval is not None:
        about = model.outcome, model.design, scored.X, scored.logits
        for side, limits in zip(("lower", "upper"), model.uncertainty().limits(*about, interval)):
            names = [side] if limits.shape[1] == 1 else [f"{side}_{n}" for n in model.mean_names]
            columns |= dict(zip(names, map(_numbers, limits.T)))
    notes = [None] * len(predicted) if scored.notes is None else scored.notes.tolist()
    columns["note"] = pl.Series(notes, dtype=pl.String)
    if explain and model.outcome.is_multilabel:
        raise InputError(
            "An explanation is of one log-odds, and this model has one for each label."
        )
    if explain:
        names = [BASELINE_SHARE, *(f"share_{name}" for name in model.design.column_names)]
        columns |= dict(zip(names, map(_numbers, _shares(model, scored).T)))
    kept = {name + "_input" * (name in columns): cells for name, cells in kept.items()}
    return pl.DataFrame(kept | columns)


def _shares(model: "Predictor", scored: "Scored") -> Tensor:
    """A baseline, and how far each column moves the log-odds from it. Together they are the logit.

    The baseline is the logit at the training means, plus any offset. With more than two classes
    the log-odds are those of the predicted class against the runner-up.
    """
    z, width = scored.logits, len(model.design.column_names)
    coef = model.design.scoring_slopes(model.slopes)
    means = torch.nn.functional.pad(model.term_means, (0, coef.shape[1] - len(model.term_means)))
    require_memory(24.0 * len(z) * width, z.device, "Explaining every row", "Use fewer rows.")
    kinds = zip(model.design.sources(), (int, int, float))
    term, column, part = (torch.as_tensor(np.array(*each), device=z.device) for each in kinds)
    shares = z.new_zeros(len(z), 1 + width)
    size = max(2**21 // max(coef.shape[1], 1), 1)
    for start in range(0, len(z), size):
        rows = slice(start, start + size)
        logit, slopes = z[rows, 0], coef
        if len(coef) > 1:
            first, second = (z[rows].topk(2).indices if len(coef) > 2 else torch.tensor([[1, 0]])).T
            slopes = coef[first] - coef[second]
            logit = (
                z[rows][torch.arange(len(logit)), first] - z[rows][torch.arange(len(logit)), second]
            )
        moved = (scored.X.take(rows).in_float64().dense() - means) * slopes
        shares[rows].index_add_(1, 1 + column, moved[:, term] * part)
        shares[rows, 0] = logit - moved.sum(1)
    return shares.masked_fill_(z[:, :1].isnan(), torch.nan).cpu()


def _numbers(values: Tensor) -> pl.Series:
    return pl.Series(values.contiguous().numpy(), nan_to_null=True)
