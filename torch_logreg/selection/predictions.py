"""Logits beside the truth. They come in pieces, so that they need not all be in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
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


@dataclass(frozen=True)
class Predictions:
    outcome: Outcome
    pieces: Callable[[], Iterable[Piece]]  # this process's
    count: int
    resident: bool
    ranks: Ranks
    weight_unit: float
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
        z, y, weight = piece.logits, piece.y[:, 0], piece.weight[:, 0]
        if self.outcome.classes is not None:
            y = self.outcome.likeliest(piece.y)
        else:
            z, weight = z.repeat(2, 1), torch.cat([weight * (1 - y), weight * y])
            y = torch.arange(2).repeat_interleave(len(y))
            z, y, weight = z[weight > 0], y[weight > 0], weight[weight > 0]
        p = self.outcome.probabilities_given(z, piece.y)
        return p.numpy(), y.long().numpy(), weight.numpy()

    @cached_property
    def rankings(self) -> dict[int, Ranking]:
        """Of the positive class or, with more than two, of each against the rest."""
        if self.for_ranking is not None:
            return self.for_ranking.rankings
        count = len(self.outcome.classes or (0, 1))
        classes = [1] if count == 2 and not self.outcome.is_multilabel else range(count)
        exact = self.resident or self.count * len(classes) <= _MAX_EXACT_SCORES

        def rank(piece: Piece) -> dict[int, Ranking]:
            p, y, weight = self.by_class(piece)
            p = p if exact else coarsened(p, _MAX_EXACT_SCORES // len(classes))
            has = (piece.y.numpy() > 0.5).T if self.outcome.is_multilabel else None
            truths = ((k, y == k if has is None else has[k]) for k in classes)
            return {k: Ranking.of(p[:, k], weight * true, weight * ~true) for k, true in truths}

        pieces = [Piece.joined(list(self.pieces()))] if self.resident else self.pieces()
        return self.ranks.merge(map(rank, pieces), added)

    def auc_with_error(self) -> tuple[float, float]:
        return self.rankings[1].auc_with_error(self.weight_unit)

    def calibration(self) -> np.ndarray:
        """Three rows: what was predicted, what was seen, and its weight. Streams are sampled."""
        share = 1.0 if self.resident else _MAX_SAMPLED_ROWS / self.count
        rng = np.random.default_rng(0)

        def points(piece: Piece) -> np.ndarray:
            if self.outcome.is_multilabel:
                each = torch.broadcast_tensors(piece.logits.sigmoid(), piece.y, piece.weight)
                found = torch.stack(each).flatten(1).numpy()
            elif self.has_classes:
                p, y, weight = self.by_class(piece)
                pair = (p[:, 1], y) if p.shape[1] == 2 else (p.max(1), p.argmax(1) == y)
                found = np.stack([*pair, weight])
            else:
                columns = self.outcome.predict(piece.logits), piece.y, piece.weight
                found = torch.cat(columns, 1).T.numpy()
            return found[:, rng.random(found.shape[1]) < share]

        return self.ranks.merge(map(points, self.pieces()), lambda a, b: np.hstack([a, b]))

    def without_features(self, null_logits: Tensor) -> "Predictions":
        """A constant; for counts, a constant rate."""
        z = null_logits.cpu()
        if self.outcome.family.outputs > 1:
            constant = self.with_logits(lambda piece: z.expand_as(piece.logits))
        else:
            constant = self.with_logits(lambda piece: with_own_columns(piece.offset + z[0], z[1:]))
        return replace(constant, outcome=replace(self.outcome, one_vs_rest=False))
