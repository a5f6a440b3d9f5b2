"""A family and a penalty from outside the package. The data is synthetic."""

import math

import numpy as np
import oracle
import pytest
import statsmodels.api as sm
import torch
from conftest import DEVICES
from scipy import sparse, stats

import torch_logreg as tl


@tl.register_family
class LogGamma(tl.Family):
    """Gamma regression with a log link. The loss is half the unit deviance."""

    name = "amounts"
    has_dispersion = True

    def loss(self, z, y):
        return y * torch.exp(-z) + z - y.log() - 1

    def mean(self, z):
        return z.exp()

    def log_normaliser(self, y, dispersion):
        shape = 1 / dispersion
        return shape * (math.log(shape) - 1) - math.lgamma(shape) - y.log()


class GroupLasso(tl.Penalty):
    """The sum of the lengths of pairs of columns."""

    def value(self, w):
        return w.unflatten(1, (-1, 2)).norm(dim=(0, 2)).sum()

    def prox(self, w, step):
        lengths = w.unflatten(1, (-1, 2)).norm(dim=(0, 2)).repeat_interleave(2)
        return w * (1 - step / lengths.clamp_min(1e-300)).clamp_min(0)

    def groups(self, width):
        return torch.arange(width) // 2


class Lasso(tl.Penalty):
    def value(self, w):
        return w.abs().sum()

    def prox(self, w, step):
        return w.sign() * (w.abs() - step).clamp_min(0)

    def groups(self, width):
        return torch.arange(width)


def amounts():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 6)) * [1, 10, 1, 1, 0.1, 1]
    return X, rng.gamma(3, np.exp(4 + X[:, 0] / 2 - X[:, 1] / 20) / 3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_family_with_a_dispersion_matches_statsmodels(device):
    X, y = amounts()
    result = tl.fit(X, y, "amounts", device=device)
    model = sm.GLM(y, sm.add_constant(X), sm.families.Gamma(sm.families.links.Log()))
    expected, found = model.fit(tol=1e-13), result.inference()
    np.testing.assert_allclose(found.estimates[0], expected.params, rtol=1e-6)
    assert found.dispersion == pytest.approx(expected.scale)
    information = -model.hessian(expected.params, scale=expected.scale, observed=True)
    np.testing.assert_allclose(
        found.std_errors[0], np.linalg.inv(information).diagonal() ** 0.5, rtol=1e-6
    )

    shape = len(y) / expected.deviance
    log_likelihood = stats.gamma.logpdf(y, shape, scale=expected.mu / shape).sum()
    report = result.to_dict()
    assert report["log_likelihood"] == pytest.approx(log_likelihood)
    assert report["aic"] == pytest.approx(2 * 8 - 2 * log_likelihood)
    assert report["null_deviance"] == pytest.approx(expected.null_deviance)
    assert f"Dispersion      {expected.scale:.6g} on 393 df" in result.summary()
    with pytest.raises(tl.InputError, match="no probabilities"):
        result.predict_proba(X)


@pytest.mark.parametrize("device", DEVICES)
def test_both_are_fitted_summarised_cross_validated_and_saved(device, tmp_path):
    X, y = amounts()
    options = {"family": LogGamma(), "penalty": GroupLasso(), "device": device}
    result = tl.fit_cv(X, y, n_alphas=8, rule="1se", folds=3, **options)
    assert result.converged and result.coef[0, :2].all() and not result.coef[0, 4:].any()
    assert "GroupLasso, alpha" in result.summary()
    assert result.metrics["deviance"] < 0.6 * result.metrics["baseline"]["deviance"]

    # The conditions for a minimum: a pair's gradient is at most alpha, and against the pair.
    w = (result.coef[0].cpu().numpy() * X.std(0)).reshape(3, 2)
    gradient = ((1 - y / result.predict(X)) @ (X / X.std(0)) / len(y)).reshape(3, 2)
    np.testing.assert_allclose(gradient[0], -result.alpha * w[0] / np.hypot(*w[0]), atol=1e-7)
    assert (np.hypot(*gradient.T) < result.alpha + 1e-7).all()

    result.save(tmp_path / "model")
    np.testing.assert_allclose(tl.load(tmp_path / "model").predict(X), result.predict(X))


def test_a_path_starts_where_the_first_group_enters():
    X, y = amounts()
    options = {"family": LogGamma(), "penalty": GroupLasso()}
    (first,) = tl.fit_path(X, y, n_alphas=1, **options)
    assert not first.coef.any() and tl.fit(X, y, alpha=0.999 * first.alpha, **options).coef.any()


@pytest.mark.parametrize("solver", ["auto", "gd"])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "ovr", "poisson", "gaussian"])
def test_a_lasso_from_outside_equals_the_built_in_one(family, standardize, solver):
    X, y = oracle.synthetic(family, 300, 6)
    X[:, 1], X[:, 2] = 50 * X[:, 1] + 9, 7
    options = {"family": family, "alpha": 0.04, "standardize": standardize}
    found = tl.fit(X, y, penalty=Lasso(), solver=solver, **options)
    expected = tl.fit(X, y, l1_ratio=1, **options)
    assert found.converged and found.objective == pytest.approx(expected.objective, rel=1e-9)
    torch.testing.assert_close(found.coef, expected.coef, atol=1e-5, rtol=0)


class Smoothed(tl.Categorical):
    def loss(self, z, y):
        return torch.nn.functional.cross_entropy(z, y[:, 0], reduction="none", label_smoothing=0.2)[
            :, None
        ]


@pytest.mark.parametrize("options", [{}, {"solver": "lbfgs"}, {"alpha": 1e-9, "l1_ratio": 1}])
def test_a_subclass_of_a_built_in_family_is_fitted_by_its_own_loss(options):
    X = oracle.synthetic("multinomial")[0]
    y = X[:, :3].argmax(1)  # separated, though not for this loss
    result = tl.fit(X, y, Smoothed(), backend="numba", **options)
    residual = result.predict_proba(X).numpy() - (0.8 * np.eye(3)[y] + 0.2 / 3)
    assert result.converged and result.separation == "none"
    assert abs(residual.T @ np.column_stack([X, np.ones(300)])).max() / 300 < 1e-6
    assert tl.check_gradients(result.model, X, y)


def test_what_cannot_work_is_refused_by_name(tmp_path):
    class Anchored(tl.Categorical):
        def loss(self, z, y):
            return (z.exp().sum(1, keepdim=True) - z.gather(1, y)).double()

    class Unlisted(LogGamma):
        pass

    X, y = amounts()
    for attempt, message in [
        (lambda: tl.fit(X, np.arange(400) % 3, Anchored()), "added to every class"),
        (lambda: tl.fit(X, y, Unlisted()).save(tmp_path / "model"), "register_family"),
        (lambda: tl.register_family(type("Poisson", (tl.Family,), {})), "is taken"),
        (lambda: tl.fit(X, y > 50, penalty=Lasso()), "needs an alpha"),
        (lambda: tl.fit(X, y > 50, alpha=1, penalty="l1"), "l1_ratio"),
        (lambda: tl.fit(X, y > 50, alpha=1, penalty=Lasso(), solver="lbfgs"), "auto or gd"),
    ]:
        with pytest.raises(tl.InputError, match=message):
            attempt()


def test_a_loss_that_rises_to_a_plateau_is_not_separation():
    class InverseGaussian(tl.Family):
        def loss(self, z, y):
            return (y * torch.exp(-z) - 1) ** 2 / (2 * y)

        def link(self, mean):
            return mean.log()

    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2))
    y = rng.wald(np.exp(0.3 * X[:, 0]), 20)
    family = sm.families.InverseGaussian(sm.families.links.Log())
    result, expected = tl.fit(X, y, InverseGaussian()), sm.GLM(y, sm.add_constant(X), family)
    assert result.separation == "none"
    np.testing.assert_allclose(result.coef[0], expected.fit(tol=1e-13).params[1:], atol=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_a_fit_ends_on_its_bounds(seed):
    class Box(Lasso):
        def value(self, w):
            return torch.tensor(0.0 if w.abs().max() <= 0.3 else torch.inf)

        def prox(self, w, step):
            return w.clamp(-0.3, 0.3)

    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 4)) * rng.uniform(0.7, 1.5, 4)
    y = X.sum(1) + rng.logistic(size=300) > 0
    result = tl.fit(X, y, alpha=1, penalty=Box(), standardize=False)
    assert result.converged and result.coef[0].tolist() == pytest.approx([0.3] * 4)


def test_a_gradient_that_is_not_finite_at_the_start_points_to_the_link():
    class Root(tl.Family):
        def loss(self, z, y):
            return z - 2 * y * z.sqrt()

    with pytest.raises(tl.InputError, match=r"link\(mean\)"):
        tl.fit(*amounts(), Root())


def test_a_penalty_sees_every_column_however_many_are_empty():
    class AllButTheLast(Lasso):
        def value(self, w):
            return w[:, :100_001].abs().sum()

        def prox(self, w, step):
            return super().prox(w, step * (torch.arange(len(step)) <= 100_000))

    X, y = oracle.synthetic("binomial", 300, 2)
    X = sparse.hstack([sparse.csr_array((300, 100_000)), X], "csr")
    coef = tl.fit(X, y, alpha=10, penalty=AllButTheLast()).coef[0]
    assert coef[-2] == 0 and coef[-1] != 0


def test_a_loss_from_a_mixin_is_fitted_and_keeps_the_likelihood_s_constants():
    class Doubled:
        def loss(self, z, y):
            return (2 * z).exp() - 2 * y * z

    X, y = oracle.synthetic("poisson")
    found, plain = tl.fit(X, y, type("Mixed", (Doubled, tl.Poisson), {})()), tl.fit(X, y, "poisson")
    torch.testing.assert_close(2 * found.coef, plain.coef)
    assert found.deviance == pytest.approx(plain.deviance)
    assert found.log_likelihood == pytest.approx(plain.log_likelihood)
