"""The head inside a PyTorch program."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import oracle
import pytest
import torch
from conftest import DEVICES
from torch import nn

import torch_logreg as tl

KINDS = [{"num_classes": 2}, {"num_classes": 3}, {"num_classes": 3, "one_vs_rest": True}]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=["sigmoid", "softmax", "ovr"])


def data(kind, dtype=torch.float32):
    X, y = oracle.synthetic("binomial" if kind["num_classes"] == 2 else "multinomial")
    return torch.tensor(X * [1, 10, 0.1, 1] + 1, dtype=dtype), torch.tensor(y)


@every_kind
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("leading", [(), (5,), (2, 1, 3)])
def test_any_leading_dimensions(kind, leading, device):
    head, count = (
        tl.LogisticRegression(4, **kind, device=device, dtype=torch.float64),
        kind["num_classes"],
    )
    x = torch.randn(*leading, 4, device=device, dtype=torch.float64)
    assert head(x).shape == leading + ((count,) if count > 2 else ())
    p = head.predict_proba(x)
    assert (p.shape, p.dtype, p.device.type) == ((*leading, count), torch.float64, device)
    torch.testing.assert_close(p.sum(-1), torch.ones_like(p[..., 0]))
    assert head.predict(x).equal(p.argmax(-1))
    assert head.loss(x, head.predict(x)).shape == ()


@every_kind
def test_copies_keep_the_fit_and_its_objective(kind):
    head, (X, y) = tl.LogisticRegression(4, **kind), data(kind)
    head.fit(X, y, alpha=0.1, l1_ratio=0.3, class_weight="balanced")
    loaded = tl.LogisticRegression(4, **kind)
    loaded.load_state_dict(head.state_dict())
    for twin in loaded, copy.deepcopy(head), pickle.loads(pickle.dumps(head)):
        assert twin(X).equal(head(X))
        assert twin.loss(X, y) + twin.penalty() == head.loss(X, y) + head.penalty()
    loaded.load_state_dict(dict(head.named_parameters()))


@every_kind
@pytest.mark.parametrize(
    "options",
    [{}, {"alpha": 0.05}, {"alpha": 0.05, "standardize": False, "class_weight": "balanced"}],
)
def test_loss_penalty_and_hessian_are_those_of_the_fit(kind, options):
    head, (X, y) = tl.LogisticRegression(4, **kind, dtype=torch.float64), data(kind, torch.float64)
    weight = torch.linspace(0.5, 2, len(y), dtype=torch.float64)
    result = head.fit(X, y, sample_weight=weight, **options)
    objective = head.loss(X, y, weight) + head.penalty()
    assert objective.item() == pytest.approx(result.objective, rel=1e-10)

    gradient = nn.utils.parameters_to_vector(
        torch.autograd.grad(objective, [*head.parameters()], create_graph=True)
    )
    assert gradient.abs().max() < 1e-9
    rows = (
        torch.autograd.grad(entry, [*head.parameters()], retain_graph=True) for entry in gradient
    )
    expected = torch.stack([torch.cat([part.ravel() for part in row]) for row in rows])
    torch.testing.assert_close(head.hessian(X, y, weight), expected)


@every_kind
def test_autocast(kind):
    head, (X, y) = tl.LogisticRegression(4, **kind), data(kind)
    plain = head.fit(X, y).coef
    with torch.autocast("cpu", torch.bfloat16):
        assert head(X).dtype == torch.bfloat16
        loss = head.loss(X, y)
        assert head.fit(X, y).coef.equal(plain)
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(head.loss(X, y).item(), rel=0.02)


@every_kind
def test_compile_export_and_func(kind):
    head, (X, y) = tl.LogisticRegression(4, **kind), data(kind)
    head.fit(X, y, alpha=0.1)

    def everything(x):
        return head(x), head.predict_proba(x), head.predict(x), head.loss(x, y) + head.penalty()

    torch.compiler.reset()
    torch.testing.assert_close(
        torch.compile(everything, fullgraph=True, backend="aot_eager")(X), everything(X)
    )
    exported = torch.export.export(head, (X,), dynamic_shapes=[{0: torch.export.Dim("rows")}])
    torch.testing.assert_close(exported.module()(X[:7]), head(X[:7]))

    def total(parameters, x):
        return torch.func.functional_call(head, parameters, x).sum()

    per_row = torch.func.vmap(torch.func.grad(total), (None, 0))(dict(head.named_parameters()), X)
    torch.testing.assert_close(per_row["linear.weight"][:, 0], X)


def test_distributed_data_parallel(tmp_path):
    program = """
import sys, torch, torch.distributed as dist, torch_logreg as tl
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method="file://" + sys.argv[2], rank=rank, world_size=2)
torch.manual_seed(0)
head, X, y = tl.LogisticRegression(3, 4), torch.randn(10, 3), torch.arange(10) % 4
(expected,) = torch.autograd.grad(head.loss(X, y), head.linear.weight)
shared = torch.nn.parallel.DistributedDataParallel(head)
torch.nn.functional.cross_entropy(shared(X[rank::2]), y[rank::2]).backward()
torch.testing.assert_close(head.linear.weight.grad, expected)
dist.barrier()
dist.destroy_process_group()
"""
    command = [
        "env",
        "GLOO_SOCKET_IFNAME=" + ("lo" if sys.platform == "linux" else "lo0"),
        sys.executable,
        "-c",
        program,
    ]
    ranks = [subprocess.Popen([*command, rank, tmp_path / "store"]) for rank in "01"]
    assert [rank.wait(120) for rank in ranks] == [0, 0]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("solver", ["auto", "gd", "newton-autograd"])
def test_fit_sets_parameters_in_place_for_fine_tuning(mode, solver):
    (X, y), backbone, head = data(KINDS[1]), nn.Linear(4, 6), tl.LogisticRegression(6, 3)
    optimiser, weight = torch.optim.SGD(head.parameters(), 0.1), head.linear.weight
    with mode():
        result = head.fit(backbone(X).bfloat16(), y, alpha=0.1, solver=solver, max_iter=20)
    assert result.model is head and head.linear.weight is weight and backbone.weight.grad is None
    torch.testing.assert_close(weight.detach(), result.coef.float())
    head.loss(backbone(X), y).backward()
    optimiser.step()
    assert not weight.equal(result.coef.float()) and backbone.weight.grad.any()


def test_fit_flattens_tokens():
    head, (X, y) = tl.LogisticRegression(4, 3), data(KINDS[1])
    assert head.fit(X.view(30, 10, 4), y.view(30, 10)).coef.equal(tl.fit(X, y).coef)


def test_label_i_is_output_i_and_a_class_may_be_absent():
    head, (X, y) = tl.LogisticRegression(4, 5), data(KINDS[1])
    result = head.fit(X, 2 * y)
    torch.testing.assert_close(
        head.predict_proba(X)[:, ::2].double(), tl.fit(X, y).predict_proba(X), atol=0.004, rtol=0
    )
    assert not result.coef[[1, 3]].any() and (result.intercept[[1, 3]] < -5).all()
    assert "No rows for class 1, 3" in result.notices[0]
    with pytest.raises(tl.InputError, match="y holds 6"):
        head.fit(X, 3 * y)

    binary = tl.LogisticRegression(4)
    assert "No rows for class 0" in binary.fit(X, torch.ones(len(X))).summary()
    assert (binary.predict_proba(X)[:, 1] > 0.99).all()


def test_fitting_leaves_torch_as_it_was():
    X, y = data(KINDS[1])
    before = X.clone(), torch.get_rng_state(), torch.get_num_threads(), np.random.get_state()[1]
    torch.set_float32_matmul_precision("high")
    try:
        assert tl.fit(X, y, solver="sgd", init="random", folds=2, max_iter=2).model(X).shape == (
            300,
            3,
        )
        assert torch.get_float32_matmul_precision() == "high"
    finally:
        torch.set_float32_matmul_precision("highest")
    after = X, torch.get_rng_state(), torch.get_num_threads(), np.random.get_state()[1]
    torch.testing.assert_close(after, before, atol=0, rtol=0)


@pytest.mark.parametrize(
    "setting",
    ["cuda.matmul.allow_tf32 = True", "cuda.matmul.allow_fp16_accumulation = True"]
    + ["fp32_precision = 'tf32'"]
    + ["cuda.matmul.allow_tf32 = True; torch.backends.mkldnn.matmul.fp32_precision = 'bf16'"],
)
def test_precision_settings_are_off_in_a_fit_and_back_after_it(setting):
    program = f"""
import torch, torch_logreg as tl
products, seen = torch.backends.cuda.matmul, set()
torch.backends.{setting}
before = products.fp32_precision, products.allow_fp16_accumulation
look = lambda _: seen.add((products.allow_tf32, products.allow_fp16_accumulation))
tl.fit(torch.eye(4), [0, 1, 0, 1], alpha=1, callback=look)
assert seen == {{(False, False)}}
assert (products.fp32_precision, products.allow_fp16_accumulation) == before
assert {"allow_tf32" not in setting} or products.allow_tf32
torch.backends.fp32_precision = "ieee"
assert products.fp32_precision == ("tf32" if {"allow_tf32" in setting} else "ieee")
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("classes", "label"), [(2, -1), (2, 2), (2, -1.0), (2, 1.5), (3, 1.7), (3, -1)]
)
def test_the_loss_refuses_labels_that_are_no_class(classes, label):
    with pytest.raises(tl.InputError, match="class indices"):
        tl.LogisticRegression(2, classes).loss(torch.ones(2, 2), torch.tensor([1, label]))


def test_the_head_keeps_its_fits_threshold():
    X, y = map(torch.tensor, oracle.synthetic("binomial"))
    head, restored = (tl.LogisticRegression(4, dtype=torch.float64) for _ in range(2))
    result = head.fit(X, y, threshold=0.3)
    restored.load_state_dict(head.state_dict())
    for module in head, restored, tl.fit(X, y, threshold=0.3).model:
        assert module.predict(X).tolist() == result.predict(X).tolist()
    assert head.predict(X, threshold=0.5).sum() < head.predict(X).sum()


def test_a_frozen_bias_is_not_overwritten():
    head = tl.LogisticRegression(4)
    before = head.linear.bias.requires_grad_(False).clone()
    with pytest.raises(tl.InputError, match="bias is frozen"):
        head.fit(*oracle.synthetic("binomial"))
    assert head.linear.bias.equal(before)
