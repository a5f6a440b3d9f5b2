"""`check_gradients`."""

from dataclasses import replace
from typing import Any

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting
from torch_logreg.data.dataset import Dataset, prepare
from torch_logreg.data.outcome import TargetSettings
from torch_logreg.data.rows import Rows
from torch_logreg.fitting.problem import build_problems
from torch_logreg.inference.gradient_check import GradientCheck, compare_derivatives
from torch_logreg.nn.module import Classifier, GeneralizedLinearModel

_MAX_VALUES = 2**21


def check_gradients(
    model: GeneralizedLinearModel, X: Any, y: Any, *, seed: int = 0, **data: Any
) -> GradientCheck:
    """Compare the analytic gradient and Hessian with autograd and finite differences.

    They are compared in float64 at zero, random and extreme logits, and at the model's weights.
    Large data is sampled. `data` takes `sample_weight`, `offset` and the like, as `fit` does.
    """
    if model.polynomial is not None:
        X = model.polynomial(torch.as_tensor(X, device=model.linear.weight.device))
    family = model.family_to_fit if isinstance(model, Classifier) else model.family
    with fitting():
        named = {k: data.pop(k) for k in ("class_weight", "positive", "classes") if k in data}
        target = TargetSettings(family, **named)
        dataset = prepare(X, y, target, **data)
        if isinstance(model, Classifier) and dataset.outcome.classes:
            if len(dataset.outcome.classes) != model.num_classes:
                dataset = prepare(X, y, replace(target, classes=range(model.num_classes)), **data)
        if (width := dataset.rows.like.shape[1]) != model.linear.in_features:
            raise InputError(f"X has {width:,} columns; the model takes {model.in_features:,}.")
        return check_dataset(dataset, model, seed)


def check_dataset(
    dataset: Dataset, model: GeneralizedLinearModel | None = None, seed: int = 0
) -> GradientCheck:
    problems, comparisons = build_problems(dataset), []
    if not problems.each:
        raise InputError("The target has one class only; a check needs two or more.")
    present = slice(None) if problems.present is None else problems.present
    for at, problem in enumerate(problems.each):
        rows: Rows = problem.rows.sample(max(_MAX_VALUES // len(problem.reach), 8), seed)
        theta = None
        if model is not None:
            weight, bias = (
                p.to(problem.reach.device).double()
                for p in (model.linear.weight, model.linear.bias)
            )
            theta = problem.scaling.to_theta(weight, bias)
            theta = theta[present] if len(theta) > 1 else theta
            theta = theta[at, None] if dataset.outcome.one_vs_rest else theta
        rows = rows.map_matrix(lambda X: X.in_float64())
        comparisons += compare_derivatives(rows, problem.family, problem.scaling, theta, seed)
    return GradientCheck(dataset.outcome.name, comparisons)
