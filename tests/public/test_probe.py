import oracle
import pytest
import torch
from conftest import DEVICES
from torch import nn

import torch_logreg as tl


def loaders():
    X, y = map(torch.tensor, oracle.synthetic("multinomial", 400, 6))
    batches = list(zip(X.float().split(50), y.split(50)))
    return batches[:6], batches[6:]


def network():
    torch.manual_seed(0)
    layers = (
        nn.Linear(6, 8),
        nn.ReLU(inplace=True),
        nn.BatchNorm1d(8),
        nn.Dropout(),
        nn.Linear(8, 1),
    )
    return nn.Sequential(*layers)


@pytest.mark.parametrize("device", DEVICES)
def test_each_layer_gets_the_fit_of_its_features(device):
    backbone, (train, valid) = network().to(device), loaders()
    calls = []
    backbone.register_forward_hook(lambda *_: calls.append(1))
    found = tl.probe(backbone, iter(train), iter(valid), ["0", "4"], alphas=[1, 0.01])
    assert len(calls) == 8 and found.layer == "0" and "accuracy" in str(found)

    X, y, X_valid, y_valid = (
        torch.cat(part).to(device) for rows in (train, valid) for part in zip(*rows)
    )
    expected = tl.fit(backbone[0](X), y, alpha=found.results["0"].alpha)
    torch.testing.assert_close(
        found.head.linear.weight, expected.coef.float(), atol=1e-4, rtol=1e-4
    )
    right = found.head.predict(backbone[0](X_valid)) == y_valid
    assert found.scores["0"]["accuracy"] == pytest.approx(right.double().mean().item())
    assert found.scores["0"]["also_chose"] == ["alpha"]


@pytest.mark.parametrize("fails", [False, True])
def test_the_backbone_is_left_as_found(fails):
    backbone, (train, _) = network(), loaders()
    backbone[3].eval()
    state = {name: value.clone() for name, value in backbone.state_dict().items()}
    if fails:
        with pytest.raises(tl.InputError, match="pairs"):
            tl.probe(backbone, [*train, None], layers="2")
    else:
        assert list(tl.probe(backbone, train, n_alphas=2).scores) == ["output"]
    assert [layer.training for layer in backbone] == [True, True, True, False, True]
    assert not any(module._forward_hooks for module in backbone.modules())
    torch.testing.assert_close(backbone.state_dict(), state)


def test_images_and_tokens_are_pooled():
    images = [(torch.randn(20, 3, 5, 5), torch.arange(20) % 2)]
    assert tl.probe(nn.Conv2d(3, 7, 3), images, images, n_alphas=2).head.in_features == 7
    tokens = [({"input": torch.randn(20, 9, 3)}, ["b", "a"] * 10)]
    found = tl.probe(nn.GRU(3, 6, batch_first=True), tokens, tokens, n_alphas=2)
    assert (found.head.in_features, found.results["output"].classes) == (6, ["a", "b"])


def test_an_unknown_layer_is_named():
    with pytest.raises(tl.InputError, match="no layer 'fc'. It has: 0, 1"):
        tl.probe(network(), *loaders(), layers=["fc"])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.words = nn.Embedding(20, 6)

    def forward(self, input_ids, attention_mask):
        return self.words(input_ids)


def sentences():
    """Synthetic: 60 rows of up to 8 tokens, padded with token 0."""
    generator = torch.Generator().manual_seed(0)
    mask = torch.arange(8) < torch.randint(1, 9, (60, 1), generator=generator)
    return torch.randint(1, 20, (60, 8), generator=generator) * mask, mask.long()


@pytest.mark.parametrize("by_name", [True, False])
def test_padding_is_not_pooled_and_ignored_labels_are_left_out(by_name):
    (ids, mask), encoder = sentences(), Encoder()
    y = (ids[:, 0] > 9).long().index_fill(0, torch.arange(10), -100)
    inputs = {"input_ids": ids, "attention_mask": mask} if by_name else (ids, mask)
    found = tl.probe(encoder, [(inputs, y)], alphas=[0.1]).results["output"]
    means = torch.stack([encoder.words(row[row > 0]).mean(0) for row in ids])
    assert (found.classes, found.n_used) == ([0, 1], 50)
    expected = tl.fit(means[10:], y[10:], alpha=0.1)
    torch.testing.assert_close(found.coef, expected.coef, atol=1e-5, rtol=1e-5)


def test_each_labelled_token_is_a_row():
    (ids, mask), encoder = sentences(), Encoder()
    y = (ids % 3).masked_fill(mask == 0, -100)
    found = tl.probe(encoder, [((ids, mask), y)], alphas=[0.1]).results["output"]
    head = tl.LogisticRegression(6, 3)
    expected = tl.fit(encoder.words(ids[ids > 0]), y[ids > 0], alpha=0.1)
    for result in found, head.fit(encoder.words(ids), y, alpha=0.1):
        torch.testing.assert_close(result.coef, expected.coef, atol=1e-5, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_pytorchs_own_padding_mask():
    (ids, mask), words = sentences(), Encoder().words
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 8, batch_first=True), 1).eval()
    y = (ids[:, 0] > 9).numpy() + 1
    inputs = {"src": words(ids).detach(), "src_key_padding_mask": mask == 0}
    found = tl.probe(encoder, [(inputs, y)], layers=["layers.0", "output"], alphas=[0.1])
    means = torch.stack([encoder(words(row[row > 0])).mean(0) for row in ids])
    for result in found.results.values():
        torch.testing.assert_close(result.coef, tl.fit(means, y, alpha=0.1).coef, atol=1e-4, rtol=0)


def test_a_mask_that_comes_third_or_is_made_inside():
    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = Encoder()

        def forward(self, ids):
            return self.encoder(ids, attention_mask=ids > 0)

    (ids, mask), y = sentences(), torch.arange(60) % 2
    cases = [(Encoder(), ((ids, mask), y)), (Encoder(), (ids, mask, y)), (Wrapper(), (ids, y))]
    first, *others = (tl.probe(net, [batch], alphas=[0.1]).head for net, batch in cases)
    assert all(head.linear.weight.equal(first.linear.weight) for head in others)
