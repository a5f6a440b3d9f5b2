"""Polynomial terms of number columns."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations_with_replacement

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.core.runtime import require_memory
from torch_logreg.data.dense import DenseMatrix, merge_moments
from torch_logreg.data.scaling import residue_level

MAX_TERMS = 1_000_000

Pieces = Iterable[tuple[Tensor, Tensor]]


def refuse_too_many_terms(width: int, degree: int, n_rows: int, device: torch.device) -> None:
    """`n_rows` is how many rows of terms would be held at once."""
    terms = math.comb(width + degree, width) - 1
    what = f"Degree {degree} on {width:,} columns makes {terms:,} terms"
    way_out = "Lower the degree or use fewer columns."
    size = 8.0 * n_rows * min(terms, 10**30)
    require_memory(2 * size, device, f"{what}; fitting {n_rows:,} rows of them", way_out)
    if terms > MAX_TERMS:
        raise InputError(f"{what}, and the limit is {MAX_TERMS:,}. {way_out}")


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
    def learn(pieces: Callable[[], Pieces], degree: int, ranks: Ranks = ALONE) -> "Polynomial":
        """Take centres and scales from `pieces`, which gives (n, d) values with (n,) weights."""

        def moments(centre: Tensor) -> Tensor:
            """Of the columns, and last of a column of ones."""
            parts = (
                DenseMatrix(
                    pad(values.double() - centre.to(values.device), (0, 1), value=1.0)
                ).moments(w[:, None])
                for values, w in pieces()
                if len(values)
            )
            return ranks.merge((part.cpu() for part in parts), merge_moments)

        sums, _, low, high = moments(torch.zeros(()))
        varies = (high > low)[:-1]
        centre = torch.where(varies, sums[:-1] / sums[-1], low[:-1])
        scale = (moments(centre)[1, :-1] / sums[-1]).sqrt()
        varies &= scale >= residue_level(scale[varies])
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
