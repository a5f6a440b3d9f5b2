"""Soft labels, several labels, smoothing, and the head in the place of nn.Linear."""

import numpy as np
import oracle
import pandas as pd
import pytest
import scipy.sparse
import torch
import torch.nn.functional as F
from conftest import DEVICES
from scipy.special import softmax
from sklearn import metrics
from torch import nn
from torch.nn.utils import parameters_to_vector

import torch_logreg as tl

STORES = {
    "dense": lambda X, y: (X, y),
    "sparse": lambda X, y: (scipy.sparse.csr_array(X), y),
    "frame": lambda X, y: (pd.DataFrame(X).add_prefix("x"), y),
    "stream": lambda X, y: (tl.Batches([(X[:150], y[:150]), (X[150:], y[150:])]), None),
}


def logits(n=400, d=5, outputs=4):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    return X, X @ rng.normal(0, 2 / d**0.5, (d, outputs)) + rng.logistic(size=(n, outputs))


def flat_gradient(head, value):
    return parameters_to_vector(torch.autograd.grad(value, [*head.parameters()]))


@pytest.mark.parametrize("penalty", [{}, {"alpha": 0.02}, {"alpha": 0.02, "l1_ratio": 0.7}])
@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize("family", ["binomial", "multinomial", "ovr"])
def test_soft_labels_equal_a_weighted_row_for_each_class(family, store, penalty):
    X, z = logits(outputs=2 if family == "binomial" else 4)
    P = softmax(z, 1) * (softmax(z, 1) > 0.1)
    P /= P.sum(1, keepdims=True)
    options = {"family": family, "class_weight": range(1, P.shape[1] + 1), **penalty}
    soft = tl.fit(*STORES[store](X, P[:, 1] if family == "binomial" else P), **options)
    classes = np.tile(np.arange(P.shape[1]), len(X))
    rows = tl.fit(X.repeat(P.shape[1], 0), classes, sample_weight=P.ravel(), **options)
    np.testing.assert_allclose(soft.logits(X), rows.logits(X), atol=1e-6)
    assert soft.converged and soft.log_likelihood == pytest.approx(rows.log_likelihood)
    assert soft.evaluate(X, P[:, 1] if family == "binomial" else P)["log_loss"] == pytest.approx(
        -(P * soft.predict_proba(X).log().numpy()).sum(1).mean()
    )


def test_soft_labels_can_be_separated_too():
    X, z = logits(outputs=3)
    P, flag = softmax(z, 1), np.arange(400) < 20
    assert tl.fit(np.column_stack([X, flag]), P, "multinomial").separation == "none"
    P[flag] = [0.5, 0.5, 0]
    result = tl.fit(np.column_stack([X, flag]), P, "multinomial")
    assert (result.separation, result.separated) == ("quasi", [5])
    assert "soft labels are not draws" in result.summary()
    assert "HC0 error" in result.summary(robust=True)


@pytest.mark.parametrize("penalty", [{}, {"alpha": 0.02}, {"alpha": 0.02, "l1_ratio": 0.7}])
@pytest.mark.parametrize("store", STORES)
def test_several_labels_equal_a_fit_for_each(store, penalty):
    X, z = logits()
    result = tl.fit(*STORES[store](X, z > 0), family="multilabel", **penalty)
    each = torch.cat([tl.fit(X, y, **penalty).logits(X) for y in (z > 0).T], 1)
    np.testing.assert_allclose(result.predict_proba(X), each.sigmoid(), atol=1e-7)
    assert result.converged and (result.predict(X) == (each > 0).numpy()).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(3000, 150, 12), (60, 900, 2)])
def test_many_columns_and_labels(shape, device):
    X, z = logits(*shape)
    Y = np.column_stack([z > 1, np.zeros(len(X)), np.ones(len(X))])
    result = tl.fit(X, Y, "multilabel", device=device)
    assert result.alpha_from == "wide" and "On every row or on none" in result.notices[0]
    for k, own in enumerate(oracle.parameters(result)[:-2]):
        truth = oracle.Objective("binomial", X, Y[:, k], result.alpha, standardize="range")
        assert truth.violation(own[None]) < 1e-7
    assert (result.predict(X)[:, -2:] == [0, 1]).all()


def test_metrics_of_several_labels_and_their_saved_model(tmp_path):
    X, z = logits(outputs=3)
    frame = pd.DataFrame(X).add_prefix("x").assign(**dict(zip("abc", (z > 0).T * 1)))
    result = tl.fit(frame, ["a", "b", "c"], "multilabel", folds=3, threshold=0.4, log_dir=tmp_path)
    Y, p = z > 0, result.held_out_proba.numpy()
    expected = {
        "log_loss": metrics.log_loss(Y.ravel(), p.ravel()),
        "accuracy": metrics.accuracy_score(Y, p > 0.4),
        "f1": metrics.f1_score(Y, p > 0.4, average="macro"),
        "micro_f1": metrics.f1_score(Y, p > 0.4, average="micro"),
        "hamming_loss": metrics.hamming_loss(Y, p > 0.4),
        "roc_auc": metrics.roc_auc_score(Y, p),
    }
    assert {name: result.metrics[name] for name in expected} == pytest.approx(expected)
    assert result.classes == ["a", "b", "c"] and len(result.terms) == 5
    assert "Hamming loss" in result.summary() and "std error" in result.summary()
    result.save(tmp_path / "model")
    loaded = tl.load(tmp_path / "model")
    assert loaded.predict_table(frame).equals(result.predict_table(frame))
    assert loaded.evaluate(frame) == result.evaluate(frame)
    assert (loaded.model.predict(torch.tensor(X)).numpy() == result.predict(X)).all()


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        (np.eye(3)[[0, 1, 2, 0]], "auto", "set the family to multinomial"),
        (np.ones((4, 3)), "multinomial", "Row 0 of y adds up to 3"),
        (np.eye(4) * 2, "multilabel", "y is 2 in row 0"),
        (np.arange(4), "multilabel", "a 0/1 column for each"),
        (np.eye(4), "binomial", "needs two classes"),
    ],
)
def test_a_matrix_that_is_no_target(y, family, message):
    with pytest.raises(tl.InputError, match=message):
        tl.fit(np.arange(4.0)[:, None], y, family)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("kind", ["indices", "probabilities", "multilabel"])
@pytest.mark.parametrize("build", [{"num_classes": 4}, {}, {"two_logits": True}])
def test_the_loss_is_torchs(build, kind, smoothing, reduction):
    torch.manual_seed(0)
    build = {"num_classes": 4, "multilabel": True} if kind == "multilabel" else build
    head, x = tl.LogisticRegression(5, **build).double(), torch.randn(6, 7, 5).double()
    z, count = head(x), head.num_classes
    z = torch.stack([0 * z, z], -1) if head.out_features == 1 else z
    y = torch.randn(6, 7, count).double().softmax(-1)
    if kind == "multilabel":
        expected = F.binary_cross_entropy_with_logits(
            z, y * (1 - smoothing) + smoothing / 2, reduction=reduction
        )
    else:
        y = y.argmax(-1).masked_fill(x[..., 0] > 1, -100) if kind == "indices" else y
        target = y if kind == "indices" else y.movedim(-1, 1)
        expected = F.cross_entropy(
            z.movedim(-1, 1), target, label_smoothing=smoothing, reduction=reduction
        )
    torch.testing.assert_close(
        head.loss(x, y, label_smoothing=smoothing, reduction=reduction), expected
    )


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(
    "build",
    [{}, {"two_logits": True}, {"num_classes": 3}, {"num_classes": 3, "one_vs_rest": True},
     {"num_classes": 3, "multilabel": True}, {"multilabel": True}],
)  # fmt: skip
def test_the_fit_minimises_the_heads_own_loss(build, bias):
    head = tl.LogisticRegression(5, bias=bias, **build).double()
    X, z = map(torch.tensor, logits(outputs=head.num_classes))
    y = (z > 0).long() if head.multilabel else z.argmax(1)
    y[:30], given = 9, {"ignore_index": 9, "label_smoothing": 0.1}
    weights = {} if head.multilabel else {"class_weight": "balanced"}
    head.fit(X, y, alpha=0.01, **given, **weights)
    assert flat_gradient(head, head.loss(X, y, **given) + head.penalty()).abs().max() < 1e-9

    with torch.no_grad():
        head.weight += torch.randn_like(head.weight)
    value = head.loss(X, y, **given) + head.penalty()
    gradient = parameters_to_vector(
        torch.autograd.grad(value, [*head.parameters()], create_graph=True)
    )
    torch.testing.assert_close(head.gradient(X, y, **given), gradient.detach())
    torch.testing.assert_close(head.hessian(X, y, **given)[0], flat_gradient(head, gradient[0]))
    assert (head.bias is None) != bias and tl.check_gradients(head, X[30:], y[30:])


def test_it_stands_in_for_a_linear_layer():
    old = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 2))
    new = nn.Sequential(nn.Linear(4, 6), tl.LogisticRegression(6, 2, two_logits=True))
    new.load_state_dict(old.state_dict())
    x, y = torch.randn(9, 4), torch.arange(9) % 2
    assert nn.CrossEntropyLoss()(new(x), y) == nn.CrossEntropyLoss()(old(x), y)
    assert new[1].out_features == 2 and new[1].predict(new[0](x)).equal(old(x).argmax(1))
    new[1].weight = old[1].weight
    assert [*new[1].parameters()][0] is old[1].weight


class Detaching(tl.LogisticRegression):
    def forward(self, x):
        return super().forward(x.detach())


class Halved(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: gradient / 2)


class Network(nn.Module):
    def __init__(self, head, between=lambda x: x):
        super().__init__()
        self.tokens, self.head, self.between = nn.Embedding(20, 6), head, between
        self.layers = nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Dropout())

    def forward(self, ids):
        return self.head(self.between(self.layers(self.tokens(ids))))


def test_gradients_are_checked_through_a_whole_network():
    torch.manual_seed(0)
    ids, y = torch.randint(20, (8, 5)), torch.randint(3, (8, 5))
    y[0] = -100

    def wrong(network, X=ids):
        return {c.quantity for c in tl.check_gradients(network, X, y).comparisons if not c.passed}

    network = Network(tl.LogisticRegression(6, 3))
    assert wrong(network) == wrong(network, {"ids": ids}) == set()
    assert network.training and network.head.weight.grad is None
    assert wrong(Network(Detaching(6, 3))) == {"features", "backbone"}
    assert wrong(Detaching(6, 3), torch.randn(8, 5, 6)) == {"features"}
    assert wrong(Network(tl.LogisticRegression(6, 3), Halved.apply)) == {"backbone"}
    with pytest.raises(tl.InputError, match="holds no torch_logreg head"):
        tl.check_gradients(nn.Linear(2, 2), torch.randn(8, 2), y[:, 0])


def test_gradcheck_shows_the_values(command):
    lines = command("gradcheck", "--dataset", "iris", "--show").out.splitlines()
    assert lines[2].split() == ["coefficient", "analytic", "autograd", "difference"]
    pairs = np.array([line.split()[-3:-1] for line in lines[3:18]], float)
    assert abs(pairs).min() > 0 and abs(pairs[:, 0] - pairs[:, 1]).max() < 1e-11


@pytest.mark.parametrize("as_frame", [False, True])
def test_held_out_probabilities_and_suspects(as_frame):
    X, z = logits(outputs=1)
    y = np.where(8 * X[:, 0] > z[:, 0], "yes", "no")
    flipped = abs(X[:, 0]).argsort()[-3:]
    y[flipped] = np.where(y[flipped] == "yes", "no", "yes")
    weight, fold = 1.0 * (np.arange(400) != 5), np.arange(400) % 2
    result = tl.fit(pd.DataFrame(X) if as_frame else X, y, sample_weight=weight, folds=fold)

    other = tl.fit(X[fold == 1], y[fold == 1], sample_weight=weight[fold == 1])
    np.testing.assert_allclose(result.held_out_proba[::2], other.predict_proba(X[::2]), atol=1e-7)
    assert result.held_out_proba[5].isnan().all()
    worst = result.suspects(3)
    assert isinstance(worst, pd.DataFrame) == as_frame and set(worst["row"]) == set(flipped)
    assert (
        list(worst["label"]) == list(y[worst["row"]])
        and not (worst["label"] == worst["prediction"]).any()
    )
    assert worst["loss"][0] == pytest.approx(-result.held_out_proba[worst["row"][0]].min().log())
    assert other.held_out_proba is None
    with pytest.raises(tl.InputError, match="folds=5"):
        other.suspects()


def test_suspects_are_a_file_of_the_run(command, frame):
    frame["y"] = np.where(frame["x"] > 0, "=up()", "down")
    frame.loc[frame["x"].idxmax(), "y"], frame.loc[0, "x"] = "down", np.nan
    frame.to_csv("data.csv", index=False)
    command("train", "data.csv", "--target", "y", "--out", "run")
    first = pd.read_csv("run/suspects.csv").iloc[0]
    assert list(first[:3]) == [frame["x"].idxmax(), "down", "'=up()"]


def test_fractions_that_are_a_models_classes_stay_classes():
    X, z = logits(outputs=1)
    y = np.where(z[:, 0] > 0, 0.5, 0.25)
    expected = tl.fit(X, z[:, 0] > 0).evaluate(X, z[:, 0] > 0)["log_loss"]
    for result in tl.fit(X, y), tl.fit(X, y, "binomial", classes=[0.25, 0.5]):
        assert result.evaluate(X, y)["log_loss"] == pytest.approx(expected)


def test_label_columns_are_matched_by_name():
    X, z = logits(outputs=3)
    Y = pd.DataFrame(z > 0, columns=[*"abc"])
    for rows in X, pd.DataFrame(X):
        result = tl.fit(rows, Y, "multilabel")
        assert result.evaluate(rows, Y[[*"cab"]]) == result.evaluate(rows, Y)
        with pytest.raises(tl.InputError, match="the classes are"):
            result.evaluate(rows, Y.rename(columns={"a": "z"}))


@pytest.mark.parametrize("multilabel", [False, True])
def test_without_a_bias_a_missing_class_gets_none(multilabel):
    X, z = map(torch.tensor, logits(outputs=3))
    head = tl.LogisticRegression(5, 3, bias=False, multilabel=multilabel).double()
    y = (z > torch.tensor([0, 0, -99])).long() if multilabel else z[:, :2].argmax(1)
    result = head.fit(X, y, alpha=0.1)
    torch.testing.assert_close(head.predict_proba(X), result.predict_proba(X))
    assert head.gradient(X, y).abs().max() < 1e-9


def test_ordinary_networks_pass_and_a_detached_output_does_not():
    torch.manual_seed(0)
    ids, y = torch.randint(20, (8, 5)), torch.randint(3, (8, 5))
    network = Network(tl.LogisticRegression(6, 3), lambda x: x.float())
    network.tokens = nn.Embedding(20, 6, padding_idx=int(ids[0, 0]))
    assert tl.check_gradients(network, ids, y, label_smoothing=0.1)
    network.register_forward_hook(lambda module, given, output: output.detach())
    check = tl.check_gradients(network, ids, y)
    assert [c.quantity for c in check.comparisons if not c.passed] == ["output"]
