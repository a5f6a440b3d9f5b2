"""A row that stands for several is shared among the folds, as its copies would be.

Held out whole, the one row of a count table that says "smokers who fell ill" would leave its fold
to learn that none do.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.hashing import mixed
from torch_logreg.data.rows import Block, Rows
from torch_logreg.model.dataset import Dataset

_ROUNDING = 1e-6
_MAX_COPIES = 2**52
_MAX_TABLE_ROWS = 1_000_000


def copies_of(block: Block) -> Tensor:
    """Each row's weight; or with trials, its successes and its failures."""
    assert block.weight is not None
    if block.trials is None:
        return block.weight
    successes = block.weight * block.y
    # A share that was rounded for the file still stands for a whole number of successes.
    return torch.cat([successes.round(), block.weight - successes.round()], 1)


def total_copies(dataset: Dataset) -> int:
    """How many rows the data stands for; or 0 where its rows stay whole.

    They do where groups are given, and where the weights are not a table's counts.
    """
    if "groups" in dataset.given or not {"sample_weight", "trials"} & {*dataset.given}:
        return 0
    if "trials" not in dataset.given and not _features_repeat(dataset.rows):
        return 0

    def sums(chunk: Block) -> tuple[Tensor, Tensor]:
        weight = torch.ones_like(chunk.y) if chunk.weight is None else chunk.weight
        return weight.sum(), (
            (weight - weight.round()).abs() > _ROUNDING * weight.clamp(max=1)
        ).sum()

    total, fractions = map(float, dataset.rows.total(map(sums, dataset.rows.chunks())))
    return 0 if fractions or not dataset.rows.count < round(total) < _MAX_COPIES else round(total)


def _features_repeat(rows: Rows) -> bool:
    """A table of counts has a row for each outcome at the same features.

    Where rows have features of their own they are subjects, whatever their weights. Copies of one
    in both parts of a split would let a model be scored on what it had memorised.
    """
    if rows.count > _MAX_TABLE_ROWS:
        return False
    hashes = rows.merge((c.X.row_hashes() for c in rows.chunks()), lambda a, b: torch.cat([a, b]))
    return len(hashes.unique()) <= 0.8 * rows.count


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
    counts = torch.from_numpy(copies).to(block.y.device, torch.float64)
    total = counts.sum(1, keepdim=True)
    if block.trials is None:
        return replace(block, weight=total, frequency=total)
    return replace(block, y=counts[:, :1] / total, weight=total, frequency=None, trials=total)
