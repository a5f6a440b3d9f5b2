import numpy as np
import oracle
import pytest
import scipy.optimize
import scipy.stats
import statsmodels.api as sm
from conftest import DEVICES

import torch_logreg as tl

PEERS = {"binomial": sm.Logit, "multinomial": sm.MNLogit, "poisson": sm.Poisson, "gaussian": sm.OLS}


def same(found, expected):
    np.testing.assert_allclose(
        np.ravel(found), np.ravel(np.transpose(expected)), rtol=1e-6, atol=1e-300
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("family", PEERS)
def test_matches_statsmodels(family, robust, device):
    X, y = oracle.synthetic(family)
    X = X * [1, 20, 0.1, 1] + 3
    settings = {"use_t": True} if family == "gaussian" else {"disp": False, "tol": 1e-12}
    peer = PEERS[family](y, sm.add_constant(X)).fit(
        cov_type="HC0" if robust else "nonrobust", **settings
    )
    found = tl.fit(X, y, family, robust=robust, device=device).inference(level=0.9)
    rows, limits = slice(family == "multinomial", None), peer.conf_int(0.1)
    same(found.estimates[rows], peer.params)
    same(found.std_errors[rows], peer.bse)
    same(found.statistics[rows], peer.tvalues)
    same(found.p_values[rows], peer.pvalues)
    same(found.lower[rows], limits[..., 0].T)
    same(found.upper[rows], limits[..., 1].T)

    goodness = found.goodness
    if family == "gaussian":  # the variance counts as a parameter
        same(
            [goodness.aic - 2, goodness.bic - np.log(300), goodness.r_squared],
            [peer.aic, peer.bic, peer.rsquared],
        )
        return
    same([goodness.aic, goodness.bic, goodness.r_squared], [peer.aic, peer.bic, peer.prsquared])
    same([goodness.lr_statistic, goodness.lr_df], [peer.llr, peer.df_model])
    assert goodness.lr_p_value == pytest.approx(peer.llr_pvalue, rel=1e-4)
    same(found.marginal_effects[:, 1:], peer.get_margeff().margeff)
    if family != "multinomial":
        same(found.marginal_effect_std_errors[:, 1:], peer.get_margeff().margeff_se)


def test_one_vs_rest_is_one_inference_for_each_class():
    X, y = oracle.synthetic("ovr")
    same(tl.fit(X, y, "ovr").inference().std_errors[2], tl.fit(X, y == 2).inference().std_errors)


def test_class_weights_have_robust_errors_only():
    X, y = oracle.synthetic("binomial")
    result = tl.fit(X, y, class_weight={1: 5})
    assert "No standard errors: class weights" in result.summary()
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Binomial(), var_weights=1 + 4 * y).fit(
        cov_type="HC0", tol=1e-12
    )
    report = result.to_dict(robust=True)
    same(list(report["std_errors"]["1"].values()), peer.bse)
    assert report["aic"] is None and report["std_errors_classical"] is None


def test_a_chosen_penalty_has_no_errors():
    result = tl.fit(*oracle.synthetic("binomial"), alpha=0.1)
    assert "No standard errors: a penalty" in result.summary()
    with pytest.raises(tl.InputError, match="a penalty"):
        result.inference(robust=True)


def test_a_wide_problem_has_errors_on_request():
    X, y = oracle.synthetic("gaussian", 1500, 1050)
    assert "wide data gets a ridge" in tl.fit(X, y, "gaussian").summary()
    result = tl.fit(X, y, "gaussian", alpha=0)
    assert "--inference" in result.summary()
    assert "std error" in result.summary(inference=True)


def test_rows_changed_since_the_fit_are_noticed():
    X, y = oracle.synthetic("binomial", 80_000)
    result = tl.fit(X, y)
    X *= 2
    with pytest.raises(tl.InputError, match="changed since the fit"):
        result.inference()


@pytest.mark.parametrize("separation", ["none", "quasi", "complete"])
def test_firth_estimates_and_profile_limits(separation):
    X, y = oracle.synthetic("binomial", 40, 2)
    X[:, 1] = X[:, 1] > 0.8
    y = {"none": y, "quasi": np.maximum(y, X[:, 1]), "complete": X[:, 0] > 0}[separation] * 1.0
    X, design = X + [5, 0], sm.add_constant(X + [5, 0])

    def cost(beta):
        z = design @ beta
        information = design.T @ (design * (0.25 / np.cosh(z / 2) ** 2)[:, None])
        return (np.logaddexp(0, z) - y * z).sum() - np.linalg.slogdet(information)[1] / 2

    def held(rest, j, value):
        return cost(np.insert(rest, j, value))

    result = tl.fit(X, y, firth=True)
    found = result.inference()
    beta = found.estimates[0].numpy()
    assert result.separation == separation and found.intervals == "profile"
    assert result.objective == pytest.approx(cost(beta), rel=1e-10)
    assert scipy.optimize.minimize(cost, np.zeros(3)).fun == pytest.approx(cost(beta), abs=1e-7)
    for j in range(3):
        assert found.lower[0, j] < beta[j] < found.upper[0, j]
        for limit in found.lower[0, j].item(), found.upper[0, j].item():
            # The penalised likelihood is not concave, so follow its ridge out from the estimate.
            rest = np.delete(beta, j)
            for value in np.linspace(beta[j], limit, 25):
                reached = scipy.optimize.minimize(held, rest, (j, value), "Nelder-Mead", tol=1e-7)
                rest, least = reached.x, reached.fun
            assert 2 * (least - cost(beta)) == pytest.approx(
                scipy.stats.chi2.ppf(0.95, 1), abs=1e-5
            )


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_without_an_intercept(family):
    X, y = oracle.synthetic(family)
    X += 0.5
    kind = {"binomial": "Binomial", "poisson": "Poisson", "gaussian": "Gaussian"}[family]
    expected = sm.GLM(y, X, getattr(sm.families, kind)()).fit(tol=1e-12)
    result = tl.fit(X, y, family, fit_intercept=False)
    found = result.inference()
    assert result.intercept == 0 and found.std_errors[0, 0].isnan()
    np.testing.assert_allclose(result.coef[0], expected.params, rtol=1e-6)
    np.testing.assert_allclose(found.std_errors[0, 1:], expected.bse, rtol=1e-6)
    at_zero = expected.family.deviance(y, expected.family.fitted(np.zeros(len(y))))
    assert (found.goodness.parameters, found.goodness.lr_df) == (4, 4)
    assert found.goodness.null_deviance == pytest.approx(at_zero)


@pytest.mark.parametrize("likeness", [0.5, 0.99999])
def test_float32_rows_give_the_errors_of_their_float64_copy(likeness):
    X, y = oracle.synthetic("binomial", 80_000)
    X[:, 1] = likeness * X[:, 0] + (1 - likeness**2) ** 0.5 * X[:, 1] + 5
    narrow, wide = (tl.fit(X.astype("f4").astype(kind), y, tol=1e-12) for kind in ("f4", "f8"))
    for name in "classical_std_errors", "hc0_std_errors":
        pair = (getattr(fit.inference(), name) for fit in (narrow, wide))
        np.testing.assert_allclose(*pair, rtol=1e-5)
