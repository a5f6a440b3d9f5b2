"""Rows in tenths by their prediction: what was predicted in each, and what was seen."""

from dataclasses import dataclass

import numpy as np

from torch_logreg.inference.wald import Reference
from torch_logreg.selection.ranking import Ranking

N_BINS = 10


@dataclass(frozen=True)
class Bins:
    """Of about equal weight, highest first. Equal predictions share one, so there may be fewer."""

    decile: np.ndarray  # from 1: the tenth of the rows in which a bin's own lie
    highest: np.ndarray  # of its predictions
    lowest: np.ndarray
    weight: np.ndarray
    predicted: np.ndarray  # the mean
    seen: np.ndarray  # the sum: for classes, the weight of the events
    # What one event weighs as an observation, and one other row. Means have no intervals.
    units: np.ndarray | None

    @staticmethod
    def of(
        scores: np.ndarray, weight: np.ndarray, seen: np.ndarray, units: np.ndarray | None = None
    ) -> "Bins":
        """From the distinct predictions, highest first, and the sums over the rows of each."""
        reached = weight.cumsum()
        tenth = (N_BINS * (reached - weight / 2) / reached[-1]).astype(int).clip(max=N_BINS - 1)
        starts = np.flatnonzero(np.diff(tenth, prepend=-1))
        lowest = scores[np.append(starts[1:], len(scores)) - 1]
        mass, expected, seen = (np.add.reduceat(v, starts) for v in (weight, weight * scores, seen))
        return Bins(tenth[starts] + 1, scores[starts], lowest, mass, expected / mass, seen, units)

    @staticmethod
    def of_events(ranking: Ranking, weight_unit: float | None) -> "Bins":
        true, false = ranking.at_each_score()
        return Bins.of(ranking.scores, true + false, true, ranking.units(weight_unit))

    @staticmethod
    def of_means(predicted: np.ndarray, seen: np.ndarray, weight: np.ndarray) -> "Bins":
        scores, places = np.unique(-predicted, return_inverse=True)
        return Bins.of(-scores, np.bincount(places, weight), np.bincount(places, weight * seen))

    @property
    def observed(self) -> np.ndarray:
        return self.seen / self.weight

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Wilson's 95% interval for each share of events."""
        assert self.units is not None
        p, z = self.observed, Reference().critical(0.95)
        # So many equal rows would give the share the variance that these weighted ones do.
        n = self.weight / ((1 - p) * self.units[0] + p * self.units[1])
        middle, reach = n * p + z**2 / 2, z * np.sqrt(n * p * (1 - p) + z**2 / 4)
        lower, upper = (middle - reach) / (n + z**2), (middle + reach) / (n + z**2)
        return lower.clip(0, p), upper.clip(p, 1)

    def calibration_table(self) -> list[dict[str, float]]:
        """Lowest predictions first."""
        lower, upper = self.limits()
        return _records(
            lowest=self.lowest,
            highest=self.highest,
            rows=self.weight,
            events=self.seen,
            predicted=self.predicted,
            observed=self.observed,
            lower=lower,
            upper=upper,
        )[::-1]

    def lift_table(self) -> list[dict[str, float]] | None:
        """Highest predictions first. None without events."""
        if not (events := self.seen.sum()):
            return None
        total = self.weight.sum()
        taken, captured = self.weight.cumsum() / total, self.seen.cumsum() / events
        return _records(
            decile=self.decile,
            rows=self.weight,
            events=self.seen,
            lift=self.observed * total / events,
            cumulative_rows=taken,
            cumulative_capture=captured,
            cumulative_lift=captured / taken,
        )


def _records(**columns: np.ndarray) -> list[dict[str, float]]:
    return [dict(zip(columns, row)) for row in zip(*(c.tolist() for c in columns.values()))]
