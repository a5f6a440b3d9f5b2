"""Polynomial terms of number columns."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import require_memory

MOST_TERMS = 1_000_000


class Polynomial(nn.Module):
    """Every product of up to `degree` columns, each centred and scaled first.

    Without that, a penalised fit would depend on where a column's zero happens to be.
    """

    centre: Tensor
    scale: Tensor

    def __init__(self, centre: Tensor, scale: Tensor, degree: int) -> None:
        super().__init__()
        self.degree, self.in_features = degree, len(centre)
        self.out_features = math.comb(len(centre) + degree, degree) - 1
        self.register_buffer("centre", centre)
        self.register_buffer("scale", scale)

    @staticmethod
    def learn(values: Tensor, degree: int, weight: Tensor | None = None) -> "Polynomial":
        """Take centres and scales from (n, d) `values`, unless the terms could not be held."""
        n, d = values.shape
        terms = math.comb(d + degree, d) - 1
        what = f"Degree {degree} on {d:,} columns makes {terms:,} terms"
        way_out = "Lower the degree or use fewer columns."
        size = 8.0 * n * min(terms, 10**30)
        require_memory(2 * size, values.device, f"{what}; fitting {n:,} rows of them", way_out)
        if terms > MOST_TERMS:
            raise InputError(f"{what}, and the limit is {MOST_TERMS:,}. {way_out}")
        values = values.double()
        share = values.new_full((n,), 1 / n) if weight is None else weight.ravel() / weight.sum()
        if not values.isfinite().all():
            row, column = (~values.isfinite()).nonzero()[0].tolist()
            raise InputError(f"X holds {values[row, column]} in row {row}, column {column}.")
        varies = values.amax(0) > values.amin(0)
        centre = torch.where(varies, share @ values, values[0])
        scale = (share @ (values - centre) ** 2).sqrt()
        return Polynomial(centre, torch.where(varies, scale, 1.0), degree)

    def forward(self, x: Tensor) -> Tensor:
        scaled = (x.to(self.centre.dtype) - self.centre.to(x.device)) / self.scale.to(x.device)
        d = scaled.shape[-1]
        powers = [scaled]
        for degree in range(1, self.degree):
            # Column j multiplies the terms that use no earlier column, which come last.
            counts = [math.comb(d - j + degree - 1, degree) for j in range(d)]
            parts = [scaled[..., j, None] * powers[-1][..., -counts[j] :] for j in range(d)]
            powers.append(torch.cat(parts or [scaled], -1))
        return torch.cat(powers, -1)

    def term_names(self, names: Sequence[str]) -> list[str]:
        return [
            "*".join(names[j] + (f"^{power}" if power > 1 else "") for j, power in term.items())
            for term in self.powers()
        ]

    def describe(self, names: Sequence[str]) -> dict[str, object]:
        centres, scales = self.centre.tolist(), self.scale.tolist()
        return {"degree": self.degree, "columns": list(names), "centres": centres, "scales": scales}

    def extra_repr(self) -> str:
        return f"in_features={len(self.centre)}, degree={self.degree}"

    def powers(self) -> Iterator[Counter[int]]:
        """Each term, as the power of each of its columns."""
        for degree in range(1, self.degree + 1):
            yield from map(Counter, combinations_with_replacement(range(len(self.centre)), degree))
