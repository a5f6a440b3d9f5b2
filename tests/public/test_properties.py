"""What must hold for every family."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st

import torch_logreg as tl

FAMILIES = ["binomial", "multinomial", "poisson", "gaussian"]
FAMILIES += ["probit", "cloglog", "ordinal", "negative-binomial", "gamma", "tweedie"]
every_family = pytest.mark.parametrize("family", [*FAMILIES, "ovr"])
seeds = st.integers(0, 10**6)
penalties = st.sampled_from(
    [{}, {"alpha": 0.05}, {"alpha": 0.02, "l1_ratio": 0.5}, {"alpha": 0.02, "l1_ratio": 1}]
)


def predictions(X, y, at, family, **options):
    options |= {"link": family} if family in ("probit", "cloglog") else {"family": family}
    result = tl.fit(X, y, **options)
    assert result.converged
    return result.predict_proba(at) if result.classes else result.predict(at)


@every_family
@given(seeds, penalties)
def test_the_order_of_rows_changes_nothing(family, seed, penalty):
    X, y = oracle.synthetic(family, 60, seed=seed)
    order = np.random.default_rng(seed).permutation(60)
    found = predictions(X[order], y[order], X, family, **penalty)
    np.testing.assert_allclose(found, predictions(X, y, X, family, **penalty), atol=1e-8)


@every_family
@given(seeds, penalties)
def test_repeating_rows_equals_weighting_them(family, seed, penalty):
    X, y = oracle.synthetic(family, 60, seed=seed)
    weight = np.random.default_rng(seed).integers(0, 4, 60)
    found = predictions(X, y, X, family, sample_weight=weight, **penalty)
    expected = predictions(X.repeat(weight, 0), y.repeat(weight), X, family, **penalty)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@every_family
@given(seeds, penalties, st.integers(-9, 9), st.sampled_from([0, -3, 1e5]))
def test_units_and_origin_change_nothing(family, seed, penalty, exponent, shift):
    X, y = oracle.synthetic(family, 60, seed=seed)
    moved = (X + [shift, 0, 0, 0]) * [-(10.0**exponent), 1, 1, 1]
    found = predictions(moved, y, moved, family, standardize=bool(penalty), **penalty)
    np.testing.assert_allclose(found, predictions(X, y, X, family, **penalty), atol=1e-7)
