"""pandas, polars and Arrow frames as tables, with their types and their declared orders."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.data.convert import require_aligned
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
    if hasattr(frame, "column_names"):
        frame = _from_arrow(frame)
    columns = frame if isinstance(frame, pl.DataFrame) else (cells for _, cells in frame.items())
    typed = [_typed(cells) for cells in columns]
    titles = [names.tidy(str(name)) or unnamed(at) for at, name in enumerate(frame.columns)]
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
        if role == "offset":
            table.offset = _offset(values, len(table))
        elif isinstance(values, str | int | np.integer):
            named[role] = str(values)
        else:
            named[role] = _add_column(table, values, role)
    return table, named


def declared_levels(arrow: Any) -> dict[str, list[str]]:
    """An Arrow batch's dictionaries, where their order was declared and is not that first seen."""
    is_from_a_frame = {b"pandas", b"r"} & set(arrow.schema.metadata or ())
    return {
        field.name: [str(level) for level in arrow[field.name].dictionary.to_pylist()]
        for field in arrow.schema
        if hasattr(field.type, "ordered") and (field.type.ordered or is_from_a_frame)
    }


def _from_arrow(arrow: Any) -> pl.DataFrame:
    frame = pl.DataFrame(arrow)
    batches = arrow.unify_dictionaries().to_batches() if hasattr(arrow, "to_batches") else [arrow]
    levels = declared_levels(batches[0]) if batches else {}
    return frame.cast(
        {k: pl.Enum(v) for k, v in levels.items() if frame[k].dtype == pl.Categorical}
    )


def _add_column(table: Table, values: Any, role: str) -> str:
    column, kind = _typed(values) if hasattr(values, "null_count") else _beside(values, role)
    if len(column) != len(table):
        raise InputError(f"X has {len(table):,} rows but {role} has {len(column):,}.")
    # A column that was taken from the frame, and perhaps relabelled, is not a feature as well.
    given = values.columns[0] if hasattr(values, "columns") else getattr(values, "name", None)
    name = names.tidy(str(given)) if given is not None else ""
    own = table.columns.get(name)
    is_new = own is None and isinstance(given, str) and name
    if not (is_new or (own is not None and _is_the_same(own, column, role))):
        name = role
        while name in table.columns:
            name += "_"
    table.columns[name] = column
    table.label_types.pop(name, None)
    if kind:
        table.label_types[name] = kind
    return name


def _is_the_same(own: pl.Series, given: pl.Series, role: str) -> bool:
    if pl.Object in (own.dtype, given.dtype):
        return False
    if own.equals(given) or role != "y":
        return own.equals(given)
    # Labels that correspond one to one. Any two columns of all-distinct values would, too.
    pairs = pl.DataFrame({"own": own, "given": given}).drop_nulls().unique()
    return pairs["own"].n_unique() == pairs["given"].n_unique() == len(pairs) <= len(own) / 2


def _beside(values: Any, role: str) -> Typed:
    if hasattr(values, "columns") and values.shape[1] == 1:
        return _typed(values.iloc[:, 0] if hasattr(values, "iloc") else values.to_series())
    if hasattr(values, "factorize"):
        import pandas as pd

        return _from_pandas(pd.Series(values))
    array = np.asanyarray(values.detach().cpu() if hasattr(values, "detach") else values)
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim != 1:
        raise InputError(f"{role} needs one value for each row, but has shape {array.shape}.")
    if array.dtype == object or np.ma.is_masked(array):
        cells = (None if str(cell) in ("nan", "<NA>", "NaT") else cell for cell in array.tolist())
        return _typed(pl.Series(list(cells), strict=False))
    return _typed(pl.Series(np.asarray(array)))


def _offset(values: Any, n_rows: int) -> np.ndarray:
    if isinstance(values, str):
        raise InputError("An offset is an array beside a frame. For a column, use exposure.")
    offset: np.ndarray = np.ma.filled(np.ma.asarray(values, float), np.nan)
    if offset.shape[:1] != (n_rows,):
        raise InputError(f"X has {n_rows:,} rows but offset has shape {offset.shape}.")
    return offset


def _typed(column: Any) -> Typed:
    if not isinstance(column, pl.Series):
        return _from_pandas(column) if hasattr(column, "factorize") else _typed(pl.Series(column))
    return column, str if column.dtype in (pl.String, pl.Categorical, pl.Enum) else None


def _from_pandas(column: Any) -> Typed:
    """Through NumPy, which is several times quicker for each column than polars' conversion."""
    import pandas as pd

    column = column.infer_objects() if column.dtype == object else column
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _typed(pl.Series(column.array.__arrow_array__()))
    if isinstance(dtype, pd.PeriodDtype):
        return _from_pandas(column.dt.start_time)
    if dtype.kind in "iuf":
        if dtype.kind == "f" or column.hasnans:
            return pl.Series(column.to_numpy(float, na_value=np.nan)), None
        return pl.Series(column.to_numpy(np.uint64 if dtype.kind == "u" else np.int64)), None
    if dtype.kind in "Mm":
        return pl.Series(column.to_numpy(f"{dtype.kind}8[us]")), None
    if dtype.kind == "b" and not column.hasnans:
        return pl.Series(column.to_numpy(bool)), None

    if is_declared := isinstance(dtype, pd.CategoricalDtype):
        codes, values = column.cat.codes.to_numpy(), dtype.categories
    else:
        try:
            codes, values = column.factorize()
        except TypeError:  # lists, say. They are refused only if the column is used.
            return pl.Series([None] * len(column), dtype=pl.List(pl.Null)), None
    levels = [*map(str, values)]
    kind = pl.Enum(list(dict.fromkeys(levels))) if is_declared else pl.String
    cells = pl.Series([*levels, None], dtype=kind).gather(codes.astype(np.int64))
    return cells, _LABEL_TYPES.get(pd.api.types.infer_dtype(values))
