"""From the arguments that describe the data, as arrays or as a table, to a dataset."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from inspect import signature
from os import PathLike
from typing import Any

import numpy as np
import torch

from torch_logreg.analysis.folds import Selection, subset
from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.data.polynomial import Pieces, Polynomial, refuse_too_many_terms
from torch_logreg.data.scaling import find_non_finite
from torch_logreg.model.dataset import Dataset, prepare
from torch_logreg.model.sources import ROW_COLUMNS, Batches, Source, source_of
from torch_logreg.model.survey import dataset_of
from torch_logreg.tables.features import Features
from torch_logreg.tables.files import Tables
from torch_logreg.tables.schema import ROLES, Conventions

_TABLE_OPTIONS = (
    "features",
    "drop",
    "categorical",
    "reference",
    "missing",
    "decimal",
    "date_order",
)
_KNOWN = {*signature(prepare).parameters, *_TABLE_OPTIONS, *ROW_COLUMNS} - {"columns"}


@dataclass(frozen=True)
class Inputs:
    dataset: Dataset
    features: Features
    n_rows: int
    left_out: dict[str, int]
    notices: Sequence[str] = ()
    conventions: Conventions = field(default_factory=Conventions)
    # All rows encoded anew, with whatever the encoding learns taken from the rows given.
    relearn: Callable[[Selection], Dataset] | None = None

    def split(self, fitted: Selection, held_out: Selection) -> tuple[Dataset, Dataset]:
        dataset = self.dataset if self.relearn is None else self.relearn(fitted)
        return subset(dataset, fitted), subset(dataset, held_out)


def is_frame(X: Any) -> bool:
    """A pandas or polars frame, or a piece of a file."""
    return any(kind.__name__ in ("DataFrame", "LazyFrame", "Table") for kind in type(X).__mro__)


def is_table(X: Any, y: Any = None) -> bool:
    """Also a file, or batches of frames, which are told from arrays by a target that is a name."""
    return is_frame(X) or isinstance(X, Tables) or (isinstance(X, Batches) and isinstance(y, str))


def is_new_table(X: Any, features: Features) -> bool:
    """For rows to predict, which come with no target's name to go by."""
    may_be_frames = isinstance(X, Batches) and features.names is not None
    return is_table(X) or (may_be_frames and is_frame(next(iter(X.source), None)))


def as_table(X: Any) -> Any:
    from torch_logreg.tables.table import Table, from_frame

    if not is_frame(X):
        raise InputError(
            f"With a column's name as y, batches must be frames, not {type(X).__name__}."
        )
    return X if isinstance(X, Table) else from_frame(X)


def with_columns(X: Any, given: dict[str, Any]) -> tuple[Tables, dict[str, str]]:
    """Values given beside a frame become columns of it, so that the same rules apply to them."""
    from torch_logreg.tables.table import with_column

    if is_frame(X):
        table = as_table(X)
        named = {role: with_column(table, values, role) for role, values in given.items()}
        return Tables(lambda: iter([replace(table, columns=dict(table.columns))])), named
    if unnamed := [role for role, name in given.items() if not isinstance(name, str)]:
        raise InputError(f"With a table that is read in pieces, {unnamed[0]} must name a column.")
    if isinstance(X, Tables):
        return X, given

    def pieces() -> Iterator[Any]:
        start = 0
        for table in map(as_table, X.source):
            yield replace(table, lines=table.lines + start)
            start += len(table)

    return Tables(pieces, streamed=True), given


def read_inputs(
    X: Any,
    y: Any,
    auto_backend: str = "auto",
    /,
    *,
    degree: int = 1,
    ranks: Ranks = ALONE,
    **data: Any,
) -> Inputs:
    if not hasattr(degree, "__index__") or not 1 <= degree <= 50:
        raise InputError(f"degree must be a whole number from 1 to 50, not {degree!r}.")
    if unknown := [name for name in data if name not in _KNOWN]:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    if isinstance(X, str | PathLike):
        raise InputError("X is a path. Read the file into a frame, or use the train command.")
    if isinstance(X, Iterator | torch.utils.data.DataLoader):
        raise InputError(f"X is a {type(X).__name__}. To stream batches, give tl.Batches(loader).")
    if data.get("backend", "auto") == "auto":
        data["backend"] = auto_backend
    columns = {name: v for name in ROW_COLUMNS if (v := data.pop(name, None)) is not None}
    if is_table(X, y):
        return _from_table(X, y, int(degree), ranks, columns, data)
    for option in _TABLE_OPTIONS:
        if data.pop(option, None) not in (None, "drop", (), [], {}):
            raise InputError(f"The option {option} is for tables, and X is an array.")
    if named := [name for name, values in (columns | {"y": y}).items() if isinstance(values, str)]:
        raise InputError(f"{named[0]} names a column, and X is an array without any.")
    return _from_arrays(source_of(X, y, columns, data.get("device")), int(degree), ranks, data)


def _from_arrays(source: Source, degree: int, ranks: Ranks, data: dict[str, Any]) -> Inputs:
    raw = dataset_of(source, ranks, **data | ({"backend": "torch"} if degree > 1 else {}))
    rows, width = raw.rows, raw.rows.like.shape[1]
    if raw.names is not None and len({*raw.names, "(Intercept)"}) <= width:
        raise InputError("feature_names must be distinct.")
    n_rows = rows.count + raw.n_weightless
    left_out = {"zero weight": raw.n_weightless} if raw.n_weightless else {}
    roles = {role: role for role in ("trials", "exposure") if role in raw.given}
    if degree == 1:
        return Inputs(raw, Features(width, raw.names, roles=roles), n_rows, left_out)

    if rows.like.sparse:
        raise InputError("Polynomial terms are centred, which would fill a sparse X.")
    held = 1 if source.streamed else rows.count // ranks.size
    refuse_too_many_terms(width, degree, held, rows.like.device)

    def learn(chosen: Dataset) -> Polynomial:
        def pieces() -> Pieces:
            for chunk in chosen.rows.own_chunks():
                weight = torch.ones_like(chunk.y).double() if chunk.weight is None else chunk.weight
                yield chunk.X.dense(), weight[:, 0]

        return Polynomial.learn(pieces, degree, ranks)

    polynomial = learn(raw)
    if len(bad := (~(polynomial.centre + polynomial.scale).isfinite()).nonzero()):
        raise find_non_finite(rows, int(bad[0])).explained(raw.names, raw.source_rows)
    features = Features(width, raw.names, polynomial, roles=roles)

    def expand(polynomial: Polynomial) -> Dataset:
        terms = source.expanded(polynomial)
        return dataset_of(terms, ranks, **data | {"feature_names": features.terms})

    def relearn(chosen: Selection) -> Dataset:
        return expand(learn(subset(raw, chosen)))

    return Inputs(expand(polynomial), features, n_rows, left_out, relearn=relearn)


def _from_table(
    X: Any, y: Any, degree: int, ranks: Ranks, columns: dict[str, Any], data: dict[str, Any]
) -> Inputs:
    from torch_logreg.tables.kinds import Choices
    from torch_logreg.tables.training import read_training_table

    if y is None:
        raise InputError("y is missing: give the target column's name, or its values.")
    if data.pop("feature_names", None) is not None:
        raise InputError("A frame has its own column names; feature_names is for arrays.")
    X = as_table(X) if is_frame(X) else X
    offset = checked_offset(X, columns.pop("offset", None))
    tables, roles = with_columns(X, {ROLES[name]: v for name, v in columns.items()} | {"y": y})
    family = data.get("family", "auto")
    conventions = Conventions(*(data.pop(f.name, None) for f in fields(Conventions)))
    choices = Choices(
        roles.pop("y"),
        roles,
        classify=family in ("auto", "binomial", "multinomial", "ovr") and "trials" not in roles,
        degree=degree,
        conventions=conventions,
        **{name: v for name in _TABLE_OPTIONS if (v := data.pop(name, None)) is not None},
    )
    table = read_training_table(tables, choices, ranks)

    def encode(features: Features) -> Dataset:
        return dataset_of(
            table.encode(features, offset), ranks, feature_names=features.terms, **data
        )

    features = table.learn()
    relearn = (lambda chosen: encode(table.learn(chosen))) if table.learns_from_rows else None
    about = table.n_rows, table.left_out, table.notices, conventions
    return Inputs(encode(features), features, *about, relearn)


def checked_offset(X: Any, offset: Any) -> np.ndarray | None:
    """An offset that is given beside a table. A frame has been through `as_table` already."""
    if offset is None:
        return None
    if not is_frame(X) or isinstance(offset, str):
        raise InputError("An offset is an array beside a whole frame. For a column, use exposure.")
    offset = np.asarray(offset)
    if len(offset) != len(X):
        raise InputError(f"X has {len(X):,} rows but offset has {len(offset):,}.")
    return offset
