"""A column's distinct values and their counts, from which knots and polynomials are learnt."""

from dataclasses import dataclass

import numpy as np

# Pieces of a stream are merged exactly up to this many distinct values, and then thinned.
_MAX_VALUES = 2**20


@dataclass(frozen=True)
class Distribution:
    values: np.ndarray  # ascending
    counts: np.ndarray

    @staticmethod
    def of(values: np.ndarray, counts: np.ndarray) -> "Distribution":
        distinct, index = np.unique(values[counts > 0], return_inverse=True)
        return Distribution(distinct, np.bincount(index, counts[counts > 0], len(distinct)))

    def __add__(self, other: "Distribution") -> "Distribution":
        both = Distribution.of(np.r_[self.values, other.values], np.r_[self.counts, other.counts])
        return both if len(both.values) <= _MAX_VALUES else both._thinned()

    def quantiles(self, shares: np.ndarray) -> np.ndarray:
        """By linear interpolation between rows, which is R's default."""
        ends = self.counts.cumsum()
        place = max(ends[-1] - 1, 0) * shares
        below, above = (
            self.values[
                np.searchsorted(ends, np.floor(place) + step, "right").clip(max=len(ends) - 1)
            ]
            for step in (0, 1)
        )
        return below + (place - np.floor(place)) * (above - below)

    def _thinned(self) -> "Distribution":
        """Neighbours are joined into groups of like weight. The two ends stay as they are."""
        group = 1 + (self.counts.cumsum() / self.counts.sum() * (_MAX_VALUES // 2)).astype(int)
        group[0], group[-1] = 0, group[-1] + 1
        counts, sums = (
            np.bincount(group, self.counts),
            np.bincount(group, self.counts * self.values),
        )
        return Distribution(sums[counts > 0] / counts[counts > 0], counts[counts > 0])
