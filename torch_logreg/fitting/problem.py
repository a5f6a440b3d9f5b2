"""A dataset as one or more measured, conditioned minimisation problems."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_tensor
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.indicators import Category, largest_category
from torch_logreg.data.labels import find_class
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import (
    ColumnMoments,
    ColumnStatistics,
    Scaling,
    UnusableColumn,
    measure_columns,
)
from torch_logreg.data.soft_labels import smoothed
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.fitting.null import NullModel, started
from torch_logreg.fitting.precision import exceeds_float32
from torch_logreg.fitting.row_space import KeptRowSpace
from torch_logreg.objective.objective import Meter, Objective
from torch_logreg.objective.passes.choice import fastest_passes
from torch_logreg.objective.targets import TargetTotals
from torch_logreg.penalties.base import ScaledPenalty
from torch_logreg.penalties.elastic_net import ElasticNet
from torch_logreg.solvers.lasso.column_copies import ColumnCopies, column_copies


class NoVariation(InputError):
    """The best intercept is infinite. A fold may make do with the finite `intercept`."""

    def __init__(self, message: str, intercept: Tensor | None = None) -> None:
        super().__init__(message)
        self.intercept: Any = intercept


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything about one minimisation except its penalty."""

    rows: Rows
    family: Family
    totals: TargetTotals
    columns: ColumnStatistics
    scaling: Scaling
    meter: Meter
    copies: ColumnCopies | None
    dtype: torch.dtype  # that X came in
    row_space: KeptRowSpace = field(default_factory=KeptRowSpace)
    diagnoses: dict[bytes, Any] = field(default_factory=dict)  # by the columns that were tested

    @cached_property
    def constant(self) -> Tensor:
        return self.scaling.multiplier == 0

    @cached_property
    def reach(self) -> Tensor:
        centre, columns = self.scaling.centre, self.columns
        farthest = torch.maximum(columns.high - centre, centre - columns.low)
        return torch.nn.functional.pad(farthest * self.scaling.multiplier, (0, 1), value=1.0)

    @cached_property
    def flags(self) -> Tensor:
        """A mask of the columns that hold 0 and 1, and nothing else."""
        columns = self.columns
        return columns.two_valued(self.rows.like.dtype) & (columns.low == 0) & (columns.high == 1)

    @cached_property
    def category(self) -> Category | None:
        return largest_category(self.rows) if self.family.has_plain_hessian else None

    @property
    def fallback_alpha(self) -> float:
        return 1 / self.size

    @property
    def size(self) -> float:
        """How many rows the data stands for."""
        return max(self.totals.observations, self.rows.count)

    @property
    def is_precise(self) -> bool:
        """Whether the default tolerance goes on until the coefficients stop moving."""
        small_copy = self.rows.like.backend == "torch" and self.rows.like.dtype == torch.float64
        return self.dtype == torch.float64 or small_copy

    def objective(
        self, penalty: ScaledPenalty | None = None, left_out: Tensor | None = None
    ) -> Objective:
        scaling = self.scaling if left_out is None else self.scaling.without(left_out)
        # A column that is left out has no gradient; a ridge holds it at zero.
        penalty = penalty or ScaledPenalty(scaling.idle)
        penalty = replace(penalty, l2=penalty.l2.maximum(scaling.idle))
        sums = fastest_passes(self.rows, self.family, scaling)
        reusable = self._reusable if scaling is self.scaling else {}
        category = self.category if penalty.is_smooth else None
        objective = Objective(
            sums, penalty, self.totals, self.reach, self.meter, category, reusable
        )
        is_safe = objective.is_float64 or not exceeds_float32(objective)
        return objective if is_safe else objective.in_float64()

    def among(self, columns: Tensor) -> "Problem":
        """With only some of the columns."""
        rows = self.rows.map_matrix(lambda X: X.select(columns))
        statistics = ColumnStatistics(*(values[columns] for values in vars(self.columns).values()))
        about = statistics, self.scaling.select(columns), Meter(rows.stored), None, self.dtype
        return Problem(rows, self.family, self.totals, *about)

    def penalty_units(self, standardize: bool | str | None) -> Tensor:
        """From the slopes of theta to those that a penalty acts on."""
        if standardize != "range":
            return self.scaling.multiplier if standardize is False else self.scaling.in_use
        span = (self.columns.high - self.columns.low) * self.scaling.multiplier
        return torch.where(span > 0, span, self.scaling.in_use)  # a constant may be the intercept

    def penalised_variances(self, standardize: bool | str | None) -> Tensor:
        """Of the columns in use, on the scale that a penalty sees them."""
        units = self.penalty_units(standardize)
        return units[units > 0].pow(-2)

    def fallback_penalty(self, columns: Tensor) -> ScaledPenalty:
        """The ridge on the columns behind a separation."""
        # A rare flag has a tiny standard deviation, and would buy near-certainty from one row.
        is_flag = self.columns.two_valued(self.rows.like.dtype)
        units = torch.where(is_flag, self.penalty_units("range"), 1.0)
        return ElasticNet().scaled(self.fallback_alpha, units * columns)

    @cached_property
    def _reusable(self) -> dict[str, Any]:
        return {}

    @cached_property
    def null(self) -> NullModel:
        return NullModel(self.rows, self.family, self.totals, self.scaling.has_intercept)

    def null_start(self) -> Tensor:
        """Zero slopes, and about the best intercept."""
        return pad(self.null.guess, (len(self.reach) - 1, 0))

    def log_likelihood(self, loss: float, dispersion: float | None = None) -> float:
        """Given half the mean deviance. By default a dispersion is the mean deviance, as in R."""
        totals, family = self.totals, self.family
        if not family.has_dispersion:
            return -totals.weight * (loss + totals.saturated_loss - totals.log_base_measure)
        if not (dispersion := 2 * loss if dispersion is None else dispersion) > 0:
            return math.inf
        mean = family.log_normaliser(totals.mean[None], dispersion)
        if isinstance(mean, Tensor):  # it depends on y, so every row has its own
            parts = ((b, family.log_normaliser(b.y, dispersion)) for b in self.rows.chunks())
            sums = ((b.weighted_sum(torch.as_tensor(own).expand_as(b.y)),) for b, own in parts)
            mean = float(self.rows.total(sums)[0]) / totals.weight
        return totals.weight * (mean - (loss + totals.saturated_loss) / dispersion)


@dataclass(frozen=True)
class Problems:
    """One problem, or one for each class against the rest. Classes with no rows are left out."""

    each: list[Problem]
    present: Tensor | None  # which classes have rows
    totals: TargetTotals  # without class weights or smoothing
    class_weights: Tensor | None
    together: Problem | None = (
        None  # several labels' problems as one, which is faster under a ridge
    )


def build_problems(dataset: Dataset) -> Problems:
    rows, outcome, family = dataset.rows, dataset.outcome, dataset.outcome.family
    class_weights, present, unweighted = None, None, None
    if dataset.label_smoothing or dataset.class_weight is not None:
        unweighted = TargetTotals.of(rows, family)
        if outcome.classes is not None and dataset.class_weight is not None:
            class_weights = _class_weights(
                dataset.class_weight, outcome.classes, _shares(unweighted)
            )
        rows = as_fitted(rows, family, dataset.label_smoothing, class_weights)
    moments = ColumnMoments(rows)
    totals = TargetTotals.of(rows, family, moments.chunks())
    family = started(family, rows, totals)
    if family.absorbs_intercept:
        pass  # the family sees to any absent class itself
    elif outcome.classes is not None and not dataset.has_intercept:  # which an absent class needs
        present = torch.ones_like(_shares(totals), dtype=torch.bool)
    elif outcome.is_multilabel:
        present = (totals.mean > 0) & (totals.mean < 1 - 1e-12)
    elif outcome.classes is not None:
        present = _shares(totals) > 0
    elif (null := NullModel(rows, family, totals)).is_degenerate:
        raise NoVariation(
            f"Every {family.no_variation}, so there is no estimate.", null.guess[:, 0]
        )

    try:
        rows, columns = measure_columns(moments, totals.weight)
    except UnusableColumn as fault:
        raise fault.explained(dataset.names, dataset.source_rows) from None
    columns = columns.without_residue(rows.like.dtype)
    # Centring is free where an intercept would change nothing.
    scaling = scaling_for(columns, rows.count, dataset.has_intercept or family.absorbs_intercept)
    scaling = replace(scaling, has_intercept=dataset.has_intercept)
    meter, copies = Meter.after_first_look(rows), column_copies(rows, scaling)
    whole = Problem(rows, family, totals, columns, scaling, meter, copies, dataset.dtype)

    def recast(change: Any, family: Family) -> Problem:
        changed = rows.map(change)
        totals = TargetTotals.of(changed, family)
        return replace(whole, rows=changed, family=family, totals=totals, diagnoses={})

    kept = [] if present is None else present.nonzero()[:, 0].tolist()
    joint = whole
    if present is not None and 1 < len(kept) < len(present) and not outcome.one_vs_rest:
        joint = recast(partial(_among, present), family.for_classes(len(kept)) or family)
    if len(kept) == 1 and not outcome.is_multilabel:
        each = []
    elif outcome.is_fitted_by_output:
        each = [recast(partial(against_the_rest, k), Bernoulli()) for k in kept]
    else:
        each = [joint]
    together = joint if outcome.is_multilabel and len(kept) > 1 else None
    return Problems(each, present, unweighted or totals, class_weights, together)


def scaling_for(columns: ColumnStatistics, n_rows: int, has_intercept: bool) -> Scaling:
    if has_intercept:
        return Scaling.standardising(columns, n_rows)
    return Scaling.through_the_origin(columns)


def _shares(totals: TargetTotals) -> Tensor:
    return totals.mean if len(totals.mean) > 1 else torch.cat([1 - totals.mean, totals.mean])


def _class_weights(given: Any, classes: list[Any], shares: Tensor) -> Tensor:
    if isinstance(given, str):
        if given != "balanced":
            raise InputError(f"class_weight must be 'balanced' or weights, not {given!r}.")
        return torch.where(shares > 0, 1 / (shares * (shares > 0).sum()), 1.0)
    if isinstance(given, Mapping):
        by_index = {find_class(label, classes, "class_weight"): w for label, w in given.items()}
        given = [by_index.get(at, 1.0) for at in range(len(classes))]
    weights = as_tensor(given, "class_weight").to(shares)
    if weights.shape != shares.shape:
        raise InputError(f"class_weight needs one weight for each of the {len(classes)} classes.")
    if not (weights.isfinite() & (weights > 0)).all():
        raise InputError(f"Class weights must be positive and finite, not {weights.tolist()}.")
    return weights


def as_fitted(rows: Rows, family: Family, smoothing: float, class_weights: Tensor | None) -> Rows:
    """The rows with the targets and weights that the objective has."""
    rows = rows.map(partial(smoothed, smoothing, family)) if smoothing else rows
    return rows if class_weights is None else rows.map(partial(weigh_classes, class_weights))


def weigh_classes(class_weights: Tensor, block: Block) -> Block:
    """Of a soft label, each class's share is weighted."""
    y = block.y
    if not y.is_floating_point():
        weight = class_weights[y]
    else:
        shares = (y if y.shape[1] > 1 else torch.cat([1 - y, y], 1)) * class_weights
        weight = shares.sum(1, keepdim=True)
        y = shares[:, -y.shape[1] :] / weight
    return replace(block, y=y, weight=weight if block.weight is None else weight * block.weight)


def against_the_rest(k: int, block: Block) -> Block:
    offset = None if block.offset is None else block.offset[:, k, None].contiguous()
    y = block.y[:, k, None].contiguous() if block.y.is_floating_point() else block.y == k
    return replace(block, y=y.double(), offset=offset)


def _among(present: Tensor, block: Block) -> Block:
    offset = None if block.offset is None else block.offset[:, present]
    places = (present.cumsum(0) - 1).clamp_min(0)
    y = block.y[:, present] if block.y.is_floating_point() else places[block.y]
    return replace(block, y=y, offset=offset)
