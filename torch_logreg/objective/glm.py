"""The objective: weighted mean loss plus penalty, in standardised coordinates.

The loss is measured from that of a perfect prediction, so it is half the mean deviance.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from torch_logreg.core.families import Family, Gaussian
from torch_logreg.core.objective import Costs, LinearMap, Point, dot, largest
from torch_logreg.core.penalty import Penalty
from torch_logreg.core.runtime import require_memory
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.objective import autograd
from torch_logreg.objective.column_copies import ColumnCopies
from torch_logreg.objective.fused import fastest_passes
from torch_logreg.objective.passes import CurvatureRule, Passes
from torch_logreg.objective.preconditioner import diagonal_preconditioner, kronecker_preconditioner
from torch_logreg.objective.targets import TargetTotals
from torch_logreg.objective.working_set import WorkingSet, working_set

# A sparse multiply-add costs about this many dense ones.
_SPARSE_COST = 16
_MOST_PRECONDITIONED_COLUMNS = 8200
_AUTOGRAD_CHECK_VALUES = 2**20
_FLOAT32_DIGITS = 26  # of its 38 powers of ten, the rest are for adding up rows


@dataclass
class Meter:
    """Counts values of X read, by an objective and by all that are derived from it."""

    values_per_pass: float
    values_read: float
    counts_samples: bool  # beside a pass over a file or a cluster, a kept sample is free

    @staticmethod
    def after_first_look(rows: Rows) -> "Meter":
        # Rows that are not resident have been surveyed as well.
        return Meter(rows.stored, rows.stored * (1 if rows.resident else 2), rows.resident)


@dataclass(frozen=True, eq=False)
class GlmObjective:
    """Implements `core.objective.Objective`, whose docstrings apply."""

    sums: Passes
    penalty: Penalty
    totals: TargetTotals
    reach: Tensor
    meter: Meter = field(repr=False)
    copies: ColumnCopies | None = field(default=None, repr=False)

    @property
    def rows(self) -> Rows:
        return self.sums.rows

    @property
    def family(self) -> Family:
        return self.sums.family

    @property
    def scaling(self) -> Scaling:
        return self.sums.scaling

    @cached_property
    def unit(self) -> float:
        if not self.family.has_dispersion:
            return 1.0
        return max(self.totals.variance**0.5, 1e-8 * abs(float(self.totals.mean))) or 1.0

    @property
    def is_quadratic(self) -> bool:
        return type(self.family) is Gaussian

    @cached_property
    def volatile(self) -> Tensor | None:
        one_row = self.reach**2 > max(self.rows.count / 4, 25)
        found = one_row & (self.penalty.l2 < 1e-7)
        return found if found.any() else None

    @cached_property
    def is_in_float32_range(self) -> bool:
        """Whether products of the columns, weights and targets neither overflow nor vanish."""
        target = self.unit if self.family.has_dispersion else largest(self.totals.mean) or 1.0
        weight = self.totals.weight / self.rows.count
        digits = 2 * (self.scaling.digits + abs(math.log10(target))) + abs(math.log10(weight))
        return digits < _FLOAT32_DIGITS

    @property
    def inverse_ridge(self) -> Tensor | None:
        if self._preconditioner_rows or not self.penalty.shrinks_every_slope():
            return None
        return torch.nn.functional.pad(1 / self.penalty.l2[:-1], (0, 1))

    @property
    def has_rough_pass(self) -> bool:
        return self.sums.has_rough_pass

    @property
    def passes(self) -> float:
        return self.meter.values_read / self.meter.values_per_pass

    @cached_property
    def costs(self) -> Costs:
        X, n, k = self.rows.like, self.rows.count, self.family.outputs
        size = k * (X.shape[1] + 1)
        per_row = X.stored / len(X) + 1
        cost = _SPARSE_COST if X.sparse else 1
        compiled_gram = self.sums.has_sparse_hessian
        hessian = n * (cost * (k * per_row) ** 2 / 2 if compiled_gram else size**2)
        width, rows = X.shape[1] + 1, min(self._preconditioner_rows, n)
        preconditioner = (rows + width) * width**2 if rows else n * k * per_row * cost
        work = 2 * n * k * per_row * cost, hessian + size**3 / 3, preconditioner
        return Costs(n, *work, self.rows.kept_rows, self.rows.ranks.joined, compiled_gram)

    def evaluate(self, theta: Tensor, rough: bool = False) -> Point:
        self.count_pass()
        loss, gradient = self.sums.loss_and_gradient(theta, rough)
        ridge_gradient = self.penalty.l2 * theta
        if self.family.outputs > 1:
            ridge_gradient += self._anchor * theta.sum(0)
        value = float(loss) / self.totals.weight + dot(ridge_gradient, theta) / 2
        if self.penalty.l1 is not None:
            value += float(self.penalty.lasso(theta))
        gradient = ridge_gradient.add_(gradient, alpha=1 / self.totals.weight)
        return Point(theta, value - self.totals.least_loss, gradient)

    def rounding(self, point: Point) -> float:
        digits = 1e-12 if self.rows.like.dtype == torch.float64 else 1e-6
        # Large coefficients cancel in the logits.
        logits = self.unit * (1e-2 * self.unit + 1e-3 * largest(point.theta))
        return digits * (abs(point.value) + abs(self.totals.least_loss) + logits)

    def hessian(
        self, theta: Tensor, rule: CurvatureRule | None = None, *, rough: bool = False
    ) -> Tensor:
        self._require_hessian_memory(theta)
        self.count_pass()
        rough = rough and self.is_in_float32_range
        return self._with_penalty(self.sums.hessian(theta, rule, rough) / self.totals.weight)

    def partial_hessian(self, theta: Tensor, among: Tensor, *, rough: bool = False) -> Tensor:
        if among.all():
            return (self if rough else self.in_float64()).hessian(theta, rough=rough)
        self.count_pass()
        columns, rough = among.nonzero()[:, 1], rough and self.is_in_float32_range
        hessian = self.sums.partial_hessian(theta, among, rough) / self.totals.weight
        hessian.diagonal().add_(self.penalty.l2[columns])
        return hessian.addcmul_(columns[:, None] == columns, self._anchor[columns])

    def autograd_hessian(self, theta: Tensor) -> Tensor:
        self._require_hessian_memory(theta)
        self.count_pass(theta.numel())
        total = autograd.hessian(self.rows, self.family, self.scaling, theta)
        return self._with_penalty(total / self.totals.weight)

    def hessian_product(self, theta: Tensor) -> LinearMap:
        summed = self.sums.hessian_product(theta, self.penalty.l2 * self.totals.weight)

        def product(vector: Tensor) -> Tensor:
            self.count_pass()
            result = torch.addcmul(summed(vector) / self.totals.weight, self.penalty.l2, vector)
            return result if len(vector) == 1 else result + self._anchor * vector.sum(0)

        return product

    def hessian_diagonal(self, theta: Tensor) -> Tensor:
        self.count_pass()
        diagonal = self.sums.hessian_diagonal(theta) / self.totals.weight
        return (diagonal + self.penalty.l2).clamp_min(1e-30)

    def preconditioner(self, theta: Tensor) -> LinearMap:
        inverse, k = self._preconditioner_without_anchor(theta), len(theta)
        if k == 1:
            return inverse

        def apply(vector: Tensor) -> Tensor:
            # The mean over classes is apart: the loss has no curvature there, and the anchor has.
            mean = vector.mean(0)
            result = inverse(vector - mean)
            return result.add_(mean / (1 / k + self.penalty.l2) - result.mean(0))

        return apply

    def _preconditioner_without_anchor(self, theta: Tensor) -> LinearMap:
        if not self._preconditioner_rows:
            return diagonal_preconditioner(self.hessian_diagonal(theta))
        sample = self.sample(self._preconditioner_rows)
        sample.count_pass()
        damping = 0.0 if sample.rows is self.rows else 1 / sample.rows.count
        return kronecker_preconditioner(
            sample.sums,
            theta,
            sample.totals.weight,
            self.penalty.l2,
            damping,
            self.is_in_float32_range,
        )

    def with_more_ridge(self, l2: Tensor) -> Self:
        return replace(self, penalty=replace(self.penalty, l2=self.penalty.l2 + l2))

    def autograd_difference(self, theta: Tensor) -> float:
        sample = self._autograd_check_sample
        analytic = sample.sums.loss_and_gradient(theta)[1]
        automatic = autograd.gradient(sample.rows, self.family, self.scaling, theta)
        return largest(analytic - automatic) / sample.totals.weight

    def sample(self, size: int, seed: int = 0) -> Self:
        rows = self.rows.sample(size, seed)
        return self if rows is self.rows else self.on(rows, TargetTotals.of(rows, self.family))

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Self]:
        # Dividing by a batch's expected weight, not its own, keeps its gradient unbiased.
        size = min(size, self.rows.count)
        totals = replace(self.totals, weight=self.totals.weight * size / self.rows.count)
        return (self.on(batch, totals) for batch in self.rows.batches(size, generator))

    def working_set(self, columns: Tensor) -> WorkingSet:
        return working_set(self, columns)

    def restrict(self, columns: Tensor, copy: Matrix | None = None) -> Self:
        """In some columns of theta, the intercept last. There may be a `copy` of them already."""
        features = columns[:-1]
        rows = self.rows.map_matrix(lambda X: X.select(features) if copy is None else copy)
        sums = fastest_passes(rows, self.family, self.scaling.select(features))
        penalty, reach = self.penalty.select(columns), self.reach[columns]
        return replace(self, sums=sums, penalty=penalty, reach=reach, copies=None)

    def on(self, rows: Rows, totals: TargetTotals) -> Self:
        """The same objective on other rows with the same columns."""
        sums = fastest_passes(rows, self.family, self.scaling)
        return replace(self, sums=sums, totals=totals, copies=None)

    def in_float64(self) -> Self:
        if self.rows.like.dtype == torch.float64:
            return self
        return self.on(self.rows.map_matrix(lambda X: X.in_float64()), self.totals)

    def count_pass(self, times: float = 1) -> None:
        if self.meter.counts_samples or not self.rows.resident:
            self.meter.values_read += times * self.rows.stored

    @property
    def _preconditioner_rows(self) -> int:
        """How many rows the columns' covariance is taken from; none, where it is not worth it."""
        width = len(self.reach)
        if self.rows.like.sparse or width > min(_MOST_PRECONDITIONED_COLUMNS, 2 * self.rows.count):
            return 0
        return max(20 * width, 50 * self.family.outputs)

    @cached_property
    def _autograd_check_sample(self) -> Self:
        return self.sample(max(_AUTOGRAD_CHECK_VALUES // len(self.reach), 8))

    @cached_property
    def _anchor(self) -> Tensor:
        """The strength of a term `sum over classes of theta, squared, halved`, for each column.

        Adding one number to a column of every class changes no probability, so softmax has no
        curvature that way. Except under L1, there is a minimum at which these sums are zero: the
        term picks it out, costs nothing there, and makes the Hessian invertible.
        """
        k, l1 = self.family.outputs, self.penalty.l1
        smooth = torch.ones_like(self.reach) if l1 is None else (l1 == 0).double()
        return smooth * (0.0 if k == 1 else 1 / k**2)

    def _with_penalty(self, hessian: Tensor) -> Tensor:
        k, width = self.family.outputs, len(self.reach)
        hessian = hessian.contiguous()
        if k == 1:
            hessian.diagonal().add_(self.penalty.l2)
        else:
            hessian.diagonal().view(k, width).add_(self.penalty.l2)
            hessian.view(k, width, k, width).diagonal(dim1=1, dim2=3).add_(self._anchor)
        return hessian

    def _require_hessian_memory(self, theta: Tensor) -> None:
        size = theta.numel()
        way_out = "Solvers auto and lbfgs never form it."
        what = f"Working with the {size:,} x {size:,} Hessian"
        require_memory(4 * 8.0 * size**2, theta.device, what, way_out)
