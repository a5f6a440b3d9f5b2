import numpy as np
import oracle
import pytest
import torch
from conftest import DEVICES

import torch_logreg as tl


def problems(classes, shape, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    X = torch.randn(shape, generator=generator, dtype=torch.float64) + 2
    weight = torch.rand(shape[:-1], generator=generator, dtype=torch.float64) + 0.5
    y = (torch.arange(shape[-2]) % classes).expand(shape[:-1])
    return X.to(device), y.to(device), weight.to(device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(2, 3, 40, 5), (2, 1, 20, 300), (1, 2, 400, 210)])
@pytest.mark.parametrize("classes", [2, 4])
def test_each_problem_is_at_its_minimum(classes, shape, device):
    X, y, weight = problems(classes, shape, device)
    alpha = torch.linspace(0.01, 1, shape[1], dtype=torch.float64)
    solution = tl.differentiable_fit(X, y, alpha, weight)
    slopes, bias = solution
    assert slopes.shape == (*shape[:2], 1 if classes == 2 else classes, shape[-1])
    assert solution.converged.all() and solution.gap.shape == shape[:2]
    for at in np.ndindex(shape[:2]):
        rows, labels, weights = (part[at].cpu().numpy() for part in (X, y, weight))
        family = "binomial" if classes == 2 else "multinomial"
        truth = oracle.Objective(family, rows, labels, float(alpha[at[1]]), 0, False, weights)
        assert truth.violation(torch.column_stack([slopes[at], bias[at]]).cpu().numpy()) < 1e-9


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(8, 3), (2, 8, 3), (6, 210)])
@pytest.mark.parametrize("classes", [2, 3])
def test_gradcheck(classes, shape, device):
    X, y, weight = problems(classes, shape, device)
    inputs = [part.requires_grad_() for part in (X, X.new_tensor(0.1), weight)]

    def fit(X, alpha, weight):
        return tuple(tl.differentiable_fit(X, y, alpha, weight))

    assert torch.autograd.gradcheck(fit, inputs, fast_mode=shape[-1] > 100)


def test_what_is_kept_for_backward_does_not_grow_with_iterations():
    X, y, _ = problems(3, (30, 4))

    def saved(alpha):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            tl.differentiable_fit((X + y[:, None] * 3).requires_grad_(), y, alpha)
        return sum(sizes)

    assert saved(1e-7) == saved(100.0) > 0


def test_a_problem_that_does_not_converge_is_named():
    X, y, _ = problems(2, (3, 30, 4))
    X[1] += 5 * y[1, :, None]
    with pytest.warns(tl.ConvergenceWarning, match=r"1 of 3 problems did not converge: 1\."):
        solution = tl.differentiable_fit(X.float(), y, 1e-6, max_iter=5)
    assert solution.converged.tolist() == [True, False, True]
    assert solution[0].dtype == torch.float32


@pytest.mark.parametrize("width", [4, 100])
@pytest.mark.parametrize("classes", [2, 3])
def test_an_episode_without_some_class(classes, width):
    X, y, _ = problems(classes, (2, 12, width))
    y = torch.stack([y[0], y[1].clamp_max(classes - 2)])
    with pytest.warns(UserWarning, match="no rows"):
        slopes, bias = tl.differentiable_fit(X.requires_grad_(), y)
    head = tl.LogisticRegression(width, classes)
    expected = head.fit(X[1], y[1], alpha=0.1, standardize=False)
    torch.testing.assert_close((slopes[1], bias[1]), (expected.coef, expected.intercept))
    assert torch.autograd.grad(slopes.square().sum() + bias.sum(), X)[0].isfinite().all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"alpha": 0}, "above zero"),
        ({"y": torch.zeros(5)}, "8 rows"),
        ({"y": torch.full((8,), 0.5)}, "class indices"),
        ({"alpha": torch.ones(3)}, "batch shapes"),
        ({"sample_weight": -torch.ones(8)}, "negative"),
        ({"X": torch.full((8, 2), torch.nan)}, "not finite"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(tl.InputError, match=message):
        tl.differentiable_fit(**{"X": torch.ones(2, 8, 3), "y": torch.arange(8) % 2, **change})
