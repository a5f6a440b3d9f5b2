"""Rows that a model was not fitted on, encoded as its own were."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from operator import add
from os import PathLike
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.labels import IndexedLabels
from torch_logreg.data.matrix import Matrix
from torch_logreg.data.outcome import Outcome, TargetSettings
from torch_logreg.data.sources import Batches, Chunk, Source, joined_source, kept_source, source_of
from torch_logreg.data.survey import dataset_of
from torch_logreg.families.registry import ONE_VS_REST
from torch_logreg.inputs.label_matrix import LabelMatrix, in_order_of
from torch_logreg.inputs.tables import as_tables, is_table
from torch_logreg.tables.files import Arrays
from torch_logreg.tables.reading import Conventions
from torch_logreg.terms.columns import ROLES, NumberColumn
from torch_logreg.terms.design import Design
from torch_logreg.terms.number import Linear, Missing


def array_terms(design: Design, X: Any, y: Any = None, **columns: Any) -> Source:
    if isinstance(X, str | PathLike | dict):
        raise InputError(
            f"X is a {type(X).__name__}. Give a frame; tl.read(path) makes one of a file."
        )
    if not all(isinstance(term, Linear | Missing) for term in design.table_terms):
        raise InputError(
            "This model has categories, text or a formula's terms, so it takes a table, not an "
            "array."
        )
    if isinstance(X, Arrays):
        if X.open_width:  # features that training never saw have no coefficient
            X.X.resize(X.X.shape[0], design.width)
        X, y = X.X, X.y

    def terms(X: Matrix) -> Any:
        if (width := X.shape[1]) != design.width:
            raise InputError(f"X has {width:,} columns; the model takes {design.width:,}.")
        if design.flagged:
            values = X.in_float64().dense().cpu().numpy()
            return design.encode(dict(zip(design.columns, values.T)), len(X))
        return X if design.occupied is None else X.select(design.occupied.to(X.device))

    source = source_of(X, y, columns).with_matrix(terms)
    polynomial = design.polynomial
    return source if polynomial is None else source.expanded(polynomial, polynomial.out_features)


def is_new_table(X: Any, design: Design) -> bool:
    """Batches of frames are read by position for a model whose columns have no names."""
    return is_table(X) and not (isinstance(X, Batches) and design.names is None)


def nothing_amiss() -> dict[str, Any]:
    """How many rows were skipped, how many partly averaged, and which columns have shifted."""
    return {"n_skipped": 0, "n_averaged": 0, "shifted": {}}


def labelled_rows(
    design: Design,
    outcome: Outcome,
    X: Any,
    y: Any,
    device: torch.device,
    conventions: Conventions,
    ranks: Ranks = ALONE,
    strict: bool = False,
    kept: list[np.ndarray] | None = None,
    **columns: Any,
) -> tuple[Dataset, dict[str, Any]]:
    """Rows to score a model on; and what was amiss with a table's, as `nothing_amiss` lists it.

    For each piece of a table, `kept` is given a mask of the rows that are in the dataset.
    """
    amiss = nothing_amiss()
    if is_a_table := any(ranks.gather(is_new_table(X, design))):
        if y is None and outcome.is_multilabel:
            y = outcome.classes
        matrix = LabelMatrix.beside(X, y, outcome.classes)
        labels, y = (None, matrix.positions) if matrix else (outcome.labels, y)
        how = conventions, ranks, strict, columns
        source = _from_table(design, labels, X, y, *how, amiss, kept)
        source = matrix.restored(source) if matrix else source
    else:
        source = array_terms(design, X, in_order_of(outcome.classes, y), **columns)
    target = TargetSettings(outcome.family, as_shares=outcome.as_shares)
    if outcome.classes is not None:
        is_of_one_class = outcome.family.outputs == 1 and not outcome.family.reads_indices
        positive = outcome.classes[-1] if is_of_one_class else None
        family = ONE_VS_REST if outcome.one_vs_rest else outcome.family
        target = TargetSettings(family, classes=outcome.labels, positive=positive)
    dataset = dataset_of(source, ranks, target, device=device)
    for role, what in ("trials", "trials"), ("exposure", "an exposure"), ("offset", "an offset"):
        if role in design.roles and role not in dataset.given:
            raise InputError(
                f"This model was fitted with {what}, so rows to score it on need {role} too."
            )
    if is_a_table:
        dataset = replace(dataset, scoring_slopes=design.scoring_slopes)
    return dataset, amiss


def _from_table(
    design: Design,
    labels: list[Any] | None,
    X: Any,
    y: Any,
    conventions: Conventions,
    ranks: Ranks,
    strict: bool,
    columns: dict[str, Any],
    amiss: dict[str, Any],
    kept: list[np.ndarray] | None,
) -> Source:
    from torch_logreg.tables.columns import ColumnReader
    from torch_logreg.tables.scoring import encode_new_rows, holds_shares, read_labels
    from torch_logreg.tables.shifts import report_shifts
    from torch_logreg.tables.usable import read_role

    tables, named = as_tables(X, y, columns, ranks)
    own, failure, sample = Counter[str](), "The table has no rows.", None

    def chunks() -> Iterator[Chunk]:
        nonlocal failure, sample
        for table in tables.pieces():
            if not len(table):
                failure = failure if own else f"{table.source} has no rows."
                continue
            roles = dict(design.roles)
            if "weights" in roles and table.index.match(roles["weights"]) is None:
                del roles["weights"]  # new rows need not come with weights
            if "offset" in named:
                raise InputError("Give new rows' offset as values. A model's own is read by name.")
            roles, target = roles | named, table.find(named.get("y", design.target))
            rows = encode_new_rows(table, design, conventions, strict, earlier=sample)
            reader, sample = ColumnReader(table, conventions), rows.sample
            if is_numeric := labels is None or holds_shares(reader, target, labels):
                y = reader.numbers(target, NumberColumn(target)).values
                usable = rows.usable & ~np.isnan(y)
            else:
                y = read_labels(reader, target, labels or [])
                usable = rows.usable & (y >= 0)
            found = {
                name: read_role(reader, role, table.find(roles[role]))
                for name, role in ROLES.items()
                if role in roles
            }
            for name, values in found.items():
                usable &= values > 0 if name == "exposure" else ~np.isnan(values)
            if kept is not None:
                counts = (found[name] > 0 for name in ("sample_weight", "trials") if name in found)
                kept.append(np.logical_and.reduce([usable, *counts]))
            if not own:
                cause = f"{target} or a count is missing" if rows.usable[0] else rows.notes[0]
                failure = f"{table.source} has no row that can be scored. In the first, {cause}."
            own["n_used"] += int(usable.sum())
            own["n_skipped"] += int((~usable).sum())
            own["n_averaged"] += int((usable & rows.averaged).sum())
            if offsets := [own.T for own in (table.offset, rows.offset) if own is not None]:
                found["offset"] = np.transpose(sum(offsets))
            yield Chunk(
                rows.X if usable.all() else rows.X[usable],
                y[usable] if is_numeric else IndexedLabels(y[usable], labels or []),
                {name: values[usable] for name, values in found.items()},
            )

    if tables.streamed:
        source = kept_source(chunks(), True, ranks)
    else:
        source = joined_source(ranks.working(chunks()))
    total = sum(ranks.gather(own), Counter[str]())
    if not total.pop("n_used", 0):
        raise InputError(failure)
    amiss.update(total, shifted=report_shifts(design, ranks.merge(filter(None, [sample]), add)))
    return source
