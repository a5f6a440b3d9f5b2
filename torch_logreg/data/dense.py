"""A dense matrix, shifted and converted one block at a time so that it is never copied whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from types import ModuleType
from typing import Self

import torch
from torch import Tensor

from torch_logreg.core.hashing import column_keys
from torch_logreg.data.matrix import Matrix, joined_values, sent, with_border
from torch_logreg.kernels.backend import Backend
from torch_logreg.kernels.matmul import row_products

# On the CPU a block should stay in cache between its two products. On a GPU it should fill the
# chip, while its temporaries stay small beside the matrix.
_CPU_BLOCK_VALUES = 2**20
_GPU_BLOCK_VALUES = (2**24, 2**26)
_LONGEST_FLOAT32_SUM = 8192
_GRAM_SLAB_ROWS = 512


@dataclass(frozen=True, eq=False)
class DenseMatrix(Matrix):
    values: Tensor
    backend: Backend = "torch"
    shift: Tensor | None = None
    least_dtype: torch.dtype = torch.float32
    drawn_from: int = 0  # for a sample of rows, how many values the whole has

    sparse = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape[0], self.values.shape[1]

    @property
    def device(self) -> torch.device:
        return self.values.device

    @property
    def dtype(self) -> torch.dtype:
        return torch.float64 if self.values.dtype == torch.float64 else self.least_dtype

    @property
    def stored(self) -> int:
        return self.values.numel()

    def kernels(self) -> ModuleType | None:
        values = self.values
        if self.backend == "torch" or not values.numel():
            return None
        if self.backend == "numba":
            readable = values.dtype == self.dtype
            readable &= values.is_contiguous() or values.T.is_contiguous()
        else:
            readable = torch.promote_types(values.dtype, torch.float32) == self.dtype
        return import_module(f"torch_logreg.kernels.{self.backend}_dense") if readable else None

    @property
    def operands(self) -> tuple[Tensor, Tensor | None]:
        return self.values, self.shift

    def product(self, slopes: Tensor) -> Tensor:
        if kernels := self._product_kernels(slopes):
            return kernels.precise_product(self.values, slopes).to(self.dtype)
        return row_products(self.dense(), slopes.to(self.dtype))

    def precise_product(self, slopes: Tensor) -> Tensor:
        if kernels := self._product_kernels(slopes):
            return kernels.precise_product(self.values, slopes)
        return super().precise_product(slopes)

    def _product_kernels(self, slopes: Tensor) -> ModuleType | None:
        is_readable = self.backend == "numba" and self.values.is_contiguous() and self.shift is None
        return self.kernels() if is_readable and len(slopes) == 1 else None

    def transposed_product(self, left: Tensor, squared: bool = False) -> Tensor:
        values = self.dense().square() if squared else self.dense()
        if left.shape[1] == 1 and values.is_cpu and values.is_contiguous() and values.shape[1]:
            return _products_in_slabs(left.to(self.dtype), values)  # whole, it takes one thread
        return row_products(left.to(self.dtype).T, values.T)

    def gram(self, weight: Tensor) -> Tensor:
        values, weight = self.dense(), weight.to(self.dtype)
        if values.shape[1] < 128 or not values.is_cpu:
            return _products_in_slabs(values * weight, values)
        columns = torch.mul(values.T, weight.T, out=values.new_empty(values.T.shape))
        return row_products(columns, values.T)

    def bordered_gram(self, weight: Tensor) -> Tensor:
        values, own = self.dense(), weight.to(self.dtype)
        if values.shape[1] >= 128 or not values.is_contiguous():
            return super().bordered_gram(weight)
        # One more column in the product costs less than a second look at the values.
        left = values.new_empty(len(values), values.shape[1] + 1)
        torch.mul(values, own, out=left[:, :-1])
        left[:, -1:] = own
        products = _products_in_slabs(left, values)
        return with_border(products[:-1], products[-1], weight)

    def moments(self, weight: Tensor | None) -> Tensor:
        if kernels := self.kernels():
            return kernels.moments(*self.operands, weight)
        size = self.block_rows(1)
        parts: list[Tensor] = []
        for start in range(0, len(self), size):
            rows = slice(start, start + size)
            values = self.take(rows).dense()
            wide = values.double()
            weighted = wide if weight is None else wide * weight[rows]
            sums = [weighted.sum(0), (weighted * wide).sum(0)]
            part = torch.stack([*sums, values.amin(0), values.amax(0)])
            parts = [merge_moments(parts[0], part) if parts else part]
        return parts[0]

    def dense(self) -> Tensor:
        values = self.values.to(self.dtype)
        return values if self.shift is None else values - self.shift.to(self.dtype)

    def block_rows(self, outputs: int) -> int:
        width = max(self.shape[1], outputs)
        if self.values.is_cpu:
            rows = max(_CPU_BLOCK_VALUES // width, min(8 * min(outputs, self.shape[1]), 1024), 64)
            return rows if self.dtype == torch.float64 else min(rows, _LONGEST_FLOAT32_SUM)
        least, most = _GPU_BLOCK_VALUES
        return max(min(max(self.stored // 32, self.drawn_from // 32, least), most) // width, 64)

    def take(self, rows: slice | Tensor) -> "DenseMatrix":
        if isinstance(rows, Tensor):
            values = self.values.index_select(0, rows)
            return replace(self, values=values, drawn_from=max(self.stored, self.drawn_from))
        return replace(self, values=self.values[rows])

    def strip(self, columns: slice) -> Self:
        shift = None if self.shift is None else self.shift[columns]
        return replace(self, values=self.values[:, columns], shift=shift)

    def _copy_of(self, columns: Tensor) -> Self:
        if self.values.T.is_contiguous():
            values = self.values.T.index_select(0, columns).T
        else:
            values = self.values.gather(1, columns.expand(len(self), -1))
        shift = None if self.shift is None else self.shift[columns]
        return replace(self, values=values, shift=shift)

    def shifted(self, shift: Tensor) -> "DenseMatrix":
        return replace(self, shift=shift)

    def to(self, device: torch.device) -> "DenseMatrix":
        shift = None if self.shift is None else self.shift.to(device)
        return replace(self, values=sent(self.values, device), shift=shift)

    def above(self, others: Sequence["DenseMatrix"]) -> "DenseMatrix":
        return replace(self, values=joined_values([part.values for part in (self, *others)]))

    def row_hashes(self) -> Tensor:
        word = {1: torch.int8, 2: torch.int16}.get(self.values.element_size(), torch.int32)
        words_per_row = self.shape[1] * self.values.element_size() // word.itemsize
        keys = column_keys(words_per_row, self.device)
        size = max((2**17 if self.values.is_cpu else 2**24) // max(words_per_row, 1), 1)

        def hashes(block: Tensor) -> Tensor:
            values = block.reshape(-1)
            if values.stride() != (1,):  # a single row of a matrix that lies by columns
                values = values.clone(memory_format=torch.contiguous_format)
            return values.view(word).view(len(block), words_per_row).long().mul_(keys).sum(1)

        return torch.cat([hashes(block) for block in self.values.split(size)])

    def in_float64(self) -> "DenseMatrix":
        return replace(self, least_dtype=torch.float64)

    def in_float32(self) -> "DenseMatrix":
        return DenseMatrix(self.dense().float(), self.backend)

    def loaded(self) -> "DenseMatrix":
        if self.shift is None and self.values.dtype == self.dtype:
            return self
        return replace(self, values=self.dense(), shift=None)


def _products_in_slabs(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b`. Short sums are shared out among threads better, and lose fewer digits."""
    size = max(_GRAM_SLAB_ROWS, 2 * a.shape[1])
    if len(a) < 2 * size:
        return a.T @ b
    whole = len(a) - len(a) % size
    left, right = (x[:whole].unflatten(0, (-1, size)) for x in (a, b))
    return (left.mT @ right).sum(0).addmm_(a[whole:].T, b[whole:])


def merge_moments(a: Tensor, b: Tensor) -> Tensor:
    return torch.cat([a[:2] + b[:2], a[2:3].minimum(b[2:3]), a[3:].maximum(b[3:])])
