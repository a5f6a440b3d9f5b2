"""The function that solvers minimise: the weighted mean loss plus the penalty.

Its argument is `theta`, a float64 (k, d + 1) tensor of coefficients for the standardised columns,
with the intercept last. The loss is measured from that of a perfect prediction, so it is half the
mean deviance.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from torch_logreg.core.linalg import dot, largest
from torch_logreg.data.indicators import Category
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.base import Family
from torch_logreg.objective.costs import Costs
from torch_logreg.objective.passes.choice import fastest_passes
from torch_logreg.objective.passes.plain import Passes
from torch_logreg.objective.targets import TargetTotals
from torch_logreg.penalties.base import ScaledPenalty

_FLOAT32_DIGITS = 26  # of its 38 powers of ten, the rest are for adding up rows
_NEGLIGIBLE_RIDGE = 1e-7


@dataclass(frozen=True)
class Point:
    """The objective at `theta`."""

    theta: Tensor
    value: float  # loss plus penalty
    gradient: Tensor  # of the loss and the ridge, which are the smooth parts


@dataclass
class Meter:
    """Counts values of X read, by an objective and by all that are derived from it."""

    values_per_pass: float
    values_read: float = 0.0
    counts_samples: bool = True  # beside a pass over a file or a cluster, a kept sample is free

    @staticmethod
    def after_first_look(rows: Rows) -> "Meter":
        # Rows that are not resident have been surveyed as well.
        return Meter(rows.stored, rows.stored * (1 if rows.resident else 2), rows.resident)


@dataclass(frozen=True, eq=False)
class Objective:
    sums: Passes
    penalty: ScaledPenalty
    totals: TargetTotals
    reach: Tensor  # for each column of theta, the most that a change of one moves a row's logit
    meter: Meter = field(repr=False)
    category: Category | None = None  # whose indicators Newton's method eliminates
    # What was worked out from these rows and columns, and holds under another alpha.
    reusable: dict[str, Any] = field(default_factory=dict, repr=False)

    def evaluate(self, theta: Tensor, low_precision: bool = False) -> Point:
        """Value and gradient, in one pass. `low_precision` is for points far from the minimum."""
        self.count_pass()
        loss, gradient = self.sums.loss_and_gradient(theta, low_precision)
        ridge_gradient = self.ridge_gradient(theta)
        value = float(loss) / self.totals.weight - self.totals.saturated_loss
        value += dot(ridge_gradient, theta) / 2 + self.penalty.nonsmooth(theta)
        return Point(theta, value, ridge_gradient.add_(gradient, alpha=1 / self.totals.weight))

    def ridge_gradient(self, theta: Tensor) -> Tensor:
        gradient = self.penalty.l2 * theta
        return (
            gradient if self.family.outputs == 1 else gradient.addcmul_(self.anchor, theta.sum(0))
        )

    def loss(self, theta: Tensor, value: float) -> float:
        """Without the penalty, given the objective's `value` at theta."""
        return value - self.penalty(theta)

    def as_documented(self, value: float) -> float:
        """With the constants that a solver does without."""
        return value + self.totals.saturated_loss - self.totals.log_base_measure

    def rounding(self, point: Point) -> float:
        """The change in value that is too small to believe."""
        digits = 1e-12 if self.is_float64 else 1e-6
        # Large coefficients cancel in the logits.
        logits = self.unit * (1e-2 * self.unit + 1e-3 * largest(point.theta))
        return digits * (abs(point.value) + abs(self.totals.saturated_loss) + logits)

    # The same objective on part of the data

    def sample(self, size: int, seed: int = 0) -> Self:
        rows = self.rows.sample(size, seed)
        return self if rows is self.rows else self.on_rows(rows, TargetTotals.of(rows, self.family))

    def restrict(self, columns: Tensor, copy: Matrix | None = None) -> Self:
        """In some columns of theta, the intercept last. There may be a `copy` of them already."""
        features = columns[:-1]
        rows = self.rows.map_matrix(lambda X: X.select(features) if copy is None else copy)
        sums = fastest_passes(rows, self.family, self.scaling.select(features))
        penalty, reach = self.penalty.select(columns), self.reach[columns]
        return replace(self, sums=sums, penalty=penalty, reach=reach, category=None, reusable={})

    def in_float64(self) -> Self:
        if self.is_float64:
            return self
        return self.on_rows(self.rows.map_matrix(lambda X: X.in_float64()), self.totals)

    def on_rows(self, rows: Rows, totals: TargetTotals) -> Self:
        return replace(self, sums=fastest_passes(rows, self.family, self.scaling), totals=totals)

    # What it is like

    @property
    def rows(self) -> Rows:
        return self.sums.rows

    @property
    def family(self) -> Family:
        return self.sums.family

    @property
    def scaling(self) -> Scaling:
        return self.sums.scaling

    @property
    def is_float64(self) -> bool:
        return self.rows.like.dtype == torch.float64

    @cached_property
    def unit(self) -> float:
        """The size of an ordinary logit: one, or the target's spread where it has units."""
        if not self.family.has_units:
            return 1.0
        return max(self.totals.variance**0.5, 1e-8 * abs(float(self.totals.mean))) or 1.0

    @cached_property
    def outlier_columns(self) -> Tensor | None:
        """A mask of those whose curvature hangs on one row, and so can collapse; or None."""
        one_row = self.reach**2 > max(self.rows.count / 4, 25)
        found = one_row & (self.penalty.l2 < _NEGLIGIBLE_RIDGE)
        return found if found.any() else None

    @cached_property
    def is_in_float32_range(self) -> bool:
        """Whether products of the columns, weights and targets neither overflow nor vanish."""
        target = self.unit if self.family.has_units else largest(self.totals.mean) or 1.0
        weight = self.totals.weight / self.rows.count
        digits = 2 * (self.scaling.digits + abs(math.log10(target))) + abs(math.log10(weight))
        return digits < _FLOAT32_DIGITS

    @cached_property
    def anchor(self) -> Tensor:
        """The strength of a term `sum over classes of theta, squared, halved`, for each column.

        Adding one number to a column of every class changes no probability, so softmax has no
        curvature that way. Where the penalty is smooth, there is a minimum at which these sums are
        zero: the term picks it out, costs nothing there, and makes the Hessian invertible.
        """
        strength = self.family.is_shift_invariant / self.family.outputs**2
        return self.penalty.smooth_columns.double() * strength

    # What it costs

    @cached_property
    def costs(self) -> Costs:
        return Costs.of(self.sums, self.category)

    @property
    def favours_hessian(self) -> bool:
        return self.costs.favours_hessian(self.outlier_columns is not None)

    @property
    def passes(self) -> float:
        """How many times the rows have been read so far."""
        return self.meter.values_read / self.meter.values_per_pass

    def count_pass(self, times: float = 1) -> None:
        if self.meter.counts_samples or not self.rows.resident:
            self.meter.values_read += times * self.rows.stored
