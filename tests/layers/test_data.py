"""Matrices, digests and the assignment of rows to folds."""

import numpy as np
import oracle
import pytest
import torch
from conftest import DEVICES, on_cuda

from torch_logreg.data.dataset import prepare
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.digest import Digest
from torch_logreg.data.matrix import sent
from torch_logreg.data.rows import Block
from torch_logreg.data.sharing import held_out_copies
from torch_logreg.selection.folds import make_folds


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_long_float32_gram_keeps_its_digits(device, order):
    X = np.random.default_rng(0).integers(30, 100, (300_001, 3)).astype(np.float32, order=order)
    values = torch.from_numpy(X).to(device)
    gram = DenseMatrix(values).gram(values.new_ones(len(X), 1))
    np.testing.assert_allclose(gram.cpu(), X.T.astype(float) @ X, rtol=1e-5)


@pytest.mark.parametrize("n_folds", [2, 5, 13])
@pytest.mark.parametrize("count", [1, 3, 1000])
def test_copies_are_dealt_out_at_random_and_none_is_lost(n_folds, count):
    cards, copies = np.arange(13_000), np.full((13_000, 1), count)
    dealt = np.hstack([held_out_copies(cards, copies, fold, n_folds) for fold in range(n_folds)])
    assert (dealt.sum(1) == count).all() and dealt.min() >= 0
    np.testing.assert_allclose(dealt.mean(0), count / n_folds, rtol=0.06)
    assert dealt.var() == pytest.approx(count / n_folds * (1 - 1 / n_folds), rel=0.15)


@on_cuda
def test_a_pinned_buffer_may_be_refilled_at_once():
    buffer = torch.ones(2**24).pin_memory()
    arrived = sent(buffer, torch.device("cuda"))
    buffer[-1] = 0
    assert arrived.all()


def test_a_digest_does_not_depend_on_layout_or_cuts():
    X, y = map(torch.tensor, oracle.synthetic("gaussian", 656, 100))  # one row past a block
    whole, by_columns = (Block(DenseMatrix(x), y[:, None]) for x in (X, X.T.contiguous().T))
    assert (
        Digest.of(whole)
        == Digest.of(by_columns)
        == sum(map(Digest.of, by_columns.split(5)), Digest())
    )


def test_folds_are_stratified_seeded_and_keep_groups_together():
    y = (np.arange(200) < 10).astype(int)

    def held_out(seed, **columns):
        splits = make_folds(prepare(np.ones((200, 1)), y, **columns), 5, seed)
        masks = [[part.portions(slice(None)) for part in split] for split in splits]
        assert all((fitted != held).all() for fitted, held in masks)
        return [np.flatnonzero(held).tolist() for _, held in masks]

    folds = held_out(0)
    assert sorted(sum(folds, [])) == list(range(200))
    assert [(len(held), y[held].sum()) for held in folds] == [(40, 2)] * 5
    assert folds == held_out(0) != held_out(1)
    # Shuffled, so that neighbours share a fold about as often as chance has it.
    assert 20 < sum((np.diff(held) == 1).sum() for held in folds) < 60

    groups = np.arange(200) // 2
    for held in held_out(0, groups=groups):
        assert not set(np.delete(groups, held)) & set(groups[held])
        assert (len(held), y[held].sum()) == (40, 2)
