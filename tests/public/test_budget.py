"""`max_iter` bounds the work, and each step is reported as it is taken. The data is synthetic."""

import numpy as np
import oracle
import pytest
import torch

import torch_logreg as tl

pytestmark = pytest.mark.filterwarnings("ignore::torch_logreg.ConvergenceWarning")


class Counted(tl.Family):
    """Logistic regression that counts how often its loss is taken."""

    calls = 0

    def loss(self, z, y):
        self.calls += 1
        return torch.nn.functional.softplus(z, threshold=40) - y * z


def data(kind):
    X, y = oracle.synthetic("binomial", *((60, 700) if kind == "wide" else (300, 4)))
    if kind == "quasi":
        X[:, 3] = y * (np.arange(300) < 9)
    return X, (X[:, 0] > 0).astype(int) if kind == "complete" else y


KINDS = ["plain", "quasi", "complete", "wide"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_step_is_reported_before_the_next_is_taken(kind):
    family, calls = Counted(), []
    result = tl.fit(*data(kind), family, callback=lambda _: calls.append(family.calls))
    assert result.converged and len(calls) == result.n_iter + 1
    assert (np.diff(calls) > 0).all()


@pytest.mark.parametrize("solver", ["auto", "newton"])
@pytest.mark.parametrize("kind", KINDS[:3])
def test_every_budget_is_kept_and_gives_an_honest_result(kind, solver):
    X, y = data(kind)
    whole, passes = tl.fit(X, y, solver=solver), 0
    for budget in range(whole.n_iter + 1):
        result = tl.fit(X, y, solver=solver, max_iter=budget)
        assert [record.iteration for record in result.history] == list(range(budget + 1))
        assert passes < result.passes <= 5 * budget + 4
        assert result.separation in (None, whole.separation)
        assert ("before it was known" in result.summary()) == (result.separation is None)
        if result.converged:
            torch.testing.assert_close(result.coef, whole.coef, atol=1e-2, rtol=0)
        passes = result.passes
    assert result.converged and result.separated == whole.separated


@pytest.mark.parametrize("solver", ["lbfgs", "gd", "sgd"])
def test_few_epochs_do_not_change_the_model_that_is_fitted(solver):
    X, y = data("quasi")
    short, long = (tl.fit(X, y, solver=solver, max_iter=n, tol=1e-12) for n in (1, 40))
    assert (short.separated, short.alpha, short.n_iter) == ([3], long.alpha, 1)


def test_no_steps_leave_the_start_as_it_is_however_tall_the_data():
    X, y = oracle.synthetic("binomial", 60_000, 26)
    result = tl.fit(X, y, init=(np.full(26, 0.01), 0.5), max_iter=0)
    np.testing.assert_allclose(oracle.parameters(result)[0], [0.01] * 26 + [0.5])
