"""Fits on arrays, against results computed in R."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from conftest import DEVICES, reference_case, reference_names, shared_path
from reference_checks import assert_matches

import torch_logreg as tl


def arguments(case):
    table = pd.read_csv(shared_path(f"reference/{case['file']}"))
    columns = {}
    for term in case["terms"][1:]:
        name, _, level = term.partition("[")
        columns[term] = table[name].astype(str) == level[:-1] if level else table[name]
    options = {"family": case["family"], "feature_names": list(columns)}
    for key, option in ("weights", "sample_weight"), ("trials",) * 2, ("exposure",) * 2:
        if case[key]:
            options[option] = table[case[key]].to_numpy()
    if case["penalty"]:
        options |= {key: case["penalty"][key] for key in ("alpha", "l1_ratio", "standardize")}
    options |= {"positive": case["positive_class"], "firth": case["method"] == "firth"}
    return pd.DataFrame(columns).to_numpy(float), table[case["target"]].to_numpy(), options


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", reference_names())
def test_matches_r(name, storage, device):
    case = reference_case(name)
    X, y, options = arguments(case)
    result = tl.fit(storage(X), y, device=device, **options)
    assert result.converged
    assert_matches(result.to_dict(), case)

    if case["fitted"]:
        exposure = options.get("exposure")
        if case["classes"]:
            fitted = result.predict_proba(storage(X)).cpu()[:5, -len(case["fitted"][0]) :]
        else:
            fitted = result.predict(storage(X), exposure=exposure)[:5, None]
        np.testing.assert_allclose(fitted, case["fitted"], rtol=1e-6, atol=1e-15)  # R clips
    if case["penalty"] and case["penalty"]["alpha_max"]:
        del options["alpha"]
        (first,) = tl.fit_path(storage(X), y, n_alphas=1, device=device, **options)
        assert first.alpha == pytest.approx(case["penalty"]["alpha_max"], rel=1e-6)
        assert not first.coef.any()


@pytest.mark.parametrize("solver", ["lbfgs", "newton", "newton-autograd"])
@pytest.mark.parametrize(
    "name",
    ["birthwt", "spambase_ridge_raw", "anes96", "insurance", "longley", "iris_ovr_ridge_std"],
)
def test_other_solvers_match_r(name, solver):
    case = reference_case(name)
    X, y, options = arguments(case)
    assert_matches(tl.fit(X, y, solver=solver, **options).to_dict(), case)


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
def test_longley_matches_the_certified_values(storage):
    case = reference_case("longley")
    X, y, options = arguments(case)
    found, certified = tl.fit(storage(X), y, **options).inference(), case["published"]["values"]
    np.testing.assert_allclose(found.estimates[0], certified["coefficients"], rtol=1e-9)
    np.testing.assert_allclose(found.std_errors[0], certified["std_errors"], rtol=1e-9)
    assert found.dispersion**0.5 == pytest.approx(certified["residual_sd"], rel=1e-9)
    assert found.goodness.r_squared == pytest.approx(certified["r_squared"], rel=1e-9)
