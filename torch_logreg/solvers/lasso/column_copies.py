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
    from torch_logreg.solvers.lasso.screening import Screen

_MIN_SCREENED_COLUMNS = 1000
_PASSES_UNSCREENED = 4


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
        self._screen: Screen | None = None
        self._make_room(0)

    def will_hold(self, count: int) -> bool:
        return count < self.X.shape[1]

    def hold(self, wanted: Tensor) -> tuple[Tensor, Matrix, NarrowColumns]:
        """The columns in the order of their places, and two copies, which overwrite the last."""
        from torch_logreg.kernels.numba_columns import copy_columns

        count, X, scaling = len(wanted), self.X, self.scaling
        if count > len(self._values):
            self._make_room(min(4 * count, X.shape[1]))
        self._columns[count:] = -1
        columns = self._columns[:count]
        is_missing = np.zeros(X.shape[1] + 1, bool)  # the last is for an empty place
        is_missing[wanted.numpy()] = True
        places = np.flatnonzero(~is_missing[columns])
        is_missing[columns] = False
        columns[places] = np.flatnonzero(is_missing)
        standardising = scaling.centre, scaling.multiplier
        copy_columns(X.values, *standardising, columns, places, self._values, self._narrow)

        held = torch.from_numpy(columns.copy())
        shift = None if X.shift is None else X.shift[held]
        copy = replace(X, values=torch.from_numpy(self._values[:count].T), shift=shift)
        narrow = NarrowColumns(self._narrow.ravel(), None, self._spans[:count], np.zeros(count))
        return held, copy, narrow

    def screen(self, reach: Tensor, passes_so_far: float) -> "Screen | None":
        """Made once it looks like repaying its copy of X."""
        is_due = self.X.shape[1] >= _MIN_SCREENED_COLUMNS and passes_so_far >= _PASSES_UNSCREENED
        if self._screen is None and is_due:
            from torch_logreg.solvers.lasso.screening import Screen

            self._screen = Screen(self.X, self.scaling, reach)
        return self._screen

    def _make_room(self, count: int) -> None:
        self._columns = np.full(count, -1)
        self._spans = len(self.X) * (np.arange(count)[:, None] + np.arange(2))
        # NumPy asks for huge pages, which torch does not.
        self._values = np.empty((count, len(self.X)), self.X.values.numpy().dtype)
        self._narrow = np.empty((count, len(self.X)), np.float32)


class SparseCopies:
    def __init__(self, X: SparseMatrix, scaling: Scaling) -> None:
        self.X, self.scaling = X, scaling

    def will_hold(self, count: int) -> bool:
        return True

    def hold(self, wanted: Tensor) -> tuple[Tensor, Matrix, NarrowColumns]:
        (values, rows, spans, centre), held = self._transposed, wanted.numpy()
        return wanted, self.X.select(wanted), NarrowColumns(values, rows, spans[held], centre[held])

    def screen(self, reach: Tensor, passes_so_far: float) -> None:
        return None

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
