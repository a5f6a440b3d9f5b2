"""The ridge that wide data gets. The data is synthetic unless it is banking77."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
from conftest import DEVICES, shared_path

import torch_logreg as tl


def wide(family, n=600, d=120, signal=3.0):
    """Rows to train on, and more to test on."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n + 4000, d))
    z = X @ rng.normal(0, signal / d**0.5, (d, 4))
    y = {
        "binomial": (z[:, 0] > rng.logistic(size=len(z))) * 1,
        "multinomial": (z + rng.gumbel(size=z.shape)).argmax(1),
        "gaussian": 1000 * (z[:, 0] + 3 * rng.standard_normal(len(z))),
        "poisson": rng.poisson(np.exp(z[:, 0] / 4)),
    }[family]
    return (X[:n], y[:n]), (X[n:], y[n:])


def loss_on(test, result):
    metrics = result.evaluate(*test)
    return metrics.get("log_loss") or metrics["deviance"]


@pytest.mark.parametrize("signal", [0.0, 1.0, 3.0])
@pytest.mark.parametrize("family", ["binomial", "multinomial", "gaussian", "poisson"])
def test_it_is_near_the_best_ridge(family, signal):
    train, test = wide(family, signal=signal)
    result = tl.fit(*train, family)
    path = tl.fit_path(*train, np.geomspace(30, 1e-4, 24), 0.0, family=family)
    assert (result.alpha_from, result.standardize) == ("wide", "range")
    assert loss_on(test, result) < 1.05 * min(loss_on(test, point) for point in path)


@pytest.mark.parametrize("device", DEVICES)
def test_its_alpha_can_be_used_again(device):
    (X, y), _ = wide("multinomial")
    X = X * 10.0 ** np.random.default_rng(0).integers(-3, 4, X.shape[1])
    result = tl.fit(X, y, device=device)
    truth = oracle.Objective("multinomial", X, y, result.alpha, standardize="range")
    assert truth.gap(oracle.parameters(result), 5) < 1e-9
    again = tl.fit(X, y, alpha=result.alpha, standardize=result.standardize, device=device)
    np.testing.assert_allclose(again.logits(X).cpu(), result.logits(X).cpu(), atol=1e-5)


def test_units_and_storage_do_not_matter():
    (X, y), _ = wide("binomial")
    alpha = tl.fit(X, y).alpha
    for same in X * np.geomspace(1e-4, 1e4, 120), scipy.sparse.csr_array(X), pd.DataFrame(X):
        assert tl.fit(same, y).alpha == pytest.approx(alpha, rel=0.05)
    streamed = tl.fit(tl.Batches([(X[:250], y[:250]), (X[250:], y[250:])]))
    assert streamed.alpha == pytest.approx(alpha, rel=0.05)


def test_shuffled_batches_get_one_too():
    (X, y), test = wide("binomial")

    class Shuffled:
        rng = np.random.default_rng(0)

        def __iter__(self):
            return ((X[rows], y[rows]) for rows in self.rng.permutation(600).reshape(6, -1))

    assert loss_on(test, tl.fit(tl.Batches(Shuffled()))) < 1.05 * loss_on(test, tl.fit(X, y))


def test_what_counts_as_wide():
    (X, y), _ = wide("binomial", n=3100, d=100, signal=1.0)
    assert tl.fit(X[:2900], y[:2900]).alpha_from == "wide"
    for narrow in X, X[:600, :99], np.column_stack([X[:2000, :99], X[:2000, :30] > 0]):
        assert tl.fit(narrow, y[: len(narrow)]).alpha == 0
    for asked in {"alpha": 0}, {"inference": True}, {"robust": True}:
        assert tl.fit(X[:2900], y[:2900], **asked).alpha == 0
    chosen = tl.fit(X[:, :5], y, alpha="auto")
    assert (chosen.alpha_from, chosen.standardize) == ("auto", True) and chosen.alpha > 0


def test_the_head_and_the_terminal_choose_the_same(command):
    (X, y), _ = wide("binomial")
    alpha = tl.fit(X, y).alpha
    assert tl.LogisticRegression(120).fit(X, y).alpha == alpha
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("wide.csv", index=False)
    report = command("train", "wide.csv", "--target", "y", "--json").json
    assert report["alpha"] == pytest.approx(alpha, rel=1e-3)
    assert report["penalty"]["alpha_from"] == "wide" and report["penalty"]["standardize"] == "range"


def test_a_search_ends_once_the_loss_has_turned():
    (X, y), _ = wide("multinomial", n=500, d=200)
    quick = tl.fit_cv(X, y)
    first, second = quick.cv.alphas[:2]
    whole = tl.fit_cv(X, y, alphas=first * (second / first) ** np.arange(20))
    assert len(quick.cv.alphas) < len(whole.cv.alphas) == 20
    assert quick.alpha == pytest.approx(whole.alpha) and quick.standardize == "range"
    np.testing.assert_allclose(quick.cv.mean, whole.cv.mean[: len(quick.cv.mean)], rtol=5e-3)


@pytest.mark.parametrize(("alpha", "standardize"), [(1e-4, False), (1e-7, False), (1e-2, True)])
def test_softmax_on_real_text(alpha, standardize):
    from sklearn.feature_extraction.text import TfidfVectorizer

    table = pd.read_csv(shared_path("banking77/train.csv")).iloc[:2400]
    X = TfidfVectorizer().fit_transform(table["text"])
    y, weight = table["category"].factorize(sort=True)[0], 1.0 + np.arange(len(table)) % 3
    options = {"alpha": alpha, "standardize": standardize}
    result = tl.fit(X, y, sample_weight=weight, backend="numba", **options)
    truth = oracle.Objective("multinomial", X, y, weight=weight, **options)
    assert result.converged and truth.violation(oracle.parameters(result)) < 1e-8


@pytest.mark.parametrize(
    ("hidden", "alpha"),
    [("long tail", None), ("wild value", None), ("difference", None), ("difference", "cv")],
)
def test_signal_that_only_a_weak_ridge_lets_through(hidden, alpha):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((6000, 110))
    z = 3 * X[:, 0]
    if hidden == "long tail":
        X[:, 0] = np.exp(2 * X[:, 0])
        z = X[:, 0] - 2
    elif hidden == "wild value":
        X[z[:2000].argmax(), 0] = 999
    else:
        X[:, 0] = X[:, 1] + 0.02 * X[:, 0]
    y = z > rng.logistic(size=6000)
    train, test = (X[:2000], y[:2000]), (X[2000:], y[2000:])
    unpenalised = loss_on(test, tl.fit(*train, alpha=0))
    assert loss_on(test, tl.fit(*train, alpha=alpha)) < 1.2 * unpenalised < 0.6


def test_weights_and_oversampling_do_not_weaken_it():
    (X, y), test = wide("binomial", n=200)
    plain = loss_on(test, tl.fit(X, y))
    assert loss_on(test, tl.fit(X, y, sample_weight=np.full(200, 1000))) < 1.1 * plain
    assert loss_on(test, tl.fit(np.tile(X, (3, 1)), np.tile(y, 3))) < 1.1 * plain


def test_one_row_for_each_class():
    X = np.random.default_rng(0).standard_normal((10, 300))
    result = tl.fit(X, np.arange(10))
    assert result.predict_proba(X).diagonal().min() > 0.5 and "usual value" in result.notices[0]


def test_overfitting_gets_a_pointer():
    (X, y), _ = wide("binomial", n=200, d=60, signal=0.5)
    assert "--alpha auto" in tl.fit(X, y, folds=5).summary()
