"""Columns that are only rounding residue, and matrices that are mostly empty columns."""

import copy

import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.datasets import dump_svmlight_file

import torch_logreg as tl
from torch_logreg.sklearn import LogisticRegressionClassifier

RESIDUE = [3, 40, 77]


def embeddings(classes, n=1500):
    """Synthetic. Three columns are informative but tiny, as a layer norm's dead units are."""
    generator = torch.Generator().manual_seed(0)
    y = torch.arange(n) % classes
    centres = 0.25 * torch.randn(classes, 96, generator=generator)
    X = 0.04 * (torch.randn(n, 96, generator=generator) + centres[y])
    X[:, RESIDUE] *= torch.tensor([1e-32, 1e-32, 1e-7])
    return X, y


@pytest.mark.parametrize("options", [{}, {"alpha": 1e-3}, {"alpha": 1e-3, "l1_ratio": 1}])
@pytest.mark.parametrize("classes", [2, 5])
def test_a_head_survives_noise_half_precision_and_fine_tuning(classes, options):
    (X, y), head = embeddings(classes), tl.LogisticRegression(96, classes)
    result = head.fit(X, y, **options)
    assert not result.coef[:, RESIDUE].any() and "residue" in result.notices[0]

    def accuracy(head, X):
        return (head.predict(X) == y).double().mean().item()

    network = torch.nn.Sequential(torch.nn.Linear(96, 96), copy.deepcopy(head))
    network[0].weight.data, network[0].bias.data = torch.eye(96), torch.zeros(96)
    optimiser = torch.optim.AdamW(network.parameters(), lr=2e-5)
    for _ in range(4):
        optimiser.zero_grad()
        network[1].loss(network[0](X), y).backward()
        optimiser.step()
    found = [
        accuracy(head, X + 1e-7 * torch.randn(X.shape)),
        accuracy(copy.deepcopy(head).half(), X.half()),
        accuracy(network[1], network[0](X)),
    ]
    assert found == pytest.approx([accuracy(head, X)] * 3, abs=0.005)


def test_residue_is_constant_on_every_way_in():
    import pandas as pd

    X, y = embeddings(2)
    fits = [
        tl.fit(pd.DataFrame(X.numpy()), y).coef,
        tl.fit(tl.Batches([*zip(X.split(400), y.split(400))])).coef,
        tl.fit(X.to_sparse_csr(), y).coef,
        tl.fit(X[:200], y[:200], alpha=0.1, degree=2).coef,
        torch.tensor(LogisticRegressionClassifier(C=np.inf, fit_intercept=False).fit(X, y).coef_),
    ]
    assert all(not coef[:, RESIDUE].any() and coef.abs().max() < 1e3 for coef in fits)


@pytest.mark.parametrize("others", ["few", "in units of their own", "indicators"])
def test_a_tiny_column_counts_where_columns_have_units(others):
    X, y = embeddings(2)
    X = X.double()[:, 60:] if others == "few" else X.double()[:, 4:]
    if others != "few":
        rest = [j for j in range(92) if j != 73]
        units = torch.logspace(-2, 4, 91)
        X[:, rest] = (X[:, rest] > 0).double() if others == "indicators" else X[:, rest] * units
    assert tl.fit(X, y).coef[0, 77 - 96].abs() > 1e6


@pytest.mark.parametrize("options", [{}, {"alpha": 0.01, "l1_ratio": 0.5}])
def test_empty_columns_are_left_out_of_the_work(options, tmp_path):
    X, y = (part.numpy() for part in embeddings(2, 200))
    X, occupied, width = X[:, 4:9].astype(float), [5, 77, 1000, 2**17, 2**18], 2**18 + 1
    wide = scipy.sparse.csr_array((X.ravel(), occupied * 200, range(0, 1001, 5)), (200, width))
    seen = []
    expected = tl.fit(X, y, valid=(X[:50], y[:50]), **options)
    start = torch.zeros(1, width), torch.zeros(1)
    result = tl.fit(wide, y, valid=(wide[:50], y[:50]), init=start, callback=seen.append, **options)
    assert result.metrics["log_loss"] == pytest.approx(expected.metrics["log_loss"])
    assert result.to_dict()["terms"][1:] == [f"x{j}" for j in occupied]
    assert seen[0].coefficients()[0].shape == (1, width) == result.model.linear.weight.shape
    assert len(result.redundant) == (0 if options else width - 5)
    if not options:
        errors = result.inference().std_errors[0, 1:]
        torch.testing.assert_close(errors[occupied], expected.inference().std_errors[0, 1:])
    result.save(tmp_path)
    assert (tmp_path / "model.safetensors").stat().st_size < 5000
    for model in result, tl.load(tmp_path):
        assert model.coef.count_nonzero() <= 5 and model.terms[77] == "x77"
        torch.testing.assert_close(model.coef[:, occupied], expected.coef)
        torch.testing.assert_close(model.logits(wide), expected.logits(X))


def test_an_svmlight_file_with_a_huge_index(command):
    X, y = (part.numpy() for part in embeddings(2, 200))
    parts = X[:, :2].ravel(), [7, 2**24] * 200, range(0, 401, 2)
    dump_svmlight_file(scipy.sparse.csr_matrix(parts), y, "d.svm")
    report = command("train", "d.svm", "--json", "--out", "run").json
    assert report["terms"] == ["(Intercept)", "x7", "x16777216"]
    assert len(command("predict", "run", "d.svm").table) == 200
