import os
import pickle
import re
import subprocess
import sys

import numpy as np
import oracle
import pytest
import scipy.sparse
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import LogisticRegressionCV as TheirCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from torch_logreg.sklearn import LogisticRegressionClassifier, LogisticRegressionCV


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [LogisticRegressionClassifier(), LogisticRegressionCV(Cs=[0.1, 1], cv=3)], ids=repr
)
def test_check_estimator(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 50
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.parametrize("store", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"C": np.inf},
        {"C": 0.05, "l1_ratio": 0.5},
        {"C": 0.1, "class_weight": "balanced"},
        {"class_weight": {0: 3}},
    ],
)
def test_the_same_model_as_scikit_learn(settings, family, fit_intercept, store):
    X, y = oracle.synthetic(family)
    X, weight = X + [1, 0, 0.5, 0], np.linspace(0.2, 3, len(y))
    settings = {**settings, "fit_intercept": fit_intercept}
    solver = "saga" if "l1_ratio" in settings else "newton-cg"
    theirs = LogisticRegression(
        **settings, solver=solver, tol=1e-11, max_iter=50_000, random_state=0
    )
    theirs.fit(X, y, weight)
    ours = LogisticRegressionClassifier(**settings).fit(store(X), y, weight)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-6)
    np.testing.assert_allclose(ours.predict_proba(store(X)), theirs.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("shape", [(300, 3), (600, 500), (100_000, 24)])
def test_a_constant_column_can_stand_in_for_the_intercept(shape):
    X, y = oracle.synthetic("binomial", *shape)
    X[:, 0], X[:, 1] = 2, X[:, 1] + 50
    model = LogisticRegressionClassifier(fit_intercept=False).fit(X, y)
    truth = oracle.Objective("binomial", X, y, 1 / len(y), standardize=False)
    assert model.intercept_ == 0 and model.coef_[0, 0] != 0
    assert abs(truth.gradient(np.append(model.coef_, [[0]], 1))[0, :-1]).max() < 1e-7


def test_many_classes_without_an_intercept():
    X, y = oracle.synthetic("multinomial", 2000, 150, classes=40)
    model = LogisticRegressionClassifier(C=0.01, fit_intercept=False).fit(X, y)
    truth = oracle.Objective("multinomial", X, y, 100 / len(y), standardize=False)
    assert abs(truth.gradient(np.pad(model.coef_, [(0, 0), (0, 1)]))[:, :-1]).max() < 1e-7


def test_in_a_pipeline_searched_by_two_jobs_and_pickled():
    X, y = oracle.synthetic("multinomial")
    pipeline = make_pipeline(StandardScaler(), LogisticRegressionClassifier())
    grid = {"logisticregressionclassifier__C": [1e-4, 1]}
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", n_jobs=2, cv=2).fit(X, y)
    assert list(search.best_params_.values()) == [1]
    assert (pickle.loads(pickle.dumps(search)).predict_proba(X) == search.predict_proba(X)).all()


def test_select_from_model_keeps_what_a_lasso_keeps():
    from sklearn.datasets import load_breast_cancer
    from sklearn.feature_selection import SelectFromModel
    from sklearn.preprocessing import scale

    X, y = load_breast_cancer(return_X_y=True)
    selector = SelectFromModel(LogisticRegressionClassifier(l1_ratio=1)).fit(scale(X), y)
    assert selector.get_support().sum() == 16


@pytest.mark.parametrize("legacy", [True, False])
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_cross_validation_as_scikit_learn(family, legacy):
    X, y = oracle.synthetic(family)
    settings = {"Cs": [1, 0.1, 0.3], "l1_ratios": [0, 0.5], "cv": 3, "scoring": "neg_log_loss"}
    settings |= {"use_legacy_attributes": legacy, "solver": "saga", "tol": 1e-9, "max_iter": 9999}
    ours, theirs = (kind(**settings).fit(X, y) for kind in (LogisticRegressionCV, TheirCV))
    for name in "C_", "l1_ratio_", "coef_", "scores_", "coefs_paths_":
        own, other = (getattr(model, name) for model in (ours, theirs))
        own, other = ([*v.values()] if isinstance(v, dict) else v for v in (own, other))
        if name == "coefs_paths_":  # the intercepts of a softmax are free to shift
            own, other = np.array(own)[..., :-1], np.array(other)[..., :-1]
        np.testing.assert_allclose(own, other, atol=1e-5, err_msg=name, strict=False)


# These are about a solver's own limits, steps or private functions, or about a warning.
THEIR_OWN_BUSINESS = """
    check_solver_option large_sparse_matrix liblinear_dual liblinear_multiclass liblinear_with_large
    test_max_iter fallback_to_lbfgs cv_multinomial_score callback array_api deprecated warns
    c_inf_no_warning l1_ratio_non_elasticnet l1ratio_incompatible
"""


@pytest.mark.skipif(not sklearn.__version__.startswith("1.9"), reason="its tests change")
def test_scikit_learns_own_tests(tmp_path):
    (tmp_path / "swap.py").write_text(
        "import sklearn.linear_model as theirs, torch_logreg.sklearn as ours\n"
        "theirs.LogisticRegression = ours.LogisticRegression\n"
        "theirs.LogisticRegressionCV = ours.LogisticRegressionCV\n"
    )
    left_out = " or ".join([*THEIR_OWN_BUSINESS.split(), "(dtype_match and liblinear)"])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "swap", "-k", f"not ({left_out})"]
    command += ["--pyargs", "sklearn.linear_model.tests.test_logistic"]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]
    assert int(re.findall(r"(\d+) passed", run.stdout)[-1]) > 190
