"""What a Newton step does to each row's margin, which shows whether the estimate exists.

With the exact step, each residual r plus its predicted change sums against X to zero. If the step
moves no margin by as much as one, those corrected residuals all keep their signs, and by Stiemke's
lemma no direction can then raise a margin without lowering another: the estimate exists. Where it
does not, the steps settle on such a direction, and go on raising some margins by one or more.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.core.curvature import Curvature
from torch_logreg.data.rows import Block
from torch_logreg.objective.glm import GlmObjective

_GROWING = 0.05  # well under one, to allow for families with thinner tails
_STILL = 1e-6
_SATURATED = 1e-9  # a probability so small that the Hessian may have lost sight of it
_NULL_EIGENVALUE = 1e-11


@dataclass(frozen=True)
class Margins:
    all_positive: bool  # complete separation
    settled: bool  # the step hardly moves any margin
    receding: bool  # it raises some margins and leaves all the others where they are
    saturated: bool


def read_margins(objective: GlmObjective, theta: Tensor, step: Tensor) -> Margins:
    def largest(block: Block, z: Tensor) -> Tensor:
        if not len(block):
            return z.new_full((4,), -torch.inf, dtype=torch.float64)
        margins = objective.family.margins(z if block.offset is None else z - block.offset, block.y)
        growth = _growth(objective, block, step).nan_to_num(0.0)
        drift = torch.where(growth < _GROWING, growth.abs(), 0.0)
        findings = -margins.nan_to_num(1.0), growth.abs(), drift, -_doubt(objective, block, z)
        return torch.stack([finding.max().double() for finding in findings])

    parts = (largest(block, z) for block, z in objective.sums.logits(theta))
    worst_margin, move, drift, certainty = objective.rows.merge(parts, torch.maximum).tolist()
    settled = move < _GROWING
    return Margins(
        worst_margin < 0, settled, not settled and drift < _STILL, certainty > -_SATURATED
    )


def undetermined(objective: GlmObjective, theta: Tensor, step: Tensor) -> Tensor:
    """A mask of the columns, intercept last, that the rows still in doubt do not pin down."""

    def in_doubt(block: Block, z: Tensor) -> Curvature:
        decided = _growth(objective, block, step) > _GROWING
        return _uniform(~(decided | (_doubt(objective, block, z) < _SATURATED)))

    remaining = objective.hessian(theta, in_doubt)
    # A column that is left uncentred is judged on its own scale in these rows, however small.
    centred = torch.nn.functional.pad(objective.scaling.centre != 0, (0, 1)).repeat(len(theta))
    variance = remaining.diagonal().maximum(1e-6 * centred)
    unit = torch.where(variance > 0, variance.rsqrt(), 1.0)
    values, vectors = torch.linalg.eigh(remaining * unit * unit[:, None])
    free = vectors[:, values < _NULL_EIGENVALUE]
    if free.numel():
        # Keep the directions that the decided rows do see; the rest is mere collinearity.
        whole = objective.hessian(theta, lambda b, z: _uniform(torch.ones_like(z).bool()))
        seen, rotation = torch.linalg.eigh(free.T @ (whole * unit * unit[:, None]) @ free)
        free = free @ rotation[:, seen > 100 * _NULL_EIGENVALUE]

    directions = free.T.reshape(-1, *theta.shape)
    mask = directions.square().sum((0, 1)) > 1e-8
    slopes, intercept = objective.scaling.to_coefficients(directions * unit.view(theta.shape))
    size = slopes.abs() @ objective.scaling.centre.abs()
    mask[-1] = (intercept.abs() > 1e-6 * size.amax(1, keepdim=True) + 1e-9).any()
    return mask


def _growth(objective: GlmObjective, block: Block, step: Tensor) -> Tensor:
    return objective.family.margins(objective.sums.change_in_logits(block, step), block.y)


def _doubt(objective: GlmObjective, block: Block, z: Tensor) -> Tensor:
    """About the probability of the outcome that each margin is measured against."""
    curvature = objective.family.curvature(z, block.y)
    if curvature.probabilities is not None:
        return curvature.probabilities.scatter(1, block.y, 1.0)
    return curvature.scale + objective.family.residual(z, block.y).abs()


def _uniform(included: Tensor) -> Curvature:
    """The curvature of rows whose included outcomes are all equally likely."""
    count = included.sum(1, keepdim=True, dtype=torch.float64)
    if included.shape[1] == 1:
        return Curvature(count)
    return Curvature(count, included / count)
