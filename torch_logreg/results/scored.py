"""New rows with their logits and predictions, piece by piece."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import warn
from torch_logreg.data.matrix import Matrix
from torch_logreg.families.conditional import Conditional

AVERAGED = "have a missing value or an unseen level, which counts at its training average"


@dataclass(frozen=True)
class Scored:
    X: Matrix  # the terms, for `Design.scoring_slopes`
    logits: Tensor  # NaN in a row that could not be scored
    notes: np.ndarray | None = None  # for a table: what was amiss in each row, or None
    table: Any = None  # the piece that they came from, unless that was an array
    # Under the conditional family: each row's outcome, or NaN, and its stratum. Then, once every
    # row of each stratum has been seen, the probabilities and the predicted class.
    strata: Tensor | None = None
    probabilities: Tensor | None = None
    decided: Tensor | None = None


class NoteCounter:
    """Counts the rows with a note, as pieces go by."""

    def __init__(self) -> None:
        self._rows = 0
        self._noted: dict[str, tuple[int, str]] = {}  # by what befell them: how many, and the first

    def watch(self, pieces: Iterable[Scored]) -> Iterator[Scored]:
        for piece in pieces:
            self._rows += len(piece.logits)
            if piece.notes is not None:
                unscored = piece.logits[:, 0].isnan().cpu().numpy()
                for fate, rows in ("could not be scored", unscored), (AVERAGED, ~unscored):
                    if len(notes := piece.notes[rows & (piece.notes != None)]):  # noqa: E711
                        count, first = self._noted.get(fate, (0, notes[0]))
                        self._noted[fate] = count + len(notes), first
            yield piece

    def messages(self) -> list[str]:
        return [
            f"{count:,} of {self._rows:,} rows {fate}. The first: {first}."
            for fate, (count, first) in self._noted.items()
        ]


def with_warnings(pieces: Iterable[Scored], strict: bool) -> Iterator[Scored]:
    counter = NoteCounter()
    yield from counter.watch(pieces)
    for message in () if strict else counter.messages():
        warn(message)


def within_strata(family: Conditional, pieces: list[Scored]) -> Iterator[Scored]:
    """A stratum has the events that its outcomes show, if all are given and differ; or one."""
    z = torch.cat([piece.logits.cpu() for piece in pieces])
    y = torch.cat([piece.strata for piece in pieces])[scored := ~z[:, 0].isnan()]  # type: ignore[misc]
    stratum, place = y[:, 1].unique(return_inverse=True)[1], torch.arange(len(y))
    first = torch.full_like(place, len(y)).scatter_reduce_(0, stratum, place, "amin")[stratum]
    is_unknown = ~(torch.bincount(stratum, y[:, 0]) % torch.bincount(stratum) > 0)[stratum]
    y[:, 0] = torch.where(is_unknown, (place == first).double(), y[:, 0])
    p, decided = z.new_full((len(z), 2), torch.nan), torch.zeros(len(z), dtype=torch.int64)
    if len(y):
        p[scored] = family.probabilities_given(z[scored], y)
        decided[scored] = (family.among_the_likeliest(z[scored], y)[:, 0] > 0).long()
    sizes = [len(piece.logits) for piece in pieces]
    for piece, own, called in zip(pieces, p.split(sizes), decided.split(sizes)):
        yield replace(piece, probabilities=own, decided=called)
