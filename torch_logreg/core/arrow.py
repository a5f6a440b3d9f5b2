"""Symmetric matrices that are block diagonal apart from a few dense rows and columns.

A category's indicators make a Hessian like that, since no row has two of them. Eliminating the
small blocks leaves their Schur complement, which is as large as the other columns are many.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

_ROUNDING = 1e-14  # of a block's trace


@dataclass(frozen=True)
class ArrowMatrix:
    """For k outputs, m indicators and q other columns, of which the intercept is the last.

    It acts on (k, m + q) coefficients, flattened. Centred indicators would not be exclusive, so
    the parts are kept for uncentred ones, and `centres` converts.
    """

    run: slice  # the indicators' columns
    others: Tensor
    centres: Tensor  # (m,): how far a unit of each indicator's coefficient lowers the intercept
    blocks: Tensor  # (m, k, k)
    cross: Tensor  # (m, k, k * q)
    rest: Tensor  # (k * q, k * q)
    # In a block, eigenvalues up to this share of the trace count as zero, and are not inverted.
    null_below: float | None = None

    @property
    def outputs(self) -> int:
        return self.blocks.shape[1]

    def diagonal(self) -> Tensor:
        k, q, c = self.outputs, len(self.others), self.centres[:, None]
        rest = self.rest.diagonal().view(k, q)
        with_intercept = self.cross[..., q - 1 :: q].diagonal(dim1=1, dim2=2)
        own = self.blocks.diagonal(dim1=1, dim2=2) - c * (2 * with_intercept - c * rest[:, -1])
        return self._joined(own[..., None], rest.reshape(-1, 1))[:, 0]

    def __matmul__(self, vectors: Tensor) -> Tensor:
        own, rest = self._parts(vectors)
        self._intercepts(rest).sub_(self._centred(own))
        own, rest = (
            self.blocks @ own + self.cross @ rest,
            self.cross.flatten(0, 1).T @ own.flatten(0, 1) + self.rest @ rest,
        )
        return self._joined(own - self.centres[:, None, None] * self._intercepts(rest), rest)

    @cached_property
    def schur_complement(self) -> Tensor:
        whitened = self._whitened.flatten(0, 1)
        return torch.addmm(self.rest, whitened.T, whitened, alpha=-1)

    def solve(self, vectors: Tensor, factor: Tensor) -> Tensor:
        """The inverse times some columns, given the Schur complement's Cholesky `factor`."""
        own, rest = self._parts(vectors)
        own = self._root @ (own + self.centres[:, None, None] * self._intercepts(rest))
        rest = rest - self._whitened.flatten(0, 1).T @ own.flatten(0, 1)
        return self.completed(torch.cholesky_solve(rest, factor), own)

    def completed(self, rest: Tensor, own: Tensor | float = 0.0) -> Tensor:
        """Back substitution: whole columns, from their parts for the other columns."""
        return self._centred_again(self._root.mT @ (own - self._whitened @ rest), rest.clone())

    def with_null_blocks(self, null_below: float) -> "ArrowMatrix":
        return replace(self, null_below=null_below)

    def null_in_blocks(self) -> tuple[Tensor, Tensor]:
        """For each null direction within one block: its indicator, and its k coefficients."""
        values, vectors, trace = self._spectra
        level, which = (values <= (self.null_below or 0.0) * trace).nonzero().T
        return level, vectors[level, :, which]

    def along_indicators(self, level: Tensor, coefficients: Tensor) -> Tensor:
        """Those as whole columns."""
        own = self.blocks.new_zeros(*self.blocks.shape[:2], len(level))
        own[level, :, torch.arange(len(level), device=level.device)] = coefficients
        return self._centred_again(own, own.new_zeros(len(self.rest), len(level)))

    @cached_property
    def _spectra(self) -> tuple[Tensor, Tensor, Tensor]:
        if self.outputs == 1:
            return self.blocks[:, 0], torch.ones_like(self.blocks), self.blocks[:, 0]
        values, vectors = torch.linalg.eigh(self.blocks.nan_to_num())
        return values, vectors, values.sum(1, keepdim=True)

    @cached_property
    def _root(self) -> Tensor:
        """R, such that R'R is each block's inverse."""
        values, vectors, trace = self._spectra
        if self.null_below is None:
            scale = values.maximum(_ROUNDING * torch.where(trace > 0, trace, 1.0)).rsqrt()
        else:
            scale = torch.where(values > self.null_below * trace, values.rsqrt(), 0.0)
        return scale[..., None] * vectors.mT

    @cached_property
    def _whitened(self) -> Tensor:
        return self._root * self.cross if self.outputs == 1 else self._root @ self.cross

    def _parts(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Of f columns: (m, k, f) for the indicators, and a (k * q, f) copy for the others."""
        vectors = vectors.unflatten(0, (self.outputs, -1))
        return vectors[:, self.run].transpose(0, 1), vectors[:, self.others].flatten(0, 1)

    def _joined(self, own: Tensor, rest: Tensor) -> Tensor:
        rest, start = rest.unflatten(0, (self.outputs, -1)), self.run.start
        return torch.cat([rest[:, :start], own.transpose(0, 1), rest[:, start:]], 1).flatten(0, 1)

    def _intercepts(self, rest: Tensor) -> Tensor:
        return rest[len(self.others) - 1 :: len(self.others)]

    def _centred(self, own: Tensor) -> Tensor:
        return (self.centres[:, None, None] * own).sum(0)

    def _centred_again(self, own: Tensor, rest: Tensor) -> Tensor:
        self._intercepts(rest).add_(self._centred(own))
        return self._joined(own, rest)
