"""From the user's arrays to checked, encoded rows."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import NO_WEIGHT, InputError, listed
from torch_logreg.core.families import Bernoulli, Categorical, Family, Gaussian, Poisson
from torch_logreg.data import labels
from torch_logreg.data.convert import as_column, as_matrix, as_tensor, compacted, stored_dtype
from torch_logreg.data.digest import Digest
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Block, ResidentRows, Rows

FAMILIES = ("auto", "binomial", "multinomial", "ovr", "poisson", "gaussian")


@dataclass(frozen=True)
class Outcome:
    """What is being modelled."""

    family: Family
    classes: list[Any] | None = None  # in the order of the probabilities; the positive one last
    one_vs_rest: bool = False
    labels: list[Any] | None = None  # every label of the data, in order
    as_shares: bool = False  # whether y was the share of its trials that succeeded, not their count
    has_fractions: bool = False  # in y, beside trials

    @property
    def name(self) -> str:
        return "ovr" if self.one_vs_rest else self.family.name

    def encode(self, index: Tensor, found: list[Any]) -> Tensor:
        """From indices into `found` to the family's targets."""
        assert self.classes is not None and self.labels is not None
        if self.family.outputs > 1:
            return labels.reindex(index, found, self.labels).clone()
        if self.classes[-1] not in found:
            return torch.zeros_like(index, dtype=torch.float64)
        return (index == found.index(self.classes[-1])).double()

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
    n_left_out: int = 0
    has_intercept: bool = True
    given: Collection[str] = ()  # which of the arguments with a value for each row there were
    # Of this process's share of a stream: one for each order that its rows have come in so far.
    digests: Collection[Digest] | None = None
    # Where these rows are encoded otherwise than a model's own, the slopes that apply to them.
    scoring_slopes: Callable[[Tensor], Tensor] = lambda slopes: slopes

    def name(self, column: int) -> str:
        return f"x{column}" if self.names is None else self.names[column]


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


@dataclass(frozen=True)
class Seen:
    """What some rows' targets hold. It adds up over chunks and ranks."""

    n_rows: int
    labels: Counter[Any]  # how many rows each has
    declared: list[Any]  # an order of the labels, if one came with them
    exceeds_one: bool = False  # beside trials, as is the next
    has_fractions: bool = False

    def __add__(self, other: "Seen") -> "Seen":
        return Seen(
            self.n_rows + other.n_rows,
            self.labels + other.labels,
            max(self.declared, other.declared, key=len),
            self.exceeds_one or other.exceeds_one,
            self.has_fractions or other.has_fractions,
        )


@dataclass(frozen=True)
class CheckedRows:
    """Those of positive weight. Class labels are indices into `found` until all are known."""

    block: Block
    found: list[Any] | None
    kept: Tensor | None  # where each row was in X, if some were left out
    declared: list[Any]

    def seen(self) -> Seen:
        y, found = self.block.y, self.found or []
        counts = torch.bincount(y[:, 0]).tolist() if found else []
        seen = Seen(len(y), Counter(dict(zip(found, counts))), self.declared)
        if self.block.trials is None:
            return seen
        return replace(seen, exceeds_one=bool(y.max() > 1), has_fractions=bool(y.frac().any()))

    def encoded(self, outcome: Outcome) -> Block:
        block = self.block
        if block.trials is not None:
            block = block if outcome.as_shares else replace(block, y=block.y / block.trials)
            outcome.family.check_targets(block.y)
        if block.offset is not None and block.offset.shape[1] != outcome.family.outputs:
            shape = (*block.offset.shape,)
            wanted = "one value" if outcome.family.outputs == 1 else "a value for each class"
            raise InputError(f"offset needs {wanted} for each row, but has shape {shape}.")
        return (
            block if self.found is None else replace(block, y=outcome.encode(block.y, self.found))
        )


def prepare(
    X: Any,
    y: Any,
    target: TargetSettings = TargetSettings(),  # noqa: B008 (it is frozen)
    *,
    feature_names: Sequence[str] | None = None,
    device: str | torch.device | None = None,
    backend: str = "auto",
    **columns: Any,
) -> Dataset:
    """Check and encode arrays. The arguments are those of `torch_logreg.fit`."""
    given = [name for name, values in columns.items() if values is not None]
    family, matrix = resolve_family(target.family, given), as_matrix(X, device, backend)
    names = checked_names(feature_names, matrix.shape[1])
    checked = check_rows(matrix, y, family, **columns)
    if checked is None:
        raise InputError(NO_WEIGHT)
    count = len(checked.block)
    outcome = choose_outcome(replace(target, family=family), checked.seen())
    rows = ResidentRows(checked.encoded(outcome)).map_matrix(compacted)
    # The backend is chosen again, now that the classes are known.
    if matrix.sparse and (outputs := outcome.family.outputs) > 1:
        rows = rows.map_matrix(lambda X: as_matrix(X, device, backend, outputs))
    about = names, stored_dtype(X), checked.kept, len(matrix) - count
    return Dataset(rows, outcome, target.class_weight, *about, given=given)


def check_rows(
    X: Matrix,
    y: Any,
    family: str | Family,
    sample_weight: Any = None,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    groups: Any = None,
) -> CheckedRows | None:
    """None if no row has any weight."""
    n, where = len(X), X.device
    frequency = _non_negative(sample_weight, "sample_weight", n, where)
    trials = _non_negative(trials, "trials", n, where)
    weight = trials if frequency is None else frequency if trials is None else frequency * trials
    kept = None if weight is None or weight.min() > 0 else weight[:, 0].nonzero()[:, 0]
    if kept is not None and not len(kept):
        return None

    def keep(column: Any) -> Any:
        return column if column is None or kept is None else column[kept]

    found, declared = None, []
    if isinstance(family, str):
        if isinstance(y := labels.with_declared_order(y), labels.IndexedLabels):
            declared = y.labels
        values, names = labels.as_labels(y, n, where)
        index, found = labels.encode(keep(values), names)
        target = index[:, None]
    else:
        target = keep(_measurements(y, family, trials, n, where))

    if offset is not None:
        offset = as_tensor(offset, "offset")
        offset = as_column(offset, "offset", n, where, offset.shape[-1] if offset.ndim > 1 else 1)
    if exposure is not None:
        logarithm = _log_exposure(as_column(exposure, "exposure", n, where), weight)
        offset = logarithm if offset is None else offset + logarithm
    if groups is not None:
        groups = as_column(labels.as_numbers(groups), "groups", n, where)
    columns = map(keep, (weight, offset, frequency, trials, groups))
    block = Block(X if kept is None else X.take(kept), target, *columns)
    return CheckedRows(block, found, kept, declared)


def checked_names(names: Sequence[str] | None, width: int) -> list[str] | None:
    if names is not None and len(names) != width:
        raise InputError(f"X has {width:,} columns but {len(names):,} names.")
    return None if names is None else [str(name) for name in names]


def resolve_family(family: str | Family, given: Collection[str]) -> str | Family:
    """A `Family` where y holds measurements, and a name where it holds class labels."""
    if isinstance(family, type) and issubclass(family, Family):
        family = family()
    if type(family) is Bernoulli or isinstance(family, Categorical):
        family = family.name
    if not isinstance(family, Family) and family not in FAMILIES:
        raise InputError(f"Unknown family {family!r}. Choose from {', '.join(FAMILIES)}.")
    if "exposure" in given and family in ("auto", "binomial", "multinomial", "ovr", "gaussian"):
        raise InputError("Exposure is for counts: set the family to poisson.")
    if "trials" in given and isinstance(family, str):
        if family not in ("auto", "binomial"):
            raise InputError(f"Trials are for the binomial family, not {family}.")
        return Bernoulli()
    return Poisson() if family == "poisson" else Gaussian() if family == "gaussian" else family


def choose_outcome(target: TargetSettings, seen: Seen) -> Outcome:
    """`target.family` has been through `resolve_family`."""
    family, positive, classes = target.family, target.positive, target.classes
    if not isinstance(family, str):
        needing_classes = {
            "positive": positive,
            "class_weight": target.class_weight,
            "A reference for the target": target.baseline,
        }
        for option in (name for name, value in needing_classes.items() if value is not None):
            raise InputError(f"{option} needs class labels, and this {family.name} fit has none.")
        as_shares = (seen.has_fractions or target.as_shares) and not seen.exceeds_one
        return Outcome(family, as_shares=as_shares, has_fractions=seen.has_fractions)

    found = labels.in_order(seen.labels, seen.declared)
    if classes is not None:
        classes = classes.tolist() if hasattr(classes, "tolist") else list(classes)
        if len(set(classes)) != len(classes) or len(classes) < 2:
            raise InputError(f"classes must be two or more distinct labels, not {listed(classes)}.")
        labels.places(found, classes)
        found = classes
    elif len(found) == 1:
        raise InputError(f"The target has one class only ({found[0]!r}); a fit needs two or more.")
    elif positive is None:
        labels.refuse_continuous(found, seen.n_rows, insisted=family in ("multinomial", "ovr"))
        if family == "auto" and not seen.declared:
            labels.refuse_counts(seen.labels, target.in_a_table)
    if target.baseline is not None:
        first = found[labels.find_class(target.baseline, found, "reference")]
        if positive is not None and found[labels.find_class(positive, found, "positive")] == first:
            raise InputError(f"{first!r} cannot be both the positive class and the reference.")
        found = [first, *(label for label in found if label != first)]

    if positive is not None:
        if family not in ("auto", "binomial"):
            raise InputError(f"A positive class is for the binomial family, not {family}.")
        at = labels.find_class(positive, found, "positive")
        rest = found[1 - at] if len(found) == 2 else f"not {found[at]}"
        return Outcome(Bernoulli(), [rest, found[at]], False, found)
    if family in ("auto", "binomial") and len(found) == 2:
        return Outcome(Bernoulli(), found, False, found)
    if family == "binomial":
        raise InputError(
            f"The binomial family needs two classes, and the target has {len(found):,}: "
            f"{listed(found)}. Name the positive one, or set the family to multinomial."
        )
    return Outcome(Categorical(len(found)), found, family == "ovr", found)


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
    else:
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


def _log_exposure(exposure: Tensor, weight: Tensor | None) -> Tensor:
    bad = exposure <= 0 if weight is None else (exposure <= 0) & (weight > 0)
    if bad.any():
        row = int(bad.nonzero()[0, 0])
        raise InputError(f"exposure is {float(exposure[row]):g} in row {row}; it must be positive.")
    return exposure.log()
