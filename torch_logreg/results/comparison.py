"""Several models on the same rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike, fspath
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import InputError, listed, warn
from torch_logreg.core.runtime import fitting
from torch_logreg.data.sources import Batches
from torch_logreg.data.spool import Spool
from torch_logreg.inputs.new_rows import is_new_table
from torch_logreg.results.loading import load
from torch_logreg.results.predictor import Predictor
from torch_logreg.results.quality import render_comparison
from torch_logreg.results.scored import AVERAGED
from torch_logreg.selection.metrics import score_names
from torch_logreg.selection.paired import Estimate, mean_auc, mean_loss
from torch_logreg.selection.predictions import Piece, Predictions
from torch_logreg.tables.files import Arrays
from torch_logreg.tables.reading import Conventions

Model = Predictor | str | PathLike[str]


class Comparison(dict[str, Any]):
    """What `torch-logreg compare --json` prints. It shows itself as a table."""

    def __repr__(self) -> str:
        return str(render_comparison(self))

    def _repr_html_(self) -> str:
        return render_comparison(self)._repr_html_()


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    X: Any,
    y: Any = None,
    *,
    strict: bool = False,
    decimal: str | None = None,
    date_order: str | None = None,
    **columns: Any,
) -> Comparison:
    """Each model's loss and AUC on the rows that all can score, and how it differs from the first.

    `models` holds fitted models or their paths; a dictionary's keys name them. The other arguments
    are those of `Predictor.evaluate`.
    """
    return compare_named(_named(models), X, y, Conventions(decimal, date_order), strict, columns)


def compare_named(
    named: Sequence[tuple[str, Predictor]],
    X: Any,
    y: Any,
    conventions: Conventions,
    strict: bool,
    columns: dict[str, Any],
) -> Comparison:
    if len(named) < 2:
        raise InputError(f"A comparison needs two models or more, not {len(named)}.")
    if isinstance(X, Batches):  # a loader may shuffle, and the rows have to be paired
        X = Batches(Spool(X.read()))
    names, models = [name for name, _ in named], [model for _, model in named]
    is_a_table = is_new_table(X, models[0].design)
    _require_one_target(named, by_name=is_a_table and y is None and not isinstance(X, Batches))
    models = _with_the_same_weights(models, columns)
    with fitting():
        each, kept, amiss = [], [], []
        for name, model in zip(names, models):
            masks: list[np.ndarray] = []
            try:
                scored, _, found = model.on_labelled_rows(
                    _own_copy(X), y, conventions, strict, columns, masks
                )
            except InputError as error:
                raise InputError(f"With {name}: {error}") from None
            if count := found["n_averaged"]:
                warn(f"With {name}, {count:,} of {scored.count:,} rows {AVERAGED}.")
            each.append(scored)
            kept.append(np.concatenate(masks) if masks else np.ones(scored.count, bool))
            amiss.append(found)
        each, shared = _on_shared_rows(each, kept)
        each, loss, family = _with_one_loss(names, each)
        scores = {loss: [*map(mean_loss, each)]}
        areas = [*map(mean_auc, each)] if "roc_auc" in score_names(each[0].outcome) else [None]

    rows = [
        {"name": name, "n_averaged": found["n_averaged"], "shifted": found["shifted"]}
        for name, found in zip(names, amiss)
    ]
    if None not in areas:
        scores["roc_auc"] = [area for area in areas if isinstance(area, Estimate)]
    for score, estimates in scores.items():
        for at, (row, estimate) in enumerate(zip(rows, estimates)):
            row[score] = estimate.value if np.isfinite(estimate.value) else None
            row[f"{score}_difference"] = estimate.against(estimates[0]) if at else None
    return Comparison(
        source="the rows given",
        n_rows=int(shared.sum()),
        n_skipped=int((~shared).sum()),
        classes=[*map(str, models[0].classes)] if models[0].classes else None,
        deviance_of=family,
        models=rows,
    )


def _named(models: Sequence[Model] | Mapping[str, Model]) -> list[tuple[str, Predictor]]:
    if not isinstance(models, Mapping | list | tuple):
        raise InputError("Give the models to compare as a list, or as a dictionary by name.")
    named = []
    for at, key in enumerate(models):
        model: Any = models[key] if isinstance(models, Mapping) else key
        name = f"model {at + 1}"
        if isinstance(model, str | PathLike):
            name, model = fspath(model), load(model)
        if not isinstance(model, Predictor):
            raise InputError(f"Give fitted models or their paths, not a {type(model).__name__}.")
        named.append((str(key) if isinstance(models, Mapping) else name, model))
    return named


def _require_one_target(named: Sequence[tuple[str, Predictor]], by_name: bool) -> None:
    """The order of the classes is free: no score depends on it, nor on which is the positive."""
    (first_name, first), *others = named
    for name, model in others:
        ours, theirs = first.classes or [], model.classes or []
        agree = {*ours} == {*theirs} or {*map(str, ours)} == {*map(str, theirs)}
        if by_name and model.design.target != first.design.target:
            subjects = [repr(each.design.target) for each in (first, model)]
        elif not agree or _kind(first) != _kind(model):
            subjects = [
                _kind(each) + (f" {listed(each.classes)}" if each.classes else "")
                for each in (first, model)
            ]
        else:
            continue
        raise InputError(
            f"{first_name} predicts {subjects[0]}, and {name} predicts {subjects[1]}. "
            "Only models of one target can be compared."
        )


def _kind(model: Predictor) -> str:
    outcome = model.outcome
    if outcome.classes is None:
        return "successes in trials" if outcome.has_two_outcomes else "a number"
    if outcome.has_strata:
        return "within strata the classes"
    return "the labels" if outcome.is_multilabel else "the classes"


def _with_the_same_weights(models: list[Predictor], columns: dict[str, Any]) -> list[Predictor]:
    """If one model was fitted with a column of weights, it counts for all."""
    used = {model.design.roles["weights"] for model in models if "weights" in model.design.roles}
    if not used or columns.get("sample_weight") is not None:
        return models
    if len(used) > 1:
        raise InputError(
            f"The models were fitted with different weights, {listed(sorted(used))}. Say which "
            "column is to weigh these rows."
        )
    role = {"weights": used.pop()}
    return [m.but(design=replace(m.design, roles=m.design.roles | role)) for m in models]


def _own_copy(X: Any) -> Any:
    """An svmlight file's matrix is cut to the width of the model that reads it."""
    return replace(X, X=X.X.copy()) if isinstance(X, Arrays) and X.open_width else X


def _on_shared_rows(
    each: list[Predictions], kept: list[np.ndarray]
) -> tuple[list[Predictions], np.ndarray]:
    """`kept` says which of the rows given each model has scored."""
    pieces, scored = [predictions.whole() for predictions in each], [own.copy() for own in kept]
    for own, piece in zip(scored, pieces):
        own[own.copy()] = ~piece.logits.isnan().any(1).numpy()
    if not (shared := np.logical_and.reduce(scored)).any():
        raise InputError("There is no row that every model can score.")
    if not shared.all():
        pieces = [piece.take(torch.from_numpy(shared[own])) for own, piece in zip(kept, pieces)]
    if not all(piece.weight.equal(pieces[0].weight) for piece in pieces):
        raise InputError("The models count different trials, so they cannot be compared.")
    unit = None if any(own.weight_unit is None for own in each) else each[0].weight_unit
    return [_holding(replace(p, weight_unit=unit), own) for p, own in zip(each, pieces)], shared


def _with_one_loss(
    names: list[str], each: list[Predictions]
) -> tuple[list[Predictions], str, str | None]:
    """The predictions, the loss's name, and any family whose deviance that is.

    Each family has a deviance of its own, so all the means are scored by the first one.
    """
    by_deviance = [at for at, p in enumerate(each) if score_names(p.outcome)[0] != "log_loss"]
    if not by_deviance:
        return each, "log_loss", None
    judge = each[by_deviance[0]]
    family, theirs, alike = judge.outcome.family, judge.whole(), []
    for name, predictions in zip(names, each):
        z, own = predictions.whole().logits, predictions.outcome.family
        if not torch.allclose(own.mean(z), family.mean(z[:, :1]), equal_nan=True):
            if family.link_name != "identity":
                raise InputError(
                    f"{names[by_deviance[0]]} is a {family.name} model, whose deviance cannot "
                    f"score the means of {name}, since the two have different links."
                )
            z = own.mean(z)
        logits = torch.cat([z[:, :1], theirs.logits[:, 1:]], 1)
        alike.append(_holding(judge, replace(theirs, logits=logits)))
    return alike, "deviance", family.name


def _holding(predictions: Predictions, piece: Piece) -> Predictions:
    return replace(predictions, pieces=lambda: [piece], count=len(piece.y), resident=True)
