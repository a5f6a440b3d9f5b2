"""Softmax on sparse rows with many columns, as text has.

There are then several coefficients for each stored value, and reading them is most of the work. So
theta lies by columns, with a column's classes side by side, and standardising is done to a copy of
the stored values and not to every coefficient on every pass.
"""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.data.rows import Block
from torch_logreg.data.sparse import SparseMatrix
from torch_logreg.kernels import numba_wide_softmax as kernels
from torch_logreg.objective.passes.sparse_softmax import SparseSoftmaxPasses


class StandardisedCopy:
    """`[X, 1]` with its columns scaled, by rows and by columns. Centring stays implicit."""

    def __init__(self, rows: Any, columns: Any, centre: Tensor, dtype: torch.dtype) -> None:
        self.centre, self.dtype = centre.to(dtype), dtype
        self.rows, self.columns = (
            kernels.Lines(
                lines.indptr.astype(np.int64),
                lines.indices.astype(np.uint32),
                torch.from_numpy(lines.data).to(dtype).numpy(),
            )
            for lines in (rows, columns)
        )

    def times(
        self,
        vector: Tensor,
        curvature: tuple[Tensor, Tensor] | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """The (n, K) logits of a (K, d + 1) vector or, given p and weights, how residuals move."""
        slopes = vector.T.contiguous()
        out = self.empty(len(self.rows.starts) - 1, len(vector)) if out is None else out
        per_row = curvature or (self.empty(0, 0), self.centre[:0])
        arguments = slopes, -(self.centre @ slopes), *per_row, out
        kernels.by_rows(self.rows, *(tensor.numpy() for tensor in arguments))
        return out

    def transposed_times(
        self, per_row: Tensor, ridge: tuple[Tensor, Tensor] | None = None, out: Tensor | None = None
    ) -> Tensor:
        """(K, d + 1). `ridge` is a vector, and the strengths and anchors to multiply it by."""
        out = self.empty(len(self.centre), per_row.shape[1]).T if out is None else out
        vector, strengths = ridge or (self.empty(0, 0), self.empty(0, 0))
        arguments = self.centre, per_row, per_row.sum(0), vector.T.contiguous(), strengths, out.T
        kernels.by_columns(self.columns, *(tensor.numpy() for tensor in arguments))
        return out

    def squared(self) -> "StandardisedCopy":
        """For `transposed_times` only: (x - c)^2 is x (x - 2c) + c^2."""
        other, columns = copy(self), self.columns
        centres = self.centre.numpy().repeat(np.diff(columns.starts))
        other.columns = columns._replace(values=columns.values * (columns.values - 2 * centres))
        other.centre = -self.centre.square()
        return other

    def empty(self, *shape: int) -> Tensor:
        # NumPy asks for huge pages, which torch does not.
        return torch.from_numpy(np.empty(shape, self.rows.values.dtype))


class WideSoftmaxPasses(SparseSoftmaxPasses):
    """For resident rows that make one block."""

    is_wide_softmax = True

    @cached_property
    def precise(self) -> StandardisedCopy:
        return StandardisedCopy(*self._standardised, torch.float64)

    @cached_property
    def narrow(self) -> StandardisedCopy:
        return StandardisedCopy(*self._standardised, torch.float32)

    def loss_and_gradient(
        self, theta: Tensor, low_precision: bool = False
    ) -> tuple[Tensor, Tensor]:
        ((block, z),) = self.logits(theta)
        residual = self.family.residual(z, block.y)
        if block.weight is not None:
            residual *= block.weight
        gradient = self.precise.transposed_times(residual.contiguous())
        return block.weighted_sum(self.family.loss(z, block.y)), gradient

    def logits(self, theta: Tensor) -> Iterator[tuple[Block, Tensor]]:
        (block,) = self.blocks()
        if self._kept is None or self._kept[0] is not theta:
            self.keep(theta, [block.with_offset(self.precise.times(theta))])
        assert self._kept is not None
        yield block, self._kept[1][0]

    def change_in_logits(self, block: Block, step: Tensor) -> Tensor:
        is_whole = len(block) == self.rows.count
        return self.precise.times(step) if is_whole else super().change_in_logits(block, step)

    def forget(self) -> None:
        super().forget()
        for name in "precise", "narrow", "_standardised":
            self.__dict__.pop(name, None)

    @cached_property
    def _standardised(self) -> tuple[Any, Any, Tensor]:
        import scipy.sparse

        X, scaling = self.rows.like, self.scaling
        assert isinstance(X, SparseMatrix)
        values = X.values * scaling.multiplier[X.columns]
        rows = scipy.sparse.csr_array((values, X.columns, X.starts), X.shape)
        rows = scipy.sparse.hstack(
            [rows, scipy.sparse.csr_array(np.full((len(X), 1), float(scaling.has_intercept)))],
            "csr",
        )
        return rows, rows.tocsc(), pad(scaling.remainder * scaling.multiplier, (0, 1))
