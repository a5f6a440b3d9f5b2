"""Class labels: their order, and their encoding as indices."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.hashing import text_hash
from torch_logreg.data.convert import as_tensor

MAX_CLASSES = 50_000
_MAX_UNASKED_CLASSES = 5000
IGNORE_INDEX = -100
_FEW_CLASSES = 20


@dataclass(frozen=True)
class IndexedLabels:
    """A target whose row i is `labels[index[i]]`. The classes are in the order of `labels`."""

    index: np.ndarray
    labels: list[Any]

    def __getitem__(self, rows: slice) -> "IndexedLabels":
        return IndexedLabels(self.index[rows], self.labels)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self.labels, dtype)[self.index]


def declared(column: Any) -> IndexedLabels | None:
    """A pandas categorical, a polars enum or an ordered Arrow dictionary; -1 is a missing value."""
    dtype: Any = getattr(column, "dtype", None)
    if hasattr(dtype, "ordered"):
        index, labels = getattr(column, "cat", column).codes, dtype.categories.to_list()
    elif type(dtype).__name__ == "Enum":
        index, labels = column.to_physical().cast(int).fill_null(-1), dtype.categories.to_list()
    elif getattr(getattr(dtype, "pyarrow_dtype", None), "ordered", False):
        return declared(column.array.__arrow_array__())
    elif getattr(getattr(column, "type", None), "ordered", False):
        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        index, labels = whole.indices.cast("int64").fill_null(-1), whole.dictionary.to_pylist()
    else:
        return None
    return IndexedLabels(np.asarray(index).astype(np.int64), labels)


def with_declared_order(y: Any) -> Any:
    """As `IndexedLabels` where it has one, and otherwise as it is."""
    if (
        found := declared(y.iloc[:, 0] if hasattr(y, "iloc") and y.shape[1:] == (1,) else y)
    ) is None:
        return y
    if (found.index < 0).any():
        raise InputError(f"y has no label in row {found.index.argmin()}.")
    return found


def is_missing(label: Any) -> bool:
    return label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT"))


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    """Numbers by value, even when written as text. Text ignoring case."""
    labels = list(labels)
    if all(math.isfinite(_as_number(label)) for label in labels):
        return sorted(labels, key=lambda label: (float(label), str(label)))
    return sorted(labels, key=lambda label: (str(label).casefold(), str(label)))


def in_order(labels: Collection[Any], declared: Sequence[Any]) -> list[Any]:
    """The declared order if it has them all, and otherwise sorted."""
    ordered = [label for label in declared if label in labels]
    return ordered if len(ordered) == len(labels) else sorted_labels(labels)


def as_labels(y: Any, n_rows: int, device: torch.device) -> tuple[Tensor, list[Any] | None]:
    """Numbers as they are; anything else as indices into an ordered list, which comes second."""
    if y is None:
        raise InputError("y is missing: give one label for each row of X.")
    names = None
    if isinstance(y, IndexedLabels):
        y, names = y.index, y.labels
    elif not isinstance(y, Tensor):
        y = y if np.ma.is_masked(y) else np.asarray(y)
        if y.dtype.kind not in "biufc" or (y.dtype == np.uint64 and y.max(initial=0) >= 2**63):
            y, names = _factorise(y)
    labels = as_tensor(y, "y")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise InputError(f"y needs one label for each row, but has shape {(*labels.shape,)}.")
    if len(labels) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but y has {len(labels):,}.")
    if labels.is_floating_point() and len(bad := (~labels.isfinite()).nonzero()):
        raise InputError(f"y is {float(labels[bad[0]])} in row {int(bad[0])}; it must be finite.")
    return labels.to(device), names


def encode(labels: Tensor, names: list[Any] | None) -> tuple[Tensor, list[Any]]:
    """Indices into the list of the classes that occur, in their order."""
    values, index = _distinct(labels)
    return index, values if names is None else [names[value] for value in values]


def as_ignored(y: Any, ignore_index: int = IGNORE_INDEX) -> Tensor | None:
    """A mask of the rows that PyTorch's losses would ignore; None if there are none."""
    if not isinstance(y, Tensor) and np.asarray(y).dtype.kind not in "iuf":
        return None
    indices = as_tensor(y, "y")
    if not indices.ndim or not len(indices):
        return None
    indices = indices if indices.dtype.is_signed else indices.long()
    ignored = (indices == ignore_index).reshape(len(indices), -1).all(1)
    return ignored.cpu() if ignored.any() else None


def as_numbers(values: Any) -> np.ndarray:
    """Any values that are only compared, such as groups: equal ones become equal numbers."""
    array = np.asarray(values.cpu() if isinstance(values, Tensor) else values)
    if array.dtype.kind in "biuf" and (abs(array.astype(float)) < 2**53).all():
        return array
    distinct, index = np.unique(array.astype(str), return_inverse=True)
    # A small number stands for itself here too, since another chunk may hold only such.
    numbers = ((_as_number(text), text) for text in distinct.tolist())
    return np.array([x if abs(x) < 2**53 else text_hash(text) for x, text in numbers], float)[index]


def places(found: Sequence[Any], classes: Sequence[Any]) -> list[int]:
    position = {label: at for at, label in enumerate(classes)}
    if unknown := [label for label in found if label not in position]:
        raise InputError(f"y holds {unknown[0]!r}, but the classes are {listed(list(classes))}.")
    return [position[label] for label in found]


def reindex(index: Tensor, found: Sequence[Any], classes: Sequence[Any]) -> Tensor:
    """Turn indices into `found` into indices into `classes`."""
    moves = places(found, classes)
    if moves == list(range(len(moves))):
        return index
    return torch.tensor(moves, device=index.device)[index]


def find_class(label: Any, classes: Sequence[Any], option: str) -> int:
    """Where a label that the user named stands, forgiving case and `"1"` for `1`."""
    for same in (
        lambda known: known == label,
        lambda known: str(known).casefold() == str(label).strip().casefold(),
        lambda known: _as_number(known) == _as_number(label),
    ):
        for at, known in enumerate(classes):
            if same(known):
                return at
    raise InputError(f"{option} names {label!r}, but the classes are {listed(list(classes))}.")


def spelt_as(found: Sequence[Any], classes: list[Any]) -> list[Any]:
    """The classes that the user listed, as the labels that they stand for: `1` for `"1"`."""
    spelt, known = list(classes), set(classes)
    for label in (label for label in found if label not in known):
        with suppress(InputError):
            at = find_class(label, classes, "")
            spelt[at] = spelt[at] if spelt[at] in found else label
    if {*map(type, found)} == {int}:  # and so are those that no row has
        spelt = [int(x) if isinstance(x, str) and x.strip().isdecimal() else x for x in spelt]
    return spelt


def has_no_order(labels: Sequence[Any]) -> bool:
    """Whether they are text, in the order that sorting gives."""
    is_text = not all(math.isfinite(_as_number(label)) for label in labels)
    return is_text and [*labels] == sorted_labels(labels)


def require_an_order(found: Sequence[Any], declared: Sequence[Any]) -> None:
    """The alphabet puts high before low, so text needs an order from the user."""
    if not declared and has_no_order(sorted_labels(found)):
        raise InputError(
            f"The order of these classes is not known: {listed(list(found))}. Give them from "
            "lowest to highest, in classes or --classes."
        )


def refuse_continuous(classes: Sequence[Any], n_rows: int, insisted: bool) -> None:
    """Stop a measurement from being taken for thousands of classes."""
    count, numbers = len(classes), all(math.isfinite(_as_number(label)) for label in classes)
    fractions = count > 2 and any(isinstance(label, float) and label % 1 for label in classes)
    if (fractions or (count > _FEW_CLASSES and count > n_rows / 2)) and not insisted:
        advice = (
            "It looks continuous: set the family (--family) to gaussian, gamma for amounts, "
            "binomial for a proportion from 0 to 1, or poisson for counts."
            if numbers
            else "Is it the right column?"
        )
        raise InputError(
            f"The target has {count:,} distinct values in {n_rows:,} rows. {advice} "
            "If they really are classes, set the family to multinomial."
        )
    if count > MAX_CLASSES:
        raise InputError(f"The target has {count:,} classes; the limit is {MAX_CLASSES:,}.")
    if count > _MAX_UNASKED_CLASSES and not insisted:
        raise InputError(
            f"The target has {count:,} classes; the limit is {_MAX_UNASKED_CLASSES:,}, since each "
            "pass takes time for every row and class. To wait for more, set the family (--family) "
            "to multinomial."
        )


def refuse_counts(rows_by_label: Mapping[Any, int], is_in_a_table: bool) -> None:
    """Stop many whole numbers from being taken for classes where they count or measure something.

    That takes two of three signs. Class codes run from 0 or 1 without a break, their highest are
    about as common as the rest, and they mostly come as arrays.
    """
    if len(rows_by_label) <= _FEW_CLASSES or not all(type(x) is int for x in rows_by_label):
        return
    low, high = min(rows_by_label), max(rows_by_label)
    is_broken = low not in (0, 1) or high - low >= len(rows_by_label)
    in_top_fifth = sum(n for x, n in rows_by_label.items() if 5 * (high - x) <= high - low)
    has_thin_tail = 20 * in_top_fifth < sum(rows_by_label.values())
    if is_broken + has_thin_tail + is_in_a_table >= 2:
        raise InputError(
            f"The target has {len(rows_by_label):,} distinct whole numbers, from {low:,} to "
            f"{high:,}. Set the family (--family) to poisson for counts, gaussian for "
            "measurements, or multinomial if they are classes."
        )


def _as_number(label: Any) -> float:
    try:
        return float(label)
    except (TypeError, ValueError):
        return math.nan


def _factorise(y: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    seen: dict[Any, int] = {}
    try:
        index = np.array([seen.setdefault(label, len(seen)) for label in y.ravel().tolist()], int)
    except TypeError:
        raise InputError("y must hold numbers or text.") from None
    for label, at in seen.items():
        if is_missing(label):
            raise InputError(f"y has no label in row {int((index == at).argmax())}.")
    ordered = sorted_labels(seen)
    return np.array(places(list(seen), ordered), int)[index].reshape(y.shape), ordered


def _distinct(labels: Tensor) -> tuple[list[Any], Tensor]:
    """`torch.unique`, without its sort where the labels are small whole numbers."""
    whole = labels.long()
    low, high = torch.stack(whole.aminmax()).tolist()
    if high - low > 2**16 or (labels.is_floating_point() and not (whole == labels).all()):
        values, index = torch.unique(labels, return_inverse=True)
        return values.tolist(), index
    index, present = whole - low if low else whole, list(range(high - low + 1))
    if high - low > 1:
        occurs = torch.bincount(index) > 0
        if not occurs.all():
            index, present = (occurs.cumsum(0) - 1)[index], occurs.nonzero()[:, 0].tolist()
    kind = bool if labels.dtype == torch.bool else int
    return [kind(value + low) for value in present], index
