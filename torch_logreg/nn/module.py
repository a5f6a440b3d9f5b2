"""The modules: a linear layer, and the mean function of a family."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_logreg.core.errors import InputError
from torch_logreg.data.labels import IGNORE_INDEX
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.categorical import Categorical
from torch_logreg.families.multilabel import MultiLabel
from torch_logreg.families.profiled import ProfiledFamily
from torch_logreg.families.registry import ONE_VS_REST
from torch_logreg.terms.polynomial import Polynomial

Reduction = Literal["mean", "sum", "none"]


class GeneralizedLinearModel(nn.Module):
    """`linear(x)` gives logits; the family turns them into means and losses."""

    l1: Tensor
    l2: Tensor

    def __init__(
        self,
        in_features: int,
        family: Family,
        bias: bool = True,
        *,
        outputs: int | None = None,
        polynomial: Polynomial | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.family, self.polynomial = in_features, family, polynomial
        terms = in_features if polynomial is None else polynomial.out_features
        self.linear = nn.Linear(terms, outputs or family.outputs, bias, device=device, dtype=dtype)
        # The penalty of the last fit: a strength for each coefficient, in the data's units.
        shape = (outputs or 1, terms)
        self.register_buffer("l1", torch.zeros(shape, device=device, dtype=dtype))
        self.register_buffer("l2", torch.zeros(shape, device=device, dtype=dtype))
        if isinstance(
            family, ProfiledFamily
        ):  # its parameters, in a form that any value is valid in
            free = family.unconstrained(family.own_values(self.l1.new_empty(0, device="cpu")))
            self.free = nn.Parameter(free.to(self.l1, copy=True), family.is_estimated)

    @property
    def weight(self) -> Tensor:
        return self.linear.weight

    @property
    def bias(self) -> Tensor | None:
        return self.linear.bias

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weight", "bias"):  # as when they are tied to another layer's
            setattr(self.linear, name, value)
        else:
            super().__setattr__(name, value)

    @property
    def out_features(self) -> int:
        """The number of logits."""
        return self.linear.out_features

    def forward(self, x: Tensor) -> Tensor:
        """Logits: shape (...,) with one output, and (..., K) with more."""
        z = self._logits(x)
        return z.squeeze(-1) if self.linear.out_features == 1 else z

    def predict(self, x: Tensor, offset: Tensor | None = None) -> Tensor:
        """The mean of the target."""
        z = self(x) if offset is None else self(x) + offset
        return self.family.mean(z[..., None])[..., 0] if z.ndim < x.ndim else self.family.mean(z)

    @property
    def fitted_family(self) -> Family:
        """With any parameters of its own as the module has them now."""
        if not isinstance(self.family, ProfiledFamily):
            return self.family
        return self.family.with_own(self.family.constrained(self.free))

    def loss(
        self,
        x: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        *,
        reduction: Reduction = "mean",
    ) -> Tensor:
        """The weighted mean negative log-likelihood. Add `penalty()` for the fitted objective."""
        z = self._flat_logits(x)
        y = as_column(y, len(z)).to(z.dtype)
        losses, constant = self.fitted_family.loss(z, y), self.family.log_base_measure(y, None)
        losses = losses if constant is None else losses - constant
        return reduced(losses, torch.ones_like(y), sample_weight, reduction, x.shape[:-1])

    def penalty(self) -> Tensor:
        """The penalty that the last fit used, at the present weights."""
        weight = self.linear.weight
        return (self.l1 * weight.abs() + self.l2 / 2 * weight * weight).sum()

    def _logits(self, x: Tensor) -> Tensor:
        if self.polynomial is not None:
            x = self.polynomial(x)
        return self.linear(x.to(self.linear.weight.dtype))

    def _flat_logits(self, x: Tensor) -> Tensor:
        z = self(x)
        return z.to(torch.promote_types(z.dtype, torch.float32)).reshape(-1, self.out_features)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        for name in ("weight", "bias"):  # as an `nn.Linear` in this place saved them
            if prefix + name in state:
                state[f"{prefix}linear.{name}"] = state.pop(prefix + name)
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
        bias: bool = True,
        *,
        multilabel: bool = False,
        one_vs_rest: bool = False,
        two_logits: bool = False,
        link: str = "logit",
        polynomial: Polynomial | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        if num_classes < 2:
            raise InputError(
                f"num_classes must be 2 or more, not {num_classes}. Two have one logit."
            )
        if multilabel + one_vs_rest + two_logits > 1:
            raise InputError("Choose one of multilabel, one_vs_rest and two_logits.")
        one_vs_rest = one_vs_rest and num_classes > 2
        family: Family = MultiLabel(num_classes) if multilabel else Categorical(num_classes)
        if one_vs_rest or (num_classes == 2 and not (multilabel or two_logits)):
            family = Bernoulli()
        if one_vs_rest and link != "logit":
            raise InputError(f"One-vs-rest has the logit link alone, not {link!r}.")
        family = family.with_link(link)
        super().__init__(
            in_features,
            family,
            bias,
            outputs=num_classes if one_vs_rest or multilabel else None,
            polynomial=polynomial,
            device=device,
            dtype=dtype,
        )
        self.num_classes, self.one_vs_rest = num_classes, one_vs_rest
        self.register_buffer("class_weight", torch.ones(num_classes, device=device, dtype=dtype))
        self.register_buffer("threshold", torch.tensor(0.5, device=device, dtype=dtype))

    @property
    def multilabel(self) -> bool:
        return isinstance(self.family, MultiLabel)

    @property
    def family_to_fit(self) -> Family | str:
        return ONE_VS_REST if self.one_vs_rest else self.family

    def predict_proba(self, x: Tensor) -> Tensor:
        """Shape (..., K), also for two classes."""
        z = self(x)
        if self.one_vs_rest:  # the sigmoids, divided by their sum
            return torch.softmax(F.logsigmoid(z), -1)
        return self.family.probabilities(z[..., None] if self.out_features == 1 else z)

    def predict(self, x: Tensor, threshold: float | None = None) -> Tensor:  # type: ignore[override]
        """Class indices; or 0 and 1 for each of several labels.

        With two classes or several labels, a 1 must exceed `threshold`: by default, the last fit's.
        """
        z = self(x)
        if self.num_classes > 2 and not self.multilabel:
            return z.argmax(-1)
        p = self.family.mean(z.to(torch.promote_types(z.dtype, torch.float32)))
        p = p[..., 1] if self.family.is_shift_invariant else p
        return (p > (self.threshold if threshold is None else threshold)).long()

    def loss(
        self,
        x: Tensor,
        y: Tensor,
        sample_weight: Tensor | None = None,
        *,
        ignore_index: int = IGNORE_INDEX,
        label_smoothing: float = 0.0,
        reduction: Reduction = "mean",
    ) -> Tensor:
        """As `F.cross_entropy`, under the last fit's class weights. Add `penalty()` to it.

        `y` holds class indices or probabilities, with the classes last. For several labels it is
        as `F.binary_cross_entropy_with_logits`, and so a mean over the labels too.
        """
        if not 0 <= label_smoothing <= 1:
            raise InputError(f"label_smoothing must be from 0 to 1, not {label_smoothing!r}.")
        z, count, shape = self._flat_logits(x), self.num_classes, tuple(x.shape[:-1])
        is_matrix = y.ndim > 0 and y.shape[-1] == count and y.numel() == count * len(z)
        if self.multilabel and not is_matrix:
            raise InputError(f"y needs shape {(*shape, count)}, and has {(*y.shape,)}.")
        y = y.reshape(-1, count) if is_matrix else as_column(y, len(z))
        # A probability is not taken for the index that is ignored.
        unwanted = IGNORE_INDEX if is_matrix and ignore_index in (0, 1) else ignore_index
        is_kept = y.to(torch.promote_types(y.dtype, torch.int16)) != unwanted
        y = y * is_kept

        is_soft = is_matrix or (y.is_floating_point() and count == 2)
        if is_soft:
            looked_up(
                self.class_weight, torch.where((y >= 0) & (y <= 1), 0, -1)
            )  # only to check them
        else:
            weight = looked_up(self.class_weight, torch.where(y == y.long(), y.long(), -1))[
                :, None
            ].to(z.dtype)
        if self.multilabel:
            y = y.to(z.dtype) * (1 - label_smoothing) + label_smoothing / 2
            losses, weight, shape = Bernoulli().loss(z, y), torch.ones_like(z), (*shape, count)
        elif is_soft or label_smoothing or self.one_vs_rest:
            losses, weight = self._soft_losses(z, y, is_soft, label_smoothing)
            is_kept = is_kept.all(1, keepdim=True)
        else:
            losses = self.family.loss(z, y.long() if self.out_features > 1 else y.to(z.dtype))
        losses = torch.where(is_kept, losses, 0.0)
        return reduced(losses, weight * is_kept, sample_weight, reduction, shape)

    def penalty(self) -> Tensor:
        return super().penalty() / (self.num_classes if self.multilabel else 1)

    def extra_repr(self) -> str:
        kind = "multilabel" if self.multilabel else "one_vs_rest" if self.one_vs_rest else None
        kind = kind or ("two_logits" if self.out_features == 2 else None)
        link = "" if self.family.link_name in ("logit", None) else f", link={self.family.link_name}"
        return f"num_classes={self.num_classes}" + (f", {kind}=True" if kind else "") + link

    def _soft_losses(
        self, z: Tensor, y: Tensor, is_soft: bool, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        """Each row's loss and weight, from each class's weighted share of it."""
        if not is_soft:
            y = y == torch.arange(self.num_classes, device=y.device)
        y = y.to(z.dtype)
        y = torch.cat([1 - y, y], 1) if y.shape[1] == 1 else y
        shares = (y * (1 - smoothing) + smoothing / self.num_classes) * self.class_weight
        weight = shares.sum(1, keepdim=True)
        shares = shares[:, -self.out_features :] / torch.where(weight > 0, weight, 1.0)
        # As in torch, a row whose shares do not add up to one still counts as one row.
        total = y.sum(1, keepdim=True) * (1 - smoothing) + smoothing
        losses = self.family.loss(z, shares).sum(1, keepdim=True) * total
        return losses, torch.where(total > 0, weight / total.clamp_min(1e-30), 1.0)


def looked_up(by_class: Tensor, labels: Tensor) -> Tensor:
    """The look-up checks the labels too, with no branch that would stop compile or vmap."""
    try:
        return by_class.gather(0, labels.reshape(-1))
    except (IndexError, RuntimeError) as error:
        if "out of bounds" not in str(error):
            raise
        raise InputError(
            f"y must hold class indices from 0 to {len(by_class) - 1}, or probabilities."
        ) from None


def as_column(y: Tensor, n_rows: int) -> Tensor:
    if y.numel() != n_rows:
        raise InputError(f"x has {n_rows:,} rows but y has {y.numel():,}.")
    return y.reshape(-1, 1)


def reduced(
    losses: Tensor,
    weight: Tensor,
    sample_weight: Tensor | None,
    reduction: str,
    shape: tuple[int, ...],
) -> Tensor:
    weight = weight if sample_weight is None else weight * sample_weight.reshape(len(weight), -1)
    if reduction == "none":
        return (losses * weight).reshape(shape)
    if reduction not in ("mean", "sum"):
        raise InputError(f"reduction must be mean, sum or none, not {reduction!r}.")
    total = (losses * weight).sum()
    return total if reduction == "sum" else total / weight.sum()
