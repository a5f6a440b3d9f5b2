"""The Hessian of the objective's smooth part at one point, in each form that a solver wants."""

from dataclasses import replace
from functools import cached_property, partial
from importlib import import_module

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, Symmetric
from torch_logreg.core.runtime import require_memory
from torch_logreg.objective import autograd
from torch_logreg.objective.gram import arrow_gram
from torch_logreg.objective.objective import Objective
from torch_logreg.objective.passes.partial_hessian import partial_softmax_hessian
from torch_logreg.objective.passes.plain import CurvatureRule
from torch_logreg.objective.passes.sparse_softmax import SparseSoftmaxPasses
from torch_logreg.objective.preconditioner import approximate_inverse


class Hessian:
    """Nothing is computed until it is asked for. `damping` is a further ridge for each column."""

    def __init__(self, objective: Objective, theta: Tensor, damping: Tensor | None = None) -> None:
        self.objective, self.theta, self._weight = objective, theta, objective.totals.weight
        self._l2 = objective.penalty.l2 if damping is None else objective.penalty.l2 + damping

    @staticmethod
    def for_products(objective: Objective, theta: Tensor, damping: Tensor | None) -> "Hessian":
        """The fastest for conjugate gradients, whose vectors have to be a `working_copy`."""
        if not objective.sums.is_wide_softmax:
            return Hessian(objective, theta, damping)
        return import_module("torch_logreg.objective.wide_hessian").WideSoftmaxHessian(
            objective, theta, damping
        )

    def working_copy(self, vector: Tensor) -> Tensor:
        return vector

    def dense(self, low_precision: bool = False, rule: CurvatureRule | None = None) -> Tensor:
        """The matrix, for theta flattened. `rule` puts other row weights in the place of W."""
        self._require_memory()
        self.objective.count_pass()
        low_precision = low_precision and self.objective.is_in_float32_range
        return self._with_ridge(self.objective.sums.hessian(self.theta, rule, low_precision))

    def formed(self, low_precision: bool = False, rule: CurvatureRule | None = None) -> Symmetric:
        """The same matrix, in the form that is fastest to solve with."""
        objective, sums = self.objective, self.objective.sums
        if (category := objective.category) is None:
            return self.dense(low_precision, rule)
        k, others = len(self.theta), len(category.others)
        self._require_memory(
            k * k * (self.theta.shape[1] * others + objective.rows.count * (k > 1))
        )
        objective.count_pass()
        rule = rule or sums.curvature
        blocks = ((block.X, rule(block, z)) for block, z in sums.logits(self.theta))
        summed = arrow_gram(objective.rows, objective.scaling, blocks, category)
        own, run = summed.blocks / self._weight, category.run
        own.diagonal(dim1=1, dim2=2).add_(self._l2[run, None])
        if k > 1:
            own += objective.anchor[run, None, None]
        rest = self._with_ridge(summed.rest, category.others)
        return replace(summed, blocks=own, cross=summed.cross.div_(self._weight), rest=rest)

    def by_autograd(self) -> Tensor:
        """The same matrix, with no formula for it."""
        self._require_memory()
        objective, theta = self.objective, self.theta
        objective.count_pass(theta.numel())
        objective.sums.logits(theta)  # which sets a family's own parameters
        total = autograd.hessian(objective.rows, objective.family, objective.scaling, theta)
        return self._with_ridge(total - objective.sums.profiled_out(theta))

    def part(self, among: Tensor, low_precision: bool = False) -> Tensor:
        """Its rows and columns for the coefficients of a mask; in float64, unless asked."""
        objective, sums = self.objective, self.objective.sums
        if (is_whole := among.all()) or objective.family.kernel != "softmax":
            precise = self if low_precision else Hessian(objective.in_float64(), self.theta)
            matrix = precise.dense(low_precision)
            return matrix if is_whole else matrix[among.ravel()][:, among.ravel()]
        objective.count_pass()
        if isinstance(sums, SparseSoftmaxPasses):
            total = sums.partial_hessian(self.theta, among)
        else:
            low_precision = low_precision and objective.is_in_float32_range
            total = partial_softmax_hessian(sums, self.theta, among, low_precision)
        matrix, columns = total / self._weight, among.nonzero()[:, 1]
        matrix.diagonal().add_(self._l2[columns])
        return matrix.addcmul_(columns[:, None] == columns, objective.anchor[columns])

    def product(self, vector: Tensor) -> Tensor:
        """In one pass, without the matrix."""
        self.objective.count_pass()
        result = torch.addcmul(self._summed_product(vector) / self._weight, self._l2, vector)
        return result if len(vector) == 1 else result + self.objective.anchor * vector.sum(0)

    @cached_property
    def diagonal(self) -> Tensor:
        """In the shape of theta."""
        self.objective.count_pass()
        diagonal = self.objective.sums.hessian_diagonal(self.theta) / self._weight
        return (diagonal + self._l2).clamp_min(1e-30)

    def preconditioner(self) -> LinearMap:
        """A cheap approximation to the inverse."""
        inverse, k, l2 = self._approximate_inverse(), len(self.theta), self._l2
        if not self.objective.family.is_shift_invariant:
            return inverse

        def apply(vector: Tensor) -> Tensor:
            # The mean over classes is apart: the loss has no curvature there, and the anchor has.
            mean = vector.mean(0)
            result = inverse(vector - mean)
            return result.add_(mean / (1 / k + l2) - result.mean(0))

        return apply

    def minding_outliers(self, precondition: LinearMap) -> LinearMap:
        """Give columns with an outlier their curvature here, which a sample or an older
        preconditioner would overstate so much that conjugate gradients never moved them."""
        if (mask := self.objective.outlier_columns) is None:
            return precondition
        diagonal = self.diagonal
        return lambda vector: torch.where(mask, vector / diagonal, precondition(vector * ~mask))

    def _approximate_inverse(self) -> LinearMap:
        objective = self.objective
        if not objective.costs.preconditioner_rows:
            return partial(torch.mul, 1 / self.diagonal)
        return approximate_inverse(objective, self.theta, self._l2)

    @cached_property
    def _summed_product(self) -> LinearMap:
        return self.objective.sums.hessian_product(self.theta, self._l2 * self._weight)

    def _with_ridge(self, summed: Tensor, columns: Tensor | None = None) -> Tensor:
        k, matrix = len(self.theta), (summed / self._weight).contiguous()
        l2 = self._l2 if columns is None else self._l2[columns]
        matrix.diagonal().view(k, -1).add_(l2)
        if k > 1:
            anchor = self.objective.anchor if columns is None else self.objective.anchor[columns]
            matrix.view(k, len(l2), k, len(l2)).diagonal(dim1=1, dim2=3).add_(anchor)
        return matrix

    def _require_memory(self, values: int | None = None) -> None:
        size = self.theta.numel()
        what = f"Working with the {size:,} x {size:,} Hessian"
        way_out = "Solvers auto and lbfgs never form it."
        require_memory(4 * 8.0 * (values or size**2), self.theta.device, what, way_out)
