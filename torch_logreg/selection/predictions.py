"""Logits beside the truth. They come in pieces, so that they need not all be in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import add
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torch_logreg.core.ranks import Ranks, added
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.outcome import Outcome
from torch_logreg.data.rows import Block
from torch_logreg.data.spool import stored
from torch_logreg.families.profiled import with_own_columns
from torch_logreg.selection.calibration import Bins
from torch_logreg.selection.ranking import Ranking, coarsened

# Where rows are streamed or distributed, no more than this many values are brought together.
_MAX_EXACT_SCORES = 2**20
_MAX_SAMPLED_ROWS = 200_000


@dataclass(frozen=True)
class Piece:
    """On the CPU. Every tensor has one row for each row of data."""

    logits: Tensor
    y: Tensor
    weight: Tensor
    offset: Tensor

    @staticmethod
    def joined(pieces: Sequence["Piece"]) -> "Piece":
        columns = zip(*((piece.logits, piece.y, piece.weight, piece.offset) for piece in pieces))
        return Piece(*map(torch.cat, columns))

    def take(self, rows: Tensor) -> "Piece":
        return Piece(self.logits[rows], self.y[rows], self.weight[rows], self.offset[rows])

    def by_trial(self) -> "Piece":
        """Each row of grouped trials as two: its failures and its successes."""
        y = torch.cat([torch.zeros_like(self.y), torch.ones_like(self.y)])
        weight = torch.cat([self.weight * (1 - self.y), self.weight * self.y])
        both = Piece(self.logits.repeat(2, 1), y, weight, self.offset.repeat(2, 1))
        return both.take(weight[:, 0] > 0)


@dataclass(frozen=True)
class Predictions:
    outcome: Outcome
    pieces: Callable[[], Iterable[Piece]]  # this process's
    count: int
    resident: bool
    ranks: Ranks
    weight_unit: float | None  # what one observation weighs; None if each row is one
    for_ranking: "Predictions | None" = None  # where other logits rank the rows more fairly

    @staticmethod
    def of(dataset: Dataset, coef: Tensor, intercept: Tensor, own: Tensor) -> "Predictions":
        """`own` has any parameters of the family's, which go with the logits."""
        slopes = dataset.scoring_slopes(coef)

        def piece(block: Block) -> Piece:
            z = block.with_offset(block.X.in_float64().product(slopes) + intercept)
            z = with_own_columns(z, own)
            weight = block.weights
            offset = 0 * weight if block.offset is None else block.offset
            # Copies, since a view would take the whole chunk to the disk with it.
            return Piece(*(column.to("cpu", copy=True) for column in (z, block.y, weight, offset)))

        def pieces() -> Iterator[Piece]:
            for chunk in rows.ranks.working(rows.own_chunks()):
                parts = [piece(block) for block in chunk.split(chunk.X.block_rows(len(intercept)))]
                yield from parts if rows.is_streamed else [Piece.joined(parts)]

        rows = dataset.rows
        kept = stored(pieces(), on_disk=rows.is_streamed)
        return Predictions(
            dataset.outcome,
            lambda: kept,
            rows.count,
            rows.resident,
            rows.ranks,
            dataset.weight_unit,
        )

    @staticmethod
    def pooled(parts: Sequence["Predictions"]) -> "Predictions":
        def pieces() -> Iterable[Piece]:
            return chain.from_iterable(part.pieces() for part in parts)

        return replace(parts[0], pieces=pieces, count=sum(part.count for part in parts))

    def whole(self) -> Piece:
        """This process's rows, in memory."""
        pieces = list(self.pieces())
        return pieces[0] if len(pieces) == 1 else Piece.joined(pieces)

    def with_logits(self, logits: Callable[[Piece], Tensor]) -> "Predictions":
        def pieces() -> Iterable[Piece]:
            return (replace(piece, logits=logits(piece)) for piece in self.pieces())

        return replace(self, pieces=pieces, for_ranking=None)

    @property
    def has_classes(self) -> bool:
        return self.outcome.family.takes_labels

    @property
    def has_means(self) -> bool:
        return self.outcome.family.has_mean or self.outcome.has_strata

    @cached_property
    def weight(self) -> float:
        return self.ranks.merge(
            (float(piece.weight.sum()) for piece in self.pieces()), float.__add__
        )

    def totals(self, sums: Callable[[Piece], dict[str, Any]]) -> dict[str, Any]:
        return self.ranks.merge(map(sums, self.pieces()), added)

    def mean(self, values: Callable[[Piece], Tensor]) -> float:
        total = self.totals(lambda piece: {"sum": float((values(piece) * piece.weight).sum())})
        return total["sum"] / self.weight

    def losses(self, piece: Piece) -> Tensor:
        """Each row's log loss for classes, its mean over several labels, or else its deviance."""
        family, z = self.outcome.family, piece.logits
        if not (self.has_classes or "log_loss" in family.scores):
            return family.deviance(z, piece.y)
        losses = family.loss(F.logsigmoid(z) if self.outcome.one_vs_rest else z, piece.y)
        return losses / family.outputs if self.outcome.is_multilabel else losses

    def by_class(self, piece: Piece) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(n, K) probabilities, true classes and weights. Grouped trials become two rows each."""
        if self.outcome.classes is None:
            piece = piece.by_trial()
        p = self.outcome.probabilities_given(piece.logits, piece.y)
        return p.numpy(), self.outcome.likeliest(piece.y).numpy(), piece.weight[:, 0].numpy()

    @property
    def _ranked_classes(self) -> Sequence[int]:
        count = len(self.outcome.classes or (0, 1))
        return [1] if count == 2 and not self.outcome.is_multilabel else range(count)

    def against_the_rest(
        self, piece: Piece
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """For the positive class, or each of more: its probability, who has it, and the weights."""
        p, y, weight = self.by_class(piece)
        has = (piece.y.numpy() > 0.5).T if self.outcome.is_multilabel else None
        for k in self._ranked_classes:
            yield k, p[:, k], y == k if has is None else has[k], weight

    def _ranking(self, p: np.ndarray, true: np.ndarray, weight: np.ndarray, of: int) -> Ranking:
        """`of` is how many probabilities of each row have to share the memory."""
        if not self.resident and self.count * of > _MAX_EXACT_SCORES:
            p = coarsened(p, _MAX_EXACT_SCORES // of)
        return Ranking.of(p, weight * true, weight * ~true)

    def _sortable_pieces(self) -> Iterable[Piece]:
        return [self.whole()] if self.resident else self.pieces()

    @cached_property
    def rankings(self) -> dict[int, Ranking]:
        """Of the positive class or, with more than two, of each against the rest."""
        if self.for_ranking is not None:
            return self.for_ranking.rankings

        def rank(piece: Piece) -> dict[int, Ranking]:
            count, each = len(self._ranked_classes), self.against_the_rest(piece)
            return {k: self._ranking(p, true, weight, count) for k, p, true, weight in each}

        return self.ranks.merge(map(rank, self._sortable_pieces()), added)

    def auc_with_error(self) -> tuple[float, float]:
        return self.rankings[1].auc_with_error(self.weight_unit)

    def calibration(self) -> Bins:
        """Of the positive class, the likeliest of more, several labels pooled, or the mean."""
        if not self.has_classes:
            return self._calibration_of_means()
        if len(self._ranked_classes) == 1:
            own = self if self.for_ranking is None else replace(self, for_ranking=None)
            return Bins.of_events(own.rankings[1], self.weight_unit)

        def rank(piece: Piece) -> Ranking:
            p, y, weight = self.by_class(piece)
            if not self.outcome.is_multilabel:
                return self._ranking(p.max(1), p.argmax(1) == y, weight, 1)
            true, width = piece.y.numpy().ravel() > 0.5, p.shape[1]
            return self._ranking(p.ravel(), true, weight.repeat(width), width)

        ranking = self.ranks.merge(map(rank, self._sortable_pieces()), add)
        return Bins.of_events(ranking, self.weight_unit)

    def _calibration_of_means(self) -> Bins:
        """Streams are sampled."""
        share = 1.0 if self.resident else _MAX_SAMPLED_ROWS / self.count
        rng = np.random.default_rng(0)

        def points(piece: Piece) -> np.ndarray:
            columns = self.outcome.predict(piece.logits), piece.y, piece.weight
            return torch.cat(columns, 1).T.numpy()[:, rng.random(len(piece.y)) < share]

        found = self.ranks.merge(map(points, self.pieces()), lambda a, b: np.hstack([a, b]))
        return Bins.of_means(*found)

    def without_features(self, null_logits: Tensor) -> "Predictions":
        """A constant; for counts, a constant rate."""
        z = null_logits.cpu()
        if self.outcome.family.outputs > 1:
            constant = self.with_logits(lambda piece: z.expand_as(piece.logits))
        else:
            constant = self.with_logits(lambda piece: with_own_columns(piece.offset + z[0], z[1:]))
        return replace(constant, outcome=replace(self.outcome, one_vs_rest=False))
