"""Proximal Newton's step for a softmax over sparse columns, by compiled coordinate descent."""

import math

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.linalg import cholesky, dot, largest
from torch_logreg.families.curvature import SoftmaxCurvature
from torch_logreg.kernels import numba_class_descent as kernels
from torch_logreg.objective.objective import Objective, Point
from torch_logreg.solvers.iterate import overshoot_damping
from torch_logreg.solvers.lasso.column_copies import NarrowColumns
from torch_logreg.solvers.lasso.inner import InnerTolerance, lasso_of

_SWEEPS_IN_A_ROUND = 4
_FORCING = 0.05  # of the decrease
_OVERSHOOT_DAMPING = 2.5  # times the least that would do
_DAMPING = 1e-9  # as a share of the diagonal, so that rounding leaves it positive


class ClassDescent:
    """The quadratic model plus L1, in the coefficients of the mask `among`.

    Columns are left uncentred, and the intercepts are kept at their best for the slopes so far.
    """

    def __init__(
        self, objective: Objective, narrow: NarrowColumns, point: Point, among: Tensor
    ) -> None:
        assert narrow.rows is not None
        column, label = among[:, :-1].T.nonzero().T.contiguous()
        used, counts = column.unique_consecutive(return_counts=True)
        spans, firsts = narrow.spans[used.numpy()], np.append(0, counts.cumsum(0))
        self.columns = kernels.Columns(narrow.values, narrow.rows, spans, firsts, label.numpy())
        self.point, self.column_of, self.class_of = point, column, label
        self.centre = torch.from_numpy(narrow.centre)[column]
        self.start, self.l1 = point.theta[label, column], lasso_of(objective).l1[column]
        self._take_curvature(objective)

        by_intercept = point.gradient[:, -1] - point.gradient[:, -1].mean()
        self.intercept_gradient = self._whitened(by_intercept[:, None])[:, 0]
        self.gradient = point.gradient[label, column] + self.centre * by_intercept[label]
        self.gradient -= torch.from_numpy(self.hessian.ties) @ self.intercept_gradient

        n, k = self.hessian.p.shape
        self.move = kernels.Move(np.zeros(len(column)), np.zeros((n, k)), np.zeros(n), np.zeros(k))
        self.moved = torch.from_numpy(self.move.theta)

    def _take_curvature(self, objective: Objective) -> None:
        sums, firsts = objective.sums, self.columns.firsts
        parts = [sums.curvature(block, z) for block, z in sums.logits(self.point.theta)]
        p = torch.cat([part.p for part in parts if isinstance(part, SoftmaxCurvature)]).contiguous()
        weight = torch.cat([part.scale for part in parts]) / objective.totals.weight
        per_row = p.numpy(), weight.numpy().ravel()
        self.own, with_intercepts = kernels.curvatures(self.columns, *per_row)
        # Any curvature will do for a shift of all the intercepts, which changes nothing.
        self.intercept_root = cholesky(SoftmaxCurvature(weight, p).summed() + 1 / p.shape[1] ** 2)
        ties = self._whitened(torch.from_numpy(with_intercepts).T).T.contiguous().numpy()

        each = np.arange(len(ties))
        diagonal = each, each - firsts[:-1].repeat(np.diff(firsts))
        ridge = objective.penalty.l2[self.column_of].numpy()
        added = ridge + _DAMPING * self.own[diagonal] + 1e-200
        kernels.take_off_ties(firsts, ties, self.own)
        own = np.maximum(self.own[diagonal], 0)
        least = (
            _OVERSHOOT_DAMPING * overshoot_damping(objective, self.point)[self.column_of].numpy()
        )
        added = np.maximum(added, least - own)
        self.own[diagonal] = own + added
        self.hessian = kernels.Hessian(*per_row, ties, added)
        self.scale = torch.from_numpy(self.own[diagonal]).sqrt()

    def minimum(self, inner: InnerTolerance) -> tuple[Tensor, float]:
        """As `WorkingSet.descend`."""
        model = [part.numpy() for part in (self.start, self.gradient, self.l1)]
        gained, last_gain = self._depth(), math.inf
        for _ in range(inner.max_passes):  # a round reads about as much as a pass for all classes
            before, trail = gained, [self.moved.clone()]
            for _ in range(_SWEEPS_IN_A_ROUND):
                swept, steepest = kernels.sweep(
                    self.columns, self.hessian, self.own, *model, self.move
                )
                gained += swept
                trail.append(self.moved.clone())
            gained = self._extrapolate(torch.stack(trail), gained)
            rate, last_gain = min((gained - before) / last_gain, 0.99), max(gained - before, 1e-300)
            left = min(last_gain * max(rate / (1 - rate), 0.5), 1000 * swept)
            hidden = steepest * largest(self.start + self.moved)
            is_found = left <= max(_FORCING * gained, 0.2 * inner.goal)
            if is_found and hidden <= max(inner.max_hidden, gained):
                return self._theta(), gained + max(left, 0.0)
        return self._theta(), math.inf

    def _extrapolate(self, trail: Tensor, gained: float) -> float:
        """Anderson's method: on to the mixture of the last few places whose moves cancel best."""
        moves = trail.diff(dim=0) * self.scale
        products = moves @ moves.T
        products.diagonal().add_(1e-10 * products.trace() + 1e-200)
        shares = torch.linalg.solve(products, torch.ones_like(products[0]))
        ahead, here = shares / shares.sum() @ trail[1:], self._coefficients()
        for length in 1.0, 0.3:
            moved = trail[-1].lerp(ahead, length)
            self._go_to(torch.where((self.start + moved) * here > 0, moved, -self.start))
            if (depth := self._depth()) > gained:
                return depth
        self._go_to(trail[-1])
        return gained

    def _go_to(self, moved: Tensor) -> None:
        kernels.extend(self.columns, self.hessian, self.move, (moved - self.moved).numpy())
        self.moved.copy_(moved)  # to the last bit, so that zeros stay zeros

    def _depth(self) -> float:
        """How far the model has fallen."""
        lasso = dot(self.l1, (self.start + self.moved).abs() - self.start.abs())
        bend = kernels.curvature_along(self.hessian, self.move)
        by_intercepts = dot(self.intercept_gradient, self.intercept_gradient)
        return (by_intercepts - bend) / 2 - dot(self.gradient, self.moved) - lasso

    def _coefficients(self) -> Tensor:
        values = self.start + self.moved
        return values * (values.abs() > 1e-13 * self.start.abs())  # what rounding left of a zero

    def _theta(self) -> Tensor:
        theta = self.point.theta.clone()
        theta[self.class_of, self.column_of] = self._coefficients()
        whitened = (self.intercept_gradient + torch.from_numpy(self.move.tied))[:, None]
        back = torch.linalg.solve_triangular(self.intercept_root.T, whitened, upper=True)[:, 0]
        intercept = (theta[:, -1] - back).index_add_(0, self.class_of, self.centre * self.moved)
        theta[:, -1] = intercept - intercept.mean()
        return theta

    def _whitened(self, columns: Tensor) -> Tensor:
        """In the coordinates where the intercepts' Hessian is the identity."""
        return torch.linalg.solve_triangular(self.intercept_root, columns, upper=False)
