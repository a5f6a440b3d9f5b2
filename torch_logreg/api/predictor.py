"""A fitted model that predicts from arrays and from raw tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.analysis.metrics import quality
from torch_logreg.analysis.predictions import Predictions
from torch_logreg.api.inputs import is_new_table, with_columns
from torch_logreg.api.new_rows import array_terms, labelled_rows
from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import fitting
from torch_logreg.data.convert import as_column, as_matrix
from torch_logreg.data.matrix import Matrix
from torch_logreg.model.dataset import Outcome
from torch_logreg.model.module import GeneralizedLinearModel
from torch_logreg.tables.features import Features
from torch_logreg.tables.schema import Conventions

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Scored:
    X: Matrix  # the terms
    logits: Tensor  # NaN in a row that could not be scored
    notes: np.ndarray  # why not, or None
    table: Any = None  # the piece that they came from, unless that was an array


@dataclass(eq=False, repr=False)
class Predictor:
    """Coefficients, and all that is needed to apply them to new rows.

    A table's columns are matched by name. A row with a gap or an unseen level gets NaN or None.
    """

    coef: Tensor  # (k, d), float64, in the data's own units
    intercept: Tensor  # (k,)
    outcome: Outcome
    features: Features
    dtype: torch.dtype  # of the module
    term_means: Tensor
    strengths: tuple[Tensor, Tensor]  # of L1 and L2 on each coefficient, in the data's units
    threshold: float = 0.5
    class_weights: Tensor | None = None

    @property
    def classes(self) -> list[Any] | None:
        """In the order of the probabilities. With two, the positive one is last."""
        return self.outcome.classes

    @property
    def family(self) -> str:
        return self.outcome.name

    @property
    def terms(self) -> list[str]:
        """The names of the columns of `coef`."""
        return self.features.terms

    @cached_property
    def model(self) -> GeneralizedLinearModel:
        """The `nn.Module`."""
        from torch_logreg.api.head import module_of

        return module_of(self)

    def logits(self, X: Any, offset: Any = None, exposure: Any = None) -> Tensor:
        """(n, k), in float64."""
        return torch.cat([piece.logits for piece in self.score_pieces(X, offset, exposure)])

    def predict_proba(self, X: Any, offset: Any = None) -> Tensor:
        """(n, K) probabilities, in the order of `classes`."""
        if self.family in ("poisson", "gaussian"):
            raise InputError(f"A {self.family} model has no probabilities. Use predict.")
        predicted = self.outcome.predict(self.logits(X, offset))
        return torch.cat([1 - predicted, predicted], 1) if self.classes is None else predicted

    def predict(self, X: Any, offset: Any = None, exposure: Any = None) -> np.ndarray:
        """Each row's class label or, where there are no classes, its mean."""
        predicted = self.outcome.predict(self.logits(X, offset, exposure)).cpu()
        if self.classes is None:
            return predicted[:, 0].numpy()
        unscored = predicted[:, 0].isnan().numpy()
        plain = len(set(map(type, self.classes))) == 1 and not unscored.any()
        labels = np.array(self.classes, None if plain else object)[self.decide(predicted).numpy()]
        if not plain:
            labels[unscored] = None
        return labels

    def predict_table(
        self, X: Any, keep: Sequence[str] = (), explain: bool = False, **conventions: str | None
    ) -> "pl.DataFrame":
        """What `torch-logreg predict` writes, as a polars frame."""
        import polars as pl

        from torch_logreg.api.prediction_table import prediction_table

        pieces = self.score_pieces(X, conventions=Conventions(**conventions))
        tables = (prediction_table(self, piece, keep, explain) for piece in pieces)
        return pl.concat(tables, how="vertical_relaxed")

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        decimal: str | None = None,
        date_order: str | None = None,
        **columns: Any,
    ) -> dict[str, Any]:
        """The metrics on these rows. `columns` takes `sample_weight` and the like."""
        conventions, device = Conventions(decimal, date_order), self.coef.device
        with fitting():
            rows, skipped = labelled_rows(
                self.features, self.outcome, X, y, device, conventions, **columns
            )
            predictions = Predictions.of(rows, self.coef, self.intercept)
            return quality(predictions, self.threshold, "the rows given", None) | {
                "n_skipped": skipped
            }

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, or model.safetensors in a folder, for `load` to open."""
        from torch_logreg.api.saved import save

        save(self, path)

    def decide(self, probabilities: Tensor) -> Tensor:
        """Class indices."""
        if probabilities.shape[1] == 2:
            return (probabilities[:, 1] > self.threshold).long()
        return probabilities.argmax(1)

    def score_pieces(
        self,
        X: Any,
        offset: Any = None,
        exposure: Any = None,
        conventions: Conventions | None = None,
    ) -> Iterator[Scored]:
        """All the rows in order: in one piece, or in as many as a file or a stream comes in."""
        found, source = False, "X"
        if is_new_table(X, self.features):
            from torch_logreg.tables.scoring import encode_new_rows

            for table in with_columns(X, {})[0].pieces():
                source = table.source
                if len(table):
                    found, told = True, conventions or Conventions()
                    rows = encode_new_rows(table, self.features, told, exposure is None)
                    own = rows.exposure if exposure is None else exposure
                    terms, z = self._logits(rows.X, offset, own)
                    rows.notes[(~z.isfinite()).any(1).cpu().numpy()] = "a value is too large"
                    z[torch.from_numpy(~rows.usable)] = torch.nan
                    yield Scored(terms, z, rows.notes, table)
        else:
            start = 0
            for chunk in array_terms(self.features, X, offset=offset, exposure=exposure).chunks():
                terms, z = self._logits(chunk.X, *map(chunk.columns.get, ("offset", "exposure")))
                if len(broken := (~z.isfinite()).nonzero()):
                    row = start + int(broken[0, 0])
                    raise InputError(f"Row {row} of X holds a value that is not finite.")
                found, start = True, start + len(z)
                yield Scored(terms, z, np.full(len(z), None))
        if not found:
            raise InputError(f"{source} has no rows.")

    def _logits(self, X: Any, offset: Any, exposure: Any) -> tuple[Matrix, Tensor]:
        where, outputs = self.coef.device, len(self.coef)
        with fitting():
            terms = as_matrix(X, where, "torch")
            size = terms.block_rows(outputs)
            blocks = (terms.take(slice(at, at + size)) for at in range(0, len(terms), size))
            z = torch.cat([b.in_float64().product(self.coef) for b in blocks]) + self.intercept
            if offset is not None:
                z += as_column(offset, "offset", len(z), where, outputs)
            if exposure is not None:
                z += as_column(exposure, "exposure", len(z), where).log()
            return terms, z

    def __repr__(self) -> str:
        return f"Predictor(family={self.family!r}, coef={(*self.coef.shape,)})"
