"""Starting the method that the options ask for."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.linalg import inverse_of
from torch_logreg.core.objective import Point
from torch_logreg.data.convert import as_tensor
from torch_logreg.model.options import Options
from torch_logreg.model.problem import Problem
from torch_logreg.model.wide import newton_cg_with_leap, newton_with_leap
from torch_logreg.objective.glm import GlmObjective
from torch_logreg.solvers import descent
from torch_logreg.solvers.auto import choose_method
from torch_logreg.solvers.iterate import Iterate, Stopping
from torch_logreg.solvers.lasso_model import Experience
from torch_logreg.solvers.lbfgs import lbfgs, restarted_lbfgs
from torch_logreg.solvers.newton import newton
from torch_logreg.solvers.proximal_newton import proximal_newton
from torch_logreg.solvers.sampled import sampled_newton, warm_start
from torch_logreg.terms.design import Design

_ROWS_TO_JUDGE_A_START = 2000


def start_method(
    problem: Problem,
    objective: GlmObjective,
    start: Point | Tensor,
    options: Options,
    stopping: Stopping,
    experience: Experience,
    guess: Tensor | None = None,
    done: int = 0,
    last_step_size: float = 0.0,
) -> Iterator[Iterate]:
    """`guess` may be nearer than `start`. A resumed fit has `done` some iterations already."""
    theta = start.theta if isinstance(start, Point) else start
    method = options.solver if options.solver != "auto" else choose_method(objective, theta)
    if method == "sampled-newton" and not options.firth and (warm := warm_start(objective, theta)):
        return sampled_newton(objective, replace(warm, theta=theta) if done else warm, stopping)

    point = start if isinstance(start, Point) else objective.evaluate(start)
    if not point.value < torch.inf:
        raise InputError("The loss is not finite at the starting point. Check init and the offset.")
    if options.firth:
        return restarted_lbfgs(objective, point, lambda at: inverse_of(objective.hessian(at)))
    if guess is not None and method != "proximal-newton":
        point = min(point, objective.evaluate(guess), key=lambda candidate: candidate.value)
    match method:
        case "thrifty-newton" | "sampled-newton":
            return newton_with_leap(problem, objective, point, stopping)
        case "newton":
            return newton(objective, point, objective.hessian)
        case "newton-autograd":
            return newton(objective, point, objective.autograd_hessian)
        case "newton-cg":
            return newton_cg_with_leap(problem, objective, point, stopping)
        case "proximal-newton":
            return proximal_newton(objective, point, stopping, experience, guess)
        case "lbfgs":
            return lbfgs(objective, point)
    return _start_descent(
        problem, objective, point, options, stopping.max_iter, done, last_step_size
    )


def _start_descent(
    problem: Problem,
    objective: GlmObjective,
    point: Point,
    options: Options,
    budget: int,
    done: int,
    last_step_size: float,
) -> Iterator[Iterate]:
    batch_size = None
    if options.solver == "sgd":
        batch_size = options.batch_size or max(32, problem.rows.count // 1000)
    rate, adjustable = options.learning_rate, options.learning_rate is None
    if done and last_step_size:  # the rate may have been lowered on the way
        rate = last_step_size / (1 if batch_size is None else 1 - (done - 1) / budget)
    elif rate is None:
        # Classes are most curved at zero, and counts about their mean.
        places = torch.zeros_like(point.theta), problem.null_start()
        rate = min(descent.safe_learning_rate(objective, at, batch_size) for at in places)
    if batch_size is None:
        return descent.gradient_descent(objective, point, rate, adjustable)
    return descent.stochastic_gradient_descent(
        objective, point, rate, adjustable, batch_size, range(done, budget), options.seed
    )


def starting_theta(problem: Problem, objective: GlmObjective, options: Options) -> Tensor:
    init, theta = options.init, problem.null_start()
    if init is None:
        return torch.zeros_like(theta) if options.runs_for_a_budget else theta
    if not isinstance(init, str):
        theta = objective.scaling.to_theta(*init)
    elif init == "random":
        generator = torch.Generator().manual_seed(options.seed)
        noise = torch.randn(theta.shape, generator=generator, dtype=theta.dtype).to(theta.device)
        theta = noise * 0.1 / len(problem.reach) ** 0.5
    elif init in ("zeros", "zero"):
        theta = torch.zeros_like(theta)
    else:
        raise InputError(f"init must be 'zeros', 'random' or coefficients, not {init!r}.")
    theta[:, :-1] *= objective.scaling.in_use
    if len(theta) > 1:  # the same probabilities, from coefficients that sum to zero
        free = slice(None) if objective.penalty.l1 is None else -1
        theta[:, free] -= theta[:, free].mean(0)
    may_differ = options.solver == "auto" and options.max_iter != 0
    return problem.null_start() if may_differ and _is_far_off(problem, objective, theta) else theta


def _is_far_off(problem: Problem, objective: GlmObjective, theta: Tensor) -> bool:
    """As are coefficients made for other units. They can leave no curvature to steer by."""
    sample = objective.sample(_ROWS_TO_JUDGE_A_START)
    given, plain = (sample.evaluate(at).value for at in (theta, problem.null_start()))
    return not given - plain <= 2 * abs(plain)  # three times the loss, or NaN


def with_checked_init(options: Options, shape: tuple[int, int], device: torch.device) -> Options:
    """Turn coefficients given as a pair, a result or a module into (k, d) and (k,) tensors."""
    init: Any = options.init
    if init is None or isinstance(init, str):
        return options
    coef, intercept = (part.to(device).double() for part in _as_pair(init))
    if coef.shape != shape or len(intercept) != shape[0]:
        raise InputError(
            f"init has shapes {(*coef.shape,)} and {(*intercept.shape,)}, and this fit needs "
            f"{shape} and {shape[:1]}."
        )
    if not (coef.isfinite().all() and intercept.isfinite().all()):
        raise InputError("init holds values that are not finite.")
    return replace(options, init=(coef, intercept))


def narrowed_init(init: Any, design: Design) -> Any:
    """Without the slopes of any empty columns that the fit does without."""
    if design.occupied is None or init is None or isinstance(init, str):
        return init
    coef, intercept = _as_pair(init)
    is_whole = coef.shape[1] == design.width
    return coef[:, design.occupied.to(coef.device)] if is_whole else coef, intercept


def _as_pair(init: Any) -> tuple[Tensor, Tensor]:
    if hasattr(init, "linear"):
        init = init.linear.weight, init.linear.bias
    elif hasattr(init, "coef"):
        init = init.coef, init.intercept
    if not (isinstance(init, tuple | list) and len(init) == 2):
        raise InputError("init must be 'zeros', 'random', (coef, intercept), a result or a model.")
    coef, intercept = (as_tensor(part, "init") for part in init)
    return torch.atleast_2d(coef), intercept.reshape(-1)
