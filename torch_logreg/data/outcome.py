"""What is being modelled: the family and the classes, from what the targets hold."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data import labels
from torch_logreg.data.soft_labels import as_shares
from torch_logreg.data.weights import WeightTotals
from torch_logreg.families.base import Family
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.categorical import Categorical
from torch_logreg.families.multilabel import MultiLabel
from torch_logreg.families.registry import AUTO, ONE_VS_REST, expects_many_classes


@dataclass(frozen=True)
class Outcome:
    """What is being modelled."""

    family: Family
    classes: list[Any] | None = None  # in the order of the probabilities; the positive one last
    one_vs_rest: bool = False
    labels: list[Any] | None = None  # every label of the data, in order
    as_shares: bool = False  # whether y was the share of its trials that succeeded, not their count
    has_fractions: bool = False  # in y, beside trials
    came_as_matrix: bool = False  # as soft or several labels do

    @property
    def is_multilabel(self) -> bool:
        return isinstance(self.family, MultiLabel)

    @property
    def is_binary(self) -> bool:
        return len(self.classes or ()) == 2 and not self.is_multilabel

    @property
    def has_strata(self) -> bool:
        return "strata" in self.family.roles

    @property
    def has_two_outcomes(self) -> bool:
        """Two classes, or the successes and failures of trials."""
        if self.has_strata:
            return False  # their rows are compared within each stratum alone
        return self.is_binary or (self.classes is None and self.family.takes_labels)

    @property
    def is_fitted_by_output(self) -> bool:
        """Whether each output is a logistic regression of its own."""
        return self.one_vs_rest or self.is_multilabel

    @property
    def name(self) -> str:
        return "ovr" if self.one_vs_rest else self.family.name

    def encode(self, index: Tensor, found: list[Any]) -> Tensor:
        """From indices into `found` to the family's targets."""
        assert self.classes is not None and self.labels is not None
        if index.is_floating_point():
            return index if self.family.outputs > 1 else index[:, -1:].contiguous()
        if self.family.reads_indices:
            index = labels.reindex(index, found, self.labels).clone()
            return as_shares(index, self.family.outputs) if self.came_as_matrix else index
        if self.classes[-1] not in found:
            return torch.zeros_like(index, dtype=torch.float64)
        return (index == found.index(self.classes[-1])).double()

    def likeliest(self, y: Tensor) -> Tensor:
        """Each row's class index, from the family's targets. Of several labels it is the first."""
        return y.argmax(1) if y.shape[1] == self.family.outputs > 1 else y[:, 0].round().long()

    def probabilities(self, z: Tensor) -> Tensor:
        """From (n, k) logits to (n, K). One-vs-rest divides the sigmoids by their sum."""
        return self.family.probabilities(F.logsigmoid(z) if self.one_vs_rest else z)

    def probabilities_given(self, z: Tensor, y: Tensor) -> Tensor:
        return self.probabilities(z) if self.one_vs_rest else self.family.probabilities_given(z, y)

    def predict(self, z: Tensor) -> Tensor:
        """Class probabilities, or else (n, 1) means."""
        return self.family.mean(z) if self.classes is None else self.probabilities(z)


@dataclass(frozen=True)
class TargetSettings:
    """What the user said about the target, and whether it came in a table."""

    family: str | Family = "auto"
    class_weight: Any = None
    positive: Any = None
    classes: Sequence[Any] | None = None
    baseline: Any = None  # the class to put first
    in_a_table: bool = False
    as_shares: bool = False  # how to read a y of nothing but 0 and 1, beside trials

    @property
    def reads_one_share(self) -> bool:
        """Whether a single column with fractions holds the probability of the class 1."""
        family = self.family
        if isinstance(family, str) or self.positive not in (None, 1):
            return False
        return family.outputs == 1 if self.classes is None else list(self.classes) == [0, 1]


@dataclass(frozen=True)
class Seen:
    """What some rows' targets hold. It adds up over chunks and ranks."""

    n_rows: int
    labels: Counter[Any]  # how many rows each has
    declared: list[Any]  # an order of the labels, if one came with them
    exceeds_one: bool = False  # beside trials, as is the next
    has_fractions: bool = False
    columns: int = 0  # where there is one for each class
    weights: WeightTotals = WeightTotals()  # noqa: RUF009 (it is frozen)

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(
            self.n_rows + other.n_rows,
            self.labels + other.labels,
            max(self.declared, other.declared, key=len),
            self.exceeds_one or other.exceeds_one,
            self.has_fractions or other.has_fractions,
            max(self.columns, other.columns),
            self.weights + other.weights,
        )


def choose_outcome(target: TargetSettings, seen: Seen) -> Outcome:
    """`target.family` has been through `resolve_family`."""
    family, positive, classes = target.family, target.positive, target.classes
    if isinstance(family, Family) and not seen.labels:
        needing_classes = {
            "positive": positive,
            "class_weight": target.class_weight,
            "A reference for the target": target.baseline,
        }
        for option in (name for name, value in needing_classes.items() if value is not None):
            raise InputError(f"{option} needs class labels, and this {family.name} fit has none.")
        are_shares = (seen.has_fractions or target.as_shares) and not seen.exceeds_one
        return Outcome(family, as_shares=are_shares, has_fractions=seen.has_fractions)

    if seen.columns:
        return _outcome_of_a_matrix(target, seen.columns)
    found = labels.in_order(seen.labels, seen.declared)
    if classes is not None:
        if isinstance(classes, str | Set):
            raise InputError(f"classes must be a list of labels, in order, not {classes!r}.")
        classes = classes.tolist() if hasattr(classes, "tolist") else list(classes)
        if len(set(classes)) != len(classes) or len(classes) < 2:
            raise InputError(f"classes must be two or more distinct labels, not {listed(classes)}.")
        classes = labels.spelt_as(found, classes)
        labels.places(found, classes)
        found = classes
    elif len(found) == 1:
        raise InputError(f"The target has one class only ({found[0]!r}); a fit needs two or more.")
    elif getattr(family, "is_ordered", False):
        labels.require_an_order(found, seen.declared)
    elif positive is None:
        labels.refuse_continuous(found, seen.n_rows, insisted=expects_many_classes(family))
        if family == AUTO and not seen.declared:
            labels.refuse_counts(seen.labels, target.in_a_table)
    if target.baseline is not None and getattr(family, "is_ordered", False):
        raise InputError("Ordered classes have no reference. Give their order in --classes.")
    if target.baseline is not None:
        first = found[labels.find_class(target.baseline, found, "reference")]
        if positive is not None and found[labels.find_class(positive, found, "positive")] == first:
            raise InputError(f"{first!r} cannot be both the positive class and the reference.")
        found = [first, *(label for label in found if label != first)]

    if isinstance(family, str):
        is_binary = family == AUTO and (positive is not None or len(found) == 2)
        family = Bernoulli() if is_binary else Categorical()
    one_vs_rest = target.family == ONE_VS_REST
    if target.class_weight is not None and "strata" in family.roles:
        raise InputError("Class weights would change nothing that a conditional fit looks at.")
    if positive is not None:
        if expects_many_classes(family):
            name = ONE_VS_REST if one_vs_rest else family.name
            raise InputError(f"A positive class is for the binomial family, not {name}.")
        at = labels.find_class(positive, found, "positive")
        rest = found[1 - at] if len(found) == 2 else f"not {found[at]}"
        return Outcome(family, [rest, found[at]], False, found)
    if (sized := family.for_classes(len(found))) is None:
        raise InputError(
            f"The {family.name} family needs two classes, and the target has {len(found):,}: "
            f"{listed(found)}. Name the positive one, or set the family to multinomial or ordinal."
        )
    return Outcome(sized, found, one_vs_rest, found)


def _outcome_of_a_matrix(target: TargetSettings, width: int) -> Outcome:
    given: Any = range(width) if target.classes is None else target.classes
    classes = given.tolist() if hasattr(given, "tolist") else list(given)
    if len(set(classes)) != width or len(classes) != width:
        raise InputError(f"y has {width:,} columns, and the classes are {listed(classes)}.")
    family = Categorical() if isinstance(target.family, str) else target.family
    if (sized := family.for_classes(width)) is None:
        raise InputError(
            f"The {family.name} family needs two classes, and y has {width:,} columns."
        )
    if target.baseline is not None or target.positive not in (None, classes[-1]):
        raise InputError(
            "With soft or several labels, the order of y's columns is that of the classes."
        )
    if isinstance(sized, MultiLabel) and target.class_weight is not None:
        raise InputError("class_weight is for one label to a row, not for the multilabel family.")
    return Outcome(sized, classes, target.family == ONE_VS_REST, classes, came_as_matrix=True)
