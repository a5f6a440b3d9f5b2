"""A wide matrix under a ridge, as a square one that gives the same logits for the same penalty.

Let Z be the standardised X, with columns stretched so that the ridge is the same on each. Any part
of the slopes that is at right angles to every row changes no logit, and the ridge removes it. With
Z Z' = L L', the slopes Z' inverse(L') u have logits L u, and the same length as u.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torch_logreg.core.linalg import cholesky
from torch_logreg.data.matrix import Matrix
from torch_logreg.objective.gram import rmatvec
from torch_logreg.objective.passes.plain import Passes

_STRIP_VALUES = {"cpu": 2**18, "cuda": 2**23}
_MIN_STRIP_COLUMNS = 512
_MIN_BAND_ROWS = 96
_DWARFS = 30.0  # times the stretch of the nth most stretched column, for n rows


class KeptRowSpace:
    """The last one made. It serves every alpha of a path, and each class against the rest."""

    def __init__(self) -> None:
        self.last: RowSpace | None = None

    def serves(self, stretch: Tensor) -> bool:
        return self.last is not None and torch.allclose(self.last.stretch, stretch, 1e-12, 0.0)

    def get(self, sums: Passes, stretch: Tensor) -> "RowSpace":
        if self.last is None or not self.serves(stretch):
            self.last = RowSpace.of(sums, stretch)
        return self.last


@dataclass(frozen=True, eq=False)
class RowSpace:
    stretch: Tensor  # from each standardised column to Z's
    apart: Tensor  # a few columns that would round the others away in Z Z', and so are kept whole
    values: Tensor  # L, and then those columns of Z

    @staticmethod
    def of(sums: Passes, stretch: Tensor) -> "RowSpace":
        X, scaling, in_use = sums.rows.like.in_float64(), sums.scaling, stretch[stretch > 0]
        is_apart = stretch > _DWARFS * in_use.topk(min(len(X), len(in_use))).values[-1]
        apart, multiplier = is_apart.nonzero()[:, 0], scaling.multiplier * stretch
        root = _root_of_row_products(X, scaling.remainder, multiplier * ~is_apart)
        whole = (X.select(apart).dense() - scaling.remainder[apart]) * multiplier[apart]
        return RowSpace(stretch, apart, torch.cat([root, whole], 1))

    def reduce(self, sums: Passes, theta: Tensor) -> Tensor:
        """The slopes for `values` that give the same logits as theta's."""
        logits = torch.cat([z if b.offset is None else z - b.offset for b, z in sums.logits(theta)])
        n, own = len(logits), theta[:, self.apart] / self.stretch[self.apart]
        rest = logits - theta[:, -1] - self.values[:, n:] @ own.T
        u = torch.linalg.solve_triangular(self.values[:, :n], rest, upper=False)
        return torch.cat([u.T, own], 1)

    def expand(self, sums: Passes, reduced: Tensor) -> Tensor:
        """And back, to the slopes of theta."""
        n, blocks = len(self.values), list(sums.rows.blocks(len(reduced)))
        per_row = torch.linalg.solve_triangular(self.values[:, :n].T, reduced.T[:n], upper=True)
        shares = per_row.split([len(block) for block in blocks])
        parts = ((rmatvec(block.X.in_float64(), share),) for block, share in zip(blocks, shares))
        slopes = sums.scaling.pull_back(sums.rows.total(parts)[0])[:, :-1] * self.stretch
        return slopes.index_copy_(1, self.apart, reduced[:, n:]).mul_(self.stretch)


def _root_of_row_products(X: Matrix, centre: Tensor, multiplier: Tensor) -> Tensor:
    """L, for Z = (X - centre) * multiplier, which is formed a few columns at a time."""
    n, d = X.shape
    width = max(_STRIP_VALUES[X.device.type] // n, _MIN_STRIP_COLUMNS)
    gram, height = centre.new_zeros(n, n), max(n // 6, _MIN_BAND_ROWS)
    for first in range(0, d, width):
        columns = slice(first, first + width)
        strip = (X.strip(columns).dense() - centre[columns]).mul_(multiplier[columns])
        for top in range(0, n, height):  # Cholesky reads only the lower triangle
            band, earlier = slice(top, top + height), slice(top + height)
            gram[band, earlier].addmm_(strip[band], strip[earlier].T)
    gram.diagonal().mul_(1 + 1e-13)  # centred rows are dependent, and repeated ones too
    return cholesky(gram)
