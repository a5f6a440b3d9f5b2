"""What the ways of minimising a quadratic model plus L1 have in common."""

from dataclasses import dataclass

from torch_logreg.objective.objective import Objective
from torch_logreg.penalties.elastic_net import ScaledLasso


@dataclass(frozen=True)
class InnerTolerance:
    """How hard to work at it, where that is done by iterating."""

    goal: float  # the decrease that is no longer worth working for
    # Between near copies of a column, a slope too slight to show may last until a coefficient is
    # zero. So a model counts as shallow only when no slope times any coefficient is above this.
    max_hidden: float
    max_passes: int


def lasso_of(objective: Objective) -> ScaledLasso:
    assert isinstance(objective.penalty, ScaledLasso)
    return objective.penalty


def suits_the_lasso(objective: Objective) -> bool:
    """These solvers work row by row, from each row's curvature."""
    return isinstance(objective.penalty, ScaledLasso) and objective.family.has_plain_hessian
