import numpy as np
import pytest


def assert_matches(report, case):
    """Hold a summary to every field that a reference case gives."""
    for key in "n_rows", "n_used", "classes", "positive_class", "separation", "terms":
        assert report[key] == case[key], key
    if case["coefficients"] is None:
        assert report["fallback"]
        return
    assert report["parameterization"] == case["parameterization"]
    assert report["method"] == case["method"]
    tolerance = 1e-4 if case["penalty"] else 1e-6
    for key in "coefficients", "std_errors", "std_errors_hc0":
        if case[key] is not None:
            if case["classes"]:
                assert list(report[key]) == list(case[key])
            found, expected = (
                np.array([list(terms.values()) for terms in source[key].values()])
                for source in (report, case)
            )
            floor = 1e-3 if key == "coefficients" else 0
            assert (abs(found - expected) / np.maximum(abs(expected), floor)).max() < tolerance, key
            assert ((found == 0) == (expected == 0)).all()
    if case["penalty"]:
        assert report["std_errors"] is None
    for key in "log_likelihood", "deviance", "null_deviance", "aic", "dispersion", "objective":
        if case[key] is not None:
            assert report[key] == pytest.approx(case[key], rel=1e-8), key
