"""A dataset as one or more measured, conditioned minimisation problems."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.families import Bernoulli, Categorical, Family
from torch_logreg.core.objective import largest
from torch_logreg.core.penalty import Penalty
from torch_logreg.data.convert import as_tensor
from torch_logreg.data.labels import find_class
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import (
    ColumnMoments,
    ColumnStatistics,
    Scaling,
    UnusableColumn,
    measure_columns,
)
from torch_logreg.model.dataset import Dataset
from torch_logreg.objective.column_copies import ColumnCopies, column_copies
from torch_logreg.objective.fused import fastest_passes
from torch_logreg.objective.glm import GlmObjective, Meter
from torch_logreg.objective.row_space import KeptRowSpace
from torch_logreg.objective.targets import TargetTotals

_HARMLESS_OFFSET = 3.0  # a start that is off by no more costs a step or two
_ROWS_TO_JUDGE_OFFSETS = 2000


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

    @cached_property
    def constant(self) -> Tensor:
        return self.scaling.multiplier == 0

    @cached_property
    def reach(self) -> Tensor:
        centre, columns = self.scaling.centre, self.columns
        farthest = torch.maximum(columns.high - centre, centre - columns.low)
        return torch.nn.functional.pad(farthest * self.scaling.multiplier, (0, 1), value=1.0)

    @property
    def fallback_alpha(self) -> float:
        return 1 / max(self.totals.observations, self.rows.count)

    @property
    def precise(self) -> bool:
        """Whether the default tolerance goes on until the coefficients stop moving."""
        small_copy = self.rows.like.backend == "torch" and self.rows.like.dtype == torch.float64
        return self.dtype == torch.float64 or small_copy

    def objective(self, penalty: Penalty, left_out: Tensor | None = None) -> GlmObjective:
        scaling = self.scaling if left_out is None else self.scaling.without(left_out)
        # A column that is left out has no gradient; a ridge holds it at zero.
        penalty = Penalty(penalty.l2.maximum(scaling.idle), penalty.l1)
        sums = fastest_passes(self.rows, self.family, scaling)
        copies = self.copies if left_out is None else None
        objective = GlmObjective(sums, penalty, self.totals, self.reach, self.meter, copies)
        if self.rows.like.dtype == torch.float64:
            return objective
        # Beside one wild value, float32 has no digits left for the rest of the column.
        will_do = objective.volatile is None and objective.is_in_float32_range
        return objective if will_do else objective.in_float64()

    def penalty(self, alpha: float, l1_ratio: float = 0.0, standardize: bool = True) -> Penalty:
        units = self.scaling.in_use if standardize else self.scaling.multiplier
        return Penalty.elastic_net(alpha, l1_ratio, units)

    def fallback_penalty(self, columns: Tensor) -> Penalty:
        """The ridge on the columns behind a separation."""
        # A rare flag has a tiny standard deviation, and would buy near-certainty from one row.
        span = (self.columns.high - self.columns.low) * self.scaling.multiplier
        units = torch.where(self.columns.two_valued(self.rows.like.dtype), span, 1.0)
        return Penalty.elastic_net(self.fallback_alpha, 0.0, units * columns)

    def null_start(self) -> Tensor:
        """Zero slopes, and about the intercept that gives the mean target."""
        return self._start_beside(self._typical_offset)

    def _start_beside(self, offset: Tensor) -> Tensor:
        theta = self.reach.new_zeros(self.family.outputs, len(self.reach))
        if self.scaling.has_intercept:
            theta[:, -1] = self.family.link(self.totals.mean) - offset
        return theta if len(theta) == 1 else theta - theta.mean(0)

    @cached_property
    def _typical_offset(self) -> Tensor:
        """The mean, unless that is swayed by offsets such as -1e9, which rule an outcome out."""
        mean = self.totals.mean_offset
        if largest(mean) <= _HARMLESS_OFFSET:
            return mean
        sample = self.objective(self.penalty(0.0)).sample(_ROWS_TO_JUDGE_OFFSETS)
        offsets = next(sample.rows.chunks()).offset
        assert offsets is not None
        for_counts = offsets.logsumexp(0) - math.log(len(offsets))
        choices = [mean, offsets.median(0).values, for_counts, torch.zeros_like(mean)]
        values = [sample.evaluate(self._start_beside(choice)).value for choice in choices]
        best = choices[int(torch.tensor(values).nan_to_num(torch.inf).argmin())]
        return self.rows.ranks.gather(best.cpu())[0].to(mean)  # each may round in its own way


@dataclass(frozen=True)
class Problems:
    """One problem, or one for each class against the rest. Classes with no rows are left out."""

    each: list[Problem]
    present: Tensor | None  # which classes have rows
    totals: TargetTotals
    class_weights: Tensor | None


def pose(dataset: Dataset) -> Problems:
    rows, outcome, family = dataset.rows, dataset.outcome, dataset.outcome.family
    class_weights, present = None, None
    if outcome.classes is not None and dataset.class_weight is not None:
        shares = _shares(TargetTotals.of(rows, family))
        class_weights = _class_weights(dataset.class_weight, outcome.classes, shares)
        rows = rows.map(partial(weigh_classes, class_weights))
    moments = ColumnMoments(rows)
    totals = TargetTotals.of(rows, family, moments.chunks())
    if outcome.classes is not None:
        present = _shares(totals) > 0
    elif not family.link(totals.mean).isfinite().all():
        what = "count is zero" if family.name == "poisson" else "trial has the same outcome"
        half_a_row = 0.5 / max(totals.observations, rows.count)
        intercept = family.link(totals.mean.clamp(half_a_row, 1 - half_a_row)) - totals.mean_offset
        raise NoVariation(f"Every {what}, so there is no estimate.", intercept)

    try:
        rows, columns = measure_columns(moments, totals.weight)
    except UnusableColumn as fault:
        raise fault.explained(dataset.names, dataset.source_rows) from None
    columns = columns.without_residue(rows.like.dtype)
    scaling = scaling_for(columns, rows.count, dataset.has_intercept)
    meter, copies = Meter.after_first_look(rows), column_copies(rows, scaling)
    whole = Problem(rows, family, totals, columns, scaling, meter, copies, dataset.dtype)

    def recast(change: Any, family: Family) -> Problem:
        changed = rows.map(change)
        return replace(whole, rows=changed, family=family, totals=TargetTotals.of(changed, family))

    kept = [] if present is None else present.nonzero()[:, 0].tolist()
    if len(kept) == 1:
        each = []
    elif outcome.one_vs_rest:
        each = [recast(partial(against_the_rest, k), Bernoulli()) for k in kept]
    elif present is not None and len(kept) < len(present):
        each = [recast(partial(_among, present), Categorical(len(kept)))]
    else:
        each = [whole]
    return Problems(each, present, totals, class_weights)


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


def weigh_classes(class_weights: Tensor, block: Block) -> Block:
    weight = class_weights[block.y.long()]
    return replace(block, weight=weight if block.weight is None else weight * block.weight)


def against_the_rest(k: int, block: Block) -> Block:
    offset = None if block.offset is None else block.offset[:, k, None].contiguous()
    return replace(block, y=(block.y == k).double(), offset=offset)


def _among(present: Tensor, block: Block) -> Block:
    offset = None if block.offset is None else block.offset[:, present]
    return replace(block, y=(present.cumsum(0) - 1).clamp_min(0)[block.y], offset=offset)
