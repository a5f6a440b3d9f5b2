"""Training on rows that have been read: choose alpha, fit, and judge the result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch

from torch_logreg.core.errors import InputError
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.sources import Batches
from torch_logreg.data.subsets import SharedSelection
from torch_logreg.fitting.by_column import for_the_columns
from torch_logreg.fitting.checkpoint import Checkpoint
from torch_logreg.fitting.estimator import Callback, Estimator
from torch_logreg.fitting.null import null_logits
from torch_logreg.fitting.path import alpha_grid
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.fitting.start import narrowed_init
from torch_logreg.inputs.new_rows import labelled_rows, nothing_amiss
from torch_logreg.inputs.tables import is_table
from torch_logreg.inputs.training import Inputs
from torch_logreg.results.assembly import result_of
from torch_logreg.results.held_out import HeldOutRows
from torch_logreg.results.result import FitResult
from torch_logreg.runs.specification import Specification
from torch_logreg.runs.watchers import combined, show_result, validation_watcher, with_every_column
from torch_logreg.selection.folds import make_folds
from torch_logreg.selection.metrics import quality, score_names
from torch_logreg.selection.predictions import Predictions
from torch_logreg.selection.ridge import (
    MANY_COLUMNS,
    Ridge,
    choose_ridge,
    is_wide,
    with_copies_grouped,
)
from torch_logreg.selection.settings import HeldOutSettings
from torch_logreg.selection.thresholds import require_decisions
from torch_logreg.selection.validation import Fold, fit_folds, pooled_predictions, score_curve
from torch_logreg.tables.files import Arrays

if TYPE_CHECKING:
    from torch_logreg.runs.dashboard import Dashboard

DEFAULT_FOLDS = 5
FITTING = "Fitting"
# From either size, one held-out fifth tells as much as five folds, in a fifth of the time.
_LARGE_ROWS, _LARGE_WORK = 100_000, 5e8
_GUESSED = (
    "No held-out row could judge alpha, as when each class has one row, so it has a usual value."
)
_CLEARLY_WORSE, _MANY_TERMS = 1.03, 10
_SHARED = (
    "Each row's count was shared among the folds, as separate rows would be. If a row is one "
    "subject, name a column of identifiers in --groups."
)


def train(
    inputs: Inputs,
    specification: Specification,
    dashboard: "Dashboard | None",
    announce: Callable[[str, int, int], None],
    checkpoint: Checkpoint,
) -> FitResult:
    settings, judging = specification.fit, specification.held_out
    dataset, estimator = inputs.dataset, Estimator(inputs.dataset)
    scoring = _checked_scoring(judging, inputs)
    valid, counts = _validation_rows(inputs, judging.valid)
    splits, count, source, shares_rows = _splits(inputs, judging, valid, settings.seed)
    settings = _for_these_columns(settings, inputs)
    is_chosen = judging.ridge == "always" or (judging.ridge == "if wide" and is_wide(estimator))
    settings = _with_scaling(settings, inputs, is_chosen or judging.tune)
    start = settings.init
    if is_chosen:
        ridge = _chosen_ridge(inputs, estimator, settings, judging, announce, checkpoint)
        settings = replace(settings, alpha=ridge.alpha)
        if ridge.is_a_guess:
            inputs = replace(inputs, notices=[*inputs.notices, _GUESSED])
        start = ridge.near if start is None and settings.solver == "auto" else start
    alphas: list[Any] = [settings.alpha]
    if judging.tune:
        alphas = alpha_grid(estimator, judging.alphas, judging.n_alphas, settings)
    null = null_logits(dataset, estimator.problems.totals)
    total, started = count * len(alphas) + 1, iter(range(10**9))

    def watch(fold: int, held_out: Dataset) -> Callback | None:
        announce(f"Fold {fold + 1} of {count}", next(started), total)
        curve = dashboard and fold == 0 and not judging.tune
        return validation_watcher(dashboard, held_out) if curve else None

    def fit_all(init: Any) -> FitResult:
        announce(FITTING, next(started), total)
        watchers = (
            with_every_column(specification.run.callback, inputs.design),
            dashboard and dashboard.log_iteration,
            validation_watcher(dashboard, valid),
        )
        # A dashboard shows the whole way from the start.
        logged = (
            replace(settings, check_autograd=True) if dashboard else replace(settings, init=init)
        )
        estimate = estimator.fit(logged, combined(watchers), checkpoint.within("final"))
        return result_of(estimate, inputs, settings, null, judging.robust)

    if judging.tune:
        is_a_search = judging.alphas is None and scoring in ("log_loss", "deviance")
        # The first fold speaks for all only if it was drawn at random.
        is_a_search &= isinstance(judging.folds, Integral | str | None)
        is_a_search &= not dataset.has_groups
        show = partial(dashboard.log_fold, alphas) if dashboard else None
        folds = fit_folds(splits, dataset, settings, alphas, watch, checkpoint, is_a_search, show)
        alphas = alphas[: len(folds[0].fits)]
        total = count * len(alphas) + 1
        curve = score_curve(folds, alphas, scoring, judging.rule)
        settings, at = replace(settings, alpha=curve.alpha), alphas.index(curve.alpha)
        near = settings.init is None and settings.solver == "auto" and curve.alpha > 0
        result = fit_all(folds[0].fits[at] if near else settings.init)
        result.cv = curve
    else:
        result, at = fit_all(start), 0
        folds = fit_folds(splits, dataset, settings, alphas, watch, checkpoint)

    if is_chosen or judging.tune:
        result.alpha_from = (
            "cv" if judging.tune else "auto" if judging.ridge == "always" else "wide"
        )
    if judging.inference and result.why_no_errors() is None:
        result.inference()
    if not judging.tunes_threshold:
        result.threshold = float(judging.threshold)
    if judging.holds_out or judging.no_folds or dashboard:
        if folds:
            predictions = pooled_predictions(folds, at, result.term_means, not shares_rows)
            positions = [fold.held_out.source_rows for fold in folds]
            if valid is None and dataset.rows.resident and predictions.has_means:
                result._held_out = HeldOutRows.of(predictions, cast(list[torch.Tensor], positions))
        else:
            predictions = Predictions.of(
                valid or dataset, result.slopes, result.intercept, result.own
            )
        if judging.tunes_threshold:
            result.threshold = predictions.rankings[1].best_threshold(str(judging.threshold))
        chose = ["alpha"] if judging.tune or (is_chosen and folds) else []
        chose += ["the threshold"] if judging.tunes_threshold else []
        about = result.threshold, source, judging.holds_out, chose
        result.metrics = quality(predictions, null, *about) | counts
        result.metrics["fallback_folds"] = sum(fold.took_fallback[at] for fold in folds)
        if shares_rows:
            result.metrics["n_rows"] = min(predictions.count, dataset.rows.count)
        result.notices += [_SHARED] * shares_rows + _notices(result, folds)
        if dashboard:
            show_result(dashboard, result, dataset, predictions, folds)
    if dataset.rows.ranks.joined:  # from here on, one rank may be asked what the others are not
        result.release_rows()
    return result


def train_along_a_path(inputs: Inputs, specification: Specification) -> list[FitResult]:
    estimator, grid, results = Estimator(inputs.dataset), specification.held_out, []
    settings = _for_these_columns(specification.fit, inputs)
    settings = _with_scaling(settings, inputs, chooses_alpha=False)
    null = null_logits(inputs.dataset, estimator.problems.totals)
    callback = with_every_column(specification.run.callback, inputs.design)
    for alpha in alpha_grid(estimator, grid.alphas, grid.n_alphas, settings):
        settings = replace(settings, alpha=alpha)
        results.append(result_of(estimator.fit(settings, callback), inputs, settings, null))
        if inputs.dataset.rows.ranks.joined:
            results[-1].release_rows()
    return results


def _for_these_columns(settings: FitSettings, inputs: Inputs) -> FitSettings:
    settings = replace(settings, init=narrowed_init(settings.init, inputs.design))
    return for_the_columns(settings, inputs.design, inputs.dataset.outcome)


def _with_scaling(settings: FitSettings, inputs: Inputs, chooses_alpha: bool) -> FitSettings:
    """Standardising many columns would make much of those that hardly vary, as rare words do."""
    if settings.standardize is not None:
        return settings
    width = inputs.design.width + sum(span.stop - span.start for _, span in inputs.design.texts)
    by_range = chooses_alpha and settings.is_ridge and width >= MANY_COLUMNS
    return replace(settings, standardize="range" if by_range else True)


def _chosen_ridge(
    inputs: Inputs,
    estimator: Estimator,
    settings: FitSettings,
    judging: HeldOutSettings,
    announce: Callable[[str, int, int], None],
    checkpoint: Checkpoint,
) -> Ridge:
    """The model does not depend on how many folds judge it. The user's own splits are kept to."""
    if saved := checkpoint.within("ridge").read():
        return Ridge(float(saved["alpha"]), is_a_guess=bool(saved["is_a_guess"]))
    is_own = not isinstance(judging.folds, Integral | str | None)
    dataset = inputs.dataset if is_own else with_copies_grouped(inputs.dataset)
    folds = make_folds(dataset, judging.folds if is_own else DEFAULT_FOLDS, settings.seed)
    splits = (inputs.split(*fold) for fold in folds[:DEFAULT_FOLDS])
    ridge = choose_ridge(estimator, splits, settings, lambda: announce("Choosing alpha", 0, 1))
    alpha, is_a_guess = torch.tensor([ridge.alpha, ridge.is_a_guess], dtype=torch.float64)
    checkpoint.within("ridge").write(alpha=alpha.clone(), is_a_guess=is_a_guess.clone())
    return ridge


def _checked_scoring(judging: HeldOutSettings, inputs: Inputs) -> str:
    outcome = inputs.dataset.outcome
    scores = score_names(outcome)
    if judging.threshold != 0.5:
        require_decisions(outcome, judging.tunes_threshold)
    if judging.scoring not in (None, *scores):
        raise InputError(f"Unknown scoring {judging.scoring!r}. Choose from {', '.join(scores)}.")
    return judging.scoring or scores[0]


def _validation_rows(inputs: Inputs, valid: Any) -> tuple[Dataset | None, dict[str, Any]]:
    if valid is None:
        return None, nothing_amiss()
    if isinstance(valid, Arrays | Batches) or is_table(valid):
        valid = valid, None
    if not (isinstance(valid, tuple | list) and len(valid) in (2, 3)):
        raise InputError(
            "valid must be (X, y), (X, y, {'sample_weight': ...}), Batches or a frame."
        )
    dataset, columns = inputs.dataset, valid[2] if len(valid) == 3 else {}
    where = dataset.rows.like.device
    return labelled_rows(
        inputs.design,
        dataset.outcome,
        *valid[:2],
        where,
        inputs.conventions,
        dataset.rows.ranks,
        **columns,
    )  # type: ignore[call-arg]


def _splits(
    inputs: Inputs, judging: HeldOutSettings, valid: Dataset | None, seed: int
) -> tuple[Iterable[tuple[Dataset, Dataset]], int, str, bool]:
    """The extra fits to make, their number, the scored rows' name, and whether folds share rows."""
    dataset = inputs.dataset
    if valid is not None:
        return [(dataset, valid)] * judging.tune, int(judging.tune), "the validation rows", False
    if not judging.holds_out:
        return [], 0, "the training rows", False
    automatic = isinstance(judging.folds, str) and judging.folds == "auto"
    folds = make_folds(
        dataset,
        DEFAULT_FOLDS if automatic or judging.folds is None else judging.folds,
        seed,
    )
    source = f"{len(folds)}-fold cross-validation"
    work = dataset.rows.stored * dataset.outcome.family.outputs
    if automatic and (dataset.rows.count >= _LARGE_ROWS or work >= _LARGE_WORK):
        folds, source = folds[:1], "one held-out fifth of the rows"
    source += " by groups" * dataset.has_groups
    shares_rows = isinstance(folds[0][0], SharedSelection)
    return (inputs.split(*fold) for fold in folds), len(folds), source, shares_rows


def _notices(result: FitResult, folds: list[Fold]) -> list[str]:
    notices = []
    unfinished = sum(not fold.converged for fold in folds)
    if unfinished and not (
        result.options.runs_for_a_budget or result.options.target_log_likelihood
    ):
        notices.append(f"In {unfinished} of {len(folds)} folds a fit did not converge.")
    metrics = result.metrics or {}
    loss, null = (m.get("log_loss") or m.get("deviance") for m in (metrics, metrics["baseline"]))
    can_overfit = not result.options.alpha and result.slopes.shape[1] >= _MANY_TERMS
    if can_overfit and loss and null and loss > _CLEARLY_WORSE * null:
        notices.append(
            "On held-out rows the model does worse than one without features. A ridge may mend "
            'that: give --alpha auto, or alpha="auto".'
        )
    if (cv := result.cv) and len(cv.alphas) > 1 and cv.best_alpha == cv.alphas[-1] > 0:
        if not np.isclose(cv.mean[-1], cv.mean[-2], rtol=1e-3):
            notices.append(
                "The best alpha is the least of the grid; a weaker penalty may do better."
            )
    return notices
