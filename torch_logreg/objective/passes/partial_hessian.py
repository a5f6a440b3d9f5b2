"""Part of a softmax Hessian. Under L1 most classes are at zero in most columns."""

import torch
from torch import Tensor

from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.rows import Block
from torch_logreg.families.curvature import SoftmaxCurvature
from torch_logreg.kernels.matmul import row_products
from torch_logreg.objective.passes.plain import Passes

_BLOCK_VALUES = {"cpu": 2**21, "cuda": 2**25}


def partial_softmax_hessian(
    passes: Passes, theta: Tensor, among: Tensor, low_precision: bool
) -> Tensor:
    is_used = among.any(0)
    is_used[-1] = True
    features = is_used[:-1].nonzero()[:, 0]
    scaling, (classes, columns) = passes.scaling.select(features), among[:, is_used].nonzero().T
    counts, dtype = among.sum(1).tolist(), torch.float32 if low_precision else torch.float64
    size = max(_BLOCK_VALUES[theta.device.type] // (len(columns) + 1), 256)

    def sums(block: Block, z: Tensor) -> tuple[Tensor]:
        curvature = passes.curvature(block, z if low_precision else z.double())
        assert isinstance(curvature, SoftmaxCurvature)
        X = block.X.select(features)
        values = scaling.standardise((X if low_precision else X.in_float64()).dense())
        x = values.to(dtype).T.contiguous()[columns]
        # As in the whole: -X'(p_a p_b)X between two classes, and X'(p_a (1 - p_a))X within one.
        rooted = (curvature.p * curvature.scale.sqrt()).T.to(dtype)[classes].mul_(x)
        hessian = DenseMatrix(rooted.T).gram(-torch.ones_like(curvature.scale))
        start = 0
        for part, variance in zip(x.split(counts), curvature.diagonal().T.to(dtype)):
            own = slice(start, start := start + len(part))
            hessian[own, own] = row_products(part * variance, part)
        return (hessian,)

    pieces = (
        piece
        for block, z in passes.logits(theta)
        for piece in zip(block.split(size), z.split(size))
    )
    return passes.rows.total(sums(*piece) for piece in pieces)[0]
