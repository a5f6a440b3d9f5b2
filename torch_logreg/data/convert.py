"""From the arrays users pass to tensors and matrices, sharing their memory where possible."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting_device, resolve_device
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.matrix import Matrix, sent
from torch_logreg.data.sparse import SparseMatrix, packed, sparse_matrix
from torch_logreg.kernels.backend import Backend, choose_backend

# Up to this size a private float64 copy costs less than it saves.
_SMALL_VALUES = 250_000
# A dense matrix with no more than this share of non-zeros is faster to read packed.
_PACK_BELOW = 0.1


def as_tensor(values: Any, name: str) -> Tensor:
    """Numbers as a tensor outside any autograd graph."""
    if not isinstance(values, Tensor):
        if np.ma.is_masked(values):
            raise InputError(f"{name} has masked values. Fill them or leave their rows out.")
        try:
            array = np.asarray(values)
            if array.dtype.kind not in "biufc" or array.dtype == np.longdouble:
                times, array = array, array.astype(np.float64)
                if times.dtype.kind in "mM":
                    array[np.isnat(times)] = np.nan
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must be an array of numbers: {error}") from None
        if not array.dtype.isnative or any(s < 0 or s % array.itemsize for s in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            values = torch.from_numpy(array)
    if values.is_complex():
        raise InputError(f"{name} holds complex numbers, which are not supported.")
    return values.detach()


def require_aligned(arguments: Mapping[str, Any]) -> None:
    """Rows are paired by position, so pandas objects have to agree on which row is which."""
    indexed = [(name, v.index) for name, v in arguments.items() if hasattr(v, "iloc")]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise InputError(
                f"The indexes of {indexed[0][0]} and {name} differ, so their rows may not match. "
                f"Align them, as by {name}.loc[{indexed[0][0]}.index], or give {name}.to_numpy() "
                "to pair them by position."
            )


def as_column(values: Any, name: str, n_rows: int, device: torch.device, width: int = 1) -> Tensor:
    """One finite number for each row, or `width` of them, as an (n, width) float64 tensor."""
    column = as_tensor(values, name)
    if column.ndim == 1:
        column = column[:, None]
    if column.ndim != 2 or column.shape[1] != width:
        wanted = "one value" if width == 1 else f"{width} values"
        raise InputError(f"{name} needs {wanted} for each row, but has shape {(*column.shape,)}.")
    if len(column) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but {name} has {len(column):,}.")
    column = column.to(device).to(torch.float64, copy=True).contiguous()
    if not column.sum().isfinite() and len(bad := (~column.isfinite()).nonzero()):
        row, at = bad[0].tolist()
        raise InputError(f"{name} is {column[row, at]} in row {row}; it must be finite.")
    return column


@dataclass(frozen=True)
class Layout:
    """Where and how a matrix is read. It goes by the size of the whole, and holds for its parts."""

    device: torch.device
    backend: Backend
    small: bool

    @staticmethod
    def choose(
        like: Matrix, n_rows: int, stored: int, device: Any, backend: str, outputs: int = 1
    ) -> "Layout":
        where = fitting_device(like.device) if device is None else resolve_device(device)
        # Plain torch takes Hessians of sparse rows as if they were dense, so width counts as well.
        work = max(stored, n_rows * min(like.shape[1], 1000) ** 2 // 200 * like.sparse)
        work *= outputs if like.sparse else 1
        chosen = choose_backend(backend, where, work, like.sparse)
        return Layout(where, chosen, stored <= _SMALL_VALUES and chosen == "torch")

    def apply(self, X: Matrix) -> Matrix:
        if isinstance(X, SparseMatrix):
            values = X.values if X.values.dtype == torch.float32 else X.values.double()
            return sparse_matrix(X.starts, X.columns, values, X.width, self.backend).to(self.device)
        assert isinstance(X, DenseMatrix)
        values = sent(X.values, self.device)
        if self.small:
            return DenseMatrix(values.to(torch.float64, copy=True))
        # Large integers do not fit in float32.
        exact = values.is_floating_point() or values.element_size() <= 2
        return DenseMatrix(values, self.backend, None, torch.float32 if exact else torch.float64)


def as_matrix(
    X: Any, device: str | torch.device | None = None, backend: str = "auto", outputs: int = 1
) -> Matrix:
    """A tensor, NumPy array, or SciPy or torch sparse matrix as a `Matrix` that is ready to fit."""
    matrix = as_stored(X)
    if not len(matrix):
        raise InputError("X has no rows.")
    return Layout.choose(matrix, len(matrix), matrix.stored, device, backend, outputs).apply(matrix)


def as_stored(X: Any) -> DenseMatrix | SparseMatrix:
    """The same, where and as it lies."""
    if isinstance(X, DenseMatrix | SparseMatrix):
        return X
    if hasattr(X, "tocsr") or (isinstance(X, Tensor) and X.layout != torch.strided):
        return _as_sparse(X)
    values = as_tensor(X, "X")
    if values.shape == (0,):
        values = values[:, None]
    _check_shape(values.shape)
    return DenseMatrix(values.view(torch.uint8) if values.dtype == torch.bool else values)


def compacted(X: Matrix) -> Matrix:
    """A large dense table of mostly zeros, such as indicator columns make, as a sparse one."""
    if not (isinstance(X, DenseMatrix) and X.backend == "numba" and X.kernels()):
        return X
    glimpse = X.values[:: max(len(X) // 200, 1), :: X.shape[1] // 500 + 1]
    if glimpse.count_nonzero() > _PACK_BELOW * glimpse.numel():
        return X
    return packed(X.values, int(1.1 * _PACK_BELOW * X.stored)) or X


def stored_dtype(X: Any) -> torch.dtype:
    """The floating-point type that X came in, or float64."""
    X = X.values if isinstance(X, DenseMatrix | SparseMatrix) else X
    name = str(getattr(X, "dtype", "")).removeprefix("torch.")
    return getattr(torch, name) if name in ("float16", "bfloat16", "float32") else torch.float64


def _as_sparse(X: Any) -> SparseMatrix:
    _check_shape(X.shape)
    if isinstance(X, Tensor):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse")
            is_blocked = X.layout in (torch.sparse_bsr, torch.sparse_bsc)
            X = (X.detach().to_sparse_coo() if is_blocked else X.detach()).to_sparse_csr()
        parts = [X.crow_indices(), X.col_indices(), X.values()]
        if not _ascending_within_rows(*parts[:2]):
            entries = torch.stack([torch.repeat_interleave(parts[0].diff()), parts[1]]).long()
            entries = torch.sparse_coo_tensor(entries, parts[2], X.shape, check_invariants=True)
            return _as_sparse(entries.coalesce())
    else:
        X = X.tocsr()
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
        parts = [X.indptr, X.indices[: X.nnz], X.data[: X.nnz]]
    starts, columns, values = (as_tensor(part, "X") for part in parts)
    if len(columns) and not (columns.min() >= 0 and columns.max() < X.shape[1]):
        raise InputError(f"X is damaged: it has a column index outside its {X.shape[1]} columns.")
    return SparseMatrix(starts, columns, values, X.shape[1])


def _ascending_within_rows(starts: Tensor, columns: Tensor) -> bool:
    descents = (columns[1:] <= columns[:-1]).nonzero()[:, 0] + 1
    return bool((starts[torch.searchsorted(starts, descents.to(starts.dtype))] == descents).all())


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        hint = (
            " Use reshape(-1, 1) for one column, or (1, -1) for one row." if len(shape) == 1 else ""
        )
        raise InputError(f"X must have shape (rows, columns), not {(*shape,)}.{hint}")
