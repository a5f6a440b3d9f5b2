"""Soft or several labels beside a frame, whose reader takes one target column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data.convert import require_aligned
from torch_logreg.data.soft_labels import as_matrix_of_labels, is_matrix
from torch_logreg.data.sources import Chunk, Source
from torch_logreg.inputs.tables import is_frame


@dataclass(frozen=True)
class LabelMatrix:
    """The reader is given each row's position as the target, and its labels are put back after."""

    values: np.ndarray
    names: list[Any] | None  # of its columns, if it is a frame
    taken: list[str]  # those of them that X has too

    @staticmethod
    def beside(X: Any, y: Any, classes: Any) -> "LabelMatrix | None":
        """`y` is a matrix, or a list of X's columns."""
        if not (is_frame(X) and hasattr(X, "shape") and (isinstance(y, list) or is_matrix(y))):
            return None
        known = list(getattr(X, "column_names", X.columns))
        if isinstance(y, list) and 1 < len(y) != X.shape[0] and all(n in known for n in y):
            y = _selected(X, y)
        if not is_matrix(y):
            return None
        require_aligned({"X": X, "y": y})
        y = in_order_of(classes, y)
        if len(values := as_matrix_of_labels(y).cpu().double().numpy()) != X.shape[0]:
            raise InputError(f"X has {X.shape[0]:,} rows but y has {len(values):,}.")
        names = column_names(y)
        return LabelMatrix(
            values, names, [n for n in names or () if isinstance(n, str) and n in known]
        )

    @property
    def positions(self) -> np.ndarray:
        return np.arange(len(self.values)) + 0.5  # so that no column of row numbers equals them

    def restored(self, source: Source) -> Source:
        def chunks() -> Iterator[Chunk]:
            return (replace(c, y=self.values[c.y.astype(int)]) for c in source.chunks())

        return replace(source, chunks=chunks)


def column_names(y: Any) -> list[Any] | None:
    """Of a frame with a column for each class."""
    return list(getattr(y, "column_names", y.columns)) if is_frame(y) and is_matrix(y) else None


def in_order_of(classes: Any, y: Any) -> Any:
    """A frame's columns are matched to the classes by name, unless none has a class's name."""
    if classes is None or (names := column_names(y)) is None or not {*names} & {*classes}:
        return y
    if {*names} != {*classes}:
        raise InputError(
            f"y has the columns {listed(names)}, and the classes are {listed([*classes])}."
        )
    return _selected(y, list(classes))


def _selected(frame: Any, names: list[Any]) -> Any:
    return frame[names] if hasattr(frame, "iloc") else frame.select(names)
