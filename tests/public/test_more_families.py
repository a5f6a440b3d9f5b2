"""Links, ordered classes, strata, overdispersed counts and amounts, on synthetic data."""

from itertools import combinations

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import statsmodels.api as sm
import torch
from conftest import DEVICES
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.miscmodels.ordinal_model import OrderedModel

import torch_logreg as tl
from torch_logreg.fitting.strategy import Strategy

CASES = {
    "probit": {"link": "probit"},
    "cloglog": {"link": "cloglog"},
    "ordinal": {"family": "ordinal"},
    "ordinal probit": {"family": "ordinal", "link": "probit"},
    "ordinal cloglog": {"family": "ordinal", "link": "cloglog"},
    "conditional": {"family": "conditional"},
    "negative-binomial": {"family": "negative-binomial"},
    "gamma": {"family": "gamma"},
    "tweedie": {"family": "tweedie", "power": 1.3},
}
every_case = pytest.mark.parametrize("name", CASES)


def case(name, n=300, d=4, seed=0):
    X, y = oracle.synthetic(name.split()[0], n, d, seed)
    strata = {"strata": np.random.default_rng(seed).integers(n // 5, size=n)}
    return X, y, CASES[name] | (strata if name == "conditional" else {})


def assert_alike(found, expected, tolerance=1e-6):
    assert found.converged
    for part in ("coef", "intercept", "own"):
        np.testing.assert_allclose(
            getattr(found, part).cpu(), getattr(expected, part), atol=tolerance
        )


@every_case
@pytest.mark.parametrize("seed", [0, 1])
def test_derivatives_agree_with_autograd(name, seed):
    X, y, options = case(name, 60, seed=seed)
    beside = {"strata": options["strata"]} if "strata" in options else {}
    check = tl.check_gradients(tl.fit(X, y, **options).model, X, y, seed=seed, **beside)
    assert check, str(check)


@every_case
def test_every_solver_reaches_the_same_minimum(name):
    X, y, options = case(name)
    expected = tl.fit(X, y, **options)
    for solver in "newton", "newton-autograd", "lbfgs", "gd":
        found = tl.fit(X, y, solver=solver, **options)
        assert_alike(found, expected)
        assert max(record.autograd_difference or 0 for record in found.history) < 1e-10
    assert_alike(tl.fit(X, y, strategy=Strategy("newton-cg"), **options), expected)
    if name != "conditional":
        assert tl.fit(X, y, solver="sgd", **options).objective == pytest.approx(
            expected.objective, 1e-3
        )
    lasso = options | {"alpha": 0.03, "l1_ratio": 0.9}
    assert_alike(tl.fit(X, y, solver="gd", **lasso), tl.fit(X, y, **lasso))


@pytest.mark.parametrize("device", DEVICES)
@every_case
def test_sparse_rows_and_streams_give_the_same_fit_and_errors(name, device, small_pieces):
    X, y, options = case(name)
    X, offset = X * (X > 0), np.linspace(-1, 1, 300)
    expected = tl.fit(X, y, offset=offset, robust=True, **options)
    options |= {"device": device, "robust": True}
    fits = [tl.fit(scipy.sparse.csr_array(X), y, offset=offset, **options)]
    if name != "conditional":
        parts = (slice(at, at + 70) for at in range(0, 300, 70))
        fits.append(
            tl.fit(tl.Batches([(X[s], y[s], {"offset": offset[s]}) for s in parts]), **options)
        )
    for found in fits:
        assert_alike(found, expected)
        np.testing.assert_allclose(found.covariance(), expected.covariance(), atol=1e-7)


@every_case
def test_folds_saving_and_the_summary(name, tmp_path):
    X, y, options = case(name)
    result = tl.fit_cv(X, y, n_alphas=3, folds=3, l1_ratio=0.5, **options)
    loss = result.cv.scoring
    assert result.metrics[loss] < result.metrics["baseline"][loss] and len(result.suspects(3)) == 3
    plain, beside = tl.fit(X, y, **options), {k: v for k, v in options.items() if k == "strata"}
    plain.save(tmp_path)
    loaded = tl.load(tmp_path)
    np.testing.assert_allclose(loaded.predict(X, **beside), plain.predict(X, **beside))
    assert loaded.evaluate(X, y, **beside)[loss] == pytest.approx(
        plain.evaluate(X, y, **beside)[loss]
    )
    assert plain.outcome.family.title in plain.summary() and "x3" in plain.summary()
    without = tl.fit(X[:, 1:], y, **options)
    change = (without.deviance - plain.deviance) / plain.inference().dispersion
    if name == "negative-binomial":
        change = 2 * (plain.log_likelihood - without.log_likelihood)
    assert plain.anova()["statistic"][0] == pytest.approx(change)


@pytest.mark.parametrize("name", [name for name in CASES if name != "gamma"])
def test_separation_and_redundancy_are_named(name):
    X, y, options = case(name)
    X[:, 2] = (y == 0) & (np.arange(300) % 4 == 0)
    X[:, 3] = 2 * X[:, 0] + 1
    result = tl.fit(X, y, **options)
    assert (result.separation, result.separated, result.redundant) == ("quasi", [2], [3])
    assert result.converged and result.table()["std_error"][-3] > 0
    with pytest.raises(tl.SeparationError, match="by x2"):
        tl.fit(X, y, alpha=0, **options)
    if result.classes:
        assert tl.fit(X + y[:, None] * [20, 0, 0, 0], y, **options).separation == "complete"


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordinal_errors_and_effects_are_those_of_statsmodels_likelihood(link):
    X, y, _ = case("ordinal")
    X += 5
    fit = OrderedModel(y, X, distr=link).fit(method="newton", disp=False, maxiter=10)
    result = tl.fit(X, y, "ordinal", link=link)
    np.testing.assert_allclose(result.predict_proba(X), fit.predict(X), atol=1e-6)
    np.testing.assert_allclose(result.table()["std_error"], fit.bse[:4], rtol=1e-4)

    def delta(function):
        jacobian = scipy.optimize.approx_fprime(fit.params, function, 1e-6)
        return np.sqrt(np.diag(jacobian @ fit.cov_params() @ jacobian.T))

    def effect(params):
        step = np.array([1e-4, 0, 0, 0])
        return (fit.model.predict(params, X + step) - fit.model.predict(params, X - step)).mean(
            0
        ) / 2e-4

    found = result.effects("x0")
    np.testing.assert_allclose(found["estimate"], effect(fit.params), atol=1e-6)
    np.testing.assert_allclose(found["std_error"], delta(effect), rtol=1e-3)
    limits = result.predict_table(X[:1], interval=0.95).select("^(lower|upper)_.$").to_numpy()
    widths = np.diff(scipy.special.logit(limits).reshape(2, 4), axis=0)[0]
    expected = delta(lambda params: scipy.special.logit(fit.model.predict(params, X[:1])[0]))
    np.testing.assert_allclose(widths, 2 * 1.959964 * expected, rtol=1e-3)
    ids = np.arange(300) // 3
    scores = pd.DataFrame(fit.model.score_obs(fit.params)).groupby(ids).sum().to_numpy()
    sandwich = fit.cov_params() @ scores.T @ scores @ fit.cov_params() * 100 / 99
    report = tl.fit(X, y, "ordinal", link=link, cluster=ids).to_dict()
    found = [*report["std_errors"]["y"].values()][1:] + [report["cutpoint_std_errors"]["0|1"]]
    np.testing.assert_allclose(found, np.sqrt(sandwich.diagonal()[:5]), rtol=1e-3)


def test_the_order_of_text_classes_is_never_guessed():
    X, y, _ = case("ordinal")
    names = ["none", "low", "mid", "high"]
    labels, expected = np.array(names)[y], tl.fit(X, y, "ordinal")
    with pytest.raises(tl.InputError, match="order of these classes is not known"):
        tl.fit(X, labels, "ordinal")
    assert_alike(tl.fit(X, labels, "ordinal", classes=names), expected)
    assert_alike(tl.fit(X, pd.Categorical(labels, names), "ordinal"), expected)
    two = tl.fit(X, y > 1, "ordinal")
    np.testing.assert_allclose(two.predict_proba(X), tl.fit(X, y > 1).predict_proba(X), atol=1e-8)


def test_an_ordered_class_may_be_missing_from_a_fold():
    X, y, _ = case("ordinal")
    y = 2 * y
    y[:2] = 3, 7
    result = tl.fit(X, y, "ordinal", folds=3)
    assert result.held_out_proba.min() > 0 and np.isfinite(result.metrics["log_loss"])
    listed = tl.fit(X, y, "ordinal", classes=range(8))
    assert listed.converged and (listed.cutpoints.diff() > 0).all()
    np.testing.assert_allclose(listed.coef, result.coef, atol=5e-3)


def test_the_ordinal_head_trains_with_its_cutpoints_in_order():
    X, y, _ = case("ordinal")
    X, y, expected = torch.tensor(X), torch.tensor(y), tl.fit(X, y, "ordinal")
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 3), tl.OrdinalRegression(3, 4)).double()
    assert tl.check_gradients(network, X, y)
    optimiser = torch.optim.Adam(network.parameters())
    for rate in [5.0] * 3 + [
        0.1
    ] * 300:  # the first steps would throw free cutpoints past each other
        optimiser.param_groups[0]["lr"] = rate
        optimiser.zero_grad()
        (loss := network[1].loss(network[0](X), y)).backward()
        optimiser.step()
        assert (network[1].cutpoints.diff() > 0).all()
    assert loss.item() == pytest.approx(expected.objective, abs=2e-3)
    head = tl.OrdinalRegression(4, 4, dtype=torch.float64)
    head.fit(X, y)
    np.testing.assert_allclose(head.predict_proba(X).detach(), expected.predict_proba(X), atol=1e-9)
    assert head.loss(X, y).item() == pytest.approx(expected.objective)


def enumerated_loss(z, y, strata):
    loss = 0.0
    for stratum in np.unique(strata):
        own, events = z[strata == stratum], y[strata == stratum] == 1
        sums = [sum(choice) for choice in combinations(own, events.sum())]
        loss += scipy.special.logsumexp(sums) - own[events].sum()
    return loss


@given(st.integers(0, 10**6))
def test_the_conditional_loss_is_a_sum_over_every_choice(seed):
    rng = np.random.default_rng(seed)
    X, y, strata = (
        3 * rng.standard_normal((40, 2)),
        rng.integers(2, size=40),
        rng.integers(7, size=40),
    )
    head = tl.ConditionalLogit(2, dtype=torch.float64)
    head.weight.data = torch.tensor([[1.0, -0.5]]).double()
    found = head.loss(*map(torch.tensor, (X, y)), strata=torch.tensor(strata), reduction="sum")
    assert found.item() == pytest.approx(enumerated_loss(X @ [1, -0.5], y, strata), abs=1e-10)


def test_choices_are_predicted_within_their_sets(command):
    rng = np.random.default_rng(0)
    price = rng.standard_normal((200, 4))
    chosen = np.eye(4, dtype=int)[(rng.gumbel(size=(200, 4)) - price).argmax(1)]
    trips = pd.DataFrame(
        {"price": price.ravel(), "chosen": chosen.ravel(), "trip": np.arange(800) // 4}
    )
    trips = trips.assign(income=rng.standard_normal(200).repeat(4)).sample(frac=1, random_state=0)
    trips.to_csv("trips.csv", index=False)
    trips.drop(columns="chosen").to_csv("new.csv", index=False)
    report = command(
        "train", "trips.csv", "--target", "chosen", "--strata", "trip", "--json", "--out", "run"
    ).json
    assert (
        report["redundant_terms"] == ["income"]
        and report["metrics"]["baseline"]["hit_rate"] == 0.25
    )
    assert report["metrics"]["hit_rate"] == pytest.approx(
        chosen[range(200), price.argmin(1)].mean()
    )
    found = pd.DataFrame(command("predict", "run", "new.csv").table, trips.index).sort_index()
    expected = scipy.special.softmax(report["coefficients"]["1"]["price"] * price, 1)
    np.testing.assert_allclose(found["p_1"].astype(float), expected.ravel())
    assert (
        found["prediction"].astype(int).to_numpy().reshape(200, 4).argmax(1) == price.argmin(1)
    ).all()
    head = tl.ConditionalLogit(1, dtype=torch.float64)
    head.fit(torch.tensor(price[..., None]), torch.tensor(chosen))
    np.testing.assert_allclose(head.predict(torch.tensor(price[..., None])).detach(), expected)


def test_a_strata_weight_is_so_many_copies_of_it():
    X, y, options = case("conditional")
    strata, twice = options["strata"], options["strata"] < 20
    repeated = tl.fit(
        np.r_[X, X[twice]], np.r_[y, y[twice]], strata=np.r_[strata, strata[twice] + 100]
    )
    weighted = tl.fit(X, y, strata=strata, sample_weight=1 + twice)
    np.testing.assert_allclose(
        weighted.table()["estimate", "std_error"], repeated.table()["estimate", "std_error"]
    )


def test_theta_is_that_of_statsmodels_and_has_a_limit():
    X, y, _ = case("negative-binomial")
    fit = sm.NegativeBinomial(y, sm.add_constant(X)).fit(
        method="newton", disp=False, cov_type="HC0"
    )
    result = tl.fit(X, y, "negative-binomial", robust=True)
    assert result.theta == pytest.approx(1 / fit.params[-1])
    np.testing.assert_allclose(result.table()["std_error"], fit.bse[:-1], rtol=1e-6)
    loss = result.model.loss(torch.tensor(X), torch.tensor(y))
    assert 300 * loss.item() == pytest.approx(-fit.llf) and loss.requires_grad
    given = tl.fit(X, y, tl.NegativeBinomial(theta=2))
    expected = sm.GLM(y, sm.add_constant(X), sm.families.NegativeBinomial(alpha=0.5)).fit(tol=1e-12)
    assert (given.deviance, given.to_dict()["aic"]) == pytest.approx(
        (expected.deviance, expected.aic)
    )
    assert given.to_dict()["null_deviance"] == pytest.approx(expected.null_deviance)
    steady = np.random.default_rng(0).binomial(10, scipy.special.expit(X[:, 0] / 3))
    result = tl.fit(X, steady, "negative-binomial")
    assert (
        "no more than a Poisson's" in result.notices[0]
        and result.to_dict()["theta_std_error"] is None
    )
    np.testing.assert_allclose(result.coef, tl.fit(X, steady, "poisson").coef, atol=1e-6)


def test_a_proportion_is_predicted_and_judged_as_a_number(frame, tmp_path):
    frame["share"] = scipy.special.expit(frame.x + frame.y - 0.5)
    result = tl.fit(frame, "share ~ x", family="binomial", link="probit", folds=3)
    fit = sm.GLM(
        frame.share, sm.add_constant(frame.x), sm.families.Binomial(sm.families.links.Probit())
    ).fit(tol=1e-12)
    result.save(tmp_path)
    np.testing.assert_allclose(tl.load(tmp_path).predict(frame), fit.fittedvalues, atol=1e-7)
    assert result.metrics["rmse"] < result.metrics["baseline"]["rmse"] and result.inference().robust
    assert tl.load(tmp_path).evaluate(frame)["deviance"] == pytest.approx(fit.deviance / 600)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "poisson", "link": "probit"}, "log link alone"),
        ({"link": "cauchit"}, "Unknown link"),
        ({"link": "probit", "firth": True}, "two classes and the logit"),
        ({"power": 1.5}, "power is for the tweedie"),
        ({"family": "tweedie", "power": 2.5}, "between 1 and 2"),
        ({"family": "gamma"}, "set the family to tweedie"),
        ({"family": "conditional"}, "needs strata"),
        ({"family": "binomial", "strata": np.arange(600) // 4}, "for the conditional family"),
        ({"strata": np.arange(600)}, "No stratum has both outcomes"),
        ({"strata": np.arange(600) // 4, "solver": "sgd"}, "break up the strata"),
        ({"strata": np.arange(600) // 4, "sample_weight": np.arange(600) + 1}, "share one weight"),
        ({"family": "ordinal", "label_smoothing": 0.1}, "cannot serve this ordinal fit"),
    ],
)
def test_what_is_not_supported_gets_one_message(frame, options, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(frame, "y", **options)


@pytest.mark.parametrize("name", ["ordinal", "conditional", "negative-binomial"])
def test_the_dashboard_is_drawn(name, tmp_path, recwarn):
    X, y, options = case(name, d=2)
    tl.fit(X, y, folds=2, log_dir=tmp_path / "run", **options)
    assert {"loss", "coefficients", "calibration"} <= {
        path.stem for path in tmp_path.glob("run/*.png")
    }
    assert not [warning for warning in recwarn if "could not be drawn" in str(warning.message)]


def test_a_tables_text_is_not_ordered_by_the_alphabet():
    frame = pd.DataFrame({"x": np.arange(30) % 7, "y": ["low", "mid", "high"] * 10})
    with pytest.raises(tl.InputError, match="order of these classes is not known"):
        tl.fit(frame, "y", family="ordinal")
    assert "alphabet" in tl.fit(frame.astype({"y": "category"}), "y", family="ordinal").notices[0]
    result = tl.fit(frame, "y", family="ordinal", classes=["low", "mid", "high", "top"])
    assert "No rows for class top" in result.notices[0]
    assert result.table(to="markdown").count("cutpoint") == 3


def test_offsets_may_rule_out_all_but_the_lowest_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = np.digitize(X[:, 0] + rng.logistic(size=200), [-1, 1])
    masked = (y == 0) & (np.arange(200) < 60)
    result = tl.fit(X, y, family="ordinal", offset=-1e9 * masked)
    np.testing.assert_allclose(
        result.coef, tl.fit(X[~masked], y[~masked], family="ordinal").coef, 1e-5
    )


def test_the_negative_binomial_is_never_worse_than_its_poisson_limit():
    rng = np.random.default_rng(64)
    x = rng.normal(size=(15, 1))
    x[0] = 4
    y = rng.poisson(np.exp(1 + 1.2 * x[:, 0]) * rng.gamma(3, 1 / 3, 15))
    poisson = tl.fit(x, y, family="poisson").log_likelihood
    assert tl.fit(x, y, family="negative-binomial").log_likelihood > poisson - 1e-5


def test_a_placeholder_target_does_not_rule_every_choice_out():
    frame = pd.DataFrame({"set": np.arange(60) // 3, "x": np.arange(60) % 7, "y": [1, 0, 0] * 20})
    result = tl.fit(frame, "y", strata="set")
    assert result.predict_proba(frame.assign(y=0)).equal(result.predict_proba(frame[["set", "x"]]))


def test_an_exposure_given_as_an_offset_is_named_and_the_run_is_saved(command):
    frame = pd.DataFrame({"x": np.arange(12) % 3, "people": np.arange(12) * 300, "y": range(1, 13)})
    frame.to_csv("a.csv", index=False)
    arguments = "a.csv --target y --offset people --family negative-binomial --folds 0 --json"
    assert "Is it an exposure?" in command("train", *arguments.split()).out
