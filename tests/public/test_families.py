"""Families of the user's own, and the gradient check."""

import numpy as np
import oracle
import pytest
import statsmodels.api as sm
import torch
from conftest import DEVICES

import torch_logreg as tl


class Probit(tl.Family):
    def loss(self, z, y):
        return -torch.special.log_ndtr((2 * y - 1) * z)

    def mean(self, z):
        return torch.special.ndtr(z)


class Counts(tl.Family):
    def log_partition(self, z):
        return z.exp()


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "newton-autograd", "gd"])
def test_probit_matches_statsmodels(solver):
    X, y = oracle.synthetic("binomial")
    expected = sm.Probit(y, sm.add_constant(X)).fit(disp=False, tol=1e-12)
    with torch.inference_mode():
        result = tl.fit(X, y, family=Probit(), solver=solver)
        found = result.inference()
    np.testing.assert_allclose(found.estimates[0], expected.params, rtol=1e-6)
    np.testing.assert_allclose(found.std_errors[0], expected.bse, rtol=1e-6)
    np.testing.assert_allclose(
        found.marginal_effects[0, 1:], expected.get_margeff().margeff, rtol=1e-6
    )
    np.testing.assert_allclose(
        result.model.predict(torch.tensor(X)).detach(), expected.predict(), rtol=1e-6
    )
    assert (result.log_likelihood, found.goodness.lr_statistic) == pytest.approx(
        (expected.llf, expected.llr)
    )


def test_a_log_partition_function_is_enough():
    X, y = oracle.synthetic("poisson")
    ours, built_in = (
        tl.fit(X, y, family, alpha=0.05, l1_ratio=0.5) for family in (Counts(), "poisson")
    )
    np.testing.assert_allclose(ours.predict(X), built_in.predict(X))


def test_separation_is_found_for_a_family_of_ones_own():
    X, y = oracle.synthetic("binomial")
    assert tl.fit(X, X[:, 0] > 0, Probit()).separation == "complete"
    assert tl.fit(np.column_stack([X, y * (np.arange(300) < 9)]), y, Probit()).separated == [4]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "family", ["binomial", "multinomial", "ovr", "poisson", "gaussian", Probit(), Counts()]
)
def test_gradients_pass_for_every_family(family, device):
    X, y = oracle.synthetic({Probit: "binomial", Counts: "poisson"}.get(type(family), family))
    X = X * [1, 1e6, 1e-6, 1] + [0, 1.7e9, 0, 0]
    model = tl.fit(X, y, family, device=device).model
    check = tl.check_gradients(model, X, y, sample_weight=np.linspace(0, 2, 300), device=device)
    assert check.passed, str(check)
    assert {c.where for c in check.comparisons} == {"zero", "random", "extreme", "model", "forward"}
    assert max(c.largest_logit for c in check.comparisons) > (50 if isinstance(family, str) else 29)


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_an_unfitted_head_can_be_checked(backend):
    assert tl.check_gradients(
        tl.LogisticRegression(4), *oracle.synthetic("binomial"), backend=backend
    )


@pytest.mark.parametrize(
    ("method", "wrong", "quantity"),
    [
        ("residual", lambda self, z, y: 1.0001 * torch.sigmoid(z) - y, "gradient"),
        ("residual", lambda self, z, y: torch.sigmoid(z.clamp(-10, 10)) - y, "gradient"),
        ("residual", lambda self, z, y: z.exp() / (1 + z.exp()) - y, "gradient"),
        ("curvature", lambda self, z, y: tl.Poisson().curvature(-z.abs(), y), "Hessian"),
        # Right in value, but autograd takes the wrong side of its kinks at zero.
        ("loss", lambda self, z, y: z.clamp_min(0) - y * z + (-z.abs()).exp().log1p(), "gradient"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, method, wrong, quantity):
    monkeypatch.setattr(tl.Bernoulli, method, wrong)
    check = tl.check_gradients(tl.LogisticRegression(4), *oracle.synthetic("binomial"))
    assert not check and "WRONG" in str(check)
    assert quantity in {c.quantity for c in check.comparisons if not c.passed}


class Huber(tl.Family):
    def loss(self, z, y):
        return torch.nn.functional.huber_loss(z, y, reduction="none")


class LogCosh(tl.Family):
    def loss(self, z, y):
        return torch.logaddexp(z - y, y - z) - np.log(2)


@pytest.mark.parametrize(("n", "d"), [(300, 4), (1500, 300)])
def test_a_loss_whose_second_derivative_overflows_in_its_tails(n, d):
    X, y = oracle.synthetic("gaussian", n, d)
    y[::10] += 1000
    result = tl.fit(X, y, family=LogCosh(), alpha=0.01, standardize=False)
    slopes = result.coef[0].numpy()
    residual = np.tanh(X @ slopes + float(result.intercept) - y)
    assert result.converged and abs(residual.mean()) < 1e-7
    assert abs(residual @ X / n + 0.01 * slopes).max() < 1e-7


@pytest.mark.parametrize(("n", "d"), [(300, 4), (1500, 300)])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_loss_that_is_straight_at_every_row_to_begin_with(n, d, l1_ratio):
    X, y = oracle.synthetic("gaussian", n, d)
    result = tl.fit(X, y + 100, family=Huber(), alpha=0.01, l1_ratio=l1_ratio, standardize=False)
    slopes = result.coef[0].numpy()
    residual = (X @ slopes + float(result.intercept) - y - 100).clip(-1, 1)
    pull = -residual @ X / n - 0.01 * (1 - l1_ratio) * slopes
    allowed = np.where(slopes == 0, pull.clip(-0.01, 0.01), 0.01 * np.sign(slopes)) * l1_ratio
    assert result.converged and abs(residual.mean()) < 1e-7 and abs(pull - allowed).max() < 1e-7
