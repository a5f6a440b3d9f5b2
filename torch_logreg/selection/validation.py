"""Fitting on some rows and scoring on others, for one alpha or a grid of them."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.digest import Digest
from torch_logreg.fitting.checkpoint import Checkpoint
from torch_logreg.fitting.estimator import Callback, Estimator
from torch_logreg.fitting.problem import NoVariation
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.selection.metrics import LOSSES, loss_std_error, score
from torch_logreg.selection.predictions import Predictions
from torch_logreg.selection.ridge import may_dip_twice
from torch_logreg.solvers.driver import Status

# Scores need far less precision than coefficients do. Small folds get the default all the same.
_FOLD_TOLERANCE = 1e-6
_SMALL_FOLD = 100_000
# A grid of our own is coarser than this, and ends once the loss is so far past its minimum.
_GRID_TOLERANCE = 1e-4
_ALPHAS_PAST_THE_MINIMUM, _CLEAR_RISE = 2, 1.05
_HARMLESS_SHIFT = 0.1  # of the logits' spread


@dataclass(frozen=True)
class Fold:
    held_out: Dataset
    fits: list[tuple[Tensor, Tensor]]  # coefficients and intercepts, one pair for each alpha
    took_fallback: list[bool]
    converged: bool
    own: list[Tensor]  # any parameters of the family's, likewise

    def predictions(self, at: int) -> Predictions:
        return Predictions.of(self.held_out, *self.fits[at], self.own[at])


@dataclass(frozen=True)
class CrossValidation:
    """The curve behind a chosen alpha. Alphas run from largest to smallest."""

    alphas: list[float]
    scoring: str
    fold_scores: np.ndarray  # (folds, alphas)
    mean: np.ndarray  # weighted by the folds' held-out weight
    std_error: np.ndarray
    best_alpha: float
    one_se_alpha: float  # the largest whose score is within one standard error of the best
    rule: str

    @property
    def alpha(self) -> float:
        return self.one_se_alpha if self.rule == "1se" else self.best_alpha


def fit_folds(
    splits: Iterable[tuple[Dataset, Dataset]],
    whole: Dataset,
    settings: FitSettings,
    alphas: Sequence[float | None],
    watch: Callable[[int, Dataset], Callback | None],
    checkpoint: Checkpoint,
    is_a_search: bool = False,
    show: Callable[[int, int, float], None] | None = None,
) -> list[Fold]:
    """`watch(fold, held_out)` is called as each fit starts, and may return a callback for it.
    `show(fold, at, loss)` is given each held-out loss as soon as it is known.

    A search for the least loss does without the weakest penalties, which are the slowest, once the
    first fold's loss has turned. Small folds are always fitted in full.
    """
    folds: list[Fold] = []
    for fitted, held_out in splits:
        number = len(folds)
        name = f"fold {number}"
        if checkpoint.changed is not None and held_out.rows.resident:
            # A splitter without a seed holds out other rows when the run is resumed.
            name += f" without {Digest.of(next(held_out.rows.chunks())).content:x}"
        checkpoints = [checkpoint.within(f"{name} at {at}") for at in range(len(alphas))]
        own, watch_one = _for_a_fold(settings, fitted, whole), partial(watch, number, held_out)
        is_quick = is_a_search and settings.tol is None and own.tol is not None
        own = replace(own, tol=_GRID_TOLERANCE) if is_quick else own
        may_stop = is_quick and not folds and not may_dip_twice(fitted)
        show_one = show and partial(show, number)
        folds.append(
            _fit_along(fitted, held_out, own, alphas, watch_one, checkpoints, may_stop, show_one)
        )
        alphas = alphas[: len(folds[0].fits)]
        del fitted  # before the next fold's rows are copied
    return folds


def _for_a_fold(settings: FitSettings, fitted: Dataset, whole: Dataset) -> FitSettings:
    if settings.tol is None and fitted.rows.stored * whole.outcome.family.outputs > _SMALL_FOLD:
        settings = replace(settings, tol=_FOLD_TOLERANCE)
    if settings.target_log_likelihood is not None:
        share = fitted.rows.count / whole.rows.count
        settings = replace(settings, target_log_likelihood=share * settings.target_log_likelihood)
    return settings


def _fit_along(
    fitted: Dataset,
    held_out: Dataset,
    settings: FitSettings,
    alphas: Sequence[float | None],
    watch: Callable[[], Callback | None],
    checkpoints: list[Checkpoint],
    may_stop: bool,
    show: Callable[[int, float], None] | None,
) -> Fold:
    X = fitted.rows.like
    try:
        estimator = Estimator(fitted)
    except NoVariation as flat:
        constant = flat.intercept.new_zeros(1, X.shape[1]), flat.intercept
        own, count = fitted.outcome.family.own_values(flat.intercept), len(alphas)
        return Fold(held_out, [constant] * count, [True] * count, True, [own] * count)

    fits: list[tuple[Tensor, Tensor]] = []
    took_fallback, converged, losses, owns = [], True, [], []
    for alpha, saved in zip(alphas, checkpoints):
        # A fold may be separated where the whole is not. It then takes the fallback.
        if alpha == 0 and not settings.runs_for_a_budget:
            settings = settings.unpenalised()
        else:
            settings = replace(settings, alpha=alpha)
        callback = watch()
        if not (fit := saved.read()):
            resumed = fits and alpha and not estimator.is_warm
            estimate = estimator.fit(
                replace(settings, init=fits[-1]) if resumed else settings, callback, saved
            )
            fell_back = any(part.alpha > 0 and not alpha for part in estimate.parts)
            finished = all(part.solution.status is Status.CONVERGED for part in estimate.parts)
            flags = torch.tensor([fell_back, finished])
            fit = {"coef": estimate.coef, "intercept": estimate.intercept, "flags": flags}
            fit |= {"own": estimate.own} if len(estimate.own) else {}
            saved.write(**fit)
        fits.append((fit["coef"].to(X.device), fit["intercept"].to(X.device)))
        owns.append(fit.get("own", fit["intercept"][:0]))
        took_fallback.append(bool(fit["flags"][0]))
        converged &= bool(fit["flags"][1])
        if may_stop or show:
            predictions = Predictions.of(held_out, *fits[-1], owns[-1])
            losses.append(predictions.mean(predictions.losses))
            if show:
                show(len(losses) - 1, losses[-1])
            if may_stop and _has_turned(losses):
                break
    return Fold(held_out, fits, took_fallback, converged, owns)


def _has_turned(losses: list[float]) -> bool:
    past = len(losses) - 1 - int(np.argmin(losses))
    return past >= _ALPHAS_PAST_THE_MINIMUM and losses[-1] > _CLEAR_RISE * min(losses)


def pooled_predictions(
    folds: list[Fold], at: int, term_means: Tensor, may_pool: bool
) -> Predictions:
    """Every fold's held-out predictions together.

    A fold that holds out more positives has fewer to learn from, and scores all its rows lower.
    Where such differences are a fair part of the logits' spread, as when single rows are left
    out, they would decide the ranking. The folds are then ranked from a common level, as they
    always are unless they `may_pool`: shared counts are drawn without regard to class.
    """
    parts = [fold.predictions(at) for fold in folds]
    pooled = Predictions.pooled(parts)
    if len(folds) == 1 or not pooled.has_classes or pooled.outcome.family.absorbs_intercept:
        return pooled
    levels = torch.stack([coef @ term_means + bias for coef, bias in (f.fits[at] for f in folds)])
    centre, shifts = levels.mean(0).cpu(), (levels - levels.mean(0)).cpu()
    spread = pooled.mean(lambda piece: (piece.logits - centre).square().mean(1, keepdim=True))
    if may_pool and shifts.square().mean() <= _HARMLESS_SHIFT**2 * spread:
        return pooled

    def levelled(part: Predictions, shift: Tensor) -> Predictions:
        # Rounded, so that folds without slopes tie.
        return part.with_logits(lambda piece: (piece.logits - shift).round(decimals=9))

    return replace(pooled, for_ranking=Predictions.pooled([*map(levelled, parts, shifts)]))


def score_curve(folds: list[Fold], alphas: list[float], scoring: str, rule: str) -> CrossValidation:
    scores = np.array(
        [[score(f.predictions(at), scoring) for at in range(len(alphas))] for f in folds]
    )
    weights = np.array([fold.predictions(0).weight for fold in folds])
    scored = ~np.isnan(scores).any(1)  # a fold with one class has no ROC curve
    if not scored.any():
        raise InputError(f"No held-out fold has both classes, so {scoring} cannot choose alpha.")
    mean = np.average(scores[scored], 0, weights[scored])
    with np.errstate(invalid="ignore"):
        variance = np.average((scores[scored] - mean) ** 2, 0, weights[scored])
    error = (
        np.sqrt(variance / (scored.sum() - 1)) if scored.sum() > 1 else np.full_like(mean, math.nan)
    )

    cost = mean if scoring in LOSSES else -mean
    best = int(cost.argmin())
    if len(folds) == 1 and scoring in ("log_loss", "deviance"):
        error = np.array([loss_std_error(folds[0].predictions(at)) for at in range(len(alphas))])
    within = int((cost <= cost[best] + np.nan_to_num(error[best])).argmax())
    return CrossValidation(alphas, scoring, scores, mean, error, alphas[best], alphas[within], rule)
