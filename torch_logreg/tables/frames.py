"""pandas, polars and Arrow frames as tables, with their types and their declared orders."""

from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import as_tensor, require_aligned
from torch_logreg.data.labels import declared, is_missing
from torch_logreg.tables import names
from torch_logreg.tables.table import Table, assemble, check_width, unnamed

# A column, and the Python type of its cells where that is one that labels can be given back in.
Typed = tuple[pl.Series, type | None]

_LABEL_TYPES = {"string": str, "boolean": bool, "integer": int, "floating": float}


def from_frame(frame: Any) -> Table:
    if isinstance(frame, Table):
        return frame
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    check_width(frame.shape[1], "The frame")
    if is_arrow := hasattr(frame, "column_names"):
        if frame.schema.pandas_metadata and find_spec("pandas"):  # which knows its own types best
            return from_frame(frame.to_pandas())
    header = frame.column_names if is_arrow else frame.columns
    columns = frame.columns if is_arrow else frame
    columns = (cells for _, cells in frame.items()) if hasattr(frame, "iloc") else columns
    typed = [_typed(cells) for cells in columns]
    titles = [names.tidy(str(name)) or unnamed(at) for at, name in enumerate(header)]
    types = {title: kind for title, (_, kind) in zip(titles, typed) if kind}
    cells = [column for column, _ in typed]
    return assemble(titles, cells, np.arange(len(frame)), source="The frame", label_types=types)


def with_columns(frame: Any, given: Mapping[str, Any]) -> tuple[Table, dict[str, str]]:
    """Values given beside a frame become columns of it, so that the same rules apply to them.

    `given` maps a role, or "y", to a column's name or to values. Gives each one's column.
    """
    require_aligned({"X": frame, **given})
    table = from_frame(frame)
    table = replace(table, columns=dict(table.columns), label_types=dict(table.label_types))
    named = {}
    for role, values in given.items():
        if role == "offset" and not isinstance(values, str):
            table.offset = _offset(values, len(table))
        elif isinstance(values, str | int | np.integer):
            named[role] = str(values)
        else:
            named[role] = _add_column(table, values, role)
    return table, named


def _add_column(table: Table, values: Any, role: str) -> str:
    column, kind = _typed(values) if hasattr(values, "null_count") else _beside(values, role)
    if len(column) != len(table):
        raise InputError(f"X has {len(table):,} rows but {role} has {len(column):,}.")
    given = values.columns[0] if hasattr(values, "columns") else getattr(values, "name", None)
    name = names.tidy(str(given)) if given is not None else ""
    # A column that was taken from the frame is not a feature as well.
    if name in table.columns:
        own = table.columns[name]
        name = name if own.equals(column) or (role == "y" and _is_recoded(own, column)) else ""
    elif (
        role == "y"
        and len(table)
        and len(table.columns) > 1
        and not (isinstance(given, str) and name)
    ):
        name = next((n for n, own in table.columns.items() if own.equals(column)), "")
    elif not isinstance(given, str):
        name = ""
    if not name:
        name = role
        while name in table.columns:
            name += "_"
    table.columns[name] = column
    table.label_types.pop(name, None)
    if kind:
        table.label_types[name] = kind
    return name


def _is_recoded(own: pl.Series, given: pl.Series) -> bool:
    """Whether a target is its namesake under other labels, or on another scale."""
    if pl.Object in (own.dtype, given.dtype):
        return False
    pairs = pl.DataFrame({"own": own, "given": given}).fill_nan(None).drop_nulls().unique()
    counts = pairs["own"].n_unique(), pairs["given"].n_unique()
    if len(pairs) <= len(own) / 2:
        return counts == (len(pairs), len(pairs))
    # Any two columns of distinct values correspond one to one, so these must also keep the order.
    ordered = pairs.sort("own")["given"]
    keeps_order = ordered.is_sorted() or ordered.is_sorted(descending=True)
    return keeps_order and counts[1] > max(0.9 * counts[0], 5)


def _beside(values: Any, role: str) -> Typed:
    if hasattr(values, "columns") and values.shape[1] == 1:
        return _typed(values.iloc[:, 0] if hasattr(values, "iloc") else values.to_series())
    if hasattr(values, "factorize"):
        import pandas as pd

        return _typed(pd.Series(values))
    array = np.asanyarray(_on_the_cpu(values, role) if isinstance(values, Tensor) else values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise InputError(f"{role} needs one value for each row, but has shape {array.shape}.")
    if array.dtype == object or np.ma.is_masked(array):
        cells = (None if is_missing(cell) else cell for cell in array.tolist())
        return _typed(pl.Series(list(cells), strict=False))
    return _typed(pl.Series(np.asarray(array)))


def _on_the_cpu(values: Tensor, role: str) -> Tensor:
    values = as_tensor(values, role).cpu()
    return values.float() if values.dtype == torch.bfloat16 else values


def _offset(values: Any, n_rows: int) -> np.ndarray:
    offset: np.ndarray = np.ma.filled(np.ma.asarray(values, float), np.nan)
    if offset.shape[:1] != (n_rows,):
        raise InputError(f"X has {n_rows:,} rows but offset has shape {offset.shape}.")
    return offset


def _typed(column: Any) -> Typed:
    if (found := declared(column)) is not None:
        levels, types = [*map(str, found.labels)], {*map(type, found.labels)}
        cells = pl.Series([*levels, None], dtype=pl.Enum(list(dict.fromkeys(levels))))
        kind = types.pop() if len(types) == 1 and types <= {*_LABEL_TYPES.values()} else None
        return cells.gather(found.index), kind
    if not isinstance(column, pl.Series):
        return _from_pandas(column) if hasattr(column, "factorize") else _typed(pl.Series(column))
    return column, str if column.dtype in (pl.String, pl.Categorical) else None


def _from_pandas(column: Any) -> Typed:
    """Through NumPy, which is several times quicker for each column than polars' conversion."""
    import pandas as pd

    column = column.infer_objects() if column.dtype == object else column
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype) or getattr(dtype, "storage", None) == "pyarrow":
        return _typed(pl.Series(column.array.__arrow_array__()))
    if dtype.kind in "iuf":
        if dtype.kind == "f" or column.hasnans:
            return pl.Series(column.to_numpy(float, na_value=np.nan)), None
        return pl.Series(column.to_numpy(np.uint64 if dtype.kind == "u" else np.int64)), None
    if dtype.kind in "Mm":
        return pl.Series(column.to_numpy(f"{dtype.kind}8[us]")), None
    if dtype.kind == "b" and not column.hasnans:
        return pl.Series(column.to_numpy(bool)), None

    try:
        codes, values = column.factorize()
    except TypeError:  # lists, say. They are refused only if the column is used.
        return pl.Series([None] * len(column), dtype=pl.List(pl.Null)), None
    cells = pl.Series([*map(str, values), None], dtype=pl.String).gather(codes)
    return cells, _LABEL_TYPES.get(pd.api.types.infer_dtype(values))
