import pickle

import numpy as np
import oracle
import pytest
import scipy.sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from torch_logreg.sklearn import LogisticRegressionClassifier


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_check_estimator():
    results = check_estimator(LogisticRegressionClassifier(), on_fail=None)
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
