"""Class labels: their order, and their encoding as indices."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.hashing import text_hash
from torch_logreg.data.convert import as_tensor

MOST_CLASSES = 50_000


@dataclass(frozen=True)
class IndexedLabels:
    """A target whose row i is `labels[index[i]]`."""

    index: np.ndarray
    labels: list[Any]

    def __getitem__(self, rows: slice) -> "IndexedLabels":
        return IndexedLabels(self.index[rows], self.labels)


def sorted_labels(labels: Iterable[Any]) -> list[Any]:
    """Numbers by value, even when written as text. Text ignoring case."""
    labels = list(labels)
    if all(math.isfinite(_as_number(label)) for label in labels):
        return sorted(labels, key=lambda label: (float(label), str(label)))
    return sorted(labels, key=lambda label: (str(label).casefold(), str(label)))


def as_labels(y: Any, n_rows: int, device: torch.device) -> tuple[Tensor, list[Any] | None]:
    """Numbers as they are; anything else as indices into a list, which comes second."""
    if y is None:
        raise InputError("y is missing: give one label for each row of X.")
    names = None
    if isinstance(y, IndexedLabels):
        y, names = y.index, y.labels
    elif not isinstance(y, Tensor):
        y = y if np.ma.is_masked(y) else np.asarray(y)
        if y.dtype.kind not in "biufc":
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
    """Indices into the sorted list of the classes that occur."""
    values, index = _distinct(labels)
    if names is None:
        return index, values
    found = [names[value] for value in values]
    classes = sorted_labels(found)
    return reindex(index, found, classes), classes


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


def refuse_continuous(classes: Sequence[Any], n_rows: int, insisted: bool) -> None:
    """Stop a measurement from being taken for thousands of classes."""
    count, numbers = len(classes), all(isinstance(label, int | float) for label in classes)
    fractions = numbers and count > 2 and any(label != int(label) for label in classes)
    if (fractions or (count > 20 and count > n_rows / 2)) and not insisted:
        advice = (
            "It looks continuous: set the family (--family) to gaussian, or poisson for counts."
            if numbers
            else "Is it the right column?"
        )
        raise InputError(
            f"The target has {count:,} distinct values in {n_rows:,} rows. {advice} "
            "If they really are classes, set the family to multinomial."
        )
    if count > MOST_CLASSES:
        raise InputError(f"The target has {count:,} classes; the limit is {MOST_CLASSES:,}.")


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
        if label is None or (not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT")):
            raise InputError(f"y has no label in row {int((index == at).argmax())}.")
    return index.reshape(y.shape), list(seen)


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
