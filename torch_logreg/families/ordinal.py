"""Ordered classes: `P(y <= k) = F(cutpoint[k] - z)`. Under the logit link, proportional odds.

A row of class k lies between two cutpoints. With `a = cutpoint[k - 1] - z` and
`b = cutpoint[k] - z`, its loss is `-log(F(b) - F(a))`.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, where
from torch_logreg.families.curvature import Curvature
from torch_logreg.families.links import Link, link_named, log1mexp
from torch_logreg.families.profiled import CoupledCurvature, OwnDerivatives, ProfiledFamily

MAX_ORDERED_CLASSES = 1000
_ROWS_OF_AN_ABSENT_CLASS = 0.05


class Ordinal(ProfiledFamily):
    name = "ordinal"
    takes_labels = reads_indices = is_ordered = absorbs_intercept = True
    has_plain_hessian = False
    roles = ()
    scores = (
        "log_loss", "ranked_probability", "rank_error", "accuracy", "balanced_accuracy", "roc_auc",
    )  # fmt: skip

    def __init__(self, link: str = "logit", cutpoints: Sequence[float] = (0.0,)) -> None:
        self._link, self.link_name = link_named(link), link
        self.title = f"Ordinal {self._link.title.lower()} regression"
        self.ratio_name = self._link.ratio_name if link == "logit" else None
        self.own = torch.tensor(cutpoints, dtype=torch.float64, device="cpu")

    @property
    def own_names(self) -> list[str]:  # type: ignore[override]
        return [f"{k}|{k + 1}" for k in range(len(self.own))]  # type: ignore[arg-type]

    def with_link(self, link: str) -> "Ordinal":
        return type(self)(link, self.to_json()["cutpoints"])

    def for_classes(self, count: int) -> Self:
        if count > MAX_ORDERED_CLASSES:
            raise InputError(
                f"The target has {count:,} ordered classes; the limit is {MAX_ORDERED_CLASSES:,}."
            )
        if count == len(self.own_names) + 1:
            return copy(self)
        even = torch.full((count,), 1 / count, dtype=torch.float64, device="cpu")
        return self.with_own(self.first_guess(even, even.new_zeros(1)))

    def to_json(self) -> dict[str, Any]:
        return {"link": self.link_name, "cutpoints": self.own.tolist()}  # type: ignore[union-attr]

    def describe(self, errors: Sequence[float] | None = None) -> dict[str, Any]:
        return {"cutpoints": self.to_json()["cutpoints"], "cutpoint_std_errors": errors}

    # The likelihood

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        return -self._interval(*self._ends(z, y)).log_probability[:, None]

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        share, slope, _ = self._interval(*self._ends(z, y)).parts(self._link)
        return -(share * slope).sum(0)[:, None]

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        return Curvature(-self.own_derivatives(z, y).cross.sum(0)[:, None].clamp_max(0))

    def own_derivatives(self, z: Tensor, y: Tensor) -> OwnDerivatives:
        interval = self._interval(*self._ends(z, y))
        share, slope, bend = interval.parts(self._link)
        first = share * slope
        (a, b), between = share * bend + first * slope * (share - 1), first[0] * first[1]
        second = torch.stack([a, between, between, b]).view(2, 2, -1)
        return OwnDerivatives(
            -interval.log_probability, self._index(y), first, -second.sum(0), second
        )

    def probabilities(self, z: Tensor) -> Tensor:
        z, cutpoints = self.parted(z)
        inner = cutpoints - z
        ends = torch.stack([F.pad(inner, (1, 0)), F.pad(inner, (0, 1))])
        is_there = torch.ones_like(ends, dtype=torch.bool)
        is_there[0, ..., 0] = is_there[1, ..., -1] = False
        return self._interval(ends, is_there).log_probability.exp()

    def mean(self, z: Tensor) -> Tensor:
        return self.probabilities(z)

    def symbolic(self, z: Sequence[Node]) -> list[Node]:
        """Each is a difference of the smaller tails, which keeps its digits."""
        cutpoints = self.to_json()["cutpoints"]
        above, below = zip(*(self._link.symbolic(cutpoint - z[0]) for cutpoint in cutpoints))
        between = (
            where(z[0] < cutpoint, above[k] - above[k + 1], below[k + 1] - below[k])
            for k, cutpoint in enumerate(cutpoints[:-1])
        )
        return [below[0], *between, above[-1]]

    def link(self, mean: Tensor) -> Tensor:
        return torch.zeros_like(mean[..., :1])

    @property
    def has_probabilities(self) -> bool:
        return True

    def typical_curvature(self, mean: Tensor) -> float:
        return float(1 - mean.pow(3).sum()) / 3  # the information under the logit link

    def row_scores(self, z: Tensor, y: Tensor) -> dict[str, tuple[Tensor, Tensor | float]]:
        p = self.probabilities(z)
        is_at_most = y <= torch.arange(p.shape[1] - 1, device=y.device)
        squares = (p.cumsum(1)[:, :-1] - is_at_most.double()).square().mean(1, keepdim=True)
        distance = (p.argmax(1, keepdim=True) - y).abs().double()
        return {"ranked_probability": (squares, 1.0), "rank_error": (distance, 1.0)}

    # The cutpoints

    def first_guess(self, mean: Tensor, offset: Tensor) -> Tensor:
        shares = mean.clamp_min(1e-9)
        return self._link.quantile(shares.cumsum(0)[:-1] / shares.sum()) + offset

    def guard_rows(self, counts: Tensor) -> tuple[Tensor, Tensor] | None:
        """Without a row between them, two cutpoints would cross."""
        absent = (counts == 0).nonzero()
        return (
            (absent, counts.new_full(absent.shape, _ROWS_OF_AN_ABSENT_CLASS))
            if len(absent)
            else None
        )

    def absorbing(self, intercept: Tensor) -> Self:
        return self.with_own(self.own_values(intercept) - intercept)

    def constrained(self, free: Tensor) -> Tensor:
        """The first cutpoint, and then the step to each next one, before a softplus."""
        # A step that rounding could swallow would leave its class with no probability.
        least = (
            8
            * torch.finfo(free.dtype).eps
            * (1 + free.detach().clamp_min(0).sum() + free[0].detach().abs())
        )
        return torch.cat([free[:1], F.softplus(free[1:], threshold=40) + least]).cumsum(0)

    def unconstrained(self, own: Tensor) -> Tensor:
        return torch.cat([own[:1], own.diff() + log1mexp(-own.diff())])

    # For the separation test. Each row has two margins, one to each of its cutpoints.

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        (a, b), is_there = self._ends(z, y)
        return torch.where(is_there, torch.stack([-a, b]), torch.nan).T

    def rival_probabilities(self, z: Tensor, y: Tensor) -> Tensor:
        (a, b), is_there = self._ends(z, y)
        beyond = torch.stack([self._link.log_cdf(a), self._link.log_survival(b)])
        return torch.where(is_there, beyond.exp(), 1.0).T

    def even_curvature(self, included: Tensor, y: Tensor) -> Curvature:
        each = (included & self.outcomes_shown(y).flip(1)).double()
        parts = 0 * each.T, -each.T, each.diag_embed().permute(1, 2, 0)
        return CoupledCurvature(
            each.sum(1, True), OwnDerivatives(0 * each[:, 0], self._index(y), *parts)
        )

    def outcomes_shown(self, y: Tensor) -> Tensor:
        return torch.cat([y < len(self.own_names), y > 0], 1)

    def _index(self, y: Tensor) -> Tensor:
        return torch.cat([y.T - 1, y.T]).clamp(0, len(self.own) - 1)  # type: ignore[arg-type]

    def _ends(self, z: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """(2, n): a and b; and whether each is there, as one is not for an outermost class."""
        z, cutpoints = self.parted(z)
        ends = cutpoints.expand(len(z), -1).T.gather(0, self._index(y)) - z.T
        return ends, torch.cat([y.T > 0, cutpoints.shape[-1] > y.T])

    def _interval(self, ends: Tensor, is_there: Tensor) -> "_Interval":
        (has_a, has_b), link = is_there, self._link
        from_above = has_a & (~has_b | (ends[0] + ends[1] > 0))
        sign = 2 * from_above.to(ends.dtype) - 1
        if link.is_symmetric:
            tails = link.log_cdf(-sign * ends)
        else:
            tails = torch.where(from_above, link.log_survival(ends), link.log_cdf(ends))
        outer, has_both = torch.where(from_above, tails[0], tails[1]), has_a & has_b
        rest = log1mexp(torch.where(has_both, sign * (tails[1] - tails[0]), -1.0))
        return _Interval(ends, is_there, sign, tails, outer + rest * has_both)


class _Interval(NamedTuple):
    """A class's probability as a difference in the nearer tail, T, where it keeps its digits."""

    ends: Tensor
    is_there: Tensor
    sign: Tensor  # 1 for the upper tail, and -1 for the lower
    tails: Tensor  # `log T` at each end
    log_probability: Tensor

    def parts(self, link: Link) -> tuple[Tensor, Tensor, Tensor]:
        """For each end: its signed T over the probability, and two derivatives of `-log T`."""
        share = torch.where(self.is_there, self.tails - self.log_probability, -torch.inf).exp()
        share = share * torch.stack([self.sign, -self.sign])
        if link.is_symmetric:
            slope, bend = link.of_a_success(-self.sign * self.ends)
            return share, -self.sign * slope, bend
        pairs = zip(link.of_a_failure(self.ends), link.of_a_success(self.ends))
        slope, bend = (torch.where(self.sign > 0, *pair) for pair in pairs)
        return share, slope, bend
