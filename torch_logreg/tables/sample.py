"""A uniform sample of a table's rows, which is the same however the table comes in pieces."""

from dataclasses import dataclass

import numpy as np
import torch

from torch_logreg.core.hashing import mixed

_MIN_ROWS, _MAX_ROWS, _MAX_CELLS = 500, 5000, 1_000_000


@dataclass(frozen=True)
class RowSample:
    """Bottom-k sampling: the rows whose numbers have the smallest hashes."""

    columns: dict[str, np.ndarray]
    weight: np.ndarray
    hashes: np.ndarray
    n_seen: int

    @staticmethod
    def of(columns: dict[str, np.ndarray], weight: np.ndarray, first_row: int) -> "RowSample":
        hashes = mixed(torch.arange(first_row, first_row + len(weight), device="cpu")).numpy()
        return RowSample(columns, weight, hashes, len(weight))._smallest()

    def __len__(self) -> int:
        return len(self.hashes)

    def __add__(self, other: "RowSample") -> "RowSample":
        columns = {n: np.concatenate([v, other.columns[n]]) for n, v in self.columns.items()}
        both = np.r_[self.weight, other.weight], np.r_[self.hashes, other.hashes]
        return RowSample(columns, *both, self.n_seen + other.n_seen)._smallest()

    def _smallest(self) -> "RowSample":
        size = min(max(_MAX_CELLS // max(len(self.columns), 1), _MIN_ROWS), _MAX_ROWS)
        kept = self.hashes.argpartition(size)[:size] if len(self) > size else slice(None)
        columns = {name: cells[kept] for name, cells in self.columns.items()}
        return RowSample(columns, self.weight[kept], self.hashes[kept], self.n_seen)
