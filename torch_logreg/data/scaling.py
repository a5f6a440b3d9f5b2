"""Column statistics, and the standardised coordinates that every solver works in.

X itself is never standardised. The coefficients are moved instead:

    ((x - centre) * multiplier) @ w + b  =  x @ slopes + intercept.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.linalg import largest
from torch_logreg.data.dense import merge_moments
from torch_logreg.data.rows import Block, Rows

# From this many standard deviations, a column's mean would cancel away too many digits.
_FAR_FROM_ZERO = 16.0
_STANDARDISED_BLOCK_VALUES = 2**21
_MANY_COLUMNS, _LIKE_SPREAD = 50, 10.0
_RESIDUE = 5 * torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class ColumnStatistics:
    """Weighted, and in the data's own units."""

    mean: Tensor
    std: Tensor  # exactly zero for a constant column
    low: Tensor
    high: Tensor
    shift: Tensor  # what is subtracted from the values before any product
    residue: Tensor  # a mask of the columns that count as constant, being only rounding error

    def two_valued(self, dtype: torch.dtype) -> Tensor:
        # Only a column whose values all lie at its two ends reaches this bound on the variance.
        bound = (self.mean - self.low) * (self.high - self.mean)
        return self.std**2 >= bound * (1 - (1e-9 if dtype == torch.float64 else 1e-4))

    def without_residue(self, dtype: torch.dtype) -> "ColumnStatistics":
        if len(self.std) < _MANY_COLUMNS:
            return self
        level = residue_level(self.std[(self.std > 0) & ~self.two_valued(dtype)])
        # One stray value has a small deviation too, so the range has to be small as well.
        residue = (self.std > 0) & (self.std < level) & (self.high - self.low < 30 * level)
        if not residue.any():
            return self
        mean = self.mean.masked_fill(residue & (self.mean.abs() < 30 * level), 0.0)
        low, high = (torch.where(residue, mean, end) for end in (self.low, self.high))
        return ColumnStatistics(mean, self.std * ~residue, low, high, self.shift, residue)


def residue_level(spreads: Tensor) -> float:
    """The standard deviation below which a column is only rounding error; zero if none is.

    Many columns of like spread share a unit, as an embedding's do. They were computed together,
    so float32's error in each goes by the size of all. Standardising would blow it up.
    """
    if len(spreads) < _MANY_COLUMNS:
        return 0.0
    ordered = spreads.sort().values
    low, median, high = (float(ordered[len(ordered) * tenths // 10]) for tenths in (1, 5, 9))
    return _RESIDUE * median if high <= _LIKE_SPREAD * low else 0.0


@dataclass(frozen=True)
class Scaling:
    centre: Tensor
    multiplier: Tensor  # zero for a column that is left out
    shift: Tensor
    has_intercept: bool = True  # without one, theta's last column is there but does nothing

    @staticmethod
    def through_the_origin(columns: ColumnStatistics) -> "Scaling":
        size = columns.mean.hypot(columns.std)
        return Scaling(0 * size, torch.where(size > 0, 1 / size, 0.0), columns.shift, False)

    @staticmethod
    def standardising(columns: ColumnStatistics, n_rows: int) -> "Scaling":
        # Where one huge value makes the mean, centring on it would bury all the other rows.
        farthest = torch.maximum(columns.high - columns.mean, columns.mean - columns.low)
        rarity = max(n_rows / 16, 25) ** 0.5
        outlier = (farthest > columns.std * rarity) & (columns.shift == 0)
        outlier &= columns.mean.abs() * rarity < 2 * columns.std  # as in a mere long tail it is not
        multiplier = torch.where(columns.std > 0, 1 / columns.std, 0.0)
        return Scaling(torch.where(outlier, 0.0, columns.mean), multiplier, columns.shift)

    @cached_property
    def remainder(self) -> Tensor:
        """The part of the centring that is done on the coefficients."""
        return self.centre - self.shift

    @cached_property
    def is_off_centre(self) -> bool:
        """Whether that part is, in some column, more than the column's spread."""
        return bool(((self.remainder * self.multiplier).abs() > 1).any())

    @cached_property
    def digits(self) -> float:
        """The most powers of ten by which a column's spread differs from one."""
        return largest(
            torch.nn.functional.pad(self.multiplier, (0, 1)).log10().nan_to_num_(neginf=0.0)
        )

    @cached_property
    def in_use(self) -> Tensor:
        """One for each feature, or zero where it is left out."""
        return self.multiplier.sign()

    @cached_property
    def idle(self) -> Tensor:
        """One for each column of theta that does nothing, and otherwise zero."""
        return torch.nn.functional.pad(1 - self.in_use, (0, 1), value=not self.has_intercept)

    def unscale(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Slopes and intercept for the shifted matrix."""
        slopes = theta[:, :-1] * self.multiplier
        intercept = theta[:, -1] if self.has_intercept else 0 * theta[:, -1]
        return slopes, torch.addmv(intercept, slopes, self.remainder, alpha=-1)

    def pull_back(self, sums: Tensor) -> Tensor:
        """Turn derivatives in (slopes, intercept), along the last axis, into those in theta."""
        last = sums[..., -1:]
        features = torch.addcmul(sums[..., :-1], last, self.remainder, value=-1)
        return torch.cat(
            [features.mul_(self.multiplier), last if self.has_intercept else 0 * last], -1
        )

    def to_coefficients(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Slopes and intercept in the data's own units."""
        slopes = theta[..., :-1] * self.multiplier + 0.0  # no negative zeros
        return slopes, theta[..., -1] - slopes @ self.centre + 0.0

    def standardise(self, shifted: Tensor) -> Tensor:
        """Rows of the shifted matrix in standardised units, with a last column of ones."""
        values = self.centre.new_empty(len(shifted), len(self.centre) + 1)
        values[:, :-1], values[:, -1] = shifted, self.has_intercept
        values[:, :-1].sub_(self.remainder).mul_(self.multiplier)
        return values

    def to_theta(self, slopes: Tensor, intercept: Tensor) -> Tensor:
        scaled = torch.where(self.multiplier > 0, slopes / self.multiplier, 0.0)
        return torch.cat([scaled, (intercept + slopes @ self.centre)[:, None]], 1)

    def select(self, columns: Tensor) -> "Scaling":
        vectors = self.centre[columns], self.multiplier[columns], self.shift[columns]
        return Scaling(*vectors, self.has_intercept)

    def without(self, columns: Tensor) -> "Scaling":
        """Leave out the columns of a mask."""
        return replace(self, multiplier=self.multiplier.masked_fill(columns, 0.0))


def standardised_blocks(
    rows: Rows, scaling: Scaling, outputs: int = 1
) -> Iterator[tuple[Block, Tensor]]:
    """Small blocks, each with its standardised values and a column of ones, dense and float64.

    For work that wants the numbers themselves. `outputs` leaves room for so many copies.
    """
    size = max(_STANDARDISED_BLOCK_VALUES // (outputs * (rows.like.shape[1] + 1)), 16)
    for chunk in rows.chunks():
        for block in chunk.split(size):
            yield block, scaling.standardise(block.X.in_float64().dense())


@dataclass
class UnusableColumn(Exception):
    """A column holds a value that is not finite or, where no row is given, too large."""

    column: int
    row: int | None = None
    value: float = 0.0

    def explained(self, names: Sequence[str] | None, source_rows: Tensor | None) -> InputError:
        column = self.column if names is None else repr(names[self.column])
        if self.row is None:
            return InputError(f"Column {column} holds values that are too large to square.")
        row = self.row if source_rows is None else int(source_rows[self.row])
        value = str(self.value).replace("nan", "NaN")
        return InputError(
            f"X holds {value} in row {row}, column {column}; features must be finite."
        )


class ColumnMoments:
    """Taken during a pass that is made for something else, since a pass may be costly."""

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self._own: list[Tensor] = []

    def chunks(self) -> Iterator[Block]:
        for chunk in self.rows.chunks():
            self._own = [reduce(merge_moments, self._own, chunk.X.moments(chunk.weight))]
            yield chunk

    def finish(self, total_weight: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each column's mean, variance, minimum and maximum."""
        if not self._own:
            deque(self.rows.ranks.working(self.chunks()), 0)
        sums, squares, low, high = self.rows.merge(self._own, merge_moments)
        mean = sums / total_weight
        return mean, squares / total_weight - mean**2, low, high


def measure_columns(moments: ColumnMoments, total_weight: float) -> tuple[Rows, ColumnStatistics]:
    """The statistics, and the rows with any column that is far from zero shifted towards it."""
    rows, (mean, variance, low, high) = moments.rows, moments.finish(total_weight)
    varies = high > low
    far = varies & (variance * _FAR_FROM_ZERO**2 < mean**2)
    if rows.like.sparse:
        far &= (low > 0) | (high < 0)
    shift = torch.where(far, mean, 0.0).to(rows.like.dtype).double()
    if not (mean + variance).isfinite().all():
        raise find_non_finite(rows, int((~(mean + variance).isfinite()).nonzero()[0]))
    if far.any():
        rows = rows.map_matrix(lambda X: X.shifted(shift))
        mean, variance, _, _ = ColumnMoments(rows).finish(total_weight)
    std = torch.where(varies, variance.clamp_min(0).sqrt(), 0.0)
    return rows, ColumnStatistics(
        torch.where(varies, mean + shift, low), std, low, high, shift, torch.zeros_like(varies)
    )


def find_non_finite(rows: Rows, column: int) -> UnusableColumn:
    seen = 0
    for block in rows.blocks(1):
        values = block.X.select(torch.tensor([column], device=block.X.device)).dense()[:, 0]
        if len(bad := (~values.isfinite()).nonzero()):
            return UnusableColumn(column, seen + int(bad[0]), float(values[bad[0]]))
        seen += len(block)
    return UnusableColumn(column)
