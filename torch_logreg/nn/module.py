"""The modules: a linear layer, and the mean function of a family."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_logreg.core.errors import InputError
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.categorical import Categorical
from torch_logreg.families.registry import ONE_VS_REST
from torch_logreg.terms.polynomial import Polynomial


class GeneralizedLinearModel(nn.Module):
    """`linear(x)` gives logits; the family turns them into means and losses."""

    l1: Tensor
    l2: Tensor

    def __init__(
        self,
        in_features: int,
        family: Family,
        *,
        outputs: int | None = None,
        polynomial: Polynomial | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.family, self.polynomial = in_features, family, polynomial
        terms = in_features if polynomial is None else polynomial.out_features
        self.linear = nn.Linear(terms, outputs or family.outputs, device=device, dtype=dtype)
        # The penalty of the last fit: a strength for each coefficient, in the data's units.
        shape = (outputs or 1, terms)
        self.register_buffer("l1", torch.zeros(shape, device=device, dtype=dtype))
        self.register_buffer("l2", torch.zeros(shape, device=device, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        """Logits: shape (...,) with one output, and (..., K) with more."""
        z = self._logits(x)
        return z.squeeze(-1) if self.linear.out_features == 1 else z

    def predict(self, x: Tensor, offset: Tensor | None = None) -> Tensor:
        """The mean of the target."""
        z = self(x)
        return self.family.mean(z if offset is None else z + offset)

    def loss(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        """The weighted mean negative log-likelihood. Add `penalty()` for the fitted objective."""
        z = self(x)
        z = z.to(torch.promote_types(z.dtype, torch.float32)).reshape(-1, self.linear.out_features)
        if y.numel() != len(z):
            raise InputError(f"x has {len(z):,} rows but y has {y.numel():,}.")
        losses = self._row_losses(z, y.reshape(-1, 1))
        if sample_weight is None:
            return losses.mean()
        return (losses * sample_weight.reshape(-1, 1)).sum() / sample_weight.sum()

    def penalty(self) -> Tensor:
        """The penalty that the last fit used, at the present weights."""
        weight = self.linear.weight
        return (self.l1 * weight.abs() + self.l2 / 2 * weight * weight).sum()

    def _logits(self, x: Tensor) -> Tensor:
        if self.polynomial is not None:
            x = self.polynomial(x)
        return self.linear(x.to(self.linear.weight.dtype))

    def _row_losses(self, z: Tensor, y: Tensor) -> Tensor:
        y = y.to(z.dtype)
        constant = self.family.log_base_measure(y, None)
        return self.family.loss(z, y) if constant is None else self.family.loss(z, y) - constant

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):  # bare weights come without these
            state.setdefault(prefix + name, buffer)
        super()._load_from_state_dict(state, prefix, *rest)


class Classifier(GeneralizedLinearModel):
    """A linear layer plus sigmoid or softmax. `torch_logreg.LogisticRegression` adds `fit`."""

    class_weight: Tensor  # of the last fit, as is the next
    threshold: Tensor

    def __init__(
        self,
        in_features: int,
        num_classes: int = 2,
        *,
        one_vs_rest: bool = False,
        polynomial: Polynomial | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if num_classes < 2:
            raise InputError(f"num_classes must be 2 or more, not {num_classes}.")
        one_vs_rest = one_vs_rest and num_classes > 2
        super().__init__(
            in_features,
            Bernoulli() if num_classes == 2 or one_vs_rest else Categorical(num_classes),
            outputs=num_classes if one_vs_rest else None,
            polynomial=polynomial,
            device=device,
            dtype=dtype,
        )
        self.num_classes, self.one_vs_rest = num_classes, one_vs_rest
        self.register_buffer("class_weight", torch.ones(num_classes, device=device, dtype=dtype))
        self.register_buffer("threshold", torch.tensor(0.5, device=device, dtype=dtype))

    @property
    def family_to_fit(self) -> Family | str:
        return ONE_VS_REST if self.one_vs_rest else self.family

    def predict_proba(self, x: Tensor) -> Tensor:
        """Shape (..., K), also for two classes."""
        z = self(x)
        if self.one_vs_rest:  # the sigmoids, divided by their sum
            return torch.softmax(F.logsigmoid(z), -1)
        return self.family.probabilities(z[..., None] if self.num_classes == 2 else z)

    def predict(self, x: Tensor, threshold: float | None = None) -> Tensor:  # type: ignore[override]
        """Class indices. With two, 1 must exceed `threshold`; by default, the last fit's."""
        z = self(x)
        if self.num_classes > 2:
            return z.argmax(-1)
        cut = self.threshold if threshold is None else z.new_tensor(threshold)
        return (self.family.mean(z.to(torch.promote_types(z.dtype, torch.float32))) > cut).long()

    def loss(self, x: Tensor, y: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        """The mean log loss under the last fit's class weights. Add `penalty()` to it."""
        if y.is_floating_point() and self.num_classes == 2:  # a share of positives will do
            self._weights_of(torch.where((y >= 0) & (y <= 1), 0, -1))
            weight = self.class_weight[0] * (1 - y) + self.class_weight[1] * y
        else:
            weight = self._weights_of(torch.where(y == y.long(), y.long(), -1))
        weight = weight.to(torch.promote_types(weight.dtype, torch.float32)).reshape(-1)
        return super().loss(
            x, y, weight if sample_weight is None else weight * sample_weight.reshape(-1)
        )

    def _weights_of(self, labels: Tensor) -> Tensor:
        """The look-up checks the labels too, with no branch that would stop compile or vmap."""
        try:
            return self.class_weight.gather(0, labels.reshape(-1))
        except (IndexError, RuntimeError) as error:
            if "out of bounds" not in str(error):
                raise
            raise InputError(
                f"y must hold class indices from 0 to {self.num_classes - 1}."
            ) from None

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}" + (", one_vs_rest=True" * self.one_vs_rest)

    def _row_losses(self, z: Tensor, y: Tensor) -> Tensor:
        if self.one_vs_rest:
            is_class = y == torch.arange(self.num_classes, device=y.device)
            return self.family.loss(z, is_class.to(z.dtype)).sum(1, keepdim=True)
        return self.family.loss(z, y.long() if self.num_classes > 2 else y.to(z.dtype))
