"""An L1 objective in a few of its columns, and the way back to all of them.

Kernels are imported where they are first used, since that loads Numba.
"""

import math

import numpy as np
import torch
from torch import Tensor

from torch_logreg.kernels.backend import KERNEL_FAMILIES
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.lasso.column_copies import ColumnCopies, SparseCopies
from torch_logreg.solvers.lasso.inner import InnerTolerance, lasso_of

_MAX_DESCENT_VALUES = 2**25  # it keeps a few for each class and each coefficient or row


def working_set(whole: Objective, columns: Tensor, copies: ColumnCopies | None) -> "WorkingSet":
    """`columns` ascend, and so end with the intercept. The set before may be overwritten."""
    if copies is not None and whole.family.outputs == 1 and copies.will_hold(len(columns) - 1):
        return CompiledWorkingSet(whole, columns, copies)
    if isinstance(copies, SparseCopies) and whole.family.kernel == "softmax":
        return SparseSoftmaxWorkingSet(whole, columns, copies)
    is_everything = len(columns) == len(whole.reach)
    return WorkingSet(whole, columns, whole if is_everything else whole.restrict(columns))


class WorkingSet:
    """An objective in a few of its columns, with the rest held at zero."""

    def __init__(self, whole: Objective, columns: Tensor, objective: Objective) -> None:
        """`columns` are in the order that `objective` has them in."""
        self.whole, self.columns, self.objective = whole, columns, objective

    def descend(
        self, point: Point, among: Tensor, inner: InnerTolerance
    ) -> tuple[Tensor, float] | None:
        """Towards the minimum of the quadratic model plus L1, by coordinate descent.

        It moves the coefficients of the mask `among`, which only softmax may thin. It gives the
        place reached and the minimum's depth, which is inf if the passes ran out; or None where
        the columns are not at hand one by one, or float32 is too coarse for them.
        """
        return None

    def refine(self, guess: Tensor, goal: float, max_passes: int) -> Tensor:
        """From near the minimum, about as close to it as float32 gets, if that is cheap here."""
        return guess

    def widen(self, point: Point) -> Point:
        """The same point in the whole. Within the L1 strength, a bound may stand for a gradient."""
        if self.objective is self.whole:
            return point
        return self.whole.evaluate(self.scatter(point.theta))

    def scatter(self, values: Tensor) -> Tensor:
        """Into the columns of the whole objective, with zeros in the rest."""
        wide = values.new_zeros(len(values), len(self.whole.reach))
        return wide.index_copy_(1, self.columns, values)


class SparseSoftmaxWorkingSet(WorkingSet):
    def __init__(self, whole: Objective, columns: Tensor, copies: SparseCopies) -> None:
        _, copy, self._narrow = copies.hold(columns[:-1])
        super().__init__(whole, columns, whole.restrict(columns, copy))

    def descend(
        self, point: Point, among: Tensor, inner: InnerTolerance
    ) -> tuple[Tensor, float] | None:
        from torch_logreg.solvers.lasso.class_descent import ClassDescent

        count = int(among[:, :-1].count_nonzero())
        if not count or len(among) * (count + self.objective.rows.count) > _MAX_DESCENT_VALUES:
            return None
        self.objective.count_pass(2)
        return ClassDescent(self.objective, self._narrow, point, among).minimum(inner)


class CompiledWorkingSet(WorkingSet):
    """One output, with the columns copied for the Numba kernels.

    Those work in units of an ordinary logit, so that float32 has the range for any target.
    """

    def __init__(self, whole: Objective, columns: Tensor, copies: ColumnCopies) -> None:
        held, copy, self._narrow = copies.hold(columns[:-1])
        columns = torch.cat([held, columns[-1:]])
        super().__init__(whole, columns, whole.restrict(columns, copy))
        penalty, self._unit, self._copies = lasso_of(self.objective), whole.unit, copies
        self._strengths = self._in_logits(penalty.l1), penalty.l2.numpy()

    def descend(
        self, point: Point, among: Tensor, inner: InnerTolerance
    ) -> tuple[Tensor, float] | None:
        from torch_logreg.kernels.numba_descent import Model, descend

        objective, unit = self.objective, self._unit
        curvature = objective.sums.row_curvatures(point.theta).numpy().ravel()
        objective.count_pass(2)
        model = Model(
            self._in_logits(point.theta), self._in_logits(point.gradient), *self._strengths
        )
        limits = inner.goal / unit**2, inner.max_hidden / unit**2, inner.max_passes
        theta, depth = descend(*self._narrow, curvature / objective.totals.weight, model, *limits)
        if math.isnan(depth) or not math.isfinite(theta.sum()):
            return None
        return torch.from_numpy(theta[None] * unit), depth * unit**2

    def refine(self, guess: Tensor, goal: float, max_passes: int) -> Tensor:
        objective, family = self.objective, KERNEL_FAMILIES.get(str(self.objective.family.kernel))
        if family is None:
            return guess
        from torch_logreg.kernels.numba_refine import Targets, refine

        block = next(objective.rows.chunks())
        y = self._in_logits(block.y)
        weight = np.ones(len(y)) if block.weight is None else block.weight.numpy().ravel()
        offset = np.zeros(len(y)) if block.offset is None else self._in_logits(block.offset)
        targets = Targets(family, y, weight / objective.totals.weight, offset)
        objective.count_pass(4)
        limits = goal / self._unit**2, max_passes
        theta = refine(*self._narrow, targets, self._in_logits(guess), *self._strengths, *limits)
        return torch.from_numpy(theta[None] * self._unit)

    def widen(self, point: Point) -> Point:
        whole, columns = self.whole, self.columns.numpy()
        if (screen := self._copies.screen(whole.reach, whole.passes)) is None:
            return super().widen(point)
        residuals = self.objective.sums.row_residuals(point.theta).numpy() / whole.totals.weight
        limits = lasso_of(whole).l1.numpy().copy()
        limits[columns] = math.inf
        bounds, passes = screen.bound_gradient(residuals.ravel(), limits[:-1])
        whole.count_pass(passes)
        gradient = np.append(bounds, 0.0)[None]
        gradient[:, columns] = point.gradient.numpy()
        return Point(self.scatter(point.theta), point.value, torch.from_numpy(gradient))

    def _in_logits(self, vector: Tensor) -> np.ndarray:
        return vector.numpy().ravel() / self._unit
