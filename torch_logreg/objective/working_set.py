"""An L1 objective in a few of its columns, and the way back to all of them."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torch_logreg.core.objective import Effort, Point
from torch_logreg.objective.column_copies import DenseCopies

if TYPE_CHECKING:
    from torch_logreg.objective.glm import GlmObjective

_LEAST_SCREENED_COLUMNS = 1000
_PASSES_BEFORE_SCREENING = 4


class WorkingSet:
    """Implements `core.objective.WorkingSet`, whose docstrings apply."""

    def __init__(self, whole: "GlmObjective", columns: Tensor) -> None:
        self.whole, self.columns, self._is_held = whole, columns, False
        self._copies = whole.copies if whole.family.outputs == 1 else None
        is_everything = len(columns) == len(whole.reach)
        if self._copies is None or (is_everything and isinstance(self._copies, DenseCopies)):
            self.objective = whole if is_everything else whole.restrict(columns)
        else:
            held, copy = self._copies.hold(columns[:-1])
            self.columns, self._is_held = torch.cat([held, columns[-1:]]), True
            self.objective = whole.restrict(self.columns, copy)

    def descend(self, point: Point, effort: Effort) -> tuple[Tensor, float] | None:
        if self._copies is None or not self._is_held:
            return None
        from torch_logreg.kernels.numba_descent import Model, descend

        objective, penalty, unit = self.objective, self.objective.penalty, self.objective.unit
        curvature = objective.sums.row_curvatures(point.theta) / objective.totals.weight
        objective.count_pass(2)
        # In units of an ordinary logit, so that float32 has the range for any target.
        vectors: Any = point.theta, point.gradient, penalty.l1
        start, gradient, l1 = (vector.numpy().ravel() / unit for vector in vectors)
        model = Model(start, gradient, l1, penalty.l2.numpy())
        limits = effort.goal / unit**2, effort.most_hidden / unit**2, effort.most_passes
        narrow = self._copies.narrow(self.columns[:-1])
        theta, depth = descend(*narrow, curvature.numpy().ravel(), model, *limits)
        if math.isnan(depth) or not math.isfinite(theta.sum()):
            return None
        return torch.from_numpy(theta * unit)[None], depth * unit**2

    def widen(self, point: Point) -> Point:
        whole, copies, columns = self.whole, self._copies, self.columns
        if self.objective is whole:
            return point
        theta = point.theta.new_zeros(len(point.theta), len(whole.reach))
        theta.index_copy_(1, columns, point.theta)
        worth_a_copy = (
            len(whole.reach) > _LEAST_SCREENED_COLUMNS and whole.passes >= _PASSES_BEFORE_SCREENING
        )
        if not (isinstance(copies, DenseCopies) and copies.X.kernels() and worth_a_copy):
            return whole.evaluate(theta)
        from torch_logreg.objective.screening import Screen

        assert whole.penalty.l1 is not None
        copies.screen = copies.screen or Screen(copies.X, whole.scaling, whole.reach)
        residuals = self.objective.sums.row_residuals(point.theta) / whole.totals.weight
        limits = whole.penalty.l1.index_fill(0, columns, math.inf)[:-1]
        bounds, passes = copies.screen.bound_gradient(residuals, limits)
        whole.count_pass(passes)
        gradient = torch.nn.functional.pad(bounds, (0, 1))[None]
        return Point(theta, point.value, gradient.index_copy_(1, columns, point.gradient))
