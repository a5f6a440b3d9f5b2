"""Many rows: Newton on a sample of them, then quasi-Newton on all, from the sample's Hessian."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from torch import Tensor

from torch_logreg.core.linalg import inverse_of, is_positive_definite
from torch_logreg.core.objective import Objective, Point
from torch_logreg.solvers.iterate import Iterate, Stopping, relative_gap
from torch_logreg.solvers.lbfgs import lbfgs
from torch_logreg.solvers.line_search import line_search
from torch_logreg.solvers.newton import newton_step
from torch_logreg.solvers.newton_cg import newton_cg
from torch_logreg.solvers.thrifty_newton import thrifty_newton

ROWS_PER_PARAMETER = 200
_LEAST_WORK = 2e7
_WORK_PER_ROW = 200  # of a Hessian, however few the columns are
_LEAST_ROWS_PER_PARAMETER = 30
_MOST_PARAMETERS = 600
_MOST_SAMPLE_STEPS = 12
_SAMPLE_GAP = 1e-4
# In multiply-adds. A GPU forms a Hessian faster than it launches the many small steps of CG.
_DEAR_HESSIAN = {"cpu": 4e9, "cuda": 5e10}
_MOST_QUASI_NEWTON_STEPS = 16
# Two samples' Hessians must agree to this factor in every direction.
_AGREEMENT = 3.0


@dataclass(frozen=True)
class WarmStart:
    """The fit to a sample that was found to resemble the whole."""

    sample: Objective
    theta: Tensor
    last_step: Tensor
    hessian: Tensor


def sample_size(objective: Objective, theta: Tensor) -> int:
    costs = objective.costs
    if costs.kept_rows:  # passes are dear, and a larger sample saves some
        return costs.rows if costs.kept_rows == costs.rows else costs.kept_rows // 2
    return max(ROWS_PER_PARAMETER * theta.numel(), costs.rows // 100)


def sampling_pays(objective: Objective, theta: Tensor) -> bool:
    costs, size = objective.costs, sample_size(objective, theta)
    if theta.numel() > _MOST_PARAMETERS:
        return False
    if costs.kept_rows:
        return size >= _LEAST_ROWS_PER_PARAMETER * theta.numel()
    if costs.has_sparse_hessian and costs.hessian_work <= 4 * costs.pass_work:
        return False
    return costs.rows >= 4 * size and costs.hessian_work + _WORK_PER_ROW * costs.rows > _LEAST_WORK


def warm_start(objective: Objective, theta: Tensor) -> WarmStart | None:
    """None where a sample misses what matters: a rare level, a rare class or an outlier."""
    size = sample_size(objective, theta)
    sample = objective.sample(size)
    point = sample.evaluate(theta)
    is_dear = sample.costs.hessian_work > _DEAR_HESSIAN[theta.device.type]
    if is_dear and not objective.costs.is_sharded:
        point = _approach(sample, point)
    for _ in range(_MOST_SAMPLE_STEPS):
        hessian = sample.hessian(point.theta)
        step = newton_step(point, hessian)
        if not _sees_every_column(hessian, theta):
            return None
        if relative_gap(sample, point, step) < _SAMPLE_GAP:
            break
        found = line_search(sample, point, step.direction)
        if found is None:
            return None
        point = found[0]
    else:
        return None

    theta = point.theta + step.direction
    agreed = _agreed(hessian, objective.sample(size, seed=1).hessian(theta))
    return None if agreed is None else WarmStart(sample, theta, step.direction, agreed)


def _approach(sample: Objective, point: Point) -> Point:
    """Without Hessians, so that one at the end is enough."""
    for iterate in islice(newton_cg(sample, point, Stopping(_SAMPLE_GAP / 10)), _MOST_SAMPLE_STEPS):
        assert iterate.step is not None
        point = iterate.point
        if relative_gap(sample, point, iterate.step) < _SAMPLE_GAP / 2:
            break
    return point


def sampled_hessian(objective: Objective, theta: Tensor) -> Tensor | None:
    """None, likewise."""
    size = sample_size(objective, theta)
    if objective.reach.max() ** 2 > size / 10:  # a few rows may hold most of a column's curvature
        return None
    hessian = objective.sample(size).hessian(theta, rough=True)
    if not _sees_every_column(hessian, theta):
        return None
    return _agreed(hessian, objective.sample(size, seed=1).hessian(theta, rough=True))


def _sees_every_column(hessian: Tensor, theta: Tensor) -> bool:
    """Columns have unit variance over all rows, so each should be curved like the intercept."""
    curvature = hessian.diagonal().view(theta.shape)
    return bool((curvature > 0.02 * curvature[:, -1:]).all())


def _agreed(first: Tensor, second: Tensor) -> Tensor | None:
    pairs = (first, second), (second, first)
    agree = all(is_positive_definite(_AGREEMENT * a - b) for a, b in pairs)
    return (first + second) / 2 if agree else None


def sampled_newton(objective: Objective, warm: WarmStart, stopping: Stopping) -> Iterator[Iterate]:
    """Hands over to Hessians of all the rows as soon as the sample's proves a poor guide."""
    point = objective.evaluate(warm.theta)
    iterates = lbfgs(objective, point, inverse_of(warm.hessian))
    for iterate in islice(iterates, _MOST_QUASI_NEWTON_STEPS):
        point = iterate.point
        if 0 < iterate.step_size < 1:
            break
        yield iterate
    yield from thrifty_newton(objective, point, stopping)
