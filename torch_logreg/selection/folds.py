"""Splitting rows for cross-validation."""

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.hashing import mixed
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.digest import row_hashes
from torch_logreg.data.rows import Block
from torch_logreg.data.sharing import copies_of, held_out_copies, total_copies
from torch_logreg.data.spool import RowFile
from torch_logreg.data.subsets import HashedSelection, Selection, SharedSelection, is_shuffled
from torch_logreg.selection.assignment import assign_folds, strata_of

Split = tuple[Selection, Selection]  # the rows to fit on, and the rows held out


def make_folds(dataset: Dataset, folds: Any, seed: int) -> list[Split]:
    """`folds` is their number, each row's fold, a scikit-learn splitter, or a list of splits."""
    if isinstance(folds, Integral):
        if folds < 2:
            raise InputError(f"Cross-validation needs 2 folds or more, not {folds}.")
        way = _by_hash if any(dataset.rows.ranks.gather(is_shuffled(dataset))) else _stratified
        splits = way(dataset, int(folds), seed)
    elif not dataset.rows.resident:
        raise InputError("With streamed or distributed rows, folds can only be their number.")
    else:
        splits = [(Selection.of(a), Selection.of(b)) for a, b in _given(dataset, folds)]
    if not (splits and all(fitted.count and held_out.count for fitted, held_out in splits)):
        raise InputError("Every fold needs rows to fit on and rows to hold out.")
    return splits


def _stratified(dataset: Dataset, count: int, seed: int) -> list[Split]:
    copies = total_copies(dataset)
    count = min(count, max(copies or dataset.rows.count, 2))
    assigned = assign_folds(dataset, count, seed)
    sizes = np.zeros((count, 2), int)  # the rows that each fold fits on, and holds out

    def whole_rows() -> Iterator[np.ndarray]:
        for _, cards in assigned:
            held_out = np.bincount(cards % count, minlength=count)
            sizes[:] += np.column_stack([len(cards) - held_out, held_out])
            yield (cards % count).astype(np.int32)

    def shared_rows() -> Iterator[np.ndarray]:
        for chunk, cards in assigned:
            counts = copies_of(chunk).long().cpu().numpy()
            for fold in range(count):
                held_out = held_out_copies(cards, counts, fold, count)
                sizes[fold] += (held_out < counts).any(1).sum(), held_out.any(1).sum()
            yield np.column_stack([cards, counts])

    parts = shared_rows() if copies else whole_rows()
    marks = (
        RowFile(parts) if dataset.rows.is_streamed else np.concatenate([*parts] or [np.zeros(0)])
    )
    select: Any = (
        partial(SharedSelection, marks, n_folds=count) if copies else partial(Selection, marks)
    )
    return _splits_of(dataset, select, sizes)


def _by_hash(dataset: Dataset, count: int, seed: int) -> list[Split]:
    def fold_of(chunk: Block) -> np.ndarray:
        keys = row_hashes(chunk) if chunk.group is None else chunk.group[:, 0].view(torch.int64)
        return ((mixed(keys.cpu() + mixed(torch.tensor(seed))) >> 2) % count).numpy()

    held_out = np.zeros(count, int)
    for chunk in dataset.rows.ranks.working(dataset.rows.own_chunks()):
        held_out += np.bincount(fold_of(chunk), minlength=count)
    select = partial(HashedSelection, np.zeros(0), mark_of=fold_of)
    return _splits_of(dataset, select, np.column_stack([held_out.sum() - held_out, held_out]))


def _splits_of(
    dataset: Dataset, select: Callable[..., Selection], sizes: np.ndarray
) -> list[Split]:
    """`sizes` counts this process's rows that each fold fits on, and holds out."""
    totals = np.sum(dataset.rows.ranks.gather(sizes), 0).tolist()
    return [
        (select(fold, False, own[0], total[0]), select(fold, True, own[1], total[1]))
        for fold, (own, total) in enumerate(zip(sizes.tolist(), totals))
        if total[1]
    ]


def _given(dataset: Dataset, folds: Any) -> list[tuple[np.ndarray, ...]]:
    """Each split as two masks. The user counts the rows as given, with any that were left out."""
    block = next(dataset.rows.chunks())
    everyone = np.arange(len(block) + dataset.n_left_out)
    used = everyone if dataset.source_rows is None else dataset.source_rows.cpu().numpy()

    def for_everyone(values: torch.Tensor) -> np.ndarray:
        """A row that was left out goes with the next one that was not."""
        return values.cpu().numpy()[np.searchsorted(used, everyone).clip(max=len(used) - 1)]

    if hasattr(folds, "split") and not torch.is_tensor(folds) and not isinstance(folds, str):
        groups = None if block.group is None else for_everyone(block.group[:, 0])
        strata = for_everyone(strata_of(dataset, block))
        folds = folds.split(np.empty((len(everyone), 0)), strata, groups)
    if isinstance(folds, float | str) or not len(folds := list(folds)):
        raise InputError(f"folds must be a whole number, or say which rows, not {folds!r}.")
    if not isinstance(folds[0], tuple | list):
        if len(folds) != len(everyone):
            raise InputError(f"X has {len(everyone):,} rows but folds has {len(folds):,}.")
        fold_of = np.asarray(folds)[used]
        return [(fold_of != fold, fold_of == fold) for fold in np.unique(fold_of)]

    try:
        pairs = [[everyone[np.asarray(rows)] for rows in (a, b)] for a, b in folds]
    except (IndexError, ValueError):
        raise InputError(
            f"Each fold must be a pair of lists of positions among X's {len(everyone):,} rows, "
            "and neither may be empty."
        ) from None
    masks = (tuple(np.isin(used, rows) for rows in pair) for pair in pairs)
    return [pair for pair in masks if all(map(np.any, pair)) or not dataset.n_left_out]
