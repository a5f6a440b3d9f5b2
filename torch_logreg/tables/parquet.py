"""Parquet files."""

import io
import json
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables.table import Table, assemble, check_width

PIECE_CELLS = 2**22
_MIN_PIECE_ROWS = 1000
_PERIODS = {
    "Y-DEC": ("y", "%Y"),
    "Q-DEC": ("q", "%YQ%q"),
    "M": ("mo", "%Y-%m"),
    "D": ("d", "%F"),
    "h": ("h", "%F %R"),
}


def read_parquet(opener: Callable[[], IO[bytes]], source: str) -> Iterator[Table]:
    def scan() -> pl.LazyFrame:
        with opener() as file:
            on_disk = isinstance(file, io.BufferedReader) and not isinstance(file.name, int)
            return pl.scan_parquet(file.name if on_disk else file.read(), glob=False)

    about: dict[str, Any] = {"source": source, "forms": {}}
    try:
        frame = scan()
        schema, count = frame.collect_schema(), frame.select(pl.len()).collect().item()
        check_width(len(schema), source)
        frame = frame.cast(_enums(opener, schema))  # type: ignore[arg-type]
        size = max(PIECE_CELLS // max(len(schema), 1), _MIN_PIECE_ROWS)
        for start in range(0, max(count, 1), size):
            columns = [*map(_without_extension, frame.slice(start, size).collect())]
            lines = np.arange(start, min(start + size, count)) + 1
            yield assemble(schema.names(), columns, lines, **about)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{source} cannot be read as Parquet: {error}") from None


def _enums(opener: Callable[[], IO[bytes]], schema: pl.Schema) -> dict[str, pl.Enum]:
    """The order of a pandas or R category is in its dictionary, which polars does not keep."""
    if not (columns := [name for name, kind in schema.items() if kind == pl.Categorical]):
        return {}
    import pyarrow.parquet

    levels: dict[str, dict[str, None]] = {}
    with opener() as file:
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(columns=columns):
            is_from_a_frame = bool({b"pandas", b"r"} & set(batch.schema.metadata or ()))
            for name in columns:
                # Other writers' dictionaries are in the order in which levels were first seen.
                if is_from_a_frame or getattr(batch[name].type, "ordered", False):
                    found = batch[name].dictionary.to_pylist()
                    levels.setdefault(name, {}).update(dict.fromkeys(found))
    return {name: pl.Enum(list(found)) for name, found in levels.items()}


def _without_extension(column: pl.Series) -> pl.Series:
    """A pandas period is stored as a count of its unit since 1970. It is text, as in a frame."""
    kind = column.dtype
    if not isinstance(kind, pl.Extension):
        return column
    storage = column.ext.storage()
    if kind.ext_name() != "pandas.period":
        return storage
    if (unit := json.loads(kind.ext_metadata() or "{}").get("freq")) not in _PERIODS:
        return storage
    step, form = _PERIODS[unit]
    start = pl.datetime(1970, 1, 1).dt.offset_by(pl.format("{}" + step, pl.lit(storage)))
    return pl.select(start.dt.to_string(form)).to_series()
