"""The analytic derivatives as sums over rows, in plain torch. Every fast pass is held to these.

With residuals r = p - y and curvatures W, the sums are X'r, X'WX and X'W(Xv).
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature
from torch_logreg.objective.gram import rmatvec, standardised_gram

CurvatureRule = Callable[[Block, Tensor], Curvature]

# Logits are kept from one pass to the next only while they are small, or small beside X.
_KEPT_LOGITS = 2**24
_KEPT_SHARE_OF_X = 0.1


class Passes:
    """Weighted sums over all rows, as functions of the standardised coefficients theta."""

    has_low_precision_pass = is_wide_softmax = False

    def __init__(self, rows: Rows, family: Family, scaling: Scaling) -> None:
        self.rows, self.family, self.scaling = rows, family, scaling
        most = max(_KEPT_LOGITS, _KEPT_SHARE_OF_X * rows.like.stored)
        self.keeps_logits = rows.resident and rows.count * family.outputs <= most
        self._kept: tuple[Tensor, list[Tensor]] | None = None

    @property
    def path(self) -> str:
        """Which kernels do the work."""
        return self.rows.like.backend if self.rows.like.sparse else "torch"

    @property
    def has_sparse_hessian(self) -> bool:
        """Whether it is summed entry by entry."""
        X = self.rows.like
        return X.sparse and X.backend == "numba" and self.family.outputs == 1

    def loss_and_gradient(
        self, theta: Tensor, low_precision: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The summed loss, and its gradient X'r. A fast pass may use `low_precision`."""

        def sums(block: Block, z: Tensor) -> tuple[Tensor, Tensor]:
            residual = self.family.residual(z, block.y)
            if block.weight is not None:
                residual = residual * block.weight.to(z.dtype)
            return block.weighted_sum(self.family.loss(z, block.y)), rmatvec(block.X, residual)

        loss, gradient = self.rows.total(sums(block, z) for block, z in self.logits(theta))
        return loss, self.scaling.pull_back(gradient)

    def hessian(
        self, theta: Tensor, rule: CurvatureRule | None = None, low_precision: bool = False
    ) -> Tensor:
        """X'WX, for theta flattened. `rule` puts other row weights in the place of W."""
        rule = rule or self.curvature
        blocks = ((block.X, rule(block, z)) for block, z in self.logits(theta))
        return standardised_gram(self.rows, self.scaling, blocks, low_precision)

    def hessian_product(self, theta: Tensor, ridge: Tensor | None = None) -> LinearMap:
        """Given the `ridge` that will be added, a fast pass may skip what is small beside it."""
        kept = [self.curvature(b, z) for b, z in self.logits(theta)] if self.keeps_logits else None

        def curvatures() -> Iterator[tuple[Block, Curvature]]:
            if kept is None:
                return ((block, self.curvature(block, z)) for block, z in self.logits(theta))
            return zip(self.blocks(), kept)

        def product(vector: Tensor) -> Tensor:
            slopes, intercept = self._unscale(vector)
            parts = (
                (rmatvec(block.X, curvature.times(_logits(block.X, slopes, intercept))),)
                for block, curvature in curvatures()
            )
            return self.scaling.pull_back(self.rows.total(parts)[0])

        return product

    def hessian_diagonal(self, theta: Tensor) -> Tensor:
        first, second = self._curved_moments(theta)
        centre, total = self.scaling.remainder, first[:, -1:]
        centred = second - centre * (2 * first[:, :-1] - centre * total)
        return torch.cat([centred.clamp_min(0) * self.scaling.multiplier**2, total], 1)

    def curvature(self, block: Block, z: Tensor) -> Curvature:
        return self.family.curvature(z, block.y).weighted(block.weight)

    def row_curvatures(self, theta: Tensor) -> Tensor:
        """W, for one output and resident rows."""
        return torch.cat([self.curvature(block, z).scale for block, z in self.logits(theta)])

    def row_residuals(self, theta: Tensor) -> Tensor:
        """The weighted r, likewise."""
        residuals = torch.cat([self.family.residual(z, b.y) for b, z in self.logits(theta)])
        weight = next(self.rows.chunks()).weight
        return residuals if weight is None else residuals * weight

    def blocks(self) -> Iterator[Block]:
        for block in self.rows.blocks(self.family.outputs):
            loaded = block.X.loaded()
            yield block if loaded is block.X else replace(block, X=loaded)

    def logits(self, theta: Tensor) -> Iterator[tuple[Block, Tensor]]:
        """Each block of rows with its logits, offset included, which must not be written to."""
        if self._kept is not None and self._kept[0] is theta:
            yield from zip(self.blocks(), self._kept[1])
            return
        self._kept, kept = None, []
        slopes, intercept = self._unscale(theta)
        for block in self.blocks():
            z = _logits(block.X, slopes, intercept)
            if block.offset is not None:
                z += block.offset
            if self.keeps_logits:
                kept.append(z)
            yield block, z
        if self.keeps_logits:
            self._kept = theta, kept

    def keep(self, theta: Tensor, logits: list[Tensor]) -> None:
        """Take these for theta's logits, block by block."""
        self._kept = theta, logits

    def forget(self) -> None:
        """Free the kept logits."""
        self._kept = None

    def change_in_logits(self, block: Block, step: Tensor) -> Tensor:
        return _logits(block.X, *self._unscale(step))

    def margins_along(self, theta: Tensor, step: Tensor) -> Callable[[Block], Tensor]:
        """How a step from theta changes a block's margins."""
        return lambda block: self.family.margins(self.change_in_logits(block, step), block.y)

    def profiled_out(self, theta: Tensor) -> Tensor | float:
        """What a family's own parameters take from X'WX, by moving as theta does."""
        return 0.0

    def own_scores(self, block: Block, z: Tensor) -> Tensor:
        """Each row's derivatives in those parameters."""
        return z[:, :0]

    def _curved_moments(self, theta: Tensor) -> list[Tensor]:
        """The sums of [X, 1] and of X squared, weighted by each output's curvature."""

        def sums(block: Block, z: Tensor) -> tuple[Tensor, Tensor]:
            variance = self.curvature(block, z).diagonal()
            return rmatvec(block.X, variance), block.X.transposed_product(variance, squared=True)

        return self.rows.total(sums(block, z) for block, z in self.logits(theta))

    def _unscale(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        slopes, intercept = self.scaling.unscale(theta)
        return slopes.to(self.rows.like.dtype), intercept


def _logits(X: Matrix, slopes: Tensor, intercept: Tensor) -> Tensor:
    z = X.product(slopes)
    # One logit per row is cheap in float64. Many are not.
    return z.double().add_(intercept) if len(slopes) == 1 else z.add_(intercept.to(z.dtype))
