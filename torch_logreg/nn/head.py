"""The public module, which can fit itself."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Unpack

import torch
from torch import Tensor

from torch_logreg.api import fit
from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting
from torch_logreg.data.convert import as_tensor
from torch_logreg.data.dataset import Dataset, prepare
from torch_logreg.data.labels import IGNORE_INDEX, as_ignored
from torch_logreg.data.outcome import TargetSettings
from torch_logreg.families.profiled import ProfiledFamily
from torch_logreg.families.registry import AUTO, ONE_VS_REST
from torch_logreg.inputs.tables import is_table
from torch_logreg.nn.conditional import ConditionalModel, strata_of
from torch_logreg.nn.head_derivatives import head_gradient, head_hessian
from torch_logreg.nn.module import Classifier, GeneralizedLinearModel
from torch_logreg.nn.ordinal import OrdinalModel
from torch_logreg.options import Options, spelled_out
from torch_logreg.results.predictor import Predictor
from torch_logreg.results.result import FitResult

_WAYS = {
    ONE_VS_REST: "build it with one_vs_rest=True",
    "multilabel": "build it with multilabel=True",
    "multinomial": "build it with two_logits=True",
}


class LogisticRegression(Classifier):
    """A linear layer plus sigmoid or softmax.

    >>> head = LogisticRegression(in_features=512, num_classes=10)
    >>> result = head.fit(features, labels, alpha=1e-3)
    >>> head.predict_proba(features)
    """

    @spelled_out(Options)
    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        ignore_index: int = IGNORE_INDEX,
        **keywords: Unpack[Options],
    ) -> FitResult:
        """Like `torch_logreg.fit`, and sets the parameters in place. Label i is output i."""
        options: dict[str, Any] = dict(keywords)
        family, own = options.pop("family", AUTO), self.family_to_fit
        if family not in (AUTO, name := getattr(own, "name", own)):
            way = _WAYS.get(str(family), "use tl.fit")
            raise InputError(f"This head is {name}. For the family {family}, {way}.")

        if self.bias is None:
            if options.setdefault("fit_intercept", False):
                raise InputError("This head has no bias, so it cannot fit an intercept.")
        elif self.weight.requires_grad != self.bias.requires_grad:
            frozen = "bias" if self.weight.requires_grad else "weight"
            raise InputError(f"The {frozen} is frozen, and fit sets both weight and bias.")

        X, y, options = self._as_terms(X, y, options, ignore_index)
        if options.get("trials") is None:
            options.setdefault("classes", range(self.num_classes))

        return _fit_in_place(self, X, y, own, options)

    def gradient(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        ignore_index: int = IGNORE_INDEX,
        label_smoothing: float = 0.0,
    ) -> Tensor:
        """The analytic gradient of `loss + penalty`, ordered as `parameters_to_vector` is."""
        with fitting():
            return head_gradient(
                self, self._dataset(X, y, sample_weight, ignore_index, label_smoothing)
            )

    def hessian(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        ignore_index: int = IGNORE_INDEX,
        label_smoothing: float = 0.0,
    ) -> Tensor:
        """The analytic Hessian, likewise."""
        with fitting():
            return head_hessian(
                self, self._dataset(X, y, sample_weight, ignore_index, label_smoothing)
            )

    def _dataset(self, X: Any, y: Any, weight: Any, ignore_index: int, smoothing: float) -> Dataset:
        X, y, data = self._as_terms(X, y, {"sample_weight": weight}, ignore_index)
        target = TargetSettings(self.family_to_fit, classes=range(self.num_classes))
        return replace(prepare(X, y, target, **data), label_smoothing=smoothing)

    def _as_terms(
        self, X: Any, y: Any, options: dict[str, Any], ignore_index: int
    ) -> tuple[Any, Any, dict[str, Any]]:
        X, y, options = as_rows(X, y, options, ignore_index)
        shape = getattr(X, "shape", ())
        if not is_table(X) and shape[1:] not in ((), (self.in_features,)):
            raise InputError(
                f"X has shape {(*shape,)}; this head takes {self.in_features} columns."
            )
        return _expanded(self, X), y, options


class OrdinalRegression(OrdinalModel):
    """Proportional odds, as a head.

    >>> head = OrdinalRegression(in_features=512, num_classes=5)
    >>> head.loss(features, stars).backward()
    """

    @spelled_out(Options)
    def fit(self, X: Any, y: Any = None, **keywords: Unpack[Options]) -> FitResult:
        """Like `torch_logreg.fit`, and sets the parameters in place. Label i is class i."""
        X, y, options = as_rows(
            X, y, {"classes": range(self.num_classes), **keywords}, IGNORE_INDEX
        )
        return _fit_in_place(self, _expanded(self, X), y, self.family, options)


class ConditionalLogit(ConditionalModel):
    """Conditional logistic regression, as a head.

    >>> head = ConditionalLogit(in_features=64)
    >>> head.loss(features, chosen, strata=question).backward()
    """

    @spelled_out(Options)
    def fit(self, X: Any, y: Any = None, **keywords: Unpack[Options]) -> FitResult:
        """Like `torch_logreg.fit`, and sets the parameters in place."""
        X, y, options = as_rows(X, y, with_strata(X, dict(keywords)), IGNORE_INDEX)
        return _fit_in_place(self, _expanded(self, X), y, self.family, options)


def with_strata(X: Any, options: dict[str, Any]) -> dict[str, Any]:
    if not (isinstance(X, Tensor) and X.ndim > 2):
        return options
    return options | {"strata": strata_of(X, options.get("strata"))}


def _expanded(head: GeneralizedLinearModel, X: Any) -> Any:
    if head.polynomial is None:
        return X
    return head.polynomial(torch.as_tensor(X, device=head.weight.device))


def _fit_in_place(
    head: GeneralizedLinearModel, X: Any, y: Any, family: Any, options: dict[str, Any]
) -> FitResult:
    own_link = head.family.link_name
    for name, own in (
        ("degree", 1),
        ("positive", None),
        ("link", own_link),
        ("family", head.family.name),
    ):
        if options.pop(name, None) not in (None, own):
            raise InputError(f"{name} would change the model. Use torch_logreg.fit for that.")
    result = fit(X, y, family=family, **options)
    if result.coef.shape[1] != head.linear.in_features:
        raise InputError(
            f"X makes {result.coef.shape[1]} terms; this head takes {head.in_features}."
        )
    if len(result.own) != len(head.family.own_names):
        raise InputError(f"y has {len(result.own) + 1} classes, and this head another number.")
    _adopt(head, result)
    result.model = head
    return result


def module_of(fitted: Predictor) -> GeneralizedLinearModel:
    # Beside categories, polynomial terms are part of the table's encoding, not of the module.
    own = fitted.design.polynomial
    outcome, polynomial = fitted.outcome, deepcopy(own)
    width = fitted.coef.shape[1] if polynomial is None else polynomial.in_features
    # Made on the meta device, so that initialising it draws nothing from torch's random numbers.
    where: dict[str, Any] = {"device": "meta", "dtype": fitted.dtype}
    with torch.inference_mode(False):
        module: GeneralizedLinearModel
        if not outcome.family.takes_labels:
            module = GeneralizedLinearModel(width, outcome.family, polynomial=polynomial, **where)
        elif outcome.has_strata:
            module = ConditionalLogit(width, polynomial=polynomial, **where)
        elif outcome.family.is_ordered:
            module = OrdinalRegression(width, len(fitted.own) + 1, polynomial=polynomial, **where)
            module.family = outcome.family
        else:
            count, ovr = len(outcome.classes or (0, 1)), outcome.one_vs_rest
            module = LogisticRegression(
                width,
                count,
                multilabel=outcome.is_multilabel,
                one_vs_rest=ovr,
                polynomial=polynomial,
                **where,
            )
            if module.family.outputs == outcome.family.outputs:  # which may be the user's own
                module.family = outcome.family
        module.to_empty(device=fitted.coef.device)
        module.polynomial = deepcopy(own)
        _adopt(module, fitted)
    return module


@torch.no_grad()
def _adopt(module: GeneralizedLinearModel, fitted: Predictor) -> None:
    coef, intercept = fitted.coef, fitted.intercept
    l1, l2 = map(fitted.design.widened, fitted.strengths)
    if len(coef) > module.out_features:  # two classes, fitted with a logit for each
        if fitted.outcome.one_vs_rest:
            coef, intercept, l1, l2 = coef[1:], intercept[1:], l1[-1:], l2[-1:]
        else:
            coef, intercept, l2 = coef.diff(dim=0), intercept.diff(), l2 / 2
    pairs = [(module.linear.weight, coef), (module.linear.bias, intercept)]
    pairs += [(module.l1, l1), (module.l2, l2)]
    if isinstance(module.family, ProfiledFamily):
        pairs.append((module.free, module.family.unconstrained(fitted.own)))
    if isinstance(module, Classifier):
        weights = coef.new_ones(()) if fitted.class_weights is None else fitted.class_weights
        pairs.append((module.class_weight, weights))
        module.threshold.fill_(fitted.threshold)
    for own, value in (pair for pair in pairs if pair[0] is not None):
        own.copy_(value.to(own.dtype))  # first the type, as its device may have no float64


def as_rows(
    X: Any, y: Any, options: dict[str, Any], ignore_index: int
) -> tuple[Any, Any, dict[str, Any]]:
    """Flatten leading dimensions, such as batch and token, and give ignored rows no weight."""

    def flatten(name: str, values: Any) -> Tensor:
        values, leading = as_tensor(values, name), X.shape[:-1]
        if values.shape[: len(leading)] != leading:
            raise InputError(f"X has shape {(*X.shape,)} but {name} has {(*values.shape,)}.")
        return values.flatten(0, len(leading) - 1)

    if isinstance(X, Tensor) and X.ndim > 2:
        given = (n for n in ("sample_weight", "offset", "trials") if options.get(n) is not None)
        options = options | {name: flatten(name, options[name]) for name in given}
        X, y = X.flatten(0, -2), flatten("y", y)
    if (ignored := as_ignored(y, ignore_index)) is not None:
        weight = options.get("sample_weight")
        weight = 1 if weight is None else as_tensor(weight, "sample_weight").cpu().reshape(-1)
        options = options | {"sample_weight": ~ignored * weight}
    return X, y, options
