"""Columns of sentences. They are made up, unless they are banking77's."""

import json

import numpy as np
import pandas as pd
import pytest
from conftest import shared_path
from sklearn.feature_extraction.text import TfidfVectorizer

import torch_logreg as tl


def reviews(n=400, joiner=" ", good=("great", "lovely"), bad=("awful", "broken"), rest=None):
    rng = np.random.default_rng(0)
    rest, liked = rest or [f"word{at}" for at in range(300)], rng.random(n) < 0.5
    cues = [rng.choice(good if yes != (rng.random() < 0.1) else bad) for yes in liked]
    text = [joiner.join(rng.permutation([cue, *rng.choice(rest, 5)])) for cue in cues]
    return pd.DataFrame({"review": text, "stars": liked + rng.normal(0, 2, n), "liked": liked})


def test_the_terms_are_the_vectorisers_and_are_learnt_inside_each_fold():
    frame, fold = reviews().drop(columns="stars"), np.arange(400) % 2
    options = {"alpha": 1e-3, "standardize": False}
    result = tl.fit(frame, "liked", text="review", folds=fold, **options)
    for rows, p in (fold == 1, result.held_out_proba), (fold >= 0, result.predict_proba(frame)):
        tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2)
        plain = tl.fit(tfidf.fit_transform(frame.review[rows]), frame.liked[rows], **options)
        expected = plain.predict_proba(tfidf.transform(frame.review[::2]))
        np.testing.assert_allclose(p[::2], expected, atol=1e-4)


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("streaming", [[], ["--stream"]])
def test_from_the_terminal(command, streaming):
    frame = reviews().assign(shop=[*"abcd"] * 100)
    frame.loc[3, "review"] = None
    frame.to_csv("data.csv", index=False)
    assert "--text" in command("train", "data.csv", "--target", "liked").err
    summary = command(
        "train", "data.csv", "--target", "liked", "--text", "review", "--out", "run", *streaming
    ).out
    assert "The strongest words in review" in summary and "stars" in summary
    with open("run/summary.json") as file:
        report = json.load(file)
    assert set(report["strongest_words"]["review"]["True"][:2]) == {"great", "lovely"}
    assert report["n_used"] == 400 and report["metrics"]["accuracy"] > 0.85

    pd.DataFrame({"review": ["GREAT!", "unheard of", None], "stars": 0, "shop": "a"}).to_csv(
        "new.csv"
    )
    good, unknown, empty = command("predict", "run", "new.csv", "--explain").table
    assert float(good["p_True"]) > 0.9 and float(good["share_review"]) > 2
    assert unknown["p_True"] == empty["p_True"] != ""


@pytest.mark.parametrize(
    ("joiner", "words", "unit"),
    [
        ("", "好 棒 差 烂 的 了 是 我 不 在 有 这", "characters"),
        (" ", "अच्छा बढ़िया बुरा खराब है का की यह में", "words"),
    ],
)
def test_other_scripts(joiner, words, unit):
    words = words.split()
    frame = reviews(400, joiner, words[:2], words[2:4], words[4:])
    report = tl.fit(frame, "liked", text=["review"], alpha="auto").to_dict()
    assert report["text"]["review"]["unit"] == unit
    assert set(report["strongest_words"]["review"]["True"][:2]) == set(words[:2])


def test_text_without_a_common_word():
    with pytest.raises(tl.InputError, match="No word is in two rows"):
        tl.fit(pd.DataFrame({"a": ["one", "two", "!"], "y": [0, 1, 0]}), "y", text="a")


def test_banking77():
    train, test = (pd.read_csv(shared_path(f"banking77/{part}.csv")) for part in ("train", "test"))
    assert tl.fit(train, "category", text="text").evaluate(test)["accuracy"] >= 0.88


@pytest.mark.parametrize("sentence", ["great and lovely", "great; lovely", '"great, lovely"'])
def test_a_file_of_sentences_alone(command, sentence):
    reviews()[["review", "liked"]].to_csv("data.csv", index=False)
    command("train", "data.csv", "--target", "liked", "--text", "review", "--out", "run")
    with open("new.csv", "w") as file:
        file.write(f"review\n{sentence}\nit was so\n")
    good, _ = command("predict", "run", "new.csv", "--keep", "review").table
    assert good["review"] == sentence.strip('"') and float(good["p_True"]) > 0.9
