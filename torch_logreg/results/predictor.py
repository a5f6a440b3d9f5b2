"""A fitted model that predicts from arrays and from raw tables."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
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
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.labels import as_numbers
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.outcome import Outcome
from torch_logreg.data.sources import Batches
from torch_logreg.families.conditional import Conditional
from torch_logreg.fitting.null import null_logits
from torch_logreg.inputs.new_rows import array_terms, is_new_table, labelled_rows
from torch_logreg.inputs.tables import as_tables
from torch_logreg.kernels.backend import FOR_ONE_PRODUCT
from torch_logreg.results.evaluation import evaluation
from torch_logreg.results.intervals import Uncertainty
from torch_logreg.results.saving import save
from torch_logreg.results.scored import AVERAGED, Scored, with_warnings, within_strata
from torch_logreg.selection.predictions import Predictions
from torch_logreg.selection.thresholds import Costs, check_threshold, require_decisions
from torch_logreg.tables.reading import Conventions
from torch_logreg.terms.design import Design

if TYPE_CHECKING:
    import polars as pl

    from torch_logreg.nn.module import GeneralizedLinearModel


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
        if self.outcome.family.is_ordered:
            return [self.design.target]
        return names if len(self.slopes) > 1 else names[-1:]

    @property
    def mean_names(self) -> list[str]:
        """For each mean that is predicted."""
        is_by_class = self.outcome.family.reads_indices
        return [*map(str, self.classes or ())] if is_by_class else self.output_names

    @property
    def own(self) -> Tensor:
        """The family's own parameters, if it has any."""
        return self.outcome.family.own_values(self.intercept)

    @property
    def cutpoints(self) -> Tensor | None:
        """Of an ordinal model."""
        return self.own if self.outcome.family.is_ordered else None

    @property
    def theta(self) -> float | None:
        """Of a negative binomial model."""
        return getattr(self.outcome.family, "theta", None)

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
        pieces = self._each_row(X, offset, exposure, Conventions(), strict, None)
        return _joined([piece.logits for piece in with_warnings(pieces, strict)])

    def predict_proba(
        self, X: Any, offset: Any = None, *, strict: bool = False, strata: Any = None
    ) -> Tensor:
        """(n, K) probabilities, in the order of `classes`."""
        if not self.outcome.family.has_probabilities:
            raise InputError(f"A {self.family} model has no probabilities. Use predict.")
        pieces = with_warnings(self.score_pieces(X, offset, strict=strict, strata=strata), strict)
        of = self.outcome.probabilities
        return _joined(
            [of(p.logits) if p.probabilities is None else p.probabilities for p in pieces]
        )

    def predict(
        self,
        X: Any,
        offset: Any = None,
        exposure: Any = None,
        *,
        strict: bool = False,
        strata: Any = None,
        threshold: float | None = None,
    ) -> np.ndarray:
        """Each row's class label; its 0 or 1 for each of several labels; or else its mean."""
        pieces = self.score_pieces(X, offset, exposure, strict=strict, strata=strata)
        model = self.at_threshold(threshold)
        each = [model.predicted(piece) for piece in with_warnings(pieces, strict)]
        predicted, decided = (_joined(list(parts)) for parts in zip(*each))
        if self.classes is None:
            return predicted[:, 0].numpy()
        labels = decided.long().numpy() if self.outcome.is_multilabel else self.named(decided)
        if (unscored := predicted[:, 0].isnan().numpy()).any():
            labels = labels.astype(object)
            labels[unscored] = None
        return labels

    def predicted(self, piece: Scored) -> tuple[Tensor, Tensor]:
        """On the CPU: the probabilities or the means; and what `decide` makes of the former."""
        if piece.probabilities is not None and piece.decided is not None:
            return piece.probabilities, piece.decided
        predicted = self.outcome.predict(piece.logits).cpu()
        return predicted, predicted if self.classes is None else self.decide(predicted)

    def predict_table(
        self,
        X: Any,
        keep: Sequence[str] = (),
        explain: bool = False,
        *,
        interval: float | None = None,
        threshold: float | None = None,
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
        model = self.at_threshold(threshold)
        with fitting():
            tables = [
                prediction_table(model, p, keep, explain, interval)
                for p in with_warnings(pieces, strict)
            ]
        return pl.concat(tables, how="vertical_relaxed")

    def evaluate(
        self,
        X: Any,
        y: Any = None,
        *,
        threshold: float | str | None = None,
        cost_fp: float | None = None,
        cost_fn: float | None = None,
        strict: bool = False,
        decimal: str | None = None,
        date_order: str | None = None,
        **columns: Any,
    ) -> dict[str, Any]:
        """The metrics on these rows. `columns` takes `sample_weight` and the like.

        `threshold` is a number, or "f1" or "youden" to tune it on these rows. By default it is the
        model's own or, given what a false positive and a false negative cost, the Bayes threshold.
        """
        costs = Costs.given(cost_fp, cost_fn)
        if threshold is None and costs is not None:
            threshold = costs.threshold
            if self.class_weights is not None:
                warn("Class weights skew the probabilities, so this threshold is not the cheapest.")
        if threshold is not None:
            check_threshold(threshold)
            require_decisions(self.outcome, isinstance(threshold, str) or costs is not None)
        with fitting():
            conventions = Conventions(decimal, date_order)
            predictions, rows, amiss = self.on_labelled_rows(X, y, conventions, strict, columns)
            null = null_logits(rows) if self.null_logits is None else self.null_logits
            threshold = self.threshold if threshold is None else threshold
            found = evaluation(predictions, null, threshold, costs)
        if amiss["n_averaged"]:
            warn(f"{amiss['n_averaged']:,} of {found['n_rows']:,} rows {AVERAGED}.")
        return found | amiss

    def on_labelled_rows(
        self,
        X: Any,
        y: Any,
        conventions: Conventions,
        strict: bool,
        columns: dict[str, Any],
        kept: list[np.ndarray] | None = None,
    ) -> tuple[Predictions, Dataset, dict[str, Any]]:
        """The predictions, and then what `labelled_rows` gives."""
        about = self._design_for(X), self.outcome, X, y, self.slopes.device, conventions
        rows, amiss = labelled_rows(*about, strict=strict, kept=kept, **columns)
        predictions = Predictions.of(rows, self.slopes, self.intercept, self.own)
        if rows.weights.total and (rows.weights.has_fractions or self._has_sampling_weights):
            predictions = replace(predictions, weight_unit=None)
        return predictions, rows, amiss

    @property
    def _has_sampling_weights(self) -> bool:
        covariance = self.uncertainty(only_if_routine=True).covariance
        return covariance is not None and covariance.kind == "sampling"

    def at_threshold(self, threshold: float | None) -> "Predictor":
        """A copy that decides at another threshold; for None, the model itself."""
        if threshold is None:
            return self
        check_threshold(threshold, can_tune=False)
        require_decisions(self.outcome, is_chosen=False)
        return self.but(threshold=float(threshold))

    def but(self, **fields: Any) -> "Predictor":
        """A copy with other fields, for scoring rows."""
        changed = copy(self)
        vars(changed).pop("model", None)  # the module holds the threshold too
        vars(changed).update(fields)
        return changed

    def save(self, path: str | PathLike[str]) -> None:
        """Write one safetensors file, or model.safetensors in a folder, for `load` to open."""
        save(self, path)

    def export(
        self,
        path: str | PathLike[str] | None = None,
        *,
        to: str | None = None,
        table: str | None = None,
        keep: Sequence[str] = (),
        threshold: float | None = None,
    ) -> str | bytes:
        """The model as SQL text or an ONNX graph's bytes, which are also written to any `path`.

        `to` is "sql" or "onnx"; by default as `path` ends, or SQL. The SQL reads `table`, by
        default `data`, and carries the columns in `keep` through.
        """
        from torch_logreg.results.exporting import export

        return export(self.at_threshold(threshold), path, to, table, keep)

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
        strata: Any = None,
    ) -> Iterator[Scored]:
        """All the rows in order: in one piece, or in as many as a file or a stream comes in."""
        if not isinstance(family := self.outcome.family, Conditional):
            if strata is not None:
                raise InputError(f"Strata are for the conditional family, not {self.family}.")
            return self._each_row(X, offset, exposure, conventions, strict, None)
        if (strata := self.design.roles.get("strata") if strata is None else strata) is None:
            raise InputError("This model compares the rows of a stratum, so it needs strata.")
        return within_strata(
            family, [*self._each_row(X, offset, None, conventions, strict, strata)]
        )

    def _each_row(
        self,
        X: Any,
        offset: Any,
        exposure: Any,
        conventions: Conventions,
        strict: bool,
        strata: Any,
    ) -> Iterator[Scored]:
        found, source = False, "X"
        if "offset" in self.design.roles and offset is None and not isinstance(X, Batches):
            warn("This model was fitted with an offset. None is given, so it is taken as zero.")
        if is_new_table(X, self.design):
            from torch_logreg.tables.scoring import encode_new_rows, read_strata
            from torch_logreg.tables.shifts import report_shifts

            require_aligned({"X": X, "offset": offset, "exposure": exposure})
            design, (tables, named) = self._design_for(X), as_tables(X, None, {"strata": strata})
            sample = None
            for table in tables.pieces():
                source = table.source
                if len(table):
                    found, own = True, named.get("exposure", design.roles.get("exposure"))
                    own = own if exposure is None else None
                    rows = encode_new_rows(table, design, conventions, strict, own, sample)
                    sample, sets = rows.sample, None
                    if strata is not None:
                        about = design.target, self.outcome, conventions
                        sets = torch.from_numpy(read_strata(table, rows, named["strata"], *about))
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
                    yield Scored(terms, z, rows.notes, table, sets)
            report_shifts(design, sample)
        else:
            start = 0
            if isinstance(strata, str):
                raise InputError(f"This model's strata are the column {strata}. Give their values.")
            beside = {"offset": offset, "exposure": exposure, "strata": strata}
            for chunk in array_terms(self.design, X, **beside).chunks():
                terms, z = self._logits(chunk.X, *map(chunk.columns.get, ("offset", "exposure")))
                if not z.sum().isfinite() and len(broken := (~z.isfinite()).nonzero()):
                    row = start + int(broken[0, 0])
                    raise InputError(f"Row {row} of X holds a value that is not finite.")
                found, start = True, start + len(z)
                sets = None
                if strata is not None:
                    sets = as_column(
                        as_numbers(chunk.columns["strata"]), "strata", len(z), torch.device("cpu")
                    )
                    sets = torch.nn.functional.pad(sets, (1, 0), value=torch.nan)
                yield Scored(terms, z, strata=sets)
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


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
