"""The head for ordered classes."""

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.labels import IGNORE_INDEX
from torch_logreg.families.ordinal import Ordinal
from torch_logreg.nn.module import GeneralizedLinearModel, Reduction, as_column, looked_up, reduced
from torch_logreg.terms.polynomial import Polynomial


class OrdinalModel(GeneralizedLinearModel):
    """One logit, and cutpoints that stay in order however they are trained. It needs no bias."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        link: str = "logit",
        polynomial: Polynomial | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if num_classes < 2:
            raise InputError(f"num_classes must be 2 or more, not {num_classes}.")
        family, where = Ordinal(link).for_classes(num_classes), {"device": device, "dtype": dtype}
        super().__init__(in_features, family, False, polynomial=polynomial, **where)  # type: ignore[arg-type]
        self.num_classes = num_classes

    @property
    def cutpoints(self) -> Tensor:
        return self.fitted_family.own_values(self.free)

    def predict_proba(self, x: Tensor) -> Tensor:
        """Shape (..., K)."""
        return self.fitted_family.probabilities(self._flat_logits(x)).reshape(*x.shape[:-1], -1)

    def predict(self, x: Tensor) -> Tensor:  # type: ignore[override]
        """The likeliest class's index."""
        return self.predict_proba(x).argmax(-1)

    def loss(
        self,
        x: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        *,
        ignore_index: int = IGNORE_INDEX,
        reduction: Reduction = "mean",
    ) -> Tensor:
        """The negative log-likelihood of class indices, as `F.cross_entropy` gives it."""
        z = self._flat_logits(x)
        y = as_column(y, len(z))
        is_kept = y.to(torch.promote_types(y.dtype, torch.int16)) != ignore_index
        y = torch.where(y == y.long(), y.long(), -1) * is_kept
        weight = looked_up(z.new_ones(self.num_classes), y)[:, None] * is_kept
        return reduced(
            self.fitted_family.loss(z, y), weight, sample_weight, reduction, x.shape[:-1]
        )

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, link={self.family.link_name}"
