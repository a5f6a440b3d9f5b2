"""The null model, which has only an intercept and any offset.

It is where fits and paths start, and what a summary and the metrics compare with.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import torch
from torch import Tensor

from torch_logreg.core.linalg import largest
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import Scaling
from torch_logreg.families.base import Family
from torch_logreg.families.profiled import with_own_columns
from torch_logreg.objective.objective import Meter, Objective
from torch_logreg.objective.passes.choice import plain_passes
from torch_logreg.objective.targets import TargetTotals
from torch_logreg.penalties.base import ScaledPenalty
from torch_logreg.solvers.driver import Driver
from torch_logreg.solvers.newton import newton
from torch_logreg.solvers.stopping import Tolerance

_HARMLESS_OFFSET = 3.0  # a start that is off by no more costs a step or two
_ROWS_TO_JUDGE_OFFSETS = 2000
_MAX_STEPS = 200


@dataclass(frozen=True, eq=False)
class NullModel:
    rows: Rows
    family: Family
    totals: TargetTotals
    has_intercept: bool = True

    @cached_property
    def guess(self) -> Tensor:
        """About the best intercepts, of shape (k, 1). They are finite whatever the targets are."""
        mean = self.totals.mean_offset
        if largest(mean) <= _HARMLESS_OFFSET:
            return self._beside(mean)
        # The mean may be swayed by offsets such as -1e9, which rule an outcome out.
        sample = self.objective().sample(_ROWS_TO_JUDGE_OFFSETS)
        offsets = next(sample.rows.chunks()).offset
        assert offsets is not None
        for_counts = offsets.logsumexp(0) - math.log(len(offsets))
        choices = [*map(self._beside, (mean, offsets.median(0).values, for_counts, 0 * mean))]
        values = [sample.evaluate(choice).value for choice in choices]
        best = choices[int(torch.tensor(values).nan_to_num(torch.inf).argmin())]
        return self.rows.ranks.gather(best.cpu())[0].to(mean)  # each may round in its own way

    @cached_property
    def fit(self) -> tuple[Tensor, float]:
        """The best intercepts, and their loss."""
        if self._is_guessed_exactly and not self.family.has_units:
            z, totals = self.guess.T, self.totals
            loss = float(self.family.log_partition(z) - z @ totals.mean)
            return self.guess, loss - totals.saturated_loss
        objective = self.objective()
        iterates = newton(objective, objective.evaluate(self.guess))
        solution = Driver(Tolerance(settle=True)).run(objective, iterates, _MAX_STEPS)
        return solution.theta, solution.value

    def logits(self) -> Tensor:
        """The best prediction without features. With several classes it takes no offset."""
        if self.family.is_shift_invariant:
            return torch.where(self.totals.mean > 0, self.totals.mean, self._half_a_row).log()
        is_known = self._is_guessed_exactly or self.is_degenerate
        if is_known:
            return with_own_columns(self.guess[:, 0], self.family.own_values(self.guess))
        z = self.fit[0][:, 0]
        return with_own_columns(z, self.family.own_values(z))  # as that fit has just left them

    @cached_property
    def is_degenerate(self) -> bool:
        """Whether the best intercept is infinite, as it is where every count is zero."""
        return not self.family.link(self.totals.mean).isfinite().all()

    @property
    def _is_guessed_exactly(self) -> bool:
        return self.family.is_canonical and not self.totals.has_offset

    @property
    def _half_a_row(self) -> float:
        return 0.5 / max(self.totals.observations, self.rows.count)

    def _beside(self, offset: Tensor) -> Tensor:
        mean = self.totals.mean
        if self.is_degenerate:
            mean = mean.clamp(self._half_a_row, 1 - self._half_a_row)
        intercepts = (self.family.link(mean) - offset)[:, None] * self.has_intercept
        return intercepts - intercepts.mean() if self.family.is_shift_invariant else intercepts

    def objective(self) -> Objective:
        nothing = self.totals.mean_offset[:0]
        rows = self.rows.map_matrix(lambda X: DenseMatrix(nothing.new_empty(len(X), 0)))
        scaling = Scaling(nothing, nothing, nothing, self.has_intercept)
        sums, reach = plain_passes(rows, self.family, scaling), nothing.new_ones(1)
        return Objective(sums, ScaledPenalty(scaling.idle), self.totals, reach, Meter(1.0))


def started(family: Family, rows: Rows, totals: TargetTotals) -> Family:
    """With a first guess at any parameters of its own, which offsets such as -1e9 do not sway."""
    offset = totals.mean_offset
    if family.own_names and largest(offset) > _HARMLESS_OFFSET:
        medians = (block.offset.median(0).values.cpu() for block in islice(rows.own_chunks(), 1))  # type: ignore[union-attr]
        offset = rows.ranks.merge(medians, lambda first, _: first).to(offset)
    return family.started(totals.mean, offset)


def null_logits(dataset: Dataset, totals: TargetTotals | None = None) -> Tensor:
    """The baseline of the metrics. Class weights do not count, in `totals` or otherwise."""
    rows, family = dataset.rows, dataset.outcome.family
    totals = totals or TargetTotals.of(rows, family)
    family = started(family, rows, totals)
    return NullModel(rows, family, totals, not family.absorbs_intercept).logits()
