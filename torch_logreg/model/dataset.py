"""From the user's arrays to checked, encoded rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.families import Bernoulli, Categorical, Family, Gaussian, Poisson
from torch_logreg.data.convert import as_column, as_matrix, compacted, stored_dtype
from torch_logreg.data.rows import Block, ResidentRows, Rows
from torch_logreg.model import labels

FAMILIES = ("auto", "binomial", "multinomial", "ovr", "poisson", "gaussian")


@dataclass(frozen=True)
class Outcome:
    """What is being modelled."""

    family: Family
    classes: list[Any] | None = None  # in the order of the probabilities; the positive one last
    one_vs_rest: bool = False
    labels: list[Any] | None = None  # every label of the data, sorted

    @property
    def name(self) -> str:
        return "ovr" if self.one_vs_rest else self.family.name

    def predict(self, z: Tensor) -> Tensor:
        """From (n, k) logits to (n, K) class probabilities, or else (n, 1) means."""
        if self.one_vs_rest:
            return torch.softmax(torch.nn.functional.logsigmoid(z), -1)
        if self.classes is not None and self.family.outputs == 1:
            return torch.sigmoid(torch.cat([-z, z], -1))
        return self.family.mean(z)


@dataclass(frozen=True)
class Dataset:
    """Rows of positive weight. Class weights are not yet applied, since a fold learns its own."""

    rows: Rows
    outcome: Outcome
    class_weight: Any = None
    names: Sequence[str] | None = None
    dtype: torch.dtype = torch.float64  # that X came in
    source_rows: Tensor | None = None  # where each row was in X, if some were left out
    n_weightless: int = 0
    has_intercept: bool = True

    def name(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]

    def take(self, index: Tensor) -> "Dataset":
        block = next(self.rows.chunks()).take(index)
        source = index if self.source_rows is None else self.source_rows[index]
        return replace(self, rows=ResidentRows(block), source_rows=source)


def prepare(
    X: Any,
    y: Any,
    *,
    family: str | Family = "auto",
    sample_weight: Any = None,
    class_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    positive: Any = None,
    classes: Sequence[Any] | None = None,
    feature_names: Sequence[str] | None = None,
    device: str | torch.device | None = None,
    backend: str = "auto",
) -> Dataset:
    """Check and encode arrays. The arguments are those of `torch_logreg.fit`."""
    family = _resolve_family(family, trials is not None, exposure is not None)
    matrix = as_matrix(X, device, backend)
    n, where = len(matrix), matrix.device
    if feature_names is not None and len(feature_names) != matrix.shape[1]:
        raise InputError(f"X has {matrix.shape[1]:,} columns but {len(feature_names):,} names.")

    frequency = _non_negative(sample_weight, "sample_weight", n, where)
    trials = _non_negative(trials, "trials", n, where)
    weight = trials if frequency is None else frequency if trials is None else frequency * trials
    kept = _rows_that_count(weight)

    def keep(column: Any) -> Any:
        return column if column is None or kept is None else column[kept]

    if isinstance(family, str):
        values, names = labels.as_labels(y, n, where)
        target, outcome = _classify(keep(values), names, family, positive, classes)
    else:
        if positive is not None or class_weight is not None:
            option = "positive" if positive is not None else "class_weight"
            raise InputError(f"{option} needs class labels, and this {family.name} fit has none.")
        target, outcome = keep(_measurements(y, family, trials, n, where)), Outcome(family)

    if offset is not None:
        offset = as_column(offset, "offset", n, where, outcome.family.outputs)
    if exposure is not None:
        logarithm = _log_exposure(as_column(exposure, "exposure", n, where), weight)
        offset = logarithm if offset is None else offset + logarithm

    matrix = compacted(matrix if kept is None else matrix.take(kept))
    block = Block(matrix, target, keep(weight), keep(offset), keep(frequency), keep(trials))
    given_names = None if feature_names is None else [str(name) for name in feature_names]
    return Dataset(
        ResidentRows(block), outcome, class_weight, given_names, stored_dtype(X), kept,
        n - len(block),
    )  # fmt: skip


def _resolve_family(family: str | Family, has_trials: bool, has_exposure: bool) -> str | Family:
    """A `Family` where y holds measurements, and a name where it holds class labels."""
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if type(family) is Bernoulli or isinstance(family, Categorical):
        family = family.name
    if not isinstance(family, Family) and family not in FAMILIES:
        raise InputError(f"Unknown family {family!r}. Choose from {', '.join(FAMILIES)}.")
    if has_exposure and family in ("auto", "binomial", "multinomial", "ovr", "gaussian"):
        raise InputError("Exposure is for counts: set the family to poisson.")
    if has_trials and isinstance(family, str):
        if family not in ("auto", "binomial"):
            raise InputError(f"Trials are for the binomial family, not {family}.")
        return Bernoulli()
    return Poisson() if family == "poisson" else Gaussian() if family == "gaussian" else family


def _classify(
    values: Tensor,
    names: list[Any] | None,
    family: str,
    positive: Any,
    classes: Sequence[Any] | None,
) -> tuple[Tensor, Outcome]:
    index, found = labels.encode(values, names)
    if classes is not None:
        classes = classes.tolist() if hasattr(classes, "tolist") else list(classes)
        if len(set(classes)) != len(classes) or len(classes) < 2:
            raise InputError(f"classes must be two or more distinct labels, not {listed(classes)}.")
        index, found = labels.reindex(index, found, classes), classes
    elif len(found) == 1:
        raise InputError(f"The target has one class only ({found[0]!r}); a fit needs two or more.")
    elif positive is None:
        labels.refuse_continuous(found, len(index), insisted=family in ("multinomial", "ovr"))

    if positive is not None:
        if family not in ("auto", "binomial"):
            raise InputError(f"A positive class is for the binomial family, not {family}.")
        at = labels.find_class(positive, found, "positive")
        rest = found[1 - at] if len(found) == 2 else f"not {found[at]}"
        return (index == at).double()[:, None], Outcome(
            Bernoulli(), [rest, found[at]], False, found
        )
    if family in ("auto", "binomial") and len(found) == 2:
        return index.double()[:, None], Outcome(Bernoulli(), found, False, found)
    if family == "binomial":
        raise InputError(
            f"The binomial family needs two classes, and the target has {len(found):,}: "
            f"{listed(found)}. Name the positive one, or set the family to multinomial."
        )
    return index.clone()[:, None], Outcome(Categorical(len(found)), found, family == "ovr", found)


def _measurements(
    y: Any, family: Family, trials: Tensor | None, n: int, device: torch.device
) -> Tensor:
    target = as_column(y, "y", n, device)
    if trials is not None:
        if len(bad := ((target < 0) | (target > trials)).nonzero()):
            row = int(bad[0, 0])
            raise InputError(
                f"Row {row} has {float(target[row]):g} successes in {float(trials[row]):g} trials."
            )
        target = (target / trials).nan_to_num(0.0)
    family.check_targets(target)
    return target


def _non_negative(values: Any, name: str, n: int, device: torch.device) -> Tensor | None:
    if values is None:
        return None
    column = as_column(values, name, n, device)
    if column.min() < 0:
        row = int(column.argmin())
        raise InputError(f"{name} is {float(column[row]):g} in row {row}; it cannot be negative.")
    return column


def _rows_that_count(weight: Tensor | None) -> Tensor | None:
    """The rows of positive weight, or None for all of them."""
    if weight is None or weight.min() > 0:
        return None
    if weight.max() == 0:
        raise InputError("Every row has a weight of zero, so there is nothing to fit.")
    return weight[:, 0].nonzero()[:, 0]


def _log_exposure(exposure: Tensor, weight: Tensor | None) -> Tensor:
    bad = exposure <= 0 if weight is None else (exposure <= 0) & (weight > 0)
    if bad.any():
        row = int(bad.nonzero()[0, 0])
        raise InputError(f"exposure is {float(exposure[row]):g} in row {row}; it must be positive.")
    return exposure.log()
