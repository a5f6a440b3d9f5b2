"""Smooth curves in one number: `poly`, `bs` and `ns`, with the bases that R gives them.

Each is kept as polynomials between breaks, so that one rule evaluates and exports them all.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.polynomial import polynomial as powers
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import ONE, ZERO, lookup, node
from torch_logreg.terms.computed import Computed
from torch_logreg.terms.distribution import Distribution
from torch_logreg.terms.term import Columns, Entries, Symbolic, Symbols, Values

# The breaks, and for each piece its origin and its coefficients, of shape (powers, columns).
_Pieces = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Basis(Computed):
    """Piece i ends at `breaks[i]`. It is a polynomial in `(x - origins[i]) / unit`."""

    kind = "basis"
    function: str
    arguments: dict[str, Any]  # as the formula gave them
    # The rest is learnt from the rows.
    knots: list[float] = field(default_factory=list)
    boundary: list[float] = field(default_factory=list)
    breaks: list[float] = field(default_factory=list)
    origins: list[float] = field(default_factory=list)
    unit: float = 1.0
    coefficients: list[list[list[float]]] = field(default_factory=list)  # (pieces, powers, df)

    @property
    def degree(self) -> int:
        return int(self.arguments.get("degree", 3))

    @property
    def entries_per_row(self) -> int:
        """Its degrees of freedom."""
        without_knots = 1 if self.function == "ns" else self.degree
        return int(self.arguments.get("df", without_knots + len(self.arguments.get("knots", ()))))

    def names(self, columns: Columns) -> list[str]:
        return [f"{self.written}[{at + 1}]" for at in range(self.entries_per_row)]

    def transform(self, columns: Columns, values: Values) -> Entries:
        return self._at(self.argument(columns, values), np.array(self.coefficients))

    def derivative(self, columns: Columns, values: Values, name: str) -> Entries:
        slopes = powers.polyder(np.array(self.coefficients), scl=1 / self.unit, axis=1)
        places, outer = self._at(self.argument(columns, values), slopes)
        return Entries(places, outer * super().derivative(columns, values, name).values)

    def symbolic(self, columns: Columns, inputs: Symbols, slopes: Tensor) -> Symbolic:
        """The columns, weighted by their slopes, add up to one polynomial on each piece."""
        x = self.symbolic_argument(columns, inputs)
        piece = node("first", *(x < end for end in [*self.breaks, math.inf]))
        u = (x - lookup(piece, self.origins)) / self.unit
        weights = slopes.new_tensor(self.coefficients) @ slopes[..., None, :, None]
        numbers = [ONE, u, *(node("**", u, power) for power in range(2, weights.shape[-2]))]
        return Symbolic(numbers, weights[..., 0], piece if self.breaks else ZERO)

    def learnt(self, seen: Distribution, whole: "Basis | None" = None) -> "Basis":
        """A fold whose rows are too alike to learn from makes do with the basis of the `whole`."""
        low, high = seen.values[[0, -1]].tolist()
        n_knots = self.entries_per_row - (1 if self.function == "ns" else self.degree)
        knots = self.arguments.get("knots") or seen.quantiles(np.linspace(0, 1, n_knots + 2)[1:-1])
        ends, problem = np.r_[low, knots, high], None
        if len(seen.values) <= self.entries_per_row:
            problem = (
                f"it needs over {self.entries_per_row} distinct values, and has {len(seen.values)}."
            )
        elif not (np.diff(ends) > 0).all():
            problem = (
                f"its knots, {', '.join(f'{knot:g}' for knot in knots)}, have to differ, and to "
                f"lie inside the range from {low:g} to {high:g}. Lower df, or give knots=[...]."
            )
        if problem and whole is not None:
            return whole
        if problem:
            raise InputError(f"In the formula, {self.written}: {problem}")
        unit = 1.0 if self.arguments.get("raw") else high - low
        if self.arguments.get("raw"):
            pieces = np.zeros(0), np.zeros(1), np.eye(self.degree + 1)[None, :, 1:]
        elif self.function == "poly":
            pieces = _orthogonal(seen, self.degree, unit)
        else:
            pieces = _spline(ends, self.degree, unit, is_natural=self.function == "ns")
        breaks, origins, coefficients = (part.tolist() for part in pieces)
        found = {"breaks": breaks, "origins": origins, "coefficients": coefficients}
        return replace(self, knots=ends[1:-1].tolist(), boundary=[low, high], unit=unit, **found)

    def describe(self) -> dict[str, Any]:
        is_spline = self.function != "poly"
        knots, boundary = (self.knots, self.boundary) if is_spline else (None, None)
        return {"df": self.entries_per_row, "knots": knots, "boundary": boundary}

    def _at(self, x: np.ndarray, coefficients: np.ndarray) -> Entries:
        piece = np.searchsorted(self.breaks, x, "right")
        u = (x - np.array(self.origins)[piece]) / self.unit
        total = np.zeros((coefficients.shape[2], len(x)))
        with np.errstate(all="ignore"):  # a value that is not finite is reported with its row
            for of_power in coefficients.transpose(1, 2, 0)[::-1]:  # Horner's rule
                total *= u
                total += of_power.take(piece, 1)
        return Entries(np.arange(len(total))[:, None], total)


def _orthogonal(seen: Distribution, degree: int, unit: float) -> _Pieces:
    """Orthonormal over the rows, by Gram-Schmidt on u times the polynomial before."""
    origin = np.average(seen.values, weights=seen.counts)
    u = (seen.values - origin) / unit
    at_values, coefficients = np.zeros((degree + 1, len(u))), np.zeros((degree + 1, degree + 1))
    at_values[0] = coefficients[0, 0] = seen.counts.sum() ** -0.5
    for j in range(1, degree + 1):
        at_values[j], coefficients[j] = u * at_values[j - 1], np.roll(coefficients[j - 1], 1)
        overlap = at_values[:j] @ (seen.counts * at_values[j])
        at_values[j] -= overlap @ at_values[:j]
        coefficients[j] -= overlap @ coefficients[:j]
        norm = (seen.counts @ at_values[j] ** 2) ** 0.5
        at_values[j], coefficients[j] = at_values[j] / norm, coefficients[j] / norm
    return np.zeros(0), np.array([origin]), coefficients[1:].T[None]


def _spline(ends: np.ndarray, degree: int, unit: float, is_natural: bool) -> _Pieces:
    """B-splines without the first. A natural spline is straight from each boundary outwards."""
    from scipy.interpolate import BSpline

    u = (ends - ends[0]) / unit
    splines = BSpline(np.pad(u, degree, "edge"), np.eye(len(u) + degree - 1)[:, 1:], degree)
    taylor = np.stack([splines(u, p) / math.factorial(p) for p in range(degree + 1)], 1)
    if not is_natural:
        return ends[1:-1], ends[:-1], taylor[:-1]
    # Keep the combinations whose second derivative is zero at both boundaries.
    taylor = taylor @ np.linalg.qr(taylor[[0, -1], 2].T, mode="complete").Q[:, 2:]
    taylor = np.concatenate([taylor[:1], taylor])
    taylor[[0, -1], 2:] = 0
    return ends, np.r_[ends[0], ends], taylor
