"""From the arguments that describe the data, as arrays or as a table, to a dataset."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.outcome import Outcome, TargetSettings
from torch_logreg.data.rows import Rows
from torch_logreg.data.scaling import find_non_finite
from torch_logreg.data.sources import Source, source_of
from torch_logreg.data.sparse import SparseMatrix
from torch_logreg.data.subsets import Selection, subset
from torch_logreg.data.survey import dataset_of
from torch_logreg.data.weights import as_sampled
from torch_logreg.families.bernoulli import Bernoulli
from torch_logreg.families.registry import reads_labels, resolve_family
from torch_logreg.inputs.label_matrix import LabelMatrix, column_names, in_order_of
from torch_logreg.inputs.notices import notices_on
from torch_logreg.inputs.references import without_separating_references
from torch_logreg.inputs.settings import DataSettings
from torch_logreg.inputs.tables import as_tables, is_table
from torch_logreg.penalties.base import PenaltyKind
from torch_logreg.tables.reading import Conventions
from torch_logreg.terms.design import Design
from torch_logreg.terms.formula import target_of
from torch_logreg.terms.number import Powers
from torch_logreg.terms.polynomial import Pieces, Polynomial, refuse_too_many_terms

if TYPE_CHECKING:
    from torch_logreg.tables.training import TrainingTable

# Up to this width, empty columns cost too little to be worth taking out.
_NARROW = 2**16


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    design: Design
    n_rows: int
    left_out: dict[str, int]
    notices: Sequence[str] = ()
    conventions: Conventions = field(default_factory=Conventions)
    # All rows encoded anew, with whatever the encoding learns taken from the rows given.
    relearn: Callable[[Selection], Dataset] | None = None
    came_as_pandas: bool = False
    # Kept only where the dataset cannot tell a row's input columns, or its position in the table.
    table: "TrainingTable | None" = None
    roles: dict[str, str] = field(default_factory=dict)  # the columns that had one, by role

    def split(self, fitted: Selection, held_out: Selection) -> tuple[Dataset, Dataset]:
        dataset = self.dataset if self.relearn is None else self.relearn(fitted)
        return subset(dataset, fitted), subset(dataset, held_out)


def read_inputs(
    X: Any, y: Any, data: DataSettings, ranks: Ranks = ALONE, penalty: PenaltyKind = "built-in"
) -> Inputs:
    if isinstance(X, str) and "~" in X[1:]:
        raise InputError("The data comes first, and the formula second: fit(frame, formula).")
    if isinstance(X, str | PathLike):
        raise InputError("X is a path. Read the file into a frame, or use the train command.")
    if isinstance(X, Iterator | torch.utils.data.DataLoader):
        raise InputError(f"X is a {type(X).__name__}. To stream batches, give tl.Batches(loader).")
    if data.formula is not None and (target := target_of(data.formula)) is not None:
        if y is not None and not (isinstance(y, str) and y == target):
            raise InputError(f"The formula's target is {target}, so leave the other target out.")
        y = target
    matrix, y = LabelMatrix.beside(X, y, data.classes), in_order_of(data.classes, y)
    if data.classes is None:
        data = replace(data, classes=matrix.names if matrix else column_names(y))
    if any(ranks.gather(is_table(X, y))):
        inputs = _from_table(X, y, data, ranks, penalty == "none", matrix)
    else:
        data.refuse_table_options()
        columns = data.row_columns
        if named := [name for name, v in (columns | {"y": y}).items() if isinstance(v, str)]:
            raise InputError(f"{named[0]} names a column, and X is an array without any.")
        inputs = _from_arrays(source_of(X, y, columns, data.device), data, ranks, penalty)
    notices = [
        *inputs.notices,
        *notices_on(inputs.dataset, data, bool(inputs.design.table_columns)),
    ]
    return replace(inputs, came_as_pandas=hasattr(X, "iloc"), notices=notices)


def _as_a_proportion(dataset: Dataset, data: DataSettings) -> Dataset:
    """A table's column of shares is a measurement, unless some option speaks of classes."""
    family = dataset.outcome.family
    of_classes = data.classes, data.class_weight, data.label_smoothing or None, data.positive
    if not dataset.outcome.came_as_matrix or family.name != Bernoulli.name:
        return dataset
    if any(option is not None for option in of_classes):
        return dataset
    return replace(dataset, outcome=Outcome(Bernoulli(True).with_link(str(family.link_name))))


def _dataset(source: Source, data: DataSettings, ranks: Ranks, target: TargetSettings) -> Dataset:
    layout: dict[str, Any] = {"device": data.device, "backend": data.backend or "auto"}
    dataset = dataset_of(source, ranks, target, feature_names=data.feature_names, **layout)
    outcome = dataset.outcome
    if data.label_smoothing and not (outcome.classes and outcome.family.takes_shares):
        raise InputError(
            f"label_smoothing needs class labels, and cannot serve this {outcome.name} fit."
        )
    if dataset.weights.total and (dataset.weights.has_fractions or data.has_sampling_weights):
        mean = dataset.weights.total / dataset.rows.count
        scale = mean if data.has_sampling_weights else 1.0
        rows = dataset.rows.map(partial(as_sampled, scale))
        dataset = replace(dataset, rows=rows, has_sampling_weights=True, weight_unit=mean / scale)
    has_intercept = data.fit_intercept and not outcome.family.absorbs_intercept
    return replace(dataset, has_intercept=has_intercept, label_smoothing=data.label_smoothing)


def _from_arrays(source: Source, data: DataSettings, ranks: Ranks, penalty: PenaltyKind) -> Inputs:
    degree = data.degree
    raw = _dataset(
        source, data if degree == 1 else replace(data, backend="torch"), ranks, data.target
    )
    rows, width = raw.rows, raw.rows.like.shape[1]
    if raw.names is not None and len({*raw.names, "(Intercept)"}) <= width:
        raise InputError("feature_names must be distinct.")
    n_rows = rows.count + raw.n_left_out
    left_out = {"zero weight": raw.n_left_out} if raw.n_left_out else {}
    roles = {role: role for role in ("trials", "exposure", "offset") if role in raw.given}
    design = Design(width, raw.names, roles=roles)
    # A penalty of the user's own may know the columns by their positions.
    if degree == 1 and penalty != "custom" and (occupied := _occupied_columns(rows)) is not None:
        design = replace(design, occupied=occupied.cpu())
        compact = rows.map_matrix(lambda X: X.select(occupied))
        dataset = replace(raw, rows=compact, names=design.column_names)
        notice = f"Left at 0, being empty: {width - len(occupied):,} of {width:,} columns."
        return Inputs(dataset, design, n_rows, left_out, [notice])
    if degree == 1:
        return Inputs(raw, design, n_rows, left_out)

    if rows.like.sparse:
        raise InputError("Polynomial terms are centred, which would fill a sparse X.")
    held = 1 if source.streamed else rows.count // ranks.size
    refuse_too_many_terms(width, degree, held, rows.like.device)

    def learn(chosen: Dataset) -> Polynomial:
        def pieces() -> Pieces:
            for chunk in chosen.rows.own_chunks():
                yield chunk.X.dense(), chunk.weights[:, 0]

        return Polynomial.learn(pieces, degree, ranks)

    polynomial = learn(raw)
    if len(bad := (~(polynomial.centre + polynomial.scale).isfinite()).nonzero()):
        raise find_non_finite(rows, int(bad[0])).explained(raw.names, raw.source_rows)
    design = replace(design, powers=Powers.of(polynomial, design.column_names))

    def expand(polynomial: Polynomial) -> Dataset:
        terms = source.expanded(polynomial, polynomial.out_features)
        return _dataset(terms, replace(data, feature_names=design.term_names), ranks, data.target)

    def relearn(chosen: Selection) -> Dataset:
        return expand(learn(subset(raw, chosen)))

    return Inputs(expand(polynomial), design, n_rows, left_out, relearn=relearn)


def _occupied_columns(rows: Rows) -> torch.Tensor | None:
    """Those with a stored value, where they are the lesser part of a wide matrix."""
    X, width = rows.like, rows.like.shape[1]
    if not (rows.resident and isinstance(X, SparseMatrix) and max(_NARROW, X.stored / 8) < width):
        return None
    occupied = X.columns.unique().long()
    return occupied if 0 < len(occupied) <= width / 2 else None


def _from_table(
    X: Any,
    y: Any,
    data: DataSettings,
    ranks: Ranks,
    is_unpenalised: bool,
    matrix: LabelMatrix | None,
) -> Inputs:
    # Here, so that fitting arrays does not load polars.
    from torch_logreg.tables.kinds import Choices
    from torch_logreg.tables.training import read_training_table

    if data.feature_names is not None:
        raise InputError("A frame has its own column names; feature_names is for arrays.")
    if matrix:
        dropped = [data.drop] if isinstance(data.drop, str) else data.drop or ()
        y, data = matrix.positions, replace(data, drop=[*dropped, *matrix.taken])
    tables, roles = as_tables(X, y, data.row_columns, ranks)
    if "y" not in roles:
        raise InputError("y is missing: give the target column's name, or its values.")
    conventions = Conventions(data.decimal, data.date_order)
    family = resolve_family(data.family, roles)
    classify = reads_labels(family, "trials" in roles) and not matrix
    choices = Choices(
        roles.pop("y"),
        {role: name for role, name in roles.items() if role != "offset"},
        classify,
        **data.column_choices,
        offset=roles.get("offset"),
        weights_count_rows=not data.has_sampling_weights,
        formula_text=data.formula and data.formula + " - 1" * (not data.fit_intercept),
        degree=data.degree,
        needs_references=getattr(family, "absorbs_intercept", False),
        needs_an_order=getattr(family, "is_ordered", False) and data.classes is None,
        conventions=conventions,
    )
    table = read_training_table(tables, choices, ranks)
    if formula := table.choices.formula:
        data = replace(data, fit_intercept=formula.has_intercept)
    chosen = table.choices.reference
    target = replace(data.target, baseline=chosen.get(table.choices.target), in_a_table=True)

    def encode(design: Design) -> Dataset:
        named = replace(data, feature_names=design.term_names)
        source = matrix.restored(table.encode(design)) if matrix else table.encode(design)
        dataset = replace(_dataset(source, named, ranks, target), came_sparse=bool(design.texts))
        dataset = dataset if matrix else _as_a_proportion(dataset, data)
        if not dataset.rows.resident:
            return dataset
        positions = torch.from_numpy(next(iter(table.pieces)).rows)
        return replace(dataset, source_rows=positions, n_left_out=table.n_rows - table.n_used)

    dataset = encode(design := table.learn())
    # Without a penalty, the choice of reference changes nothing but how the result reads.
    if is_unpenalised and (moved := without_separating_references(dataset, design, chosen)):
        table = table.with_references(moved)
        dataset = encode(design := table.learn())
    if "offset" in dataset.given and table.has_offset_beside:
        design = replace(design, roles=design.roles | {"offset": "offset"})

    def relearn(rows: Selection) -> Dataset:
        return encode(table.learn(rows.portions, design))

    about = table.n_rows, table.left_out, table.notices, conventions
    inputs = Inputs(dataset, design, *about, relearn if table.learns_from_rows else None)
    is_needed = table.streamed or not design.is_additive
    return replace(inputs, table=table if is_needed else None, roles=table.choices.roles)
