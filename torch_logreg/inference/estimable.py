"""What the rows can estimate: nothing along a combination of columns that is always zero."""

import torch
from torch import Tensor

from torch_logreg.core.linalg import cholesky
from torch_logreg.families.curvature import Curvature
from torch_logreg.fitting.solved import Solved
from torch_logreg.objective.gram import standardised_gram


def null_directions(part: Solved) -> Tensor:
    """One for each redundant column, (r, d + 1) in the data's units with the intercept first."""
    assert part.diagnosis is not None
    problem, redundant = part.problem, part.diagnosis.redundant
    scaling, rows = problem.scaling, problem.rows.map_matrix(lambda X: X.in_float64())
    gram = standardised_gram(rows, scaling, ((b.X, Curvature(b.weights)) for b in rows.blocks(1)))
    own, kept = redundant.nonzero()[:, 0], (part.objective.scaling.idle == 0).nonzero()[:, 0]
    theta = gram.new_zeros(len(own), len(gram))
    theta[:, kept] = -torch.cholesky_solve(gram[kept][:, own], cholesky(gram[kept][:, kept])).T
    theta *= theta.abs() > 1e-7
    slopes, intercept = scaling.to_coefficients(theta)
    # A constant column has no standardised form, so it counts in its own units.
    size = torch.where(scaling.multiplier > 0, scaling.multiplier, 1.0)[own]
    slopes[torch.arange(len(own)), own] = size
    return torch.column_stack([intercept - size * scaling.centre[own], slopes]).cpu()


def loads_on(forms: Tensor, directions: Tensor) -> Tensor:
    """Whether linear forms, along the last axis, change by more than rounding in any direction."""
    forms = forms[..., : directions.shape[1]]
    return ((forms @ directions.T).abs() > 1e-6 * forms.abs() @ directions.abs().T + 1e-9).any(-1)
