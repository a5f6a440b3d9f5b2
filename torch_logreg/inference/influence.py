"""How much each row matters to a fit, and how well the other rows predict it."""

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.linalg import cholesky
from torch_logreg.data.rows import Block
from torch_logreg.data.scaling import standardised_blocks
from torch_logreg.families.curvature import Curvature
from torch_logreg.fitting.solved import Solved
from torch_logreg.inference.covariance import inverse_information
from torch_logreg.inference.leverage import Leverage, require_leverages
from torch_logreg.inference.residuals import residuals
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective
from torch_logreg.penalties.elastic_net import ScaledLasso

# One Newton step flatters the rows that matter most. So many of those are refitted exactly as this
# many multiply-adds allow for a step of each. Work on a row by itself is worth about a hundred.
_REFITTING_WORK, _WORK_PER_ROW = 1e9, 100
_MIN_REFITS = 30  # which also bounds the memory for the rows' outer products
_REFITTED_VALUES, _MAX_STEPS, _SETTLED = 2**19, 10, 1e-6


def influence_of(part: Solved, dispersion: float, is_firth: bool) -> dict[str, Tensor]:
    """For one copy of each row, on the CPU."""
    objective, theta, family = part.objective.in_float64(), part.solution.theta, part.problem.family
    require_leverages(family, "Measures of influence")
    bread, is_free = _inverse_among_the_free(objective, theta)
    outputs = len(theta) - (family.is_shift_invariant and bool(is_free.all()))
    count = float((is_free * (1 - objective.scaling.idle)).sum()) * outputs / len(theta)

    def of_a_block(block: Block, x: Tensor) -> Tensor:
        z = block.with_offset(x @ theta.T)
        found = Leverage.of(family, block, x, z, bread)
        distance = (found.shift * found.deleted_residual * found.weight).sum(1)
        pearson = (
            residuals(family, block, z, "pearson") if family.has_mean else torch.nan * distance
        )
        losses = _losses(objective, block, z + found.shift)
        return torch.stack([pearson, found.hat, distance / (count * dispersion), losses, distance])

    blocks = standardised_blocks(objective.rows, objective.scaling, len(theta) ** 2)
    residual, hat, cooks, losses, distance = torch.cat([of_a_block(*b) for b in blocks], 1)
    most = int(_REFITTING_WORK / objective.rows.count / (theta.numel() ** 2 + _WORK_PER_ROW))
    if (
        most >= _MIN_REFITS
        and objective.rows.resident
        and objective.penalty.is_smooth
        and not is_firth
    ):
        chosen = distance.nan_to_num(0).topk(min(most, len(distance))).indices
        exact = _refitted_losses(objective, theta, chosen)
        losses[chosen] = torch.where(exact.isnan(), losses[chosen], exact)
    found = {"residual": residual, "hat": hat, "cooks_distance": cooks, "loo_loss": losses}
    return {name: values.cpu() for name, values in found.items()}


def _inverse_among_the_free(objective: Objective, theta: Tensor) -> tuple[Tensor, Tensor]:
    """A coefficient that the lasso holds at zero stays there when one row is left out."""
    if objective.penalty.is_smooth:
        return inverse_information(objective, theta)[1], torch.ones_like(theta, dtype=torch.bool)
    if not isinstance(objective.penalty, ScaledLasso):
        raise InputError("Influence is known under a ridge, a lasso or no penalty, and no other.")
    is_free = (theta != 0) | objective.penalty.smooth_columns
    at, bread = is_free.ravel().nonzero()[:, 0], theta.new_zeros(theta.numel(), theta.numel())
    inverse = torch.cholesky_inverse(cholesky(Hessian(objective, theta).part(is_free)))
    bread[at[:, None], at] = inverse / objective.totals.weight
    return bread, is_free


def _losses(objective: Objective, block: Block, z: Tensor) -> Tensor:
    """Log loss for classes, and otherwise deviance, as in the metrics."""
    family = objective.family
    is_by_likelihood = family.takes_labels or "log_loss" in family.scores
    return (family.loss if is_by_likelihood else family.deviance)(z, block.y)[:, 0]


def _refitted_losses(objective: Objective, theta: Tensor, chosen: Tensor) -> Tensor:
    """Newton's method without each chosen row, many at once. NaN where it does not settle."""
    block, family = next(objective.rows.chunks()), objective.family
    x, (n, k) = objective.scaling.standardise(block.X.dense()), (len(block), len(theta))
    one_copy = block.weights if block.frequency is None else block.weights / block.frequency
    ridge = Hessian(objective, theta).dense(rule=lambda _, z: Curvature(0 * z))
    ridge *= objective.totals.weight

    outer = (x[:, :, None] * x[:, None]).flatten(1)

    def without(rows: Tensor) -> Tensor:
        m, each = len(rows), torch.arange(len(rows), device=rows.device)
        weight, y = block.weights.repeat(m, 1, 1), block.y.repeat(m, 1)
        weight[each, rows] -= one_copy[rows]
        thetas = theta.repeat(m, 1, 1)
        for _ in range(_MAX_STEPS):
            z = block.with_offset(x @ thetas.mT).flatten(0, 1)
            gradient = (family.residual(z, y).view(m, n, k) * weight).mT @ x
            curvature = family.curvature(z, y).entries().view(m, n, k * k) * weight
            pairs = (curvature.mT @ outer).unflatten(2, (x.shape[1], -1))
            hessian = pairs.unflatten(1, (k, k)).transpose(2, 3).reshape(m, *ridge.shape) + ridge
            gradient = gradient.flatten(1) + thetas.flatten(1) @ ridge
            step = torch.linalg.solve_ex(hessian, gradient).result
            thetas -= step.view_as(thetas)
            is_settled = step.abs().amax(1) < _SETTLED * objective.unit
            if (is_settled | step[:, 0].isnan()).all():
                break
        own = block.take(rows)
        z = own.with_offset((thetas @ x[rows, :, None])[..., 0])
        return torch.where(is_settled, _losses(objective, own, z), torch.nan)

    size = max(_REFITTED_VALUES // (n * k * k + theta.numel() ** 2), 1)
    return torch.cat([without(rows) for rows in chosen.split(size)])
