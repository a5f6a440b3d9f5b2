"""How a model's input columns were distributed in training, and which have shifted since.

Each column is described by the shares of a few events, such as being missing, having some level
or lying below some quantile. A column has shifted when one of those shares has changed by much
(Cohen's h), and by more than chance allows (the G-test, corrected for the number of events).

A number column's cells are floats, with NaN for a missing one. Any other column's are indices into
its levels, with `ABSENT` for a missing one, and the number of levels for one that is unseen. Text
has a single level, which stands for having a known word.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torch_logreg.terms.columns import CategoryColumn, Column, NumberColumn
from torch_logreg.terms.term import Columns, Values

ABSENT = -1
QUANTILES = np.array([0, 0.05, 0.25, 0.5, 0.75, 0.95, 1])
# Cohen's medium effect: from none of the rows to 6%, or a normal column moved by 0.65 SD.
_MIN_EFFECT = 0.5
_FALSE_ALARM_RATE = 1e-3
_ROUNDING = 1e-6  # a value that has been through float32 is still the same value
_TENSORS = "profile_landmarks", "profile_shares", "profile_totals"


class Shift(NamedTuple):
    """One column's events. See `_events` for their order."""

    column: Column
    before: np.ndarray
    now: np.ndarray
    effects: np.ndarray  # zero for each that has not plainly changed
    landmarks: np.ndarray | None  # in training, of a number column


@dataclass(frozen=True, eq=False)
class Profile:
    landmarks: np.ndarray  # (number columns, 1 + quantiles); see `landmarks_of`
    shares: np.ndarray  # (2, events): the least and the most that is to be expected
    totals: np.ndarray  # (events,): how many rows each share is of

    @staticmethod
    def learn(columns: Columns, views: Sequence[tuple[Values, np.ndarray]]) -> "Profile":
        """Each view is the same rows, with weights, as a fresh sample could show them. The first
        takes them as they are."""
        marks = landmarks_of(_numbers(columns, views[0][0], len(views[0][1])))
        found = [_events(columns, marks, values, weight) for values, weight in views]
        shares = np.stack([share for share, _ in found])
        limits = np.stack([np.fmin.reduce(shares), np.fmax.reduce(shares)])
        return Profile(marks, limits.astype(np.float32), found[0][1].astype(np.float32))

    def shifts(self, columns: Columns, values: Values, n_rows: int) -> list[Shift]:
        """The largest first."""
        now, totals = _events(columns, self.landmarks, values, np.ones(n_rows))
        before = now.clip(*self.shares)
        effects = 2 * np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before)))
        at = np.flatnonzero(effects > _MIN_EFFECT)
        evidence = _half_g_statistic(before[at], self.totals[at], now[at], totals[at])
        plain = np.zeros(len(now))
        plain[at] = effects[at] * (evidence > np.log(max(len(now), 1) / _FALSE_ALARM_RATE))
        if not plain.any():
            return []
        marks = dict(zip(_number_names(columns), self.landmarks))
        found = [
            Shift(column, before[own], now[own], plain[own], marks.get(column.name))
            for column, own in _spans(columns)
            if plain[own].any()
        ]
        return sorted(found, key=lambda shift: -shift.effects.max())

    def saved(self) -> dict[str, Tensor]:
        arrays = self.landmarks, self.shares, self.totals
        return dict(zip(_TENSORS, map(torch.from_numpy, arrays)))

    @staticmethod
    def loaded(tensors: dict[str, Tensor]) -> "Profile | None":
        return Profile(*(tensors[n].numpy() for n in _TENSORS)) if _TENSORS[0] in tensors else None


def landmarks_of(numbers: np.ndarray, usual: np.ndarray | None = None) -> np.ndarray:
    """For each row of `numbers`, its usual value, which is the median, and then the `QUANTILES`
    of the others. So an amount that is mostly zero is judged by the amounts that are not."""

    def quantiles(cells: np.ndarray, shares: np.ndarray) -> np.ndarray:
        last = (cells == cells).sum(1, keepdims=True) - 1
        return np.take_along_axis(np.sort(cells), (last * shares).round().astype(int), 1)

    usual = quantiles(numbers, np.array([0.5])) if usual is None else usual
    others = np.where(_is_at(numbers, usual), np.nan, numbers)
    return np.hstack([usual, quantiles(others, QUANTILES)])


def n_levels(column: Column) -> int:
    return len(column.levels) if isinstance(column, CategoryColumn) else 1


def _events(
    columns: Columns, landmarks: np.ndarray, values: Values, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's share, or NaN where no row could show it; and the weight that it is a share of.

    A column's first event is being missing. Of a number's other cells, the second is being at the
    usual value; and of the rest, being below each quantile and then above each. Of a category's
    other cells, they are having each level, and last an unseen one.
    """
    numbers = _numbers(columns, values, len(weight))
    is_usual = _is_at(numbers, landmarks[:, :1])
    known, usual, whole = (numbers == numbers) @ weight, is_usual @ weight, weight.sum()
    numbers[is_usual] = np.nan
    edges = landmarks[:, 1:].T[..., None]
    below = [(numbers < edge) @ weight for edge in edges - _ROUNDING * np.abs(edges)]
    above = [(numbers > edge) @ weight for edge in edges + _ROUNDING * np.abs(edges)]
    counts = [np.stack([whole - known, usual, *below, *above], 1).ravel()]
    rest = (known - usual) * ~np.isnan(landmarks[:, 1])
    totals = [np.stack([np.full(len(known), whole), known, *[rest] * 2 * len(edges)], 1).ravel()]
    for column in (c for c in columns.values() if not isinstance(c, NumberColumn)):
        counts.append(each := np.bincount(values[column.name] + 1, weight, n_levels(column) + 2))
        totals.append(np.r_[whole, np.full(len(each) - 1, whole - each[0])])
    count, total = np.concatenate(counts), np.concatenate(totals)
    return (count / np.where(total > 0, total, np.nan)).clip(0, 1), total


def _spans(columns: Columns) -> Iterator[tuple[Column, slice]]:
    end = 0
    for column in sorted(columns.values(), key=lambda c: not isinstance(c, NumberColumn)):
        size = 2 + (2 * len(QUANTILES) if isinstance(column, NumberColumn) else n_levels(column))
        yield column, slice(end, end := end + size)


def _number_names(columns: Columns) -> list[str]:
    return [name for name, column in columns.items() if isinstance(column, NumberColumn)]


def _numbers(columns: Columns, values: Values, n_rows: int) -> np.ndarray:
    return np.array([values[name] for name in _number_names(columns)], float).reshape(-1, n_rows)


def _is_at(numbers: np.ndarray, value: np.ndarray) -> np.ndarray:
    margin = _ROUNDING * np.abs(value)
    return (numbers >= value - margin) & (numbers <= value + margin)


def _half_g_statistic(p: np.ndarray, n: np.ndarray, q: np.ndarray, m: np.ndarray) -> np.ndarray:
    """For the shares p of n rows and q of m. Chance reaches x with probability about exp(-x)."""

    def entropy(share: np.ndarray) -> np.ndarray:
        return -np.sum([s * np.log(s.clip(1e-300)) for s in (share, 1 - share)], 0)

    return (n + m) * entropy((n * p + m * q) / (n + m)) - n * entropy(p) - m * entropy(q)
