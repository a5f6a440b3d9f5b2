"""All that inference needs from the rows, whatever the level and the kind of error."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError
from torch_logreg.data.rows import Block
from torch_logreg.fitting.estimator import Estimate
from torch_logreg.fitting.solved import Solved
from torch_logreg.inference.covariance import Covariance, inverse_information, sandwich
from torch_logreg.inference.effects import marginal_effects
from torch_logreg.inference.goodness import Goodness, count_parameters, goodness_of

# Past these sizes, inference is made only when it is asked for by name.
_MAX_ROUTINE_PARAMETERS = 1000
_MAX_ROUTINE_WORK = 2e10


def is_routine(estimate: Estimate, is_profiled: bool) -> bool:
    work = sum(part.objective.costs.hessian_work for part in estimate.parts)
    size = max((part.solution.theta.numel() for part in estimate.parts), default=0)
    work *= 20 * size if is_profiled else 1
    return size <= _MAX_ROUTINE_PARAMETERS and work <= _MAX_ROUTINE_WORK


@dataclass(frozen=True)
class Findings:
    """On the CPU. Tensors end in (k, d + 1), intercept first, with NaN where there is no value."""

    # For each fit: the outputs that it gave, and their classical and HC0 covariances.
    covariances: list[tuple[list[int], Covariance, Covariance]]
    effects: Tensor
    effect_errors: Tensor  # classical, then HC0
    residual_df: float | None
    dispersion: float
    goodness: Goodness | None

    @staticmethod
    def of(estimate: Estimate) -> "Findings":
        first, residual_df, dispersion = estimate.parts[0], None, 1.0
        if first.problem.family.has_dispersion:
            residual_df = first.problem.totals.frequency - sum(count_parameters(first))
            dispersion = _pearson_statistic(first) / residual_df if residual_df > 0 else math.nan
        # Class weights are not counts of rows, so the likelihood is then not the data's.
        is_likelihood = estimate.class_weights is None

        (k, d), covariances = estimate.coef.shape, []
        effects = torch.full((3, k, d + 1), math.nan, dtype=torch.float64)
        for part, outputs in zip(estimate.parts, estimate.outputs):
            classical, hc0, own = _of_one_fit(part, dispersion if is_likelihood else math.nan)
            covariances.append((outputs, classical, hc0))
            effects[:, outputs] = own
        goodness = goodness_of(estimate.parts) if is_likelihood else None
        return Findings(covariances, effects[0], effects[1:], residual_df, dispersion, goodness)

    def std_errors(self, robust: bool) -> Tensor:
        errors = torch.full_like(self.effects, math.nan)
        for outputs, classical, hc0 in self.covariances:
            errors[outputs] = (hc0 if robust else classical).std_errors().view(len(outputs), -1)
        return errors


def _of_one_fit(part: Solved, dispersion: float) -> tuple[Covariance, Covariance, Tensor]:
    """Both covariances; and the marginal effects, stacked on their errors under each."""
    objective, theta, value = part.objective, part.solution.theta, part.solution.value
    now = objective.evaluate(theta)
    if not abs(now.value - value) <= 100 * part.objective.rounding(now) + 1e-4 * abs(now.value):
        raise InputError("X has been changed since the fit, so its errors are lost. Fit again.")

    objective, bread = inverse_information(objective, theta)
    both = Covariance(bread * dispersion), Covariance(sandwich(objective, theta, bread))
    effects = theta.new_full((3, *theta.shape), math.nan)
    if objective.family.has_mean:
        effects[0, :, 1:], jacobian = marginal_effects(objective, theta)
        if jacobian is not None:
            effects[1:, 0, 1:] = torch.stack([c.delta_method(jacobian).std_errors() for c in both])
    objective.sums.forget()

    assert part.diagnosis is not None
    has_none = pad(part.diagnosis.redundant, (0, 1), value=not objective.scaling.has_intercept)
    has_none = (has_none | (part.diagnosis.responsible & (part.alpha > 0))).roll(1)
    unknown = has_none.repeat(len(theta), 1)
    unknown[0] |= len(theta) > 1  # the baseline class
    unknown = unknown.ravel()[:, None] | unknown.ravel()
    classical, hc0 = (
        Covariance(c.in_data_units(objective.scaling).matrix.masked_fill(unknown, math.nan).cpu())
        for c in both
    )
    return classical, hc0, effects.masked_fill(has_none, math.nan).cpu()


def _pearson_statistic(part: Solved) -> float:
    """The sum of squared residuals over their variances; for least squares, the RSS."""
    objective, family = part.objective.in_float64(), part.problem.family
    if family.is_quadratic or not family.has_mean:
        return 2 * objective.totals.weight * part.loss

    def squares(block: Block, z: Tensor) -> tuple[Tensor]:
        expected = family.curvature(z, family.mean(z)).diagonal()
        return (block.weighted_sum(family.residual(z, block.y) ** 2 / expected),)

    logits = objective.sums.logits(part.solution.theta)
    return float(objective.rows.total(squares(block, z) for block, z in logits)[0])
