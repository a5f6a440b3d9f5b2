"""A whole training run: choose alpha, fit, and judge the result."""

import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_logreg.analysis.folds import SharedSelection, make_folds
from torch_logreg.analysis.metrics import CLASS_SCORES, OTHER_SCORES, quality
from torch_logreg.analysis.path import alpha_grid
from torch_logreg.analysis.predictions import Predictions, null_logits
from torch_logreg.analysis.validation import Fold, fit_folds, pooled_predictions, score_curve
from torch_logreg.api.inputs import Inputs
from torch_logreg.api.new_rows import labelled_rows
from torch_logreg.api.plan import Plan
from torch_logreg.api.result import FitResult, result_of
from torch_logreg.api.table_input import is_table
from torch_logreg.api.watchers import combined, show_result, validation_watcher, with_every_column
from torch_logreg.core.errors import ConvergenceWarning, InputError
from torch_logreg.data.sources import Batches
from torch_logreg.model.checkpoint import NO_CHECKPOINT, Checkpoint
from torch_logreg.model.dataset import Dataset
from torch_logreg.model.estimate import Callback, Estimator
from torch_logreg.model.methods import narrowed_init
from torch_logreg.model.options import Options
from torch_logreg.solvers.driver import Status
from torch_logreg.tables.files import Arrays

if TYPE_CHECKING:
    from torch_logreg.runs.dashboard import Dashboard

DEFAULT_FOLDS = 5
# From either size, one held-out fifth tells as much as five folds, in a fifth of the time.
_LARGE_ROWS, _LARGE_WORK = 100_000, 5e8
_SHARED = (
    "Each row's count was shared among the folds, as separate rows would be. If a row is one "
    "subject, name a column of identifiers in --groups."
)


def train(
    inputs: Inputs,
    options: Options,
    plan: Plan,
    callback: Callback | None = None,
    dashboard: "Dashboard | None" = None,
    announce: Callable[[str, int, int], None] = lambda stage, done, total: None,
    checkpoint: Checkpoint = NO_CHECKPOINT,
) -> FitResult:
    """`announce` is told of each fit as it starts: what it is, and how many of all are done."""
    dataset, estimator = inputs.dataset, Estimator(inputs.dataset)
    scoring = _checked_scoring(plan, inputs)
    valid, counts = _validation_rows(inputs, plan.valid)
    splits, count, source, shares_rows = _splits(inputs, plan, valid, options.seed)
    options = replace(options, init=narrowed_init(options.init, inputs.design))
    alphas: list[Any] = [options.alpha]
    if plan.tune:
        alphas = alpha_grid(
            estimator, plan.alphas, plan.n_alphas, options.l1_ratio, options.standardize
        )
    total, started = count * len(alphas) + 1, iter(range(10**9))

    def watch(fold: int, held_out: Dataset) -> Callback | None:
        announce(f"Fold {fold + 1} of {count}", next(started), total)
        curve = dashboard and fold == 0 and not plan.tune
        return validation_watcher(dashboard, held_out) if curve else None

    def fit_all(init: Any) -> FitResult:
        announce("Fitting", next(started), total)
        watchers = (
            with_every_column(callback, inputs.design),
            dashboard and dashboard.log_iteration,
            validation_watcher(dashboard, valid),
        )
        # A dashboard shows the whole way from the start.
        logged = replace(options, check_autograd=True) if dashboard else replace(options, init=init)
        estimate = estimator.fit(logged, combined(watchers), checkpoint.within("final"))
        return result_of(
            estimate, inputs, options, null_logits(dataset, estimator.problems), plan.robust
        )

    if plan.tune:
        folds = fit_folds(splits, dataset, options, alphas, watch, checkpoint)
        curve = score_curve(folds, alphas, scoring, plan.rule)
        options, at = replace(options, alpha=curve.alpha), alphas.index(curve.alpha)
        near = options.init is None and options.solver == "auto" and curve.alpha > 0
        result = fit_all(folds[0].fits[at] if near else options.init)
        result.cv = curve
    else:
        result, at = fit_all(options.init), 0
        folds = fit_folds(splits, dataset, options, alphas, watch, checkpoint)

    if plan.inference and result.why_no_errors() is None:
        result.inference_on_slopes()
    if not plan.tunes_threshold:
        result.threshold = float(plan.threshold)
    if plan.holds_out or plan.no_folds or dashboard:
        if folds:
            predictions = pooled_predictions(folds, at, result.term_means, not shares_rows)
        else:
            predictions = Predictions.of(valid or dataset, result.slopes, result.intercept)
        if plan.tunes_threshold:
            result.threshold = predictions.rankings[1].best_threshold(str(plan.threshold))
        chose = ["alpha"] * plan.tune + ["the threshold"] * plan.tunes_threshold
        about = result.threshold, source, plan.holds_out, chose
        result.metrics = quality(predictions, result.null_logits, *about) | counts
        result.metrics["fallback_folds"] = sum(fold.took_fallback[at] for fold in folds)
        if shares_rows:
            result.metrics["n_rows"] = min(predictions.count, dataset.rows.count)
        result.notices += [_SHARED] * shares_rows + _notices(result, folds)
        if dashboard:
            show_result(dashboard, result, dataset, predictions, folds)
    if dataset.rows.ranks.joined:  # from here on, one rank may be asked what the others are not
        result.release_rows()
    return result


def warn_unless_converged(result: FitResult) -> FitResult:
    if fell_short(result):
        warnings.warn(f"The fit {shortfall(result)}.", ConvergenceWarning, stacklevel=3)
    return result


def shortfall(result: FitResult) -> str:
    gap = f"a gap of {result.gap:.1e}" if math.isfinite(result.gap) else "an unknown gap"
    return f"{result.status} with {gap} left"


def fell_short(result: FitResult) -> bool:
    """Whether a solver that should have converged did not."""
    expected = result.options.runs_for_a_budget or result.status == Status.TARGET_REACHED
    return not (result.converged or expected)


def _checked_scoring(plan: Plan, inputs: Inputs) -> str:
    outcome = inputs.dataset.outcome
    scores = CLASS_SCORES if outcome.name in ("binomial", "multinomial", "ovr") else OTHER_SCORES
    if plan.threshold != 0.5 and len(outcome.classes or ()) != 2:
        raise InputError("A threshold is for a target with two classes.")
    if plan.scoring not in (None, *scores):
        raise InputError(f"Unknown scoring {plan.scoring!r}. Choose from {', '.join(scores)}.")
    return plan.scoring or scores[0]


def _validation_rows(inputs: Inputs, valid: Any) -> tuple[Dataset | None, dict[str, int]]:
    if valid is None:
        return None, {"n_skipped": 0, "n_averaged": 0}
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
    inputs: Inputs, plan: Plan, valid: Dataset | None, seed: int
) -> tuple[Iterable[tuple[Dataset, Dataset]], int, str, bool]:
    """The extra fits to make, their number, the scored rows' name, and whether folds share rows."""
    dataset = inputs.dataset
    if valid is not None:
        return [(dataset, valid)] * plan.tune, int(plan.tune), "the validation rows", False
    if not plan.holds_out:
        return [], 0, "the training rows", False
    automatic = isinstance(plan.folds, str) and plan.folds == "auto"
    folds = make_folds(
        dataset,
        DEFAULT_FOLDS if automatic or plan.folds is None else plan.folds,
        seed,
    )
    source = f"{len(folds)}-fold cross-validation"
    work = dataset.rows.stored * dataset.outcome.family.outputs
    if automatic and (dataset.rows.count >= _LARGE_ROWS or work >= _LARGE_WORK):
        folds, source = folds[:1], "one held-out fifth of the rows"
    source += " by groups" * ("groups" in dataset.given)
    shares_rows = isinstance(folds[0][0], SharedSelection)
    return (inputs.split(*fold) for fold in folds), len(folds), source, shares_rows


def _notices(result: FitResult, folds: list[Fold]) -> list[str]:
    notices = []
    unfinished = sum(not fold.converged for fold in folds)
    if unfinished and not (
        result.options.runs_for_a_budget or result.options.target_log_likelihood
    ):
        notices.append(f"In {unfinished} of {len(folds)} folds a fit did not converge.")
    if (cv := result.cv) and len(cv.alphas) > 1 and cv.best_alpha == cv.alphas[-1] > 0:
        if not np.isclose(cv.mean[-1], cv.mean[-2], rtol=1e-3):
            notices.append(
                "The best alpha is the least of the grid; a weaker penalty may do better."
            )
    return notices
