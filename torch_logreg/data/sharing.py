"""A row that stands for several is shared among the folds, as its copies would be.

Held out whole, the one row of a count table that says "smokers who fell ill" would leave its fold
to learn that none do.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.hashing import mixed
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.rows import Block, Rows
from torch_logreg.data.weights import is_whole

_PARTS = 100  # the fewest that a weight with a fraction is cut into
_MAX_COPIES = 2**52
_MAX_TABLE_ROWS = 1_000_000


def copies_of(block: Block) -> Tensor:
    """Each row's count; or with trials, its successes and its failures."""
    weight = block.weights
    count = torch.where(is_whole(weight), weight, weight.clamp_min(_PARTS)).round()
    if block.trials is None:
        return count
    successes = (count * block.y).round()  # a share may have been rounded for the file
    return torch.cat([successes, count - successes], 1)


def total_copies(dataset: Dataset) -> int:
    """How many rows the data stands for; or 0 where its rows stay whole."""
    rows, given = dataset.rows, dataset.given
    if dataset.has_groups or not (
        "trials" in given or ("sample_weight" in given and _is_a_table(rows))
    ):
        return 0
    total = int(rows.total((copies_of(chunk).sum(),) for chunk in rows.chunks())[0])
    return total if rows.count < total < _MAX_COPIES else 0


def _is_a_table(rows: Rows) -> bool:
    """A table of counts has a row for each outcome at the same features.

    Other weighted rows are subjects. Copies of one in both parts of a split would let a model be
    scored on what it had memorised.
    """
    if rows.count > _MAX_TABLE_ROWS:
        return False

    def marks(chunk: Block) -> Tensor:
        features, weight = chunk.X.row_hashes(), chunk.weight
        cell = features + mixed(chunk.y.double().cumsum(1).sum(1).view(torch.int64))
        return torch.stack(
            [features, cell, cell * 0 if weight is None else ~is_whole(weight[:, 0])]
        )

    features, cells, fractions = rows.merge(map(marks, rows.chunks()), lambda *m: torch.cat(m, 1))
    # Survey weights have fractions too, but a survey has several subjects in a cell.
    may_count = not fractions.any() or len(cells.unique()) == rows.count
    return may_count and len(features.unique()) <= 0.8 * rows.count


def held_out_copies(cards: np.ndarray, copies: np.ndarray, fold: int, n_folds: int) -> np.ndarray:
    """How many of each row's copies fall to a fold. That depends on the row's card alone.

    The folds are halved again and again, and each time the copies are parted at random, by the
    normal approximation to the binomial. A single row goes where its card says.
    """
    card, left = torch.from_numpy(cards)[:, None], torch.from_numpy(copies).double()
    key = mixed(mixed(card) + torch.arange(copies.shape[1]))
    place = (fold - card) % n_folds
    low, high = torch.zeros_like(card), torch.full_like(card, n_folds)
    for _ in range((n_folds - 1).bit_length()):
        middle = (low + high + 1) // 2
        p = (middle - low).double() / (high - low)
        uniform = ((mixed(key + low * (n_folds + 1) + high) & (2**40 - 1)).double() + 0.5) / 2**40
        lower = left * p + torch.special.ndtri(uniform) * (left * p * (1 - p)).sqrt()
        lower, is_lower = lower.round().clamp_min(0).minimum(left), place < middle
        left = torch.where(is_lower, lower, left - lower)
        low, high = torch.where(is_lower, low, middle), torch.where(is_lower, middle, high)
    is_single = copies.sum(1, keepdims=True) == 1
    return np.where(is_single, copies * (place == 0).numpy(), left.long().numpy())


def with_copies(block: Block, copies: np.ndarray) -> Block:
    assert block.weight is not None
    counts = torch.from_numpy(copies).to(block.y.device, torch.float64)
    total = counts.sum(1, keepdim=True)
    weight = total * (block.weight / copies_of(block).sum(1, keepdim=True))
    if block.trials is None:
        return replace(block, weight=weight, frequency=weight)
    return replace(block, y=counts[:, :1] / total, weight=weight, frequency=None, trials=weight)
