"""The separation test without Hessians: a proof of complete separation, or else a heuristic.

A direction of recession is one along which the loss falls for ever. Newton's steps settle on it,
so the coefficients that fail to come to rest are the ones to blame.
"""

from collections import deque

import torch
from torch import Tensor

from torch_logreg.data.rows import Block
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.separation.margins import Margins, lifts_a_margin, read_margins
from torch_logreg.fitting.separation.watches import Finding, Watch, is_near_a_minimum
from torch_logreg.objective.hessian import Hessian
from torch_logreg.objective.objective import Objective
from torch_logreg.solvers.conjugate_gradients import conjugate_gradients

_MAX_LEVEL_STEPS = 28  # an outlier looks like a recession for twenty
_MAX_COMPARED_CLASSES = 2500
_LEVELLED_OFF, _NEARLY_THERE = 1e-4, 1e-6  # gaps
_ROUNDING_GAP = 1e-13
_FAINTEST_GAP = 1e-5  # over the number of rows, so that the recession of a single one shows
_FLATNESS = 1.0, 1e-3, 1e-6  # the loss that is left to find, over the number of rows likewise


class RecessionWatch(Watch):
    """Whether, under Newton-CG, the margins all become positive, come to rest, or do neither.

    One that is kept `briefly` looks for the first alone. One that `certifies` confirms a rest
    with a Hessian.
    """

    max_steps = 50

    def __init__(
        self,
        objective: Objective,
        always_stops: bool,
        briefly: bool = False,
        certifies: bool = False,
    ) -> None:
        super().__init__(objective, always_stops)
        self.briefly, self.certifies = briefly, certifies
        self.gap = min(1e-8, _FAINTEST_GAP / objective.rows.count)  # for the solver to aim at
        self._gaps: list[float] = []
        self._directions: deque[Tensor] = deque(maxlen=2)
        self._margins: Margins | None = None

    def look(self) -> Finding | None:
        gaps, before, now = self._gaps, self._margins, None
        gaps.append(self.last_gap)
        self._directions.append(self.step.direction)
        if self.is_telling(below=_NEARLY_THERE):
            now = read_margins(self.objective, self.theta, self.step.direction)
        self._margins = now

        if now and now.all_positive:
            return "complete"
        if self.briefly and gaps[-1] < _LEVELLED_OFF:
            return "cut short"
        if before and not before.too_short_to_separate and self._has_lost_sight_of_it():
            return self._unsettled()
        # One inexact step proves little. Nor do early ones, which many trials to a row keep short.
        if now and before and now.settled and before.settled and gaps[-2] < _NEARLY_THERE:
            return self._settled()
        level_steps = sum(gap < _LEVELLED_OFF for gap in gaps)
        is_over = level_steps == _MAX_LEVEL_STEPS or len(gaps) == self.max_steps
        return self._unsettled() if is_over else None

    def conclude(self) -> Finding:
        has_settled = self._margins and self._margins.settled and not self.briefly
        return self._settled() if has_settled else self._unsettled()

    def direction(self) -> Tensor:
        """The direction of recession that the fit has shown, or zeros."""
        if self.finding() == "receding":
            return torch.stack([*self._directions]).sum(0)
        if self.finding() == "settled":
            return _finished_recession(self.objective, self.theta)
        return torch.zeros_like(self.theta)

    def _settled(self) -> Finding:
        is_proved = self.certifies and is_near_a_minimum(self.objective, self.last.point)
        return "exists" if is_proved else "settled"

    def _unsettled(self) -> Finding:
        return "cut short" if self.briefly else "receding"

    def _has_lost_sight_of_it(self) -> bool:
        """On the way to infinity the gap falls by a factor of e a step, and a real end is gradual.

        Near the tolerance, conjugate gradients stop looking for so flat a direction, and it
        vanishes. If they do keep sight of it, rounding soon hides it.
        """
        if len(self._gaps) < 3:
            return False
        earlier, before, now = self._gaps[-3:]
        return earlier / 10 < before < 100 * self.gap and now < max(before / 1000, _ROUNDING_GAP)


def _finished_recession(objective: Objective, theta: Tensor) -> Tensor:
    """One long step can take rows so far that no later one feels them, and the fit seems settled.

    That step is still in theta, as a part with no curvature that lifts margins and lowers none.
    Conjugate gradients take the curved part away; as a rule, a few show that nothing is left.
    """
    hessian = Hessian(objective, theta)
    product, precondition = hessian.product, hessian.minding_outliers(hessian.preconditioner())
    flat = theta
    for goal in _FLATNESS:
        flat = flat + conjugate_gradients(
            product, precondition, product(flat), forcing=0.0,
            goal=goal / objective.costs.rows, max_products=100,
        ).direction  # fmt: skip
        if not lifts_a_margin(objective, theta, flat):
            return torch.zeros_like(theta)
    return torch.zeros_like(theta) if lifts_a_margin(objective, theta, -flat) else flat


def classes_fall_apart(objective: Objective, theta: Tensor) -> bool:
    """Whether the classes form groups between which not even a tenth of a row is in doubt."""
    if not 2 < len(theta) <= _MAX_COMPARED_CLASSES:
        return False
    parts = (
        (objective.family.curvature(z, b.y).summed(),) for b, z in objective.sums.logits(theta)
    )
    return bool(torch.linalg.eigvalsh(objective.rows.total(parts)[0])[1] < 0.1)


def separating_alone(problem: Problem) -> Tensor:
    """Columns of one sign whose non-zero rows never show some outcome, such as a rare word."""
    family, columns = problem.family, problem.columns

    def evidence(block: Block) -> tuple[Tensor]:
        shows = family.outcomes_shown(block.y)
        return (block.X.transposed_product(shows.to(block.X.dtype)),)

    shown = problem.rows.total(map(evidence, problem.rows.blocks(family.outputs)))[0]
    one_sign = ((columns.low >= 0) | (columns.high <= 0)) & (columns.shift == 0)
    return one_sign & (shown == 0).any(0) & ~problem.constant
