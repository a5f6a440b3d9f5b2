"""A fitted model that predicts from arrays and from raw tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError, warn
from torch_logreg.core.runtime import fitting
from torch_logreg.data.convert import as_column, as_matrix, require_aligned
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.outcome import Outcome
from torch_logreg.data.sources import Batches
from torch_logreg.fitting.null import null_logits
from torch_logreg.inputs.new_rows import array_terms, is_new_table, labelled_rows
from torch_logreg.inputs.tables import as_tables
from torch_logreg.kernels.backend import FOR_ONE_PRODUCT
from torch_logreg.results.intervals import Uncertainty
from torch_logreg.results.saving import save
from torch_logreg.selection.metrics import quality
from torch_logreg.selection.predictions import Predictions
from torch_logreg.tables.reading import Conventions
from torch_logreg.terms.design import Design

if TYPE_CHECKING:
    import polars as pl

    from torch_logreg.nn.module import GeneralizedLinearModel

_AVERAGED = "have a missing value or an unseen level, which counts at its training average"


@dataclass(frozen=True)
class Scored:
    X: Matrix  # the terms, for `Design.scoring_slopes`
    logits: Tensor  # NaN in a row that could not be scored
    notes: np.ndarray | None = None  # for a table: what was amiss in each row, or None
    table: Any = None  # the piece that they came from, unless that was an array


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
                for fate, rows in ("could not be scored", unscored), (_AVERAGED, ~unscored):
                    if len(notes := piece.notes[rows & (piece.notes != None)]):  # noqa: E711
                        count, first = self._noted.get(fate, (0, notes[0]))
                        self._noted[fate] = count + len(notes), first
            yield piece

    def messages(self) -> list[str]:
        return [
            f"{count:,} of {self._rows:,} rows {fate}. The first: {first}."
            for fate, (count, first) in self._noted.items()
        ]


@dataclass(eq=False, repr=False)
class Predictor:
    """Coefficients, and all that is needed to apply them to new rows.

    A table's columns are matched by name. A missing value or an unseen level counts at its
    column's training average, with a warning. Under `strict`, its row gets NaN or None instead.
    """

    slopes: Tensor  # (k, terms), float64, in the data's own units; see `coef`
    intercept: Tensor  # (k,)
    outcome: Outcome
    design: Design
    dtype: torch.dtype  # of the module
    term_means: Tensor
    strengths: tuple[Tensor, Tensor]  # of L1 and L2 on each slope, in the data's units
    threshold: float = 0.5
    class_weights: Tensor | None = None
    null_logits: Tensor | None = None  # the training rows' best prediction without features
    saved_uncertainty: Uncertainty = Uncertainty()  # noqa: RUF009 (it is frozen)

    @cached_property
    def coef(self) -> Tensor:
        """(k, d): the slopes, with zeros for any empty columns that the fit did without."""
        return self.design.widened(self.slopes)

    @property
    def classes(self) -> list[Any] | None:
        """In the order of the probabilities. With two, the positive one is last."""
        return self.outcome.classes

    @property
    def estimates(self) -> Tensor:
        """(k, 1 + terms) on the CPU: each intercept, and then its slopes."""
        return torch.cat([self.intercept[:, None], self.slopes], 1).cpu()

    @property
    def output_names(self) -> list[str]:
        """For each row of `coef`: its class, or the target's name."""
        names = [str(label) for label in self.classes or [self.design.target]]
        return names if len(self.slopes) > 1 else names[-1:]

    @property
    def mean_names(self) -> list[str]:
        """For each mean that is predicted."""
        return self.output_names

    def uncertainty(self, only_if_routine: bool = False) -> Uncertainty:
        """What intervals on predictions need."""
        return self.saved_uncertainty

    @property
    def family(self) -> str:
        return self.outcome.name

    @property
    def terms(self) -> list[str]:
        """The names of the columns of `coef`."""
        design = self.design
        if design.occupied is None:
            return design.term_names
        return [*map(design.column_name, range(design.width))]

    @cached_property
    def model(self) -> "GeneralizedLinearModel":
        """The `nn.Module`."""
        # The one import against the order of the packages: a module can fit, and a fit has one.
        from torch_logreg.nn.head import module_of

        return module_of(self)

    def logits(
        self, X: Any, offset: Any = None, exposure: Any = None, *, strict: bool = False
    ) -> Tensor:
        """(n, k), in float64."""
        pieces = _with_warnings(self.score_pieces(X, offset, exposure, strict=strict), strict)
        parts = [piece.logits for piece in pieces]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def predict_proba(self, X: Any, offset: Any = None, *, strict: bool = False) -> Tensor:
        """(n, K) probabilities, in the order of `classes`."""
        if not self.outcome.family.has_probabilities:
            raise InputError(f"A {self.family} model has no probabilities. Use predict.")
        return self.outcome.probabilities(self.logits(X, offset, strict=strict))

    def predict(
        self, X: Any, offset: Any = None, exposure: Any = None, *, strict: bool = False
    ) -> np.ndarray:
        """Each row's class label; its 0 or 1 for each of several labels; or else its mean."""
        predicted = self.outcome.predict(self.logits(X, offset, exposure, strict=strict)).cpu()
        if self.classes is None:
            return predicted[:, 0].numpy()
        unscored, decided = predicted[:, 0].isnan().numpy(), self.decide(predicted)
        labels = decided.long().numpy() if self.outcome.is_multilabel else self.named(decided)
        if unscored.any():
            labels = labels.astype(object)
            labels[unscored] = None
        return labels

    def predict_table(
        self,
        X: Any,
        keep: Sequence[str] = (),
        explain: bool = False,
        *,
        interval: float | None = None,
        strict: bool = False,
        decimal: str | None = None,
        date_order: str | None = None,
    ) -> "pl.DataFrame":
        """What `torch-logreg predict` writes, as a polars frame.

        `interval`, such as 0.95, adds confidence limits for the probability or the mean.
        """
        import polars as pl

        from torch_logreg.results.prediction_table import prediction_table

        pieces = self.score_pieces(X, conventions=Conventions(decimal, date_order), strict=strict)
        with fitting():
            tables = [
                prediction_table(self, p, keep, explain, interval)
                for p in _with_warnings(pieces, strict)
            ]
        return pl.concat(tables, how="vertical_relaxed")

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        strict: bool = False,
        decimal: str | None = None,
        date_order: str | None = None,
        **columns: Any,
    ) -> dict[str, Any]:
        """The metrics on these rows. `columns` takes `sample_weight` and the like."""
        conventions, device = Conventions(decimal, date_order), self.slopes.device
        with fitting():
            design = self._design_for(X)
            rows, counts = labelled_rows(
                design, self.outcome, X, y, device, conventions, strict=strict, **columns
            )
            predictions = Predictions.of(rows, self.slopes, self.intercept)
            null = null_logits(rows) if self.null_logits is None else self.null_logits
            found = quality(predictions, null, self.threshold, "the rows given", None)
        if counts["n_averaged"]:
            warn(f"{counts['n_averaged']:,} of {found['n_rows']:,} rows {_AVERAGED}.")
        return found | counts

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, or model.safetensors in a folder, for `load` to open."""
        save(self, path)

    def decide(self, probabilities: Tensor) -> Tensor:
        """Class indices; or of several labels, a mask of those that are present."""
        if self.outcome.is_multilabel:
            return probabilities > self.threshold
        if probabilities.shape[1] == 2:
            return (probabilities[:, 1] > self.threshold).long()
        return probabilities.argmax(1)

    def named(self, decided: Tensor) -> np.ndarray:
        """The labels of what `decide` gives. Several are joined by `|`."""
        classes = self.classes or []
        if self.outcome.is_multilabel:
            joined = ("|".join(map(str, compress(classes, row))) for row in decided.tolist())
            return np.array(list(joined), object)
        labels = np.array(classes)
        # NumPy would turn a mixture into text, and very large whole numbers into floats.
        if [*map(type, labels.tolist())] != [*map(type, classes)]:
            labels = np.array(classes, object)
        return labels[decided.numpy()]

    def score_pieces(
        self,
        X: Any,
        offset: Any = None,
        exposure: Any = None,
        conventions: Conventions = Conventions(),  # noqa: B008 (it is frozen)
        strict: bool = False,
    ) -> Iterator[Scored]:
        """All the rows in order: in one piece, or in as many as a file or a stream comes in."""
        found, source = False, "X"
        if "offset" in self.design.roles and offset is None and not isinstance(X, Batches):
            warn("This model was fitted with an offset. None is given, so it is taken as zero.")
        if is_new_table(X, self.design):
            from torch_logreg.tables.scoring import encode_new_rows

            require_aligned({"X": X, "offset": offset, "exposure": exposure})
            design, (tables, named) = self._design_for(X), as_tables(X, None, {})
            for table in tables.pieces():
                source = table.source
                if len(table):
                    found, own = True, named.get("exposure", design.roles.get("exposure"))
                    own = own if exposure is None else None
                    rows = encode_new_rows(table, design, conventions, strict, own)
                    terms, z = self._logits(
                        rows.X,
                        table.offset if offset is None else offset,
                        rows.exposure if exposure is None else exposure,
                    )
                    if rows.offset is not None:
                        z += torch.from_numpy(rows.offset).to(z)[:, None]
                    too_large = (~z.isfinite()).any(1).cpu().numpy() & rows.usable
                    rows.notes[too_large] = "a value is too large"
                    z[torch.from_numpy(~rows.usable | too_large)] = torch.nan
                    yield Scored(terms, z, rows.notes, table)
        else:
            start = 0
            for chunk in array_terms(self.design, X, offset=offset, exposure=exposure).chunks():
                terms, z = self._logits(chunk.X, *map(chunk.columns.get, ("offset", "exposure")))
                if not z.sum().isfinite() and len(broken := (~z.isfinite()).nonzero()):
                    row = start + int(broken[0, 0])
                    raise InputError(f"Row {row} of X holds a value that is not finite.")
                found, start = True, start + len(z)
                yield Scored(terms, z)
        if not found:
            raise InputError(f"{source} has no rows.")

    def _design_for(self, X: Any) -> Design:
        """A model of arrays learns its columns' averages when it first meets a table."""
        needs_averages = self.design.table_columns is None and is_new_table(X, self.design)
        return self.design.with_averages(self.term_means) if needs_averages else self.design

    def _logits(self, X: Any, offset: Any, exposure: Any) -> tuple[Matrix, Tensor]:
        where, outputs = self.slopes.device, len(self.slopes)
        with fitting():
            terms = as_matrix(X, where, FOR_ONE_PRODUCT if where.type == "cpu" else "torch")
            z = terms.precise_product(self.design.scoring_slopes(self.slopes)).add_(self.intercept)
            if offset is not None:
                z += as_column(offset, "offset", len(z), where, outputs)
            if exposure is not None:
                z += as_column(exposure, "exposure", len(z), where).log()
            return terms, z

    def __repr__(self) -> str:
        return f"Predictor(family={self.family!r}, coef={self._shape})"

    @property
    def _shape(self) -> tuple[int, int]:
        is_whole = self.design.occupied is None
        return len(self.slopes), self.slopes.shape[1] if is_whole else self.design.width


def _with_warnings(pieces: Iterable[Scored], strict: bool) -> Iterator[Scored]:
    counter = NoteCounter()
    yield from counter.watch(pieces)
    for message in () if strict else counter.messages():
        warn(message)
