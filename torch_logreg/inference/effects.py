"""Average marginal effects: the slope of the predicted mean in each column, averaged over rows."""

from torch import Tensor

from torch_logreg.data.rows import Block
from torch_logreg.families.base import derivative
from torch_logreg.objective.gram import rmatvec
from torch_logreg.objective.objective import Objective


def marginal_effects(objective: Objective, theta: Tensor) -> tuple[Tensor, Tensor | None]:
    """(k, d) effects and, for one output, their Jacobian in theta."""
    family, scaling, sums = objective.family, objective.scaling, objective.sums
    slopes = scaling.to_coefficients(theta)[0]

    def share(block: Block) -> Tensor:
        return block.weights / objective.totals.weight

    if len(theta) > 1:
        parts = (
            (family.curvature(z, b.y).weighted(share(b)).summed(),) for b, z in sums.logits(theta)
        )
        return objective.rows.total(parts)[0] @ slopes, None

    def derivatives(block: Block, z: Tensor) -> tuple[Tensor, Tensor]:
        first = derivative(family.mean, z)
        second = derivative(lambda z: derivative(family.mean, z), z)
        return (first * share(block)).sum(), rmatvec(block.X, second * share(block))

    steepness, its_gradient = objective.rows.total(derivatives(b, z) for b, z in sums.logits(theta))
    jacobian = slopes.T * scaling.pull_back(its_gradient)
    jacobian.diagonal().add_(steepness * scaling.multiplier)
    return steepness * slopes, jacobian
