"""`check_gradients`."""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting, fitting_device
from torch_logreg.data.convert import as_stored, as_tensor
from torch_logreg.data.dataset import Dataset, prepare
from torch_logreg.data.labels import IGNORE_INDEX
from torch_logreg.data.outcome import TargetSettings
from torch_logreg.data.rows import Block, Rows
from torch_logreg.fitting.problem import Problem, build_problems
from torch_logreg.inference.gradient_check import GradientCheck, compare_derivatives
from torch_logreg.nn.head import as_rows, with_strata
from torch_logreg.nn.head_derivatives import coefficients_of
from torch_logreg.nn.module import Classifier, GeneralizedLinearModel
from torch_logreg.nn.network_check import Network
from torch_logreg.nn.ordinal import OrdinalModel
from torch_logreg.objective import autograd
from torch_logreg.objective.passes.choice import fastest_passes
from torch_logreg.results.text import counted, shortened, table

_MAX_VALUES = 2**21
_MAX_SHOWN = 100


def check_gradients(
    model: nn.Module, X: Any, y: Any, *, seed: int = 0, **data: Any
) -> GradientCheck:
    """Compare the analytic gradient and Hessian with autograd and finite differences.

    `model` is a head, or any network that ends in one. They are compared in float64 at zero, random
    and extreme logits, and at the head's weights. Then the gradients that flow through the model's
    own `forward` are checked: to the head, to its features, and to any layers before it.
    Large data is sampled. `data` takes `sample_weight`, `offset` and the like, as `fit` does.
    """
    with fitting():
        if isinstance(model, GeneralizedLinearModel):
            X, y, data = _as_rows(model, X, y, data)
            dataset = _dataset(model, X, y, data)
            block, rows = _first_rows(dataset)
            stored = as_stored(X)
            taken = stored.take(rows.to(stored.device)).to(fitting_device(stored.device))
            given = taken.in_float64().dense()
            head, network, rows = model, Network(model, given), torch.arange(len(rows))
        else:
            network = Network(model, as_tensor(X, "X") if isinstance(X, np.ndarray) else X)
            head = network.head
            dataset = _dataset(head, *_as_rows(head, network.features, y, data))
            block, rows = _first_rows(dataset)
        check, where = check_dataset(dataset, head, seed), network.features.device
        with torch.enable_grad():
            through = list(network.comparisons(block.to(where), rows.to(where), seed))
        return replace(check, comparisons=check.comparisons + through)


def _as_rows(
    head: GeneralizedLinearModel, X: Any, y: Any, data: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    return as_rows(
        X, y, with_strata(X, data) if "strata" in head.family.roles else data, IGNORE_INDEX
    )


def _dataset(head: GeneralizedLinearModel, X: Any, y: Any, data: dict[str, Any]) -> Dataset:
    if head.polynomial is not None:
        X = head.polynomial(torch.as_tensor(X, device=head.weight.device))
    data = dict(data)
    smoothing = data.pop("label_smoothing", 0.0)
    named = {k: data.pop(k) for k in ("class_weight", "positive", "classes") if k in data}
    target = TargetSettings(
        head.family_to_fit if isinstance(head, Classifier) else head.family, **named
    )
    dataset = prepare(X, y, target, **data)
    if isinstance(head, Classifier | OrdinalModel) and dataset.outcome.classes:
        if len(dataset.outcome.classes) != head.num_classes:
            dataset = prepare(X, y, replace(target, classes=range(head.num_classes)), **data)
    if (width := dataset.rows.like.shape[1]) != head.linear.in_features:
        raise InputError(f"X has {width:,} columns; the model takes {head.in_features:,}.")
    has_intercept = not head.family.absorbs_intercept
    return replace(dataset, label_smoothing=smoothing, has_intercept=has_intercept)


def _rows_to_check(width: int) -> int:
    return max(_MAX_VALUES // width, 8)


def _sample_in_float64(problem: Problem, seed: int) -> Rows:
    rows: Rows = problem.rows.sample(_rows_to_check(len(problem.reach)), seed)
    return rows.map_matrix(lambda X: X.in_float64())


def _first_rows(dataset: Dataset) -> tuple[Block, Tensor]:
    """With their positions in X."""
    block = dataset.rows.example.take(slice(_rows_to_check(dataset.rows.like.shape[1] + 1)))
    given = dataset.source_rows
    return block, torch.arange(len(block)) if given is None else given[: len(block)]


def check_dataset(
    dataset: Dataset, model: GeneralizedLinearModel | None = None, seed: int = 0
) -> GradientCheck:
    problems, comparisons = build_problems(dataset), []
    if not problems.each:
        raise InputError("The target has one class only; a check needs two or more.")
    present = slice(None) if problems.present is None else problems.present
    for at, problem in enumerate([problems.together] if problems.together else problems.each):
        rows, theta = _sample_in_float64(problem, seed), None
        if model is not None:
            own = coefficients_of(model, problem.reach.device)
            theta = problem.scaling.to_theta(own[:, :-1], own[:, -1])
            theta = theta[present] if len(theta) > 1 else theta
            if dataset.outcome.is_fitted_by_output and not problems.together:
                theta = theta[at, None]
        comparisons += compare_derivatives(rows, problem.family, problem.scaling, theta, seed)
    return GradientCheck(dataset.outcome.name, comparisons)


def side_by_side(dataset: Dataset, seed: int) -> str:
    """The analytic gradient of the mean loss beside autograd's, at random standardised weights."""
    problem, outcome = build_problems(dataset).each[0], dataset.outcome
    rows, shape = _sample_in_float64(problem, seed), problem.null_start().shape
    theta = torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    theta, weight = (theta / shape[1] ** 0.5).to(rows.like.device), rows.example.weights.sum()
    analytic = fastest_passes(rows, problem.family, problem.scaling).loss_and_gradient(theta)[1]
    automatic = autograd.gradient(rows, problem.family, problem.scaling, theta)

    terms = [*map(dataset.name, range(min(shape[1] - 1, _MAX_SHOWN))), "(Intercept)"]
    outputs = [f"{label}: " for label in outcome.classes or ()] if shape[0] > 1 else [""]
    names = islice((output + term for output in outputs for term in terms), _MAX_SHOWN)
    lines = [["coefficient", "analytic", "autograd", "difference"]]
    for name, ours, theirs in zip(names, analytic.ravel() / weight, automatic.ravel() / weight):
        if name.endswith("(Intercept)") and not dataset.has_intercept:
            continue
        lines.append(
            [shortened(name, 40), f"{ours:.12f}", f"{theirs:.12f}", f"{ours - theirs:.1e}"]
        )
    shown = f"; the first {_MAX_SHOWN} of {theta.numel():,}" * (theta.numel() > _MAX_SHOWN)
    heading = f"The gradient at random weights, on {counted(rows.count, 'row')}{shown}"
    return "\n".join([heading, "", *table(lines)])
