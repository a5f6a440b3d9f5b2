"""Rows that a model was not fitted on, encoded as its own were."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from torch_logreg.api.inputs import as_table, checked_offset, is_frame, is_new_table, with_columns
from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.data.convert import as_stored
from torch_logreg.model.dataset import Dataset, Outcome
from torch_logreg.model.labels import IndexedLabels
from torch_logreg.model.sources import Chunk, Source, joined_source, kept_source, source_of
from torch_logreg.model.survey import dataset_of
from torch_logreg.tables.features import Features
from torch_logreg.tables.files import Arrays
from torch_logreg.tables.schema import ROLES, Conventions, NumberColumn


def array_terms(features: Features, X: Any, y: Any = None, **columns: Any) -> Source:
    if not features.takes_arrays:
        raise InputError("This model has category columns, so it takes a table, not an array.")
    if isinstance(X, Arrays):
        if X.open_width:  # features that training never saw have no coefficient
            X.X.resize(X.X.shape[0], features.width)
        X, y = X.X, X.y
    source = source_of(X, y, columns)

    def checked(chunk: Chunk) -> Chunk:
        if len(X := as_stored(chunk.X)) and (width := X.shape[1]) != features.width:
            raise InputError(f"X has {width:,} columns; the model takes {features.width:,}.")
        return chunk

    terms = replace(source, chunks=lambda: map(checked, source.chunks()))
    return terms if features.polynomial is None else terms.expanded(features.polynomial)


def labelled_rows(
    features: Features,
    outcome: Outcome,
    X: Any,
    y: Any,
    device: torch.device,
    conventions: Conventions,
    ranks: Ranks = ALONE,
    **columns: Any,
) -> tuple[Dataset, int]:
    """Rows to score a model on, and how many of a table's could not be used."""
    skipped = 0
    if any(ranks.gather(is_new_table(X, features))):
        source, skipped = _from_table(features, outcome, X, y, conventions, ranks, columns)
    else:
        source = array_terms(features, X, y, **columns)
    encoding: dict[str, Any] = {"family": outcome.family}
    if outcome.classes is not None:
        positive = outcome.classes[-1] if outcome.name == "binomial" else None
        encoding = {"family": outcome.name, "classes": outcome.labels, "positive": positive}
    dataset = dataset_of(source, ranks, device=device, **encoding)
    for role in "trials", "exposure":
        if role in features.roles and role not in dataset.given:
            raise InputError(
                f"This model was fitted with {role}, so rows to score it on need {role} too."
            )
    return dataset, skipped


def _from_table(
    features: Features,
    outcome: Outcome,
    X: Any,
    y: Any,
    conventions: Conventions,
    ranks: Ranks,
    columns: dict[str, Any],
) -> tuple[Source, int]:
    from torch_logreg.tables import names
    from torch_logreg.tables.columns import ColumnReader
    from torch_logreg.tables.scoring import encode_new_rows, read_labels
    from torch_logreg.tables.usable import read_role

    X = as_table(X) if is_frame(X) else X
    offset = checked_offset(X, columns.get("offset"))
    given = {role: columns[name] for name, role in ROLES.items() if columns.get(name) is not None}
    tables, named = with_columns(X, given | {"y": features.target if y is None else y})
    counts, failure = np.zeros(2, int), "The table has no rows."  # rows used, and skipped

    def chunks() -> Iterator[Chunk]:
        nonlocal failure
        for table in tables.pieces():
            if not len(table):
                failure = failure if counts.any() else f"{table.source} has no rows."
                continue
            roles = dict(features.roles)
            if names.match(roles.get("weights", ""), list(table.columns)) is None:
                roles.pop("weights", None)  # new rows need not come with weights
            roles, target = roles | named, table.find(named["y"])
            rows = encode_new_rows(table, features, conventions)
            reader = ColumnReader(table, conventions)
            if outcome.labels is None:
                y = reader.numbers(target, NumberColumn(target)).values
                usable = rows.usable & ~np.isnan(y)
            else:
                y = read_labels(reader, target, outcome.labels)
                usable = rows.usable & (y >= 0)
            found = {
                name: read_role(reader, role, table.find(roles[role]))
                for name, role in ROLES.items()
                if role in roles
            }
            for values in found.values():
                usable &= ~np.isnan(values)
            if not counts.any():
                cause = rows.notes[0] or f"{target} is missing"
                failure = f"{table.source} has no row that can be scored. In the first, {cause}."
            counts[:] += usable.sum(), (~usable).sum()
            found |= {} if offset is None else {"offset": offset}
            yield Chunk(
                rows.X if usable.all() else rows.X[usable],
                y[usable] if outcome.labels is None else IndexedLabels(y[usable], outcome.labels),
                {name: values[usable] for name, values in found.items()},
            )

    if tables.streamed:
        source = kept_source(chunks(), True, ranks)
    else:
        source = joined_source(ranks.working(chunks()))
    used, skipped = np.sum(ranks.gather(counts), 0)
    if not used:
        raise InputError(failure)
    return source, int(skipped)
