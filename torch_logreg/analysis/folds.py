"""Splitting rows for cross-validation."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.model.dataset import Dataset

Split = tuple[Tensor, Tensor]  # the rows to fit on, and the rows held out


def make_folds(dataset: Dataset, folds: Any, groups: np.ndarray | None, seed: int) -> list[Split]:
    """`folds` is their number, each row's fold, a scikit-learn splitter, or a list of splits."""
    block = next(dataset.rows.chunks())
    n_given, device = len(block) + dataset.n_weightless, block.y.device
    source = (
        np.arange(n_given) if dataset.source_rows is None else dataset.source_rows.cpu().numpy()
    )
    strata = block.y[:, 0].long().cpu().numpy() * (dataset.outcome.classes is not None)

    if hasattr(folds, "split") and not torch.is_tensor(folds) and not isinstance(folds, str):
        pairs = list(folds.split(np.empty((len(block), 0)), strata, groups))
    else:
        if isinstance(folds, Integral):
            fold_of = _deal(strata, groups, int(folds), np.random.default_rng(seed))
        elif isinstance(folds, float | str) or not len(folds := list(folds)):
            raise InputError(f"folds must be a whole number, or say which rows, not {folds!r}.")
        elif isinstance(folds[0], tuple | list):
            everyone = np.arange(n_given)
            masks = [
                [np.isin(source, everyone[np.asarray(rows)]) for rows in pair] for pair in folds
            ]
            return _checked([tuple(map(np.flatnonzero, pair)) for pair in masks], device)
        elif len(folds) == n_given:
            fold_of = np.asarray(folds)[source]
        else:
            raise InputError(f"X has {n_given:,} rows but folds has {len(folds):,}.")
        pairs = [
            (np.flatnonzero(fold_of != f), np.flatnonzero(fold_of == f)) for f in np.unique(fold_of)
        ]
    return _checked(pairs, device)


def _checked(pairs: list[Any], device: torch.device) -> list[Split]:
    if not all(len(fitted) and len(held_out) for fitted, held_out in pairs):
        raise InputError("Every fold needs rows to fit on and rows to hold out.")
    return [
        (torch.as_tensor(a, device=device), torch.as_tensor(b, device=device)) for a, b in pairs
    ]


def _deal(
    strata: np.ndarray, groups: np.ndarray | None, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Shuffle, sort by class and deal like cards, which spreads even the rarest class.

    scikit-learn's splitters refuse classes that are all rare, and crawl through many groups.
    """
    if count < 2:
        raise InputError(f"Cross-validation needs 2 folds or more, not {count}.")
    if groups is None:
        order, fold_of = np.lexsort((rng.random(len(strata)), strata)), np.empty(len(strata), int)
        fold_of[order] = np.arange(len(strata)) % count
        return fold_of

    group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)[1:]
    if len(sizes) < 2:
        raise InputError("All rows are in one group, so none can be held out.")
    # A group counts as its rarest class. The largest go first, each to the fold with least of it.
    rarity = np.bincount(strata).argsort(kind="stable").argsort()[strata]
    kind = np.full(len(sizes), rarity.max())
    np.minimum.at(kind, group_of, rarity)
    fold_of, totals = np.empty(len(sizes), int), [0] * count
    of_kind = {value: [0] * count for value in np.unique(kind).tolist()}
    for group in np.lexsort((rng.random(len(sizes)), -sizes)).tolist():
        held = of_kind[int(kind[group])]
        fold_of[group] = fold = min(range(count), key=lambda f: (held[f], totals[f]))
        held[fold] += sizes[group]
        totals[fold] += sizes[group]
    return fold_of[group_of]
