"""Where a fit starts: the null model, the user's `init`, a checkpoint, or the fit before."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_tensor
from torch_logreg.fitting.checkpoint import State
from torch_logreg.fitting.problem import Problem
from torch_logreg.fitting.settings import FitSettings
from torch_logreg.objective.objective import Point
from torch_logreg.solvers.lasso.subproblem import WarmState
from torch_logreg.solvers.subsampled import SampleFit
from torch_logreg.terms.design import Design

_ROWS_TO_JUDGE_A_START = 2000


@dataclass(frozen=True)
class Start:
    theta: Tensor
    guess: Tensor | None = None  # which may be nearer, and is taken if it proves lower
    is_near: bool = False  # so that the fit to a sample of rows would be no better
    point: Point | None = None  # the objective at theta, if that is known
    sample: SampleFit | None = None  # if one has been fitted already
    warm: WarmState = field(default_factory=WarmState)
    # Of a resumed fit: the iterations that are done, and the size of the last step.
    done: int = 0
    step_size: float = 0.0


def first_start(problem: Problem, settings: FitSettings, saved: State) -> Start:
    if saved:
        done, step_size = int(saved["iteration"]), float(saved["step_size"])
        return Start(saved["theta"], is_near=True, done=done, step_size=step_size)
    if settings.init is None:
        theta = problem.null_start()
        return Start(torch.zeros_like(theta) if settings.runs_for_a_budget else theta)
    return Start(_theta_of_init(problem, settings))


def _theta_of_init(problem: Problem, settings: FitSettings) -> Tensor:
    init, null = settings.init, problem.null_start()
    if not isinstance(init, str):
        theta = problem.scaling.to_theta(*init)
    elif init == "random":
        generator = torch.Generator().manual_seed(settings.seed)
        noise = torch.randn(null.shape, generator=generator, dtype=null.dtype).to(null.device)
        theta = noise * 0.1 / len(problem.reach) ** 0.5
    elif init in ("zeros", "zero"):
        theta = torch.zeros_like(null)
    else:
        raise InputError(f"init must be 'zeros', 'random' or coefficients, not {init!r}.")
    theta *= 1 - problem.scaling.idle
    objective = problem.objective(settings.scaled_penalty(problem))
    if problem.family.is_shift_invariant:  # so take the coefficients that sum to zero
        theta -= theta.mean(0) * objective.penalty.smooth_columns
    if settings.solver != "auto" or settings.max_iter == 0:
        return theta

    # Coefficients that were made for other units can leave no curvature to steer by.
    sample = objective.sample(_ROWS_TO_JUDGE_A_START)
    given, plain = (sample.evaluate(at).value for at in (theta, null))
    return theta if given - plain <= 2 * abs(plain) else null


def checked_init(init: Any, shape: tuple[int, int], device: torch.device) -> Any:
    """Coefficients given as a pair, a result or a module become (k, d) and (k,) tensors."""
    if init is None or isinstance(init, str):
        return init
    coef, intercept = (part.to(device).double() for part in _as_pair(init))
    if coef.shape != shape or len(intercept) != shape[0]:
        raise InputError(
            f"init has shapes {(*coef.shape,)} and {(*intercept.shape,)}, and this fit needs "
            f"{shape} and {shape[:1]}."
        )
    if not (coef.isfinite().all() and intercept.isfinite().all()):
        raise InputError("init holds values that are not finite.")
    return coef, intercept


def narrowed_init(init: Any, design: Design) -> Any:
    """Without the slopes of any empty columns that the fit does without."""
    if design.occupied is None or init is None or isinstance(init, str):
        return init
    coef, intercept = _as_pair(init)
    is_whole = coef.shape[1] == design.width
    return coef[:, design.occupied.to(coef.device)] if is_whole else coef, intercept


def _as_pair(init: Any) -> tuple[Tensor, Tensor]:
    if hasattr(init, "linear"):
        weight, bias = init.linear.weight, init.linear.bias
        init = weight, weight.new_zeros(len(weight)) if bias is None else bias
    elif hasattr(init, "coef"):
        init = init.coef, init.intercept
    if not (isinstance(init, tuple | list) and len(init) == 2):
        raise InputError("init must be 'zeros', 'random', (coef, intercept), a result or a model.")
    coef, intercept = (as_tensor(part, "init") for part in init)
    return torch.atleast_2d(coef), intercept.reshape(-1)
