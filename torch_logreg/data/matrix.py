"""The few operations a fit needs from a feature matrix, however it is stored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor

from torch_logreg.kernels.backend import Backend

_MAX_PINNED_BYTES = 2**27
_MAX_DENSITY = 0.125


class Matrix(ABC):
    """An (n, d) matrix. Nothing here writes to the caller's memory."""

    backend: Backend
    sparse: bool

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @property
    @abstractmethod
    def dtype(self) -> torch.dtype:
        """The precision that products are taken in."""

    @property
    @abstractmethod
    def stored(self) -> int:
        """How many values a pass reads."""

    @property
    def is_very_sparse(self) -> bool:
        """Whether softmax's Hessian is faster summed entry by entry than from dense blocks."""
        is_compiled = self.sparse and self.backend == "numba"
        return is_compiled and self.stored <= _MAX_DENSITY * len(self) * self.shape[1]

    def kernels(self) -> ModuleType | None:
        """The compiled passes that can read these values where they lie, if any."""
        return None

    @property
    def operands(self) -> tuple[Any, ...]:
        """The arguments that stand for this matrix in those passes."""
        return ()

    @abstractmethod
    def product(self, slopes: Tensor) -> Tensor:
        """`X @ slopes.T`, of shape (n, k)."""

    def precise_product(self, slopes: Tensor) -> Tensor:
        """The same in float64, for a whole matrix."""
        size = self.block_rows(len(slopes))
        if len(self) <= size:
            return self.in_float64().product(slopes)
        blocks = (self.take(slice(at, at + size)) for at in range(0, len(self), size))
        return torch.cat([block.in_float64().product(slopes) for block in blocks])

    @abstractmethod
    def transposed_product(self, left: Tensor, squared: bool = False) -> Tensor:
        """`left.T @ X`, of shape (k, d), or the same with X's entries squared."""

    @abstractmethod
    def gram(self, weight: Tensor) -> Tensor:
        """`X.T @ (weight * X)`."""

    def bordered_gram(self, weight: Tensor) -> Tensor:
        """The same for `[X, 1]`."""
        border = self.transposed_product(weight)[0]
        return with_border(self.gram(weight), border, weight)

    @abstractmethod
    def moments(self, weight: Tensor | None) -> Tensor:
        """Four float64 rows: each column's weighted sum and sum of squares, minimum and maximum."""

    @abstractmethod
    def dense(self) -> Tensor:
        """The values. For blocks of rows only."""

    def nonzero(self) -> tuple[Tensor, Tensor, Tensor]:
        """The values that are not zero, row by row, after their rows and columns. For blocks."""
        values = self.dense()
        row, column = values.nonzero().T
        return row, column, values[row, column]

    @abstractmethod
    def block_rows(self, outputs: int) -> int:
        """How many rows to work on at a time."""

    @abstractmethod
    def take(self, rows: slice | Tensor) -> "Matrix": ...

    def select(self, columns: Tensor) -> Self:
        """Some columns, given in ascending order. All of them need no copy."""
        return self if len(columns) == self.shape[1] else self._copy_of(columns)

    def strip(self, columns: slice) -> Self:
        """Some adjacent columns, which need not be a copy."""
        return self.select(torch.arange(*columns.indices(self.shape[1]), device=self.device))

    @abstractmethod
    def _copy_of(self, columns: Tensor) -> Self: ...

    @abstractmethod
    def shifted(self, shift: Tensor) -> "Matrix":
        """`X - shift`. A sparse matrix can shift only columns that are stored in every row."""

    @abstractmethod
    def to(self, device: torch.device) -> "Matrix": ...

    @abstractmethod
    def above(self, others: Sequence[Any]) -> "Matrix":
        """A copy of these rows, followed by those of other matrices of the same kind."""

    @abstractmethod
    def row_hashes(self) -> Tensor:
        """An int64 for each row, which changes with any bit of its stored values."""

    def in_float64(self) -> "Matrix":
        return self

    def in_float32(self) -> "Matrix":
        """In lower precision, where that is faster. For blocks of rows only."""
        return self

    def loaded(self) -> "Matrix":
        """The same matrix with any pending shift and conversion done. For blocks of rows only."""
        return self

    def __len__(self) -> int:
        return self.shape[0]


def with_border(gram: Tensor, border: Tensor, weight: Tensor) -> Tensor:
    whole = gram.new_empty(len(gram) + 1, len(gram) + 1, dtype=torch.float64)
    whole[:-1, :-1], whole[-1, :-1], whole[:-1, -1] = gram, border, border
    whole[-1, -1] = weight.sum()
    return whole


def common_dtype(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    """Torch would put whole numbers beside floats into those floats, and lose their digits."""
    if a.is_floating_point == b.is_floating_point:
        return torch.promote_types(a, b)
    return torch.float64


def joined_values(parts: Sequence[Tensor]) -> Tensor:
    dtype = reduce(common_dtype, (part.dtype for part in parts))
    return torch.cat([part.to(dtype) for part in parts])


def sent(values: Tensor, device: torch.device) -> Tensor:
    """A chunk goes to a GPU through pinned memory, so the next is read while it travels."""
    can_be_pinned = values.is_cpu and 0 not in values.stride()
    if can_be_pinned and device.type == "cuda" and values.nbytes <= _MAX_PINNED_BYTES:
        # What is pinned already is the caller's own buffer, which may be refilled at once.
        return values.pin_memory().to(device, non_blocking=not values.is_pinned())
    return values.to(device)
