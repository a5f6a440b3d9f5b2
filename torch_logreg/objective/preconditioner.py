"""Approximations to the inverse Hessian of dense rows, for conjugate gradients.

The main one is block Jacobi. Real classes are curved in different directions, so each has its own
block on the leading principal axes of X. On the other axes, a class's curvature is taken to be a
multiple of all the classes' together. For one output, the Hessian of a sample is simpler.
"""

import torch
from torch import Tensor

from torch_logreg.core.linalg import LinearMap, cholesky
from torch_logreg.kernels.matmul import row_products
from torch_logreg.objective.axes import Axes, CurvedSample
from torch_logreg.objective.costs import HESSIAN_SPEED
from torch_logreg.objective.objective import Objective

_MAX_LEADING_AXES, _MAX_BLOCK_VALUES = 128, 2**23
_ROWS_PER_CLASS, _MAX_LOGITS = 500, 2**24
_PASSES_OF_A_SHORT_FIT = 20
_PASSES_FOR_BLOCKS = 3.0
# On axes that were not found, assuming more curvature than so many ridges could hide the gap.
_MAX_ASSUMED_CURVATURE = 10.0


def approximate_inverse(objective: Objective, theta: Tensor, l2: Tensor) -> LinearMap:
    """The leading axes alone serve under a ridge, until the fit has cost as much as all would."""
    costs, (k, width) = objective.costs, theta.shape
    # Factorising the blocks should take about as long as a pass.
    values = costs.rows * width * min(HESSIAN_SPEED / k + 1, 3) / 2
    count = min((values / 5) ** (1 / 3), _MAX_LEADING_AXES, (_MAX_BLOCK_VALUES / k) ** 0.5)
    count = max(min(int(count), width), 1)
    price = (costs.preconditioner_work + 3 * width**3) / (costs.pass_work * max(4 / k, 1))
    may_truncate = price > objective.passes + _PASSES_OF_A_SHORT_FIT

    axes = objective.reusable.pop("axes", None)
    if axes and not (axes.serve(l2) and (axes.are_complete or may_truncate)):
        axes = None
    if axes is None and may_truncate:
        sample = CurvedSample.for_axes(objective, count, theta, l2)
        if sample.dtype == torch.float32 and not sample.is_flat:
            axes = sample.leading_axes(count)
    if axes is None:
        sample = CurvedSample(objective, costs.preconditioner_rows, theta, l2)
        if k == 1 or sample.is_flat:
            return _sampled_inverse(sample, l2)
        axes = sample.all_axes()
    objective.reusable["axes"] = axes
    return _block_jacobi(objective, theta, l2, axes, min(count, len(axes.vectors)))


def renewal_cost(objective: Objective) -> float:
    """Of a preconditioner, in passes."""
    axes, costs = objective.reusable.get("axes"), objective.costs
    is_kept = axes is not None and axes.serve(objective.penalty.l2)
    return _PASSES_FOR_BLOCKS if is_kept else costs.preconditioner_work / costs.pass_work


def _sampled_inverse(sample: CurvedSample, l2: Tensor) -> LinearMap:
    hessian, dtype = sample.gram(), sample.dtype
    hessian.diagonal().add_(l2)
    inverse = _inverse(cholesky(hessian).to(dtype))
    return lambda vector: (vector.to(dtype) @ inverse).double()


def _block_jacobi(objective: Objective, theta: Tensor, l2: Tensor, axes: Axes, m: int) -> LinearMap:
    vectors, ridge = axes.vectors, l2.to(axes.vectors.dtype)
    blocks, curvatures, noise = _class_blocks(objective, theta, axes, m)
    shared = curvatures[:, None] * axes.variances
    # A block from few rows is drawn towards the shared shape.
    trust = (2 / (2 + noise))[:, None]
    blocks.mul_(trust[..., None]).diagonal(dim1=1, dim2=2).add_((1 - trust) * shared[:, :m])
    factors, failed = torch.linalg.cholesky_ex(blocks.add_((vectors[:m] * ridge) @ vectors[:m].T))
    diagonal = (shared + vectors.square() @ ridge).clamp_min(torch.finfo(vectors.dtype).tiny ** 0.5)
    factors[failed > 0] = diagonal[failed > 0, :m].sqrt().diag_embed()
    inverses = _inverse(factors)
    strength = float((l2 / axes.metric)[:-1].mean())
    beyond = 1 / (strength + shared[:, -1:].clamp_max(_MAX_ASSUMED_CURVATURE * strength))

    def apply(vector: Tensor) -> Tensor:
        rotated = vector.to(vectors.dtype) @ vectors.T
        solved = rotated / diagonal
        solved[:, :m] = (rotated[:, None, :m] @ inverses)[:, 0]
        if axes.are_complete:
            return (solved @ vectors).double()
        within = solved.addcmul_(rotated, beyond, value=-1) @ vectors
        return (vector / axes.metric).mul_(beyond).add_(within)

    return apply


def _class_blocks(
    objective: Objective, theta: Tensor, axes: Axes, m: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each class's Hessian on m axes, from rows drawn in proportion to their curvature in it.

    Also its mean curvature, and how many axes there are for each row that counted.
    """
    (k, width), n, dtype = theta.shape, objective.rows.count, axes.vectors.dtype
    size = max(min(_ROWS_PER_CLASS * k, _MAX_LOGITS // k), objective.costs.preconditioner_rows)
    sample = objective.sample(size if 2 * size < n else n)
    sums, leading = sample.sums, axes.vectors[:m].double()
    if not axes.projected:
        sample.count_pass(0.5)
        parts = [sums.change_in_logits(block, leading) for block in sums.blocks()]
        axes.projected.append(torch.cat(parts).to(dtype).contiguous())
    rows = axes.projected[0]
    variances = torch.cat([sums.curvature(b, z).diagonal() for b, z in sums.logits(theta)])
    running = variances.cumsum(0).T.contiguous()
    totals = running[:, -1:]

    draws = min(max(n * width // m**2, 4 * m), 4 * _MAX_BLOCK_VALUES // (k * m))
    marks = (torch.arange(draws).to(totals) + 0.5) / draws * totals
    chosen = torch.searchsorted(running, marks).clamp_max(len(rows) - 1)
    drawn = rows.index_select(0, chosen.ravel()).view(k, draws, m)
    curvatures = (totals[:, 0] / sample.totals.weight).to(dtype)
    noise = torch.full_like(curvatures, m / draws)
    if sample is not objective:
        noise += (m * (variances / totals.T).square().sum(0)).nan_to_num(m)
    return (drawn.mT @ drawn).mul_(curvatures[:, None, None] / draws), curvatures, noise


def _inverse(factor: Tensor) -> Tensor:
    """From Cholesky factors. A product with it is much faster than two triangular solves."""
    eye = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    root = torch.linalg.solve_triangular(factor, eye, upper=False).mT
    inverse = row_products(root, root) if root.ndim == 2 else root @ root.mT
    # So that rounding leaves it positive.
    inverse.diagonal(dim1=-2, dim2=-1).mul_(1 + 100 * torch.finfo(factor.dtype).eps)
    return inverse
