"""Softmax Hessians of very sparse rows, such as indicator columns make, summed entry by entry."""

from importlib import import_module

import torch
from torch import Tensor

from torch_logreg.data.rows import Block
from torch_logreg.families.curvature import Curvature, SoftmaxCurvature
from torch_logreg.objective.passes.plain import CurvatureRule, Passes


class SparseSoftmaxPasses(Passes):
    @property
    def has_sparse_hessian(self) -> bool:
        return True

    def hessian(
        self, theta: Tensor, rule: CurvatureRule | None = None, low_precision: bool = False
    ) -> Tensor:
        return self._hessian(
            theta, torch.ones_like(theta, dtype=torch.bool), rule or self.curvature
        )

    def partial_hessian(self, theta: Tensor, among: Tensor) -> Tensor:
        """Its rows and columns for the coefficients of a mask."""
        return self._hessian(theta, among, self.curvature)

    def _hessian(self, theta: Tensor, among: Tensor, rule: CurvatureRule) -> Tensor:
        kernels, summed = import_module("torch_logreg.kernels.numba_sparse"), among.clone()
        summed[:, -1] = True  # centring needs the intercepts
        place = (summed.ravel().cumsum(0).view(summed.shape) - 1).masked_fill_(~summed, -1)

        def sums(block: Block, curvature: Curvature) -> tuple[Tensor]:
            assert isinstance(curvature, SoftmaxCurvature)
            per_row = curvature.p, curvature.scale
            return (kernels.softmax_gram(*block.X.operands, place, *per_row),)

        hessian = self.rows.total(sums(b, rule(b, z)) for b, z in self.logits(theta))[0]
        for _ in range(2):  # once for its rows, once for its columns
            for rows, own in zip(hessian.split(summed.sum(1).tolist()), summed):
                rows.copy_(self.scaling.select(own[:-1]).pull_back(rows.T).T)
            hessian = hessian.T
        wanted = among[summed]
        return hessian if wanted.all() else hessian[wanted][:, wanted]
