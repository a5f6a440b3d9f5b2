"""How the user's X becomes the columns that a model has coefficients for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_matrix
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.polynomial import Polynomial


@dataclass(frozen=True)
class Features:
    """The columns of an array, perhaps expanded into polynomial terms."""

    width: int
    names: Sequence[str] | None = None
    polynomial: Polynomial | None = None
    target: str = "y"
    n_rows: int = 0  # in the training data, before any were left out
    left_out: dict[str, int] = field(default_factory=dict)
    notices: Sequence[str] = ()

    @property
    def columns(self) -> list[str]:
        return [f"x{j}" for j in range(self.width)] if self.names is None else list(self.names)

    @property
    def terms(self) -> list[str]:
        return self.polynomial.term_names(self.columns) if self.polynomial else self.columns

    def matrix(self, X: Any, device: torch.device) -> Matrix:
        matrix = as_matrix(X, device, "torch")
        if matrix.shape[1] != self.width:
            raise InputError(f"X has {matrix.shape[1]:,} columns; the model takes {self.width:,}.")
        return DenseMatrix(self.polynomial(matrix.dense())) if self.polynomial else matrix

    def describe(self) -> dict[str, Any]:
        """This part of summary.json."""
        return {
            "target": self.target,
            "features": self.columns,
            "categorical": {},
            "polynomial": self.polynomial and self.polynomial.describe(self.columns),
            "n_rows": self.n_rows,
            "left_out": self.left_out,
        }
