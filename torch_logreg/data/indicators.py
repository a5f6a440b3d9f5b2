"""Finding a category with many levels among a matrix's columns, and taking it apart from them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from torch_logreg.data.matrix import Matrix
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.sparse import SparseMatrix, sparse_matrix

MAX_DENSE_COLUMNS = 4096  # of a matrix that is factorised
_MIN_LEVELS = 48
_MAX_CROSS_PRODUCTS = 2**27  # of the indicators with the other columns
_GLIMPSED_VALUES = 2**14
_WORK_TO_SPLIT_A_VALUE = 30


@dataclass(frozen=True, eq=False)
class Category:
    """Adjacent columns of which no row has more than one, as with a category's indicators."""

    run: slice
    others: Tensor  # the other columns of theta, with the intercept last
    _kept: dict[Matrix, tuple[Matrix, SparseMatrix]] = field(default_factory=dict, repr=False)

    @property
    def levels(self) -> int:
        return self.run.stop - self.run.start

    def split(self, X: Matrix, keep: bool) -> tuple[Matrix, SparseMatrix]:
        """A block's other columns; and each indicator times those, times one and times itself."""
        parts = self._kept.get(X)
        if parts is None:
            rest = X.select(self.others[:-1]).in_float64().loaded()
            parts = rest, self._products(X, rest)
        if keep and X.sparse:
            self._kept[X] = parts
        return parts

    def forget(self) -> None:
        self._kept.clear()

    def _products(self, X: Matrix, rest: Matrix) -> SparseMatrix:
        """Each level has a span of columns: one for each other column, and two more."""
        row, column, value = X.nonzero()
        is_own = ((column >= self.run.start) & (column < self.run.stop)).nonzero()[:, 0]
        having, span = row[is_own], len(self.others) + 1
        # Each row's level, or -1; and its indicator's value.
        level = row.new_full((len(X),), -1).index_put_((having,), (column[is_own] - self.run.start))
        own = torch.zeros_like(level, dtype=torch.float64)
        own[having] = value[is_own].double()

        row, column, value = rest.nonzero()
        paired = (level[row] >= 0).nonzero()[:, 0]
        row, column, value = row[paired], column[paired], value[paired]
        counts = torch.bincount(row, minlength=len(X)) + 2 * (level >= 0)
        starts = torch.nn.functional.pad(counts.cumsum(0), (1, 0))
        columns, values = row.new_empty(int(starts[-1])), own.new_empty(int(starts[-1]))
        # Each earlier row with an indicator has two more entries than it has other columns.
        places = torch.arange(len(row), device=row.device) + 2 * ((level >= 0).cumsum(0) - 1)[row]
        columns[places], values[places] = span * level[row] + column, own[row] * value
        for back, power in (2, 1), (1, 2):
            places = starts[having + 1] - back
            columns[places], values[places] = (
                span * (level[having] + 1) - back,
                own[having] ** power,
            )
        return sparse_matrix(starts, columns, values, span * self.levels, X.backend)


def largest_category(rows: Rows) -> Category | None:
    """None unless eliminating it would save work, and leave few enough columns."""
    X = rows.like
    if (width := X.shape[1]) < _MIN_LEVELS:
        return None
    # Summed entry by entry, the zeros cost nothing until the matrix is factorised.
    if X.sparse and X.backend == "numba" and width**3 < _WORK_TO_SPLIT_A_VALUE * rows.stored:
        return None

    def is_worthwhile(run: slice) -> bool:
        levels = run.stop - run.start
        is_large = 4 * levels >= width or width > MAX_DENSE_COLUMNS
        is_feasible = width - levels <= MAX_DENSE_COLUMNS
        fits = (width - levels) * levels <= _MAX_CROSS_PRODUCTS
        return levels >= _MIN_LEVELS and is_large and is_feasible and fits

    # More rows can only shorten the run, and a few rule out nearly every matrix.
    glimpse = rows.sample(max(_GLIMPSED_VALUES * len(X) // (X.stored + 1), 8))
    if not all(is_worthwhile(run := _longest_exclusive_run(each)) for each in (glimpse, rows)):
        return None
    index = torch.arange(width + 1, device=X.device)
    return Category(run, torch.cat([index[: run.start], index[run.stop :]]))


def _longest_exclusive_run(rows: Rows) -> slice:
    width = rows.like.shape[1]

    def nearest_clashes(block: Block) -> Tensor:
        """For each column, the last earlier one that some row has beside it."""
        row, column, _ = block.X.nonzero()
        before = torch.where(row[1:] == row[:-1], column[:-1], -1)
        return column.new_full((width,), -1).scatter_reduce_(0, column[1:], before, "amax")

    starts = rows.merge(map(nearest_clashes, rows.blocks(1)), torch.maximum).cummax(0).values + 1
    last = int((torch.arange(width, device=starts.device) - starts).argmax())
    return slice(int(starts[last]), last + 1)
