"""The one place that chooses how to fit: the method, the precision and the separation test."""

from dataclasses import dataclass
from typing import Literal

from torch_logreg.fitting.precision import has_near_collinear_columns
from torch_logreg.objective.costs import TRIVIAL_WORK, Costs
from torch_logreg.objective.objective import Objective
from torch_logreg.solvers.lasso.inner import suits_the_lasso
from torch_logreg.solvers.lasso.subproblem import LassoStep
from torch_logreg.solvers.subsampled import sample_size

Method = Literal[
    "gd", "sgd", "lbfgs", "newton", "newton-autograd", "lagged-newton", "subsampled-newton",
    "newton-cg", "row-space-newton", "lasso-newton", "proximal-newton", "sampled-proximal-newton",
    "restarted-lbfgs",
]  # fmt: skip
NEWTON_METHODS = "newton", "newton-autograd", "lagged-newton"  # whose steps come from a Hessian
Precision = Literal["float32", "float64"]
# By Newton's exact steps; by conjugate gradients, confirmed with a Hessian; or with none at all.
Test = Literal["newton", "certified-cg", "recession"]

# Work is in multiply-adds; see `objective/costs.py`.
_MIN_LAGGED_WORK = 3e6  # below it, the calls to torch cost more than a Hessian does
_MAX_SAMPLED_PARAMETERS = 600
_MIN_SAMPLED_WORK, _WORK_PER_ROW = 2e7, 200  # a row costs that much however few its columns are
_MIN_KEPT_ROWS_PER_PARAMETER = 30
_FEW_SQUARE_VALUES, _MAX_SQUARE_VALUES = 2**20, 2**26
_MAX_EXACT_PARAMETERS = 2500
_MAX_EXACT_WORK = {"cpu": 5e10, "cuda": 2e12}
# With fewer rows than this for each parameter, complete separation is likely.
ROWS_PER_PARAMETER_TO_OVERLAP = 10


@dataclass(frozen=True)
class Strategy:
    """How a fit is made. A test may pass one to `fit`; what it leaves as None is chosen."""

    method: Method | None = None
    precision: Precision | None = None  # of the products with X, at first
    separation_test: Test | None = None
    lasso_step: LassoStep | None = None  # None chooses anew at each step


def choose_method(objective: Objective, asked: Strategy, has_target: bool = False) -> Method:
    """A fit that `has_target` stops on its way, so it must not reach the minimum in one step."""
    if asked.method is not None:
        return asked.method
    # A sample of rows would break up any strata.
    may_sample = objective.rows.example.stratum is None and sampling_pays(objective.costs)
    if suits_the_lasso(objective):
        return "lasso-newton"
    if not objective.penalty.is_smooth:
        return "sampled-proximal-newton" if may_sample else "proximal-newton"
    if may_sample:
        return "subsampled-newton"
    if _row_space_pays(objective) and not has_target:
        return "row-space-newton"
    return choose_newton(objective)


def choose_newton(objective: Objective) -> Method:
    """The best method that works on all the rows and columns as they are."""
    return choose_hessians(objective.costs) if objective.favours_hessian else "newton-cg"


def choose_hessians(costs: Costs) -> Method:
    """Where a pass means reading a file, or a Hessian costs little more, each step gets its own."""
    is_cheap = costs.kept_rows or costs.hessian_work < max(_MIN_LAGGED_WORK, 2 * costs.pass_work)
    return "newton" if is_cheap else "lagged-newton"


def choose_precision(objective: Objective, asked: Strategy) -> Precision:
    """Float32 data is read as it is, unless that could mislead the method."""
    if objective.is_float64:
        return "float64"
    return asked.precision or ("float64" if has_near_collinear_columns(objective) else "float32")


def choose_test(objective: Objective, asked: Strategy) -> Test:
    costs, device = objective.costs, objective.reach.device.type
    if asked.separation_test is not None:
        return asked.separation_test
    if asked.method in NEWTON_METHODS:
        return "newton"
    has_too_many = costs.dense_parameters > _MAX_EXACT_PARAMETERS
    if has_too_many or costs.hessian_work > _MAX_EXACT_WORK[device]:
        return "recession"
    return "newton" if objective.favours_hessian or sampling_pays(costs) else "certified-cg"


def tries_ridges_first(costs: Costs, test: Test) -> bool:
    """Whether to look for complete separation by ridge fits, which are far better conditioned."""
    if test == "newton":
        return costs.parameters > costs.rows and costs.hessian_work > TRIVIAL_WORK
    return ROWS_PER_PARAMETER_TO_OVERLAP * costs.parameters > costs.rows


def sampling_pays(costs: Costs) -> bool:
    size = sample_size(costs)
    if costs.parameters > _MAX_SAMPLED_PARAMETERS:
        return False
    if costs.kept_rows:
        return size >= _MIN_KEPT_ROWS_PER_PARAMETER * costs.parameters
    if costs.has_sparse_hessian and costs.hessian_work <= 4 * costs.pass_work:
        return False
    work = costs.hessian_work + _WORK_PER_ROW * costs.rows
    return costs.rows >= 4 * size and work > _MIN_SAMPLED_WORK


def _row_space_pays(objective: Objective) -> bool:
    X = objective.rows.like
    (n, d), room = X.shape, min(max(X.stored / 2, _FEW_SQUARE_VALUES), _MAX_SQUARE_VALUES)
    is_wide = (
        objective.rows.resident
        and objective.family.has_plain_hessian
        and not objective.family.own_names
        and d > 2 * n
        and n * n <= room
    )
    if not (is_wide and objective.costs.hessian_work > TRIVIAL_WORK):
        return False
    return objective.penalty.has_ridge_on_every_slope and bool(objective.scaling.in_use.any())
