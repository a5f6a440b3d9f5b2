"""Adding one number to a column of every class changes no probability.

Under pure L1 the model has no curvature that way, so a linear solve would run off along it, and
coordinate descent crawls. The best shift is known instead: the median.
"""

from torch import Tensor

from torch_logreg.penalties.elastic_net import ScaledLasso


class ClassShifts:
    """For vectors that hold the coefficients of the mask `among`, which are changed in place."""

    def __init__(self, among: Tensor, penalty: ScaledLasso) -> None:
        shiftable = among.all(0) & (penalty.l2 == 0) & (penalty.l1 > 0) & (len(among) > 1)
        self.places = (among.ravel().cumsum(0).view(among.shape) - 1)[:, shiftable]
        self.l1 = penalty.l1[shiftable]

    def centre(self, theta: Tensor) -> float:
        """Make the least shift that minimises the penalty. Returns the gain."""
        if not self.places.numel():
            return 0.0
        before, classes = theta[self.places], len(self.places)
        ordered = before.sort(0).values
        shift = ordered[(classes - 1) // 2].clamp_min(0) + ordered[classes // 2].clamp_max(0)
        theta[self.places] = before - shift
        return float((self.l1 * (before.abs() - (before - shift).abs())).sum())

    def pin(self, theta: Tensor, free: Tensor) -> None:
        """Where every class of a column is free, hold the one nearest zero. Nothing is lost."""
        places = self.places[:, free[self.places].all(0)]
        if places.numel():
            free[places.gather(0, theta[places].abs().argmin(0, keepdim=True))] = False
