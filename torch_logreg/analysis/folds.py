"""Splitting rows for cross-validation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch

from torch_logreg.analysis.dealing import deal, strata_of
from torch_logreg.core.errors import InputError
from torch_logreg.data.rows import Block, PartlyKeptRows, ResidentRows, Rows
from torch_logreg.data.spool import RowFile
from torch_logreg.data.streamed import StreamedRows
from torch_logreg.model.dataset import Dataset
from torch_logreg.model.survey import rows_of

_LEAST_KEPT_ROWS = 5000


@dataclass(frozen=True)
class Selection:
    """Some of this process's rows: those whose mark is, or is not, `mark`. Slice it for a mask."""

    marks: np.ndarray | RowFile
    mark: int
    wanted: bool
    own_count: int
    count: int  # over all ranks

    @staticmethod
    def of(mask: np.ndarray) -> "Selection":
        return Selection(mask, True, True, int(mask.sum()), int(mask.sum()))

    def __getitem__(self, rows: slice) -> np.ndarray:
        return (self.marks[rows] == self.mark) == self.wanted


Split = tuple[Selection, Selection]  # the rows to fit on, and the rows held out


def make_folds(dataset: Dataset, folds: Any, seed: int) -> list[Split]:
    """`folds` is their number, each row's fold, a scikit-learn splitter, or a list of splits."""
    if isinstance(folds, Integral):
        splits = _dealt(dataset, min(int(folds), max(dataset.rows.count, 2)), seed)
    elif not dataset.rows.resident:
        raise InputError("With streamed or distributed rows, folds can only be their number.")
    else:
        splits = [(Selection.of(a), Selection.of(b)) for a, b in _given(dataset, folds)]
    if not all(fitted.count and held_out.count for fitted, held_out in splits):
        raise InputError("Every fold needs rows to fit on and rows to hold out.")
    return splits


def subset(dataset: Dataset, chosen: Selection) -> Dataset:
    rows = dataset.rows

    def read() -> Iterator[Block]:
        start = 0
        for chunk in rows.own_chunks():
            index = np.flatnonzero(chosen[start : start + len(chunk)])
            start += len(chunk)
            if len(index):
                yield chunk.take(torch.as_tensor(index, device=chunk.y.device))
        _require_one_order(dataset)

    if not isinstance(rows, PartlyKeptRows):
        return replace(dataset, rows=ResidentRows(*read()), source_rows=None)
    own: Rows | None = None
    if chosen.own_count:
        streamed = partial(StreamedRows, read, chosen.own_count, rows.example)
        own = streamed() if rows.is_streamed else ResidentRows(*read())
    part = rows_of(own, chosen.count, rows.example, rows.ranks)
    # A fold is fitted less precisely, so a smaller sample serves it, beside the whole's.
    for sampled in filter(None, (own, part)):
        sampled.kept_rows = min(sampled.kept_rows, max(rows.kept_rows // 4, _LEAST_KEPT_ROWS))
    return replace(dataset, rows=part)


def _dealt(dataset: Dataset, count: int, seed: int) -> list[Split]:
    _require_one_order(dataset)
    sizes, dealt = np.zeros(max(count, 0), int), deal(dataset, count, seed)

    def counted() -> Iterator[np.ndarray]:
        for folds in dealt:
            sizes[:] += np.bincount(folds, minlength=count)
            yield folds

    streamed = dataset.rows.is_streamed
    marks = RowFile(counted()) if streamed else np.concatenate([np.zeros(0, int), *counted()])
    totals = np.sum(dataset.rows.ranks.gather(sizes), 0)
    return [
        (
            Selection(marks, fold, False, int(sizes.sum() - own), int(totals.sum() - total)),
            Selection(marks, fold, True, own, total),
        )
        for fold, (own, total) in enumerate(zip(sizes.tolist(), totals.tolist()))
        if total
    ]


def _given(dataset: Dataset, folds: Any) -> list[tuple[np.ndarray, ...]]:
    """Each split as two masks."""
    block = next(dataset.rows.chunks())
    everyone = np.arange(len(block) + dataset.n_weightless)
    source = everyone if dataset.source_rows is None else dataset.source_rows.cpu().numpy()
    if hasattr(folds, "split") and not torch.is_tensor(folds) and not isinstance(folds, str):
        groups = None if block.group is None else block.group[:, 0].cpu().numpy()
        pairs = folds.split(np.empty((len(block), 0)), strata_of(dataset, block).numpy(), groups)
        return [tuple(np.isin(np.arange(len(block)), rows) for rows in pair) for pair in pairs]
    if isinstance(folds, float | str) or not len(folds := list(folds)):
        raise InputError(f"folds must be a whole number, or say which rows, not {folds!r}.")
    if isinstance(folds[0], tuple | list):
        return [tuple(np.isin(source, everyone[np.asarray(r)]) for r in pair) for pair in folds]
    if len(folds) != len(everyone):
        raise InputError(f"X has {len(everyone):,} rows but folds has {len(folds):,}.")
    fold_of = np.asarray(folds)[source]
    return [(fold_of != fold, fold_of == fold) for fold in np.unique(fold_of)]


def _require_one_order(dataset: Dataset) -> None:
    if len(dataset.digests or ()) > 1:
        raise InputError(
            "Folds need the rows in the same order on every pass, and these batches are "
            "shuffled. Turn shuffling off, or hold rows out with valid."
        )
