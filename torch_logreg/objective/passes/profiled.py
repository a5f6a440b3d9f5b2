"""Passes for a family with parameters of its own, which are set to their best for each theta.

At their best the loss is flat in them, so the gradient in theta is the usual one. They move as
theta does, which takes `C inverse(A) C'` from its Hessian: A is theirs, and C lies between the two.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from math import inf

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, cholesky, inverse_of, largest
from torch_logreg.core.ranks import ALONE
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.data.spool import stored
from torch_logreg.families.curvature import Curvature
from torch_logreg.families.profiled import CoupledCurvature, OwnDerivatives, ProfiledFamily
from torch_logreg.objective.gram import rmatvec
from torch_logreg.objective.passes.plain import CurvatureRule, Passes

_MAX_TRIALS = 100
_LONGEST_STEP = 10.0
_LAST_STEP = 3e-4  # Newton's method squares it, and it shrinks as the fit comes to rest
_PIECE_ROWS = 2**16

_Piece = tuple[Tensor, Tensor, Tensor | None]  # logits, targets and weights


class ProfiledPasses(Passes):
    """Asking for theta's logits also sets the family's parameters to go with them."""

    family: ProfiledFamily

    def __init__(self, rows: Rows, family: ProfiledFamily, scaling: Scaling) -> None:
        super().__init__(rows, family, scaling)
        self._profiled: tuple[Tensor, Tensor] | None = None  # theta, and the parameters there
        self._best: tuple[float, Tensor] | None = None  # of all so far, to start from
        self._guards: list[_Piece] | None = None
        self._coupled: tuple[Tensor, Tensor, Tensor] | None = None

    def logits(self, theta: Tensor) -> Iterator[tuple[Block, Tensor]]:
        if self._profiled is None or self._profiled[0] is not theta:
            pieces = ((z, block.y, block.weight) for block, z in super().logits(theta))
            kept = stored(_joined(self.rows.ranks.working(pieces)), on_disk=self.rows.is_streamed)
            self._profiled = theta, self._minimised(kept, theta)
        self.family.own = self._profiled[1]
        return super().logits(theta)

    def loss_and_gradient(
        self, theta: Tensor, low_precision: bool = False
    ) -> tuple[Tensor, Tensor]:
        loss, gradient = super().loss_and_gradient(theta)
        return loss + sum(self._sums(guard)[0] for guard in self._guards or ()), gradient

    def hessian(
        self, theta: Tensor, rule: CurvatureRule | None = None, low_precision: bool = False
    ) -> Tensor:
        if rule is None:
            return super().hessian(theta) - self.profiled_out(theta)
        parts = []

        def noting(block: Block, z: Tensor) -> Curvature:
            if isinstance(curvature := rule(block, z), CoupledCurvature):
                parts.append(self._coupling_sums(block, curvature.own))
            return curvature

        whole = super().hessian(theta, noting)
        if not parts:
            return whole
        coupling, own = self.rows.total(parts)
        coupling = self.scaling.pull_back(coupling)
        return whole - coupling.T @ torch.linalg.pinv(own, hermitian=True) @ coupling

    def hessian_product(self, theta: Tensor, ridge: Tensor | None = None) -> LinearMap:
        product = super().hessian_product(theta)
        if self.family.has_plain_hessian:
            return product
        coupling, response = self.coupling(theta)[0], self._response(theta)
        return lambda vector: product(vector) + (vector @ response.T) @ coupling

    def profiled_out(self, theta: Tensor) -> Tensor | float:
        if self.family.has_plain_hessian:
            return 0.0
        return -self.coupling(theta)[0].T @ self._response(theta)

    def margins_along(self, theta: Tensor, step: Tensor) -> Callable[[Block], Tensor]:
        if self.family.has_plain_hessian:
            return super().margins_along(theta, step)
        moved = self.family.with_own(self._response(theta) @ step[0])
        return lambda block: moved.margins(self.change_in_logits(block, step), block.y)

    def coupling(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """C, of shape (own, d + 1), and A."""
        if self._coupled is None or self._coupled[0] is not theta:
            derivatives = ((b, self.family.own_derivatives(z, b.y)) for b, z in self.logits(theta))
            parts = (self._coupling_sums(b, own.weighted(b.weight)) for b, own in derivatives)
            coupling, own = self.rows.total(parts)
            own = own + sum(self._sums(guard)[2] for guard in self._guards or ())
            self._coupled = theta, self.scaling.pull_back(coupling), own
        return self._coupled[1:]

    def own_scores(self, block: Block, z: Tensor) -> Tensor:
        own = self.family.own_derivatives(z, block.y)
        return own.in_full(own.first, len(self.family.own_names))

    def _response(self, theta: Tensor) -> Tensor:
        """The derivative of the parameters in theta."""
        coupling, own = self.coupling(theta)
        return -torch.cholesky_solve(coupling, cholesky(own))

    def _coupling_sums(self, block: Block, own: OwnDerivatives) -> tuple[Tensor, Tensor]:
        count = len(self.family.own_names)
        return rmatvec(block.X.in_float64(), own.in_full(own.cross, count)), own.summed(count)[1]

    def _loaded(self, piece: _Piece) -> _Piece:
        """One that was kept on disk comes back on the CPU."""
        (z, y, weight), device = piece, self.scaling.centre.device
        return z.to(device), y.to(device), None if weight is None else weight.to(device)

    def _sums(self, piece: _Piece) -> tuple[Tensor, Tensor, Tensor]:
        z, y, weight = self._loaded(piece)
        own = self.family.own_derivatives(z, y).weighted(weight)
        return own.loss.sum(), *own.summed(len(self.family.own_names))

    def _minimised(self, pieces: Iterable[_Piece], theta: Tensor) -> Tensor:
        """By Newton's method, damped far from the minimum, and halving a step that fails."""
        family, guards = self.family, self._guard_rows(pieces)
        own = family.own_values(theta) if self._best is None else self._best[1]
        step, least = torch.zeros_like(own), inf
        for _ in range(_MAX_TRIALS):
            family.own = trial = family.within_limits(own + step)
            sums = self.rows.total(map(self._sums, pieces))
            loss, gradient, hessian = ALONE.total([(*sums,), *map(self._sums, guards)])
            if float(loss) <= least + 1e-13 * abs(least):
                own, least = trial, float(loss)
                hessian.diagonal().abs_().add_(gradient.abs() / _LONGEST_STEP)
                step = family.within_limits(own - inverse_of(hessian)(gradient)) - own
                if largest(step) < _LAST_STEP:
                    own = own + step
                    break
            elif not largest(step := step / 2) > _LAST_STEP**2:
                break
        if self._best is None or least < self._best[0] * 1.5:
            self._best = least, own
        return own

    def _guard_rows(self, pieces: Iterable[_Piece]) -> list[_Piece]:
        if self._guards is None and self.family.reads_indices:
            classes = len(self.family.own_names) + 1
            parts = (
                (
                    torch.bincount(y[:, 0], minlength=classes),
                    z.new_tensor(len(z)) if w is None else w.sum(),
                )
                for z, y, w in map(self._loaded, pieces)
            )
            counts, weight = self.rows.total(parts)
            found = self.family.guard_rows(counts)
            unit = (weight / counts.sum()).clamp_max(1)
            self._guards = [] if found is None else [(0 * found[1], found[0], found[1] * unit)]
        return self._guards or []


def _joined(pieces: Iterable[_Piece]) -> Iterator[_Piece]:
    """Blocks are sized for X. Without it, larger pieces spread the cost of each call."""
    waiting: list[_Piece] = []
    for piece in chain(pieces, [None]):
        waiting += [] if piece is None else [piece]
        if waiting and (piece is None or sum(len(own[0]) for own in waiting) >= _PIECE_ROWS):
            z, y, weights = zip(*waiting)
            yield torch.cat(z), torch.cat(y), None if weights[0] is None else torch.cat(weights)
            waiting = []
