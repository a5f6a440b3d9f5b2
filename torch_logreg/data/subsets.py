"""Some of a dataset's rows, such as a fold's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from torch_logreg.core.errors import InputError
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.rows import Block, PartlyKeptRows, ResidentRows, Rows
from torch_logreg.data.sharing import held_out_copies, with_copies
from torch_logreg.data.spool import RowFile
from torch_logreg.data.streamed import StreamedRows
from torch_logreg.data.survey import rows_of

_MIN_KEPT_ROWS = 5000


@dataclass(frozen=True)
class Selection:
    """Some of this process's rows: those whose mark is, or is not, `mark`."""

    marks: np.ndarray | RowFile
    mark: int
    wanted: bool
    own_count: int
    count: int  # over all ranks

    needs_one_order = True

    @staticmethod
    def of(mask: np.ndarray) -> "Selection":
        return Selection(mask, True, True, int(mask.sum()), int(mask.sum()))

    def portions(self, rows: slice) -> np.ndarray:
        """How much of each row's weight is selected."""
        return (self.marks[rows] == self.mark) == self.wanted

    def take(self, chunk: Block, rows: slice) -> Block | None:
        """From the chunk that holds `rows`; None if that leaves nothing."""
        index = np.flatnonzero(self.portions(rows))
        return chunk.take(torch.as_tensor(index, device=chunk.y.device)) if len(index) else None


@dataclass(frozen=True)
class SharedSelection(Selection):
    """Some copies of each row. A row's marks are its card, and then its counts."""

    n_folds: int

    def portions(self, rows: slice) -> np.ndarray:
        marks = self.marks[rows]
        return self._copies(marks).sum(1) / marks[:, 1:].sum(1)

    def take(self, chunk: Block, rows: slice) -> Block | None:
        copies = self._copies(self.marks[rows])
        taken = super().take(chunk, rows)
        return taken and with_copies(taken, copies[copies.any(1)])

    def _copies(self, marks: np.ndarray) -> np.ndarray:
        held_out = held_out_copies(marks[:, 0], marks[:, 1:], self.mark, self.n_folds)
        return held_out if self.wanted else marks[:, 1:] - held_out


@dataclass(frozen=True)
class HashedSelection(Selection):
    """For rows that come in a new order each time. A row's mark follows from what it holds."""

    mark_of: Callable[[Block], np.ndarray]

    needs_one_order = False

    def take(self, chunk: Block, rows: slice) -> Block | None:
        return Selection.take(replace(self, marks=self.mark_of(chunk)), chunk, slice(None))


def subset(dataset: Dataset, chosen: Selection) -> Dataset:
    rows = dataset.rows

    def read() -> Iterator[Block]:
        start = 0
        for chunk in rows.own_chunks():
            if taken := chosen.take(chunk, slice(start, start + len(chunk))):
                yield taken
            start += len(chunk)
        if chosen.needs_one_order and is_shuffled(dataset):
            raise InputError(
                "These batches kept one order at first, and then changed it. Folds need them "
                "shuffled on every pass, or on none."
            )

    if not isinstance(rows, PartlyKeptRows):
        positions = torch.from_numpy(np.flatnonzero(chosen.portions(slice(None))))
        given = dataset.source_rows
        positions = positions if given is None else given.cpu()[positions]
        return replace(dataset, rows=ResidentRows(*read()), source_rows=positions)
    own: Rows | None = None
    if chosen.own_count:
        streamed = partial(StreamedRows, read, chosen.own_count, rows.example)
        own = streamed() if rows.is_streamed else ResidentRows(*read())
    part = rows_of(own, chosen.count, rows.example, rows.ranks)
    # A fold is fitted less precisely, so a smaller sample serves it, beside the whole's.
    for sampled in filter(None, (own, part)):
        sampled.kept_rows = min(sampled.kept_rows, max(rows.kept_rows // 4, _MIN_KEPT_ROWS))
    return replace(dataset, rows=part)


def is_shuffled(dataset: Dataset) -> bool:
    return len(dataset.digests or ()) > 1
