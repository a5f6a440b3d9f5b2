"""The head for matched sets and choices."""

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.families.conditional import Conditional
from torch_logreg.nn.module import GeneralizedLinearModel, Reduction, as_column, reduced
from torch_logreg.terms.polynomial import Polynomial


class ConditionalModel(GeneralizedLinearModel):
    """Each row has a score, and competes with the others of its stratum. It needs no bias.

    Without `strata`, x has shape (..., rows of a set, features).
    """

    def __init__(
        self,
        in_features: int,
        *,
        polynomial: Polynomial | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        where = {"device": device, "dtype": dtype}
        super().__init__(in_features, Conditional(), False, polynomial=polynomial, **where)  # type: ignore[arg-type]

    def predict(self, x: Tensor, strata: Tensor | None = None) -> Tensor:
        """Each row's probability of being the one that is chosen from its stratum."""
        z = self(x)
        flat, stratum = z.reshape(-1), strata_of(x, strata)
        highest = torch.zeros_like(flat).scatter_reduce(
            0, stratum, flat.detach(), "amax", include_self=False
        )
        odds = (flat - highest[stratum]).exp()
        return (odds / torch.zeros_like(odds).index_add(0, stratum, odds)[stratum]).view_as(z)

    def loss(
        self,
        x: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        *,
        strata: Tensor | None = None,
        reduction: Reduction = "mean",
    ) -> Tensor:
        """The exact conditional loss, shared evenly among each stratum's rows. y is 0 or 1."""
        z = self._flat_logits(x)
        y = as_column(y, len(z)).double()
        if not ((y == 0) | (y == 1)).all():
            raise InputError("y must hold 1 for an event or a choice, and otherwise 0.")
        losses = self.family.loss(z, torch.cat([y, strata_of(x, strata)[:, None]], 1))
        return reduced(losses, torch.ones_like(z), sample_weight, reduction, x.shape[:-1])


def strata_of(x: Tensor, given: Tensor | None) -> Tensor:
    """Each row's, counted from 0."""
    count = x.shape[:-1].numel()
    if given is not None:
        return as_column(torch.as_tensor(given, device=x.device), count)[:, 0].unique(
            return_inverse=True
        )[1]
    if x.ndim < 3:
        raise InputError("Give strata, or an x of shape (sets, rows of a set, features).")
    return torch.arange(count, device=x.device) // x.shape[-2]
