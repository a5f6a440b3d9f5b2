"""What the rest of the package asks of a likelihood. `docs/maths.md` derives the formulas.

An exponential family with log-partition function A has, at logit z,

    loss = A(z) - y z,    residual = A'(z) - y = mean - y,    curvature = A''(z) = variance.

Logits `z` have shape (n, k). Targets `y` have shape (n, 1); as soft or several labels, (n, k).
"""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, Self

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node
from torch_logreg.families.curvature import Curvature

# A logit so far out that a loss which is still flat there has no minimum in that direction.
FAR = 30.0
# With no curvature at all, as in Huber's tails, Newton's model has no minimum to head for.
_MIN_CURVATURE = 1e-10

# A built-in family has closed forms that follow from its loss or its mean. A subclass that
# redefines one of these keys gets the general methods in their place.
_SHORTCUTS = "kernel", "is_canonical", "is_quadratic", "allows_firth", "takes_shares"
_FROM_THE_LOSS = "residual", "curvature", "margins", *_SHORTCUTS
_CONSTANTS = "saturated_loss", "log_base_measure"  # which another link leaves as they are
_DERIVED = {
    "log_partition": ("loss", "mean", "link", "probabilities", *_CONSTANTS, *_FROM_THE_LOSS),
    "loss": ("log_normaliser", "ratio_name", *_FROM_THE_LOSS),
    "mean": ("link", "link_name", "probabilities", "ratio_name", "is_canonical"),
    "residual": _SHORTCUTS,
    "curvature": _SHORTCUTS,
}


class Family:
    """A likelihood with one output. Subclass it and define `log_partition`, or else `loss`.

    Both work element by element. Autograd supplies the derivatives.
    """

    name = "family"  # in options, summaries and model files; by default the class's, in lower case
    title = "Regression"
    ratio_name: str | None = None  # what exp(coefficient) is called, where it means something

    outputs = 1
    takes_labels = False  # whether y holds class labels, and not numbers
    takes_shares = False  # whether it may hold each class's probability instead: soft labels
    is_shift_invariant = False  # adding one number to all of a row's logits changes nothing
    roles: tuple[str, ...] = "trials", "exposure"  # which of these, and "strata", it may be given
    no_variation = "target is at one end of its range"  # completes "Every ..."
    has_units = False  # whether logits are in the target's units, and so of any size
    has_dispersion = False  # whether the variance has a factor that is estimated

    if_overdispersed = "--robust"  # completes "Use ...", where the rows vary more than it allows
    kernel: str | None = None  # the name of this loss in the compiled kernels
    is_canonical = False  # an exponential family whose `link` is the exact inverse of its mean
    is_quadratic = False
    allows_firth = False
    link_name: str | None = None
    reads_indices = False  # whether y holds each row's class index
    is_ordered = False  # whether the classes' order matters
    absorbs_intercept = False  # into its own parameters or its strata, so that a model has none
    has_plain_hessian = True  # whether it is X'WX, with nothing between one row and another
    has_likelihood = True  # as a quasi-likelihood has not
    scores: tuple[str, ...] = ()  # the held-out metrics that suit it, if not the usual ones
    notices: Sequence[str] = ()  # about its fitted parameters
    own_names: Sequence[str] = ()  # of the parameters beside its logits; see `profiled.py`
    second_start: "Family | None" = None  # with those set near another minimum, if any

    def __init_subclass__(cls) -> None:
        mixins = takewhile(lambda base: not issubclass(base, Family), cls.__mro__[1:])
        own = set(vars(cls)).union(*map(vars, mixins))
        general = next(base for base in cls.__mro__[1:] if not _has_closed_forms(base))
        for stale in {name for key in own & set(_DERIVED) for name in _DERIVED[key]} - own:
            setattr(cls, stale, getattr(general, stale, getattr(Family, stale)))
        if "name" not in own:
            cls.name = cls.__name__.lower()
        if "title" not in own:
            cls.title = f"Regression ({cls.name})"

    # The likelihood

    def log_partition(self, z: Tensor) -> Tensor:
        raise InputError(
            f"{type(self).__name__} must define log_partition(z), or else loss(z, y) to be "
            "fitted and mean(z) to predict."
        )

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        """The negative log-likelihood, up to a term that does not depend on z."""
        return self.log_partition(z) - y * z

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        """The derivative of the loss in z."""
        return derivative(lambda z: self.loss(z, y), z)

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        """The second derivative of the loss in z. A straight slope is bent very slightly."""
        second = derivative(lambda z: derivative(lambda z: self.loss(z, y), z), z)
        least = _MIN_CURVATURE * self.residual(z, y).abs()
        # Far out in a straight tail, autograd can give NaN for zero, as it does for `logaddexp`.
        return Curvature(torch.where(second.abs() >= least, second, least))

    def saturated_loss(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        """The loss of a perfect prediction, unless zero. Deviance is twice the excess over it."""
        return None

    def deviance(self, z: Tensor, y: Tensor) -> Tensor:
        least = self.saturated_loss(y, None)
        return 2 * (self.loss(z, y) - (0 if least is None else least))

    def log_base_measure(self, y: Tensor, trials: Tensor | None) -> Tensor | None:
        """The term of the log-likelihood that `loss` leaves out, if there is one."""
        return None

    def log_normaliser(self, y: Tensor, dispersion: float) -> Tensor | float:
        """With a dispersion, a row's log-likelihood is this minus `loss / dispersion`.

        It may be a plain number where it does not depend on y.
        """
        return math.nan

    # Targets and predictions

    def check_targets(self, y: Tensor) -> None:
        """Raise `InputError` for targets the likelihood cannot have produced."""

    def for_classes(self, count: int) -> Self | None:
        """This family for so many class labels, or None if it cannot model them."""
        return self if count == 2 else None

    def with_link(self, link: str) -> "Family":
        if link != self.link_name:
            has = f"the {self.link_name} link alone" if self.link_name else "no choice of link"
            raise InputError(f"The {self.name} family has {has}, not {link!r}.")
        return self

    def mean(self, z: Tensor) -> Tensor:
        return derivative(self.log_partition, z)

    def variance(self, z: Tensor) -> Tensor:
        """Of y, but for any dispersion. It follows from the information at a perfect prediction."""
        information = self.curvature(z, self.mean(z)).diagonal()
        return information if self.is_canonical else derivative(self.mean, z) ** 2 / information

    def link(self, mean: Tensor) -> Tensor:
        """The logit whose mean is `mean`. It is only a starting point, so zero will do."""
        return torch.zeros_like(mean)

    def probabilities(self, z: Tensor) -> Tensor:
        """(..., classes), where the mean is a probability."""
        mean = self.mean(z)
        return torch.cat([1 - mean, mean], -1)

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        """For export: the probabilities, where it has them, or else the mean. That comes last."""
        raise InputError(f"The {self.name} family cannot be exported.")

    def probabilities_given(self, z: Tensor, y: Tensor) -> Tensor:
        """The same, for a likelihood that is conditional on something in y."""
        return self.probabilities(z)

    def row_scores(self, z: Tensor, y: Tensor) -> dict[str, tuple[Tensor, Tensor | float]]:
        """Its own metrics. Each is the weighted sum of the first over that of the second."""
        return {}

    def typical_curvature(self, mean: Tensor) -> float:
        """Of a row, where the intercept alone is fitted to targets with this mean."""
        y = mean[None, :1].long() if self.reads_indices else mean[None]
        return float(self.curvature(self.link(mean[None]), y).diagonal().max())

    # For a family with parameters of its own, which overrides these

    def started(self, mean: Tensor, offset: Tensor) -> Self:
        """A copy for a fit to change, given the targets' mean and the offset's."""
        return self

    def fixed(self) -> Self:
        """With its parameters as they are now, and estimated no more."""
        return self

    def own_values(self, like: Tensor) -> Tensor:
        return like.new_zeros(0)

    def absorbing(self, intercept: Tensor) -> Self:
        """The same model, for logits that are less by this much."""
        return self

    def describe(self, errors: Sequence[float] | None = None) -> dict[str, Any]:
        """Its part of summary.json, given the errors of its own parameters."""
        return {}

    @property
    def has_mean(self) -> bool:
        """False for a family that gave only its loss."""
        kind = type(self)
        return kind.mean is not Family.mean or kind.log_partition is not Family.log_partition

    @property
    def has_probabilities(self) -> bool:
        ends = self.mean(torch.tensor([[-FAR], [FAR]], device="cpu").expand(2, self.outputs))
        return bool(((ends >= 0) & (ends <= 1)).all())

    def to_json(self) -> dict[str, Any]:
        """The keyword arguments that build this family again from a model file."""
        return {name: value for name, value in vars(self).items() if name != "outputs"}

    # For the separation test

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        """How far each row's logit lies on the side where its loss falls for ever.

        A row with no such side gets `-|z|`. The estimate fails to exist exactly when some
        direction raises a margin and lowers none.
        """
        far = torch.full_like(z, FAR)
        # A loss that rises to a plateau is flat there too, so the slope's sign counts.
        falls = -self.residual(far, y), self.residual(-far, y)
        upward, downward = ((fall >= 0) & (fall < 1e-9) for fall in falls)
        return torch.where(upward, z, torch.where(downward, -z, -z.abs()))

    def rival_probabilities(self, z: Tensor, y: Tensor) -> Tensor:
        """About the probability of the outcome that each margin is measured against."""
        return self.curvature(z, y).diagonal() + self.residual(z, y).abs()

    def even_curvature(self, included: Tensor, y: Tensor) -> Curvature:
        """One that sees each margin of a mask alike, and none of the others."""
        return Curvature(included.double())

    def outcomes_shown(self, y: Tensor) -> Tensor:
        """For each row, whether it holds the logit down, and whether it holds it up."""
        up = torch.ones_like(y)
        return torch.cat([self.margins(z, y) < 0 for z in (up, -up)], 1)


def _has_closed_forms(kind: type) -> bool:
    return getattr(kind, "residual", Family.residual) is not Family.residual


def derivative(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """The derivative of a function of each row by itself; it can be differentiated again."""
    return with_derivatives(lambda z: function(z)[..., None], z)[1][0]


def with_derivatives(
    function: Callable[[Tensor], Tensor], z: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """Its values, and the `derivative` of each along their last axis, from one forward pass."""
    again = z.requires_grad and torch.is_grad_enabled()
    with torch.inference_mode(False), torch.enable_grad():
        point = z if again else z.detach().clone().requires_grad_()
        values = function(point)
        if not values.requires_grad:
            return values, [torch.zeros_like(z)] * values.shape[-1]
        how: dict[str, Any] = {
            "retain_graph": True,
            "create_graph": again,
            "materialize_grads": True,
        }
        each = [torch.autograd.grad(own.sum(), point, **how)[0] for own in values.unbind(-1)]
    return values if again else values.detach(), each
