"""Choosing a ridge's alpha in little more time than one fit takes.

One fold is fitted loosely along a ladder of alphas, each from the last, until its held-out loss
turns. A parabola through the three lowest points gives alpha. More folds are added only while the
held-out rows are too few to be sure of it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torch_logreg.data.dataset import Dataset
from torch_logreg.data.outcome import Outcome
from torch_logreg.fitting.estimator import Estimate, Estimator
from torch_logreg.fitting.null import null_logits
from torch_logreg.fitting.problem import NoVariation
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.selection.predictions import Piece, Predictions

MANY_COLUMNS = 100
_ROWS_PER_COEFFICIENT = 30  # with fewer, maximum likelihood overfits

_RUNG = 4.0  # the factor between neighbouring alphas
_STRONGEST, _USUAL, _WEAKEST = -7, 2, 16  # rungs
_LOOK_AHEAD, _ROWS_FOR_A_WEAK_RIDGE = 7, 2
_LITTLE_EXPLAINED = 0.65  # a loss above this share of the null model's
_MIN_DISTINCT_ROWS, _DISTINCT_SHARE = 20, 0.95
_TOLERANCE = 3e-3
# A weaker ridge has to gain so much log-likelihood on the held-out rows, or a class that they
# happen to separate would draw alpha down for ever.
_PRICE_OF_A_RUNG = 0.25
# It also has to gain up to this share of the loss, once the fit has grown confident. New rows are
# seldom quite like the held-out ones, and overconfidence then costs more than caution does.
_PRICE_OF_CONFIDENCE = 0.04
_NEGLIGIBLE = 1e-3  # a share of the loss, as is the next
_AFFORDABLE_REGRET = 0.015
_MAX_KEPT_VALUES = 2**27  # in the folds' copies of X


def is_wide(estimator: Estimator) -> bool:
    """Whether there are many columns, not counting indicators, and few rows to a coefficient."""
    dataset = estimator.dataset
    if dataset.rows.like.shape[1] < MANY_COLUMNS or not estimator.problems.each:
        return False
    problem = estimator.problems.each[0]
    columns, width = problem.columns, len(problem.constant)
    ends_at_0_or_1 = [(end == 0) | (end == 1) for end in (columns.low, columns.high)]
    is_indicator = columns.two_valued(problem.rows.like.dtype) & torch.stack(ends_at_0_or_1).all(0)
    counted = width if dataset.came_sparse else width - int(is_indicator.sum())
    return counted >= MANY_COLUMNS and _rows_per_coefficient(dataset) < _ROWS_PER_COEFFICIENT


def _rows_per_coefficient(dataset: Dataset) -> float:
    """Weights do not count: copies of a row tell nothing more about how the columns act."""
    return dataset.rows.count / (dataset.rows.like.shape[1] * dataset.outcome.family.outputs or 1)


def with_copies_grouped(dataset: Dataset) -> Dataset:
    """Oversampling repeats rows, and a copy that is held out would reward memorising."""
    if not dataset.rows.resident or dataset.has_groups or "trials" in dataset.given:
        return dataset
    hashes = dataset.rows.like.row_hashes()
    if not _MIN_DISTINCT_ROWS <= len(hashes.unique()) < _DISTINCT_SHARE * len(hashes):
        return dataset
    rows = dataset.rows.map(lambda block: replace(block, group=(hashes >> 11).double()[:, None]))
    return replace(dataset, rows=rows, given=[*dataset.given, "groups"])


def may_dip_twice(dataset: Dataset) -> bool:
    """Whether the held-out loss can turn, and then fall lower under a far weaker penalty.

    It does where the signal lies in a direction that the ridge holds hard: a column with a long
    tail, or the difference of two that are alike. With few rows, so weak a ridge only overfits.
    """
    return _rows_per_coefficient(dataset) >= _ROWS_FOR_A_WEAK_RIDGE


@dataclass(frozen=True)
class Ridge:
    alpha: float
    near: tuple[Tensor, Tensor] | None = None  # coefficients to start from
    is_a_guess: bool = False  # since no held-out row could judge it


def choose_ridge(
    whole: Estimator,
    splits: Iterable[tuple[Dataset, Dataset]],
    settings: FitSettings,
    announce: Callable[[], None],
) -> Ridge:
    if not whole.problems.each:
        return Ridge(1.0)
    problem = whole.problems.each[0]
    # Read as a prior, the ridge at rung 0 gives the logits a variance of one.
    strength = float(problem.penalised_variances(settings.standardize).sum()) or 1.0
    budget = settings.max_iter if settings.solver == "auto" else None
    loose = FitSettings(standardize=settings.standardize, tol=_TOLERANCE, max_iter=budget)
    loose = replace(
        loose, alpha=1.0, penalty_factor=settings.penalty_factor, bounds=settings.bounds
    )

    folds: list[_Fold] = []
    best = 0
    for fitted, held_out in splits:
        try:
            estimator = Estimator(fitted)
        except NoVariation:
            continue
        fold = _Fold(estimator, held_out, loose, strength, announce)
        if estimator.problems.each and fold.sums({0: 1.0})[0]:
            folds.append(fold)
            best = _lowest_rung(folds, best)
            if len(folds) == 1 and may_dip_twice(fitted):
                best = _better_of_two_dips(folds, best)
            if _is_sure(folds, best) or len(folds) * fitted.rows.stored > _MAX_KEPT_VALUES:
                break
    if not folds:
        return Ridge(strength / _RUNG**_USUAL / problem.size, is_a_guess=True)

    above, at, below = (_rise(folds, best, change) for change in (-1, 0, 1))
    bend = above - 2 * at + below
    rung = best + (min(max((above - below) / (2 * bend), -0.5), 0.5) if bend > 0 else 0.0)
    return Ridge(strength / _RUNG**rung / problem.size, folds[0].coefficients(rung))


class _Fold:
    """Fits a rung when its loss is first asked for."""

    def __init__(
        self,
        estimator: Estimator,
        held_out: Dataset,
        settings: FitSettings,
        strength: float,
        announce: Callable[[], None],
    ) -> None:
        self.estimator, self.held_out, self.settings = estimator, held_out, settings
        self.strength, self.announce = strength, announce
        self._fits: dict[int, tuple[Tensor, Tensor]] = {}
        self._losses: dict[int, list[Tensor]] = {}  # of each held-out row, piece by piece
        self._weights: list[Tensor] = []

    def sums(self, combination: dict[int, float]) -> Tensor:
        """The held-out rows' number and weight; weighted sums of a combination of their losses,
        and of its square."""
        parts = [torch.zeros(4, dtype=torch.float64, device="cpu")]
        for losses, weight in zip(zip(*map(self._losses_at, combination)), self._weights):
            value = sum(share * own for share, own in zip(combination.values(), losses))
            terms = weight > 0, weight, weight * value, weight * value**2
            parts.append(torch.stack([term.sum(dtype=torch.float64) for term in terms]))
        return self.held_out.rows.ranks.merge(parts, torch.add)

    def loss_without_features(self) -> float:
        null = null_logits(self.estimator.dataset, self.estimator.problems.totals)
        own = null[len(self._fits[0][1]) :]
        constant = Predictions.of(self.held_out, *self._fits[0], own).without_features(null)
        return constant.mean(constant.losses)

    def coefficients(self, rung: float) -> tuple[Tensor, Tensor]:
        low, high = self._fits[math.floor(rung)], self._fits[math.ceil(rung)]
        return low[0].lerp(high[0], rung % 1), low[1].lerp(high[1], rung % 1)

    def _losses_at(self, rung: int) -> list[Tensor]:
        if rung not in self._losses:
            self.announce()
            # The prior stays the same, so fewer rows mean a larger alpha.
            alpha = self.strength / _RUNG**rung / self.estimator.problems.each[0].size
            estimate = self.estimator.fit(replace(self.settings, alpha=alpha))
            self._fits[rung] = estimate.coef, estimate.intercept
            predictions = Predictions.of(self.held_out, *self._fits[rung], estimate.own)
            self._losses[rung] = [predictions.losses(piece) for piece in predictions.pieces()]
            weights = (_weight(p, predictions.outcome, estimate) for p in predictions.pieces())
            self._weights = self._weights or list(weights)
        return self._losses[rung]


def _weight(piece: Piece, outcome: Outcome, estimate: Estimate) -> Tensor:
    """As in the objective. A class that the fold never saw says nothing about alpha."""
    weight, y = piece.weight, outcome.likeliest(piece.y)[:, None]
    if outcome.classes is None or outcome.is_multilabel:
        return weight
    if estimate.class_weights is not None:
        weight = weight * estimate.class_weights.cpu()[y]
    return weight * ~torch.isin(y, y.new_tensor(estimate.absent))


def _mean(folds: list[_Fold], combination: dict[int, float]) -> tuple[float, float, float]:
    """Of a combination of the held-out losses; its variance; and the number of rows."""
    count, weight, total, squares = torch.stack([f.sums(combination) for f in folds]).sum(0)
    mean = (total / weight).nan_to_num(0.0, math.inf)
    return float(mean), float(squares / weight - mean**2), max(float(count), float(weight), 1.0)


def _rise(folds: list[_Fold], rung: int, change: int) -> float:
    """In the held-out loss from one rung to a neighbour, with the price of a weaker ridge."""
    loss, _, count = _mean(folds, {rung: 1.0})
    family = folds[0].held_out.outcome.family
    unit = loss if family.has_dispersion else 1.0
    first, now = (_mean(folds[:1], {at: 1.0})[0] for at in (0, rung))
    confidence = 1 - now / first if rung > 0 and first > now and family.takes_labels else 0.0
    price = _PRICE_OF_A_RUNG * unit / count + _PRICE_OF_CONFIDENCE * confidence * loss
    return _mean(folds, {rung + change: 1.0})[0] - loss + change * price


def _lowest_rung(folds: list[_Fold], rung: int) -> int:
    for way in 1, -1:
        first = rung
        while _STRONGEST < rung + way < _WEAKEST:
            if not _rise(folds, rung, way) < -_NEGLIGIBLE * abs(_mean(folds, {rung: 1.0})[0]):
                break
            rung += way
        if rung != first:
            break
    return rung


def _better_of_two_dips(folds: list[_Fold], rung: int) -> int:
    if _mean(folds, {rung: 1.0})[0] < _LITTLE_EXPLAINED * folds[0].loss_without_features():
        return rung
    far = min(max(rung, 0) + _LOOK_AHEAD, _WEAKEST - 1)
    change, variance, count = _mean(folds, {far: 1.0, rung: -1.0} if far != rung else {rung: 0.0})
    is_better = change < -((variance / count) ** 0.5) - _NEGLIGIBLE * _mean(folds, {rung: 1.0})[0]
    return _lowest_rung(folds, far) if is_better else rung


def _is_sure(folds: list[_Fold], rung: int) -> bool:
    """A slope that is off by e moves a parabola's minimum, and loses e**2 / (2 * bend)."""
    _, variance, count = _mean(folds, {rung + 1: 0.5, rung - 1: -0.5})
    bend = _mean(folds, {rung - 1: 1.0, rung: -2.0, rung + 1: 1.0})[0]
    loss = _mean(folds, {rung: 1.0})[0]
    return variance / count < 2 * max(bend, _NEGLIGIBLE * loss) * _AFFORDABLE_REGRET * loss
