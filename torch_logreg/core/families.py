"""Likelihoods, one row at a time. `docs/maths.md` derives them.

An exponential family with log-partition function A has, at logit z,

    loss = A(z) - y z,    residual = A'(z) - y = mean - y,    curvature = A''(z) = variance.

Logits `z` have shape (n, k) and targets `y` shape (n, 1). Only `Categorical` has k above 1.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.curvature import Curvature
from torch_logreg.core.errors import InputError

# A logit so far out that a loss which is still flat there has no minimum in that direction.
_FAR = 30.0
# With no curvature at all, as in Huber's tails, Newton's model has no minimum to head for.
_LEAST_BEND = 1e-10


class Family:
    """A likelihood with one output. Subclass it and define `log_partition`, or else `loss`.

    Both work element by element. Autograd supplies the derivatives.
    """

    outputs = 1
    # Whether the target has units of its own, so that its variance is estimated.
    has_dispersion = False
    # What exp(coefficient) is called, where it means something.
    ratio_name: str | None = None

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def has_mean(self) -> bool:
        """False for a family that gave only its loss."""
        kind = type(self)
        return kind.mean is not Family.mean or kind.log_partition is not Family.log_partition

    def log_partition(self, z: Tensor) -> Tensor:
        raise InputError(
            f"{type(self).__name__} must define log_partition(z), or else loss(z, y) to be "
            "fitted and mean(z) to predict."
        )

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        """The negative log-likelihood, up to a term that does not depend on z."""
        return self.log_partition(z) - y * z

    def mean(self, z: Tensor) -> Tensor:
        return derivative(self.log_partition, z)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        """The derivative of the loss in z."""
        return derivative(lambda z: self.loss(z, y), z)

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        """The second derivative of the loss in z. A straight slope is bent very slightly."""
        second = derivative(lambda z: derivative(lambda z: self.loss(z, y), z), z)
        least = _LEAST_BEND * self.residual(z, y).abs()
        # Far out in a straight tail, autograd can give NaN for zero, as it does for `logaddexp`.
        return Curvature(torch.where(second.abs() >= least, second, least))

    def link(self, mean: Tensor) -> Tensor:
        """The logit whose mean is `mean`. Only a starting point, so zero will do."""
        return torch.zeros_like(mean)

    def least_loss(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        """The loss of a perfect prediction, unless zero. Deviance is twice the excess over it."""
        return None

    def log_base_measure(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        """The term of the log-likelihood that `loss` leaves out, if there is one."""
        return None

    def check_targets(self, y: Tensor) -> None:
        """Raise `InputError` for targets the likelihood cannot have produced."""

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        """How far each row's logit lies on the side where its loss falls for ever.

        A row with no such side gets `-|z|`. The estimate fails to exist exactly when some
        direction raises a margin and lowers none.
        """
        far = torch.full_like(z, _FAR)
        upward = self.residual(far, y).abs() < 1e-9
        downward = self.residual(-far, y).abs() < 1e-9
        return torch.where(upward, z, torch.where(downward, -z, -z.abs()))


class Bernoulli(Family):
    """Two classes. With grouped trials, y is the share of successes."""

    name = "binomial"
    ratio_name = "odds ratio"

    def log_partition(self, z: Tensor) -> Tensor:
        return -F.logsigmoid(-z)

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        # A(z) - y z, arranged so that a confident, correct row does not cancel to noise.
        return -torch.lerp(F.logsigmoid(-z), F.logsigmoid(z), y)

    def mean(self, z: Tensor) -> Tensor:
        return torch.sigmoid(z)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        # p - y, without rounding 1 - p to zero.
        return torch.lerp(torch.sigmoid(z), -torch.sigmoid(-z), y)

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(torch.sigmoid(z) * torch.sigmoid(-z))

    def link(self, mean: Tensor) -> Tensor:
        return torch.logit(mean)

    def least_loss(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        return None if trials is None else -torch.xlogy(y, y) - torch.xlogy(1 - y, 1 - y)

    def log_base_measure(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        if trials is None:
            return None
        ways = (trials + 1).lgamma() - (trials * y + 1).lgamma() - (trials * (1 - y) + 1).lgamma()
        return ways / trials  # rows are weighted by their trials

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.where(y == 1, z, torch.where(y == 0, -z, -z.abs()))


class Categorical(Family):
    """Several classes under softmax. y holds class indices."""

    name = "multinomial"
    ratio_name = "odds ratio"

    def __init__(self, num_classes: int) -> None:
        self.outputs = num_classes

    def log_partition(self, z: Tensor) -> Tensor:
        return torch.logsumexp(z, dim=-1, keepdim=True)

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return -_over_classes(torch.log_softmax, z).gather(-1, y)

    def mean(self, z: Tensor) -> Tensor:
        return _over_classes(torch.softmax, z)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        # p - onehot(y). The true class's p - 1 is minus the rest, which keeps its digits.
        others = self.mean(z).scatter_(-1, y, 0.0)
        return others.scatter_(-1, y, -others.sum(-1, keepdim=True))

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(z.new_ones(len(z), 1), self.mean(z))

    def link(self, mean: Tensor) -> Tensor:
        return mean.log() - mean.log().mean()

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        """The true class's lead over each other class, and NaN over itself."""
        return (z.gather(-1, y) - z).scatter_(-1, y, math.nan)


class Poisson(Family):
    """Counts. Exposure enters as an offset, `log(exposure)`."""

    name = "poisson"
    ratio_name = "rate ratio"

    def log_partition(self, z: Tensor) -> Tensor:
        return torch.exp(z)

    def mean(self, z: Tensor) -> Tensor:
        return torch.exp(z)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.exp(z) - y

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(torch.exp(z))

    def link(self, mean: Tensor) -> Tensor:
        return torch.log(mean)

    def least_loss(self, y: Tensor, trials: Tensor | None) -> Tensor:
        return y - torch.xlogy(y, y)

    def log_base_measure(self, y: Tensor, trials: Tensor | None) -> Tensor:
        return -(y + 1).lgamma()

    def check_targets(self, y: Tensor) -> None:
        if (y < 0).any():
            raise InputError(f"Poisson targets are counts, but one is {float(y.min()):g}.")

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.where(y == 0, -z, -z.abs())


class Gaussian(Family):
    """Least squares."""

    name = "gaussian"
    has_dispersion = True

    def log_partition(self, z: Tensor) -> Tensor:
        return z * z / 2

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return (z - y) ** 2 / 2  # A(z) - y z, with the square completed

    def mean(self, z: Tensor) -> Tensor:
        return z

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return z - y

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(torch.ones_like(z))

    def link(self, mean: Tensor) -> Tensor:
        return mean

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        return -z.abs()


def _over_classes(function: Callable[[Tensor, int], Tensor], z: Tensor) -> Tensor:
    """Logits that lie by columns stay so: with few classes, that is several times faster."""
    return function(z.T, 0).T if z.ndim == 2 and z.stride(0) == 1 else function(z, -1)


def derivative(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """The derivative of an elementwise function; it can be differentiated again."""
    again = z.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        point = z if again else z.detach().clone().requires_grad_()
        total = function(point).sum()
        if not total.requires_grad:
            return torch.zeros_like(z)
        return torch.autograd.grad(total, point, create_graph=again, materialize_grads=True)[0]
