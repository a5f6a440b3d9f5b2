"""What the folds predicted for each row, and the rows whose labels that contradicts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from torch_logreg.results.predictor import Predictor
from torch_logreg.selection.predictions import Piece, Predictions


@dataclass(frozen=True)
class HeldOutRows:
    """A row that several folds held out has the mean of their figures."""

    rows: Tensor  # positions in X as it was given
    means: Tensor  # probabilities, where there are classes
    targets: Tensor
    losses: Tensor

    @staticmethod
    def of(predictions: Predictions, positions: Sequence[Tensor]) -> "HeldOutRows":
        piece, outcome = Piece.joined(list(predictions.pieces())), predictions.outcome
        rows, index = torch.cat([*positions]).unique(return_inverse=True)

        def mean(values: Tensor) -> Tensor:
            sums = values.new_zeros(len(rows), values.shape[1]).index_add_(
                0, index, values * piece.weight
            )
            return sums / torch.bincount(index, piece.weight[:, 0])[:, None]

        z, y = piece.logits, piece.y
        means = (
            outcome.probabilities_given(z, y) if predictions.has_classes else outcome.family.mean(z)
        )
        # Only trials are shared out unevenly, and a label must not be rounded.
        last = torch.empty_like(rows).scatter_(0, index, torch.arange(len(index)))
        targets = mean(y) if outcome.classes is None else y[last]
        return HeldOutRows(rows, mean(means), targets, mean(predictions.losses(piece))[:, 0])

    def predicted(self, n_rows: int) -> Tensor:
        whole = self.means.new_full((n_rows, self.means.shape[1]), torch.nan)
        return whole.index_copy_(0, self.rows, self.means)

    def worst(self, count: int, model: Predictor) -> dict[str, np.ndarray]:
        worst = self.losses.argsort(descending=True, stable=True)[:count]
        y, means = self.targets[worst], self.means[worst]
        if model.classes is None:
            label, prediction = y[:, 0].numpy(), means[:, -1].numpy()
        else:
            given = (y > 0.5) if model.outcome.is_multilabel else model.outcome.likeliest(y)
            label, prediction = model.named(given), model.named(model.decide(means))
        rows, losses = self.rows[worst].numpy(), self.losses[worst].numpy()
        return {"row": rows, "label": label, "prediction": prediction, "loss": losses}
