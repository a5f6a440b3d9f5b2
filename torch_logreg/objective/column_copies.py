"""Copies of columns for the compiled L1 kernels. They last for all the fits of a path."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.data.sparse import SparseMatrix

if TYPE_CHECKING:
    from torch_logreg.objective.screening import Screen

_COPIED_VALUES = 2**17


class NarrowColumns(NamedTuple):
    """Standardised and float32, in the form that `numba_descent.descend` describes."""

    values: np.ndarray
    rows: np.ndarray | None
    spans: np.ndarray
    centre: np.ndarray


class DenseCopies:
    """A column keeps its place while it stays in the working set, so few are copied each time."""

    def __init__(self, X: DenseMatrix, scaling: Scaling) -> None:
        self.X, self.scaling = X, scaling
        self.screen: Screen | None = None
        self._make_room(0)

    def hold(self, wanted: Tensor) -> tuple[Tensor, Matrix]:
        """The columns in the order of their places, and their copy, which overwrites the last."""
        count, n, X = len(wanted), len(self.X), self.X
        if count > len(self._values):
            self._make_room(min(4 * count, X.shape[1]))
        self._columns[count:] = -1
        columns = self._columns[:count]
        is_missing = np.zeros(X.shape[1] + 1, bool)  # the last is for an empty place
        is_missing[wanted.numpy()] = True
        places = np.flatnonzero(~is_missing[columns])
        is_missing[columns] = False
        arriving = columns[places] = np.flatnonzero(is_missing)
        size = max(_COPIED_VALUES // n, 8)
        for start in range(0, len(places), size):
            self._copy(*(torch.from_numpy(a[start : start + size]) for a in (arriving, places)))

        held = torch.tensor(columns)
        shift = None if X.shift is None else X.shift[held]
        return held, replace(X, values=self._values[:count].T, shift=shift)

    def narrow(self, held: Tensor) -> NarrowColumns:
        spans = len(self.X) * (np.arange(len(held))[:, None] + np.arange(2))
        return NarrowColumns(self._narrow.numpy().ravel(), None, spans, np.zeros(len(held)))

    def _make_room(self, count: int) -> None:
        self._columns = np.full(count, -1)
        self._values = self.X.values.new_empty(count, len(self.X))
        self._narrow = torch.empty(count, len(self.X), dtype=torch.float32, device="cpu")

    def _copy(self, columns: Tensor, places: Tensor) -> None:
        values = self.X.select(columns).values.T.contiguous()
        self._values.index_copy_(0, places, values)
        centred = values - self.scaling.centre[columns, None]
        standardised = centred.mul_(self.scaling.multiplier[columns, None])
        self._narrow.index_copy_(0, places, standardised.float())


class SparseCopies:
    def __init__(self, X: SparseMatrix, scaling: Scaling) -> None:
        self.X, self.scaling = X, scaling

    def hold(self, wanted: Tensor) -> tuple[Tensor, Matrix]:
        return wanted, self.X.select(wanted)

    def narrow(self, held: Tensor) -> NarrowColumns:
        values, rows, spans, centre = self._transposed
        return NarrowColumns(values, rows, spans[held.numpy()], centre[held.numpy()])

    @cached_property
    def _transposed(self) -> NarrowColumns:
        import scipy.sparse

        X, multiplier = self.X, self.scaling.multiplier.numpy()
        parts = X.values.numpy(), X.columns.numpy(), X.starts.numpy()
        by_columns = scipy.sparse.csr_matrix(parts, X.shape).tocsc()
        by_columns.data *= multiplier.astype(by_columns.dtype).repeat(np.diff(by_columns.indptr))
        ends = by_columns.indptr.astype(np.int64)
        return NarrowColumns(
            by_columns.data.astype(np.float32, copy=False),
            by_columns.indices,
            np.column_stack([ends[:-1], ends[1:]]),
            self.scaling.remainder.numpy() * multiplier,
        )


ColumnCopies = DenseCopies | SparseCopies


def column_copies(rows: Rows, scaling: Scaling) -> ColumnCopies | None:
    """Nothing is copied until it is asked for."""
    X = rows.like
    if not (rows.resident and X.backend == "numba" and scaling.has_intercept):
        return None
    if isinstance(X, SparseMatrix):
        return SparseCopies(X, scaling)
    assert isinstance(X, DenseMatrix)
    return DenseCopies(X, scaling) if X.values.dtype == X.dtype else None
