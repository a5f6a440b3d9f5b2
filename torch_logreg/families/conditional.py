"""Conditional logit: matched sets, and choices among alternatives.

The likelihood is that of which rows of a stratum are its events, given how many are, so whatever
the stratum's rows share drops out. y has two columns, the outcome and the stratum. A block of rows
always holds whole strata.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_logreg.families.base import Family
from torch_logreg.families.curvature import Curvature
from torch_logreg.families.matched_sets import OneEvent, Sets, Table


@dataclass(frozen=True)
class StratumCurvature(Curvature):
    """The covariance of a stratum's outcomes, times its weight, which is `scale`."""

    sets: Sets
    products: list[Callable[[Tensor], Tensor]]  # one for each table
    variances: Tensor
    is_diagonal = False

    def times(self, change: Tensor) -> Tensor:
        change = change.double()
        each = (times(change[table.rows]) for table, times in zip(self.sets.tables, self.products))
        return self.sets.by_row(torch.zeros_like(change), each).mul_(self.scale)

    def diagonal(self) -> Tensor:
        return self.scale * self.variances


class Conditional(Family):
    name = "conditional"
    title = "Conditional logistic regression"
    ratio_name = "odds ratio"
    link_name = "logit"
    takes_labels = absorbs_intercept = True
    has_plain_hessian = False
    roles = ("strata",)
    scores = "log_loss", "hit_rate", "concordance"

    def to_json(self) -> dict[str, Any]:
        return {}

    def loss(self, z: Tensor, y: Tensor) -> Tensor:
        """Each row has an equal share of its stratum's."""

        def shares(table: Table) -> Tensor:
            own = table.distribution(z)
            loss = own.log_partition - (own.logits * table.chosen).sum(1)
            return (loss / table.is_real.sum(1))[:, None]

        return _sets(y).by_row(0 * z, shares)

    def residual(self, z: Tensor, y: Tensor) -> Tensor:
        return _sets(y).by_row(
            0 * z, lambda t: (t.distribution(z).probabilities - t.chosen) * t.sign
        )

    def curvature(self, z: Tensor, y: Tensor) -> Curvature:
        sets = _sets(y)
        each = [table.distribution(z) for table in sets.tables]
        variances = sets.by_row(
            0 * z, (own.probabilities * (1 - own.probabilities) for own in each)
        )
        return StratumCurvature(
            torch.ones_like(z), sets, [d.covariance_times for d in each], variances
        )

    def probabilities_given(self, z: Tensor, y: Tensor) -> Tensor:
        p = (y[:, :1] + self.residual(z, y)).clamp(0, 1)
        return torch.cat([1 - p, p], 1)

    def among_the_likeliest(self, z: Tensor, y: Tensor) -> Tensor:
        """Whether a row is among as many of its stratum's highest as there are events.

        Rows that tie for the last places share them.
        """

        def shares(table: Table) -> Tensor:
            logits = table.logits(z)
            above, level = _ranks(logits, logits)
            own = ((table.count[:, None] - above) / level).clamp(0, 1)
            return torch.where(table.sign > 0, own, 1 - own)

        return _sets(y).by_row(y[:, :1], shares)

    def row_scores(self, z: Tensor, y: Tensor) -> dict[str, tuple[Tensor, Tensor | float]]:
        def pairs(table: Table) -> Tensor:
            logits, others = table.logits(z), table.is_real & (table.chosen == 0)
            above, level = _ranks(logits, torch.where(others, logits, -torch.inf))
            count = others.sum(1, keepdim=True).expand_as(above)
            return torch.stack([count - above - level / 2, count], 2) * table.chosen[..., None]

        sets = _sets(y)
        events = y[:, :1] * sets.by_row(0 * z, lambda table: table.is_real)
        in_order, in_all = sets.by_row(z.new_zeros(len(z), 2), pairs).split(1, 1)
        return {
            "hit_rate": (self.among_the_likeliest(z, y) * events, events),
            "concordance": (in_order, in_all),
        }

    def link(self, mean: Tensor) -> Tensor:
        return torch.zeros_like(mean[..., :1])

    def typical_curvature(self, mean: Tensor) -> float:
        return float(mean[0] * (1 - mean[0]))

    @property
    def has_probabilities(self) -> bool:
        return True

    # For the separation test. A row's margin is to the nearest row of the other outcome.

    def margins(self, z: Tensor, y: Tensor) -> Tensor:
        def of(table: Table) -> Tensor:
            logits, is_chosen = table.logits(z), table.chosen > 0
            least = torch.where(is_chosen, logits, torch.inf).amin(1, keepdim=True)
            most = torch.where(is_chosen, -torch.inf, logits).amax(1, keepdim=True)
            return torch.where(is_chosen, logits - most, least - logits)

        return _sets(y).by_row(torch.full_like(z, torch.nan), of)

    def rival_probabilities(self, z: Tensor, y: Tensor) -> Tensor:
        return torch.sigmoid(-self.margins(z, y)).nan_to_num(1.0)

    def even_curvature(self, included: Tensor, y: Tensor) -> Curvature:
        sets, products = _sets(y), []
        for table in sets.tables:
            counts = included[table.rows, 0] & table.is_real
            size = counts.sum(1)[:, None, None]
            own = OneEvent(torch.where(counts, 0.0, -1e30).double())
            products.append(lambda v, own=own, size=size: own.covariance_times(v) * size)
        return StratumCurvature(torch.ones_like(y[:, :1]), sets, products, included.double())  # type: ignore[arg-type]

    def outcomes_shown(self, y: Tensor) -> Tensor:
        counts = _sets(y).by_row(0 * y[:, :1], lambda table: table.is_real) > 0
        return torch.cat([y[:, :1] == 0, y[:, :1] == 1], 1) & counts


def _sets(y: Tensor) -> Sets:
    """They are kept with the targets, which a fit passes again and again."""
    if not hasattr(y, "sets"):
        y.sets = Sets.of(y)  # type: ignore[attr-defined]
    return y.sets  # type: ignore[attr-defined]


def _ranks(values: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
    """Row by row, how many are above each value, and how many equal it."""
    ordered = among.sort(1).values
    below, at_most = (torch.searchsorted(ordered, values, side=side) for side in ("left", "right"))
    return (among.shape[1] - at_most).double(), (at_most - below).double()
