"""Probes of pretrained models, on real sentences and real digits."""

import os
import re
import runpy

import pandas as pd
import pytest
import torch
from conftest import ROOT, shared_path
from PIL import Image
from sklearn.datasets import load_digits
from test_dashboard import events
from torch.utils.data import DataLoader

import torch_logreg as tl

TEXT, IMAGES = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small"


def pretrained(kind, name, **settings):
    transformers = pytest.importorskip("transformers")
    try:
        return getattr(transformers, kind).from_pretrained(name, **settings)
    except OSError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{name} cannot be downloaded: {error}")


def questions(part, each):
    table = pd.read_csv(shared_path(f"banking77/{part}.csv"))
    table = table[table["category"].isin(sorted(set(table["category"]))[:40:8])]
    return table.groupby("category").head(each)


def loader(tokenizer, table):
    def collate(rows):
        batch = tokenizer([text for text, _ in rows], padding=True, return_tensors="pt")
        return batch | {"labels": torch.tensor([y for _, y in rows]), "text": [t for t, _ in rows]}

    rows = list(zip(table["text"], table["category"].factorize(sort=True)[0]))
    return DataLoader(rows, 25, collate_fn=collate)


def test_a_hugging_face_loader_and_a_pattern_of_layers(tmp_path, monkeypatch):
    monkeypatch.setattr("torch_logreg.runs.figures.draw_all", lambda *_: ())
    model, tokenizer = pretrained("AutoModel", TEXT), pretrained("AutoTokenizer", TEXT)
    train, valid = (
        loader(tokenizer, questions("train", 20)),
        loader(tokenizer, questions("test", 10)),
    )
    found = tl.probe(model, train, valid, "encoder.layer.*", n_alphas=4, log_dir=tmp_path)
    assert list(found.results) == [f"encoder.layer.{at}" for at in range(6)]
    accuracy = [scores["accuracy"] for scores in found.scores.values()]
    assert accuracy[-1] > 0.9
    assert [e.value for e in events(tmp_path).Scalars("depth/accuracy")] == pytest.approx(accuracy)
    assert all(events(tmp_path / name).Scalars("loss/training") for name in found.results)
    assert Image.open(tmp_path / "depth.png").width > 400


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "pool", ["mean", "cls", "last", lambda h, mask: h[mask].split(mask.sum(1).tolist())]
)
def test_pooling_leaves_out_the_padding(pool, side):
    model, tokenizer = (
        pretrained("AutoModel", TEXT),
        pretrained("AutoTokenizer", TEXT, padding_side=side),
    )
    (batch,) = loader(tokenizer, questions("train", 4))
    with torch.no_grad():
        tokens = [model(**tokenizer(text, return_tensors="pt"))[0][0] for text in batch["text"]]
    batch = (
        batch if side == "right" else (batch["input_ids"], batch["attention_mask"], batch["labels"])
    )
    if callable(pool):
        expected, split = [own.amax(0) for own in tokens], pool
        pool = lambda h, mask: torch.stack([own.amax(0) for own in split(h, mask)])  # noqa: E731
    else:
        expected = [{"mean": own.mean(0), "cls": own[0], "last": own[-1]}[pool] for own in tokens]
    result = tl.probe(model, [batch], [batch], pool=pool, alphas=[0.1]).results["output"]
    torch.testing.assert_close(result.term_means.float(), torch.stack(expected).mean(0))


def test_a_label_for_each_token_and_several_to_a_row():
    model, tokenizer = pretrained("AutoModel", TEXT), pretrained("AutoTokenizer", TEXT)
    batches = list(loader(tokenizer, questions("train", 10)))
    by_token = [
        b | {"labels": (b["input_ids"] < 1100).long()} for b in batches
    ]  # punctuation, "a", "i"
    found = tl.probe(model, by_token[:1], by_token[1:], "embeddings", pool="tokens", n_alphas=3)
    assert found.results["embeddings"].n_used == batches[0]["attention_mask"].sum()
    assert found.scores["embeddings"]["accuracy"] > 0.95
    several = [b | {"labels": torch.stack([b["labels"] % 2, b["labels"] // 3], 1)} for b in batches]
    with pytest.raises(tl.InputError, match="family='multilabel'"):
        tl.probe(model, several, pool="mean")
    found = tl.probe(model, several, family="multilabel", n_alphas=3)
    assert found.head.multilabel and found.scores["output"]["micro_f1"] > 0.8


def test_an_image_model():
    model, (pixels, digit) = (
        pretrained("AutoModel", IMAGES),
        load_digits(n_class=4, return_X_y=True),
    )
    images = torch.tensor(pixels[:160] / 8 - 1).float().view(-1, 1, 8, 8).repeat(1, 3, 1, 1)
    images = torch.nn.functional.interpolate(images, 42, mode="bilinear")
    batches = [
        {"pixel_values": x, "labels": y}
        for x, y in zip(images.split(40), torch.tensor(digit).split(40))
    ]
    found = tl.probe(
        model, batches[:3], batches[3:], ["encoder.layer.1?", "output"], pool="cls", n_alphas=4
    )
    assert list(found.results) == ["encoder.layer.10", "encoder.layer.11", "output"]
    assert found.scores["output"]["accuracy"] > 0.8


def test_probe_then_fine_tune(tmp_path, monkeypatch, capsys):
    pretrained("AutoTokenizer", TEXT)
    for part in "train", "test":
        questions(part, 12).to_csv(tmp_path / part, index=False)
    monkeypatch.setattr("sys.argv", ["", str(tmp_path / "train"), str(tmp_path / "test")])
    runpy.run_path(str(ROOT / "scripts/probe_then_fine_tune.py"))
    probed, tuned = map(float, re.findall(r"accuracy (\S+)", capsys.readouterr().out))
    assert min(probed, tuned) > 0.85
