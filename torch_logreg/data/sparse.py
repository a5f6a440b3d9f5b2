"""A matrix of compressed sparse rows. Its products are float64, so centring can stay implicit."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Self, cast

import torch
from torch import Tensor

from torch_logreg.core.hashing import mixed
from torch_logreg.data.matrix import Matrix, joined_values, sent
from torch_logreg.kernels.backend import Backend

if TYPE_CHECKING:
    from torch_logreg.kernels.numba_sparse import Csr

_BLOCK_LOGITS = 2**24
_GRAM_BLOCK_VALUES = 2**20
_HASHED_ROWS = 2**13


@dataclass(frozen=True, eq=False)
class SparseMatrix(Matrix):
    """Row i holds `values[starts[i]:starts[i + 1]]`, in strictly ascending `columns`."""

    starts: Tensor
    columns: Tensor
    values: Tensor
    width: int
    backend: Backend = "torch"

    sparse = True

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.width

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64

    @property
    def stored(self) -> int:
        return len(self.values)

    def product(self, slopes: Tensor) -> Tensor:
        return _times(self._tensor, slopes.double().T)

    def transposed_product(self, left: Tensor, squared: bool = False) -> Tensor:
        transpose = self._transpose
        if squared:
            parts = transpose.crow_indices(), transpose.col_indices(), transpose.values() ** 2
            transpose = _csr_tensor(*parts, len(self))
        return _times(transpose, left.double()).T

    def gram(self, weight: Tensor) -> Tensor:
        total = torch.zeros(self.width, self.width, dtype=self.dtype, device=self.device)
        size = max(_GRAM_BLOCK_VALUES * (1 if self.values.is_cpu else 16) // max(self.width, 1), 1)
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            block = self.take(rows).dense()
            total.addmm_(block.T, block * weight[rows])
        return total

    def moments(self, weight: Tensor | None) -> Tensor:
        values, columns = self.values.double(), self.columns.long()
        weighted = values if weight is None else values * weight[self._row_of_value(), 0]
        result = values.new_zeros(4, self.width)
        result[0].index_add_(0, columns, weighted)
        result[1].index_add_(0, columns, weighted * values)
        # The extremes start from zero, except in columns that hold none.
        full = torch.bincount(columns, minlength=self.width) == len(self)
        result[2].masked_fill_(full, torch.inf).scatter_reduce_(0, columns, values, "amin")
        result[3].masked_fill_(full, -torch.inf).scatter_reduce_(0, columns, values, "amax")
        return result

    def dense(self) -> Tensor:
        block = torch.zeros(self.shape, dtype=self.dtype, device=self.device)
        block[self._row_of_value(), self.columns.long()] = self.values.double()
        return block

    def nonzero(self) -> tuple[Tensor, Tensor, Tensor]:
        row, column, values = self._row_of_value(), self.columns.long(), self.values
        if values.all():
            return row, column, values
        held = values.nonzero()[:, 0]
        return row[held], column[held], values[held]

    def block_rows(self, outputs: int) -> int:
        return max(_BLOCK_LOGITS // outputs, 64)

    def take(self, rows: slice | Tensor) -> "SparseMatrix":
        held: slice | Tensor
        if isinstance(rows, Tensor):
            first = self.starts[rows].long()
            lengths = self.starts[rows + 1] - first
            starts = _running_total(lengths)
            held = (first - starts[:-1]).repeat_interleave(lengths)
            held += torch.arange(len(held), device=self.device)
        else:
            start, stop, _ = rows.indices(len(self))
            starts = self.starts[start : stop + 1] - self.starts[start]
            held = slice(int(self.starts[start]), int(self.starts[stop]))
        return replace(self, starts=starts, columns=self.columns[held], values=self.values[held])

    def _copy_of(self, columns: Tensor) -> Self:
        moved = self._positions(columns).index_select(0, self.columns)
        kept = (moved >= 0).nonzero()[:, 0]
        starts = torch.searchsorted(kept, self.starts.long())
        return replace(
            self, starts=starts, columns=moved[kept], values=self.values[kept], width=len(columns)
        )

    def shifted(self, shift: Tensor) -> "SparseMatrix":
        return replace(self, values=shift[self.columns].neg_().add_(self.values))

    def to(self, device: torch.device) -> "SparseMatrix":
        starts, columns, values = (
            sent(x, device) for x in (self.starts, self.columns, self.values)
        )
        return replace(self, starts=starts, columns=columns, values=values)

    def above(self, others: Sequence["SparseMatrix"]) -> "SparseMatrix":
        parts = [(part.starts.diff(), part.columns, part.values) for part in (self, *others)]
        lengths, columns, values = map(joined_values, zip(*parts))
        return replace(self, starts=_running_total(lengths), columns=columns, values=values)

    def row_hashes(self) -> Tensor:
        hashes = []
        for start in range(0, len(self), _HASHED_ROWS):
            block = self.take(slice(start, start + _HASHED_ROWS))
            entries = mixed(block.values.double().view(torch.int64) + block.columns)
            hashes.append(_running_total(entries)[block.starts].diff())
        return torch.cat(hashes)

    def _positions(self, columns: Tensor) -> Tensor:
        position = torch.full((self.width,), -1, dtype=torch.int32, device=self.device)
        position[columns] = torch.arange(len(columns), dtype=torch.int32, device=self.device)
        return position

    def _row_of_value(self) -> Tensor:
        return torch.repeat_interleave(self.starts.diff().long())

    @cached_property
    def _tensor(self) -> Tensor:
        return _csr_tensor(self.starts, self.columns, self.values, self.width)

    @cached_property
    def _transpose(self) -> Tensor:
        # Multiplying by a stored transpose is many times faster than by a transposed view.
        order = torch.argsort(self.columns, stable=True)
        starts = _running_total(torch.bincount(self.columns, minlength=self.width))
        return _csr_tensor(starts, self._row_of_value()[order], self.values[order], len(self))


class CompiledSparseMatrix(SparseMatrix):
    """The same operations by threaded Numba kernels, with no stored transpose."""

    @cached_property
    def _csr(self) -> "Csr":
        arrays = self.starts.long(), self.columns.int(), self.values
        return _kernels().Csr(*(array.contiguous().numpy() for array in arrays), self.width)

    def kernels(self) -> ModuleType:
        return _kernels()

    @property
    def operands(self) -> tuple["Csr"]:
        return (self._csr,)

    def product(self, slopes: Tensor) -> Tensor:
        return _kernels().product(self._csr, slopes.double())

    def transposed_product(self, left: Tensor, squared: bool = False) -> Tensor:
        return _kernels().transposed_product(self._csr, left.double(), squared)

    def gram(self, weight: Tensor) -> Tensor:
        return _kernels().gram(self._csr, weight)

    def moments(self, weight: Tensor | None) -> Tensor:
        return _kernels().moments(self._csr, weight)

    def _copy_of(self, columns: Tensor) -> Self:
        position = self._positions(columns).numpy()
        return cast(Self, from_kernel(_kernels().select_columns(self._csr, position, len(columns))))


def sparse_matrix(
    starts: Tensor, columns: Tensor, values: Tensor, width: int, backend: Backend
) -> SparseMatrix:
    if backend == "numba":
        return CompiledSparseMatrix(starts, columns, values, width, backend)
    return SparseMatrix(starts, columns, values, width)


def packed(values: Tensor, most: int) -> SparseMatrix | None:
    """A dense CPU matrix's non-zero entries, unless there are more than `most`."""
    csr = _kernels().pack(values.numpy(), most)
    return None if csr is None else from_kernel(csr)


def from_kernel(csr: "Csr") -> SparseMatrix:
    starts, columns, values = map(torch.from_numpy, (csr.starts, csr.columns, csr.values))
    return sparse_matrix(starts, columns, values, csr.width, "numba")


def _kernels() -> ModuleType:
    return import_module("torch_logreg.kernels.numba_sparse")


def _running_total(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0))


def _times(sparse: Tensor, right: Tensor) -> Tensor:
    if right.shape[1] == 1 and sparse.values().numel():
        return torch.mv(sparse, right[:, 0].contiguous())[:, None]
    return sparse @ right.contiguous()


def _csr_tensor(starts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    index = torch.int32 if len(values) < 2**31 else torch.int64
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")  # that they are in beta, and unchecked
        return torch.sparse_csr_tensor(
            starts.to(index),
            columns.to(index),
            values.double(),
            (len(starts) - 1, width),
            check_invariants=False,
        )
