"""Parquet files."""

import io
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables.table import Table, assemble, check_width

PIECE_CELLS = 2**22
_LEAST_PIECE_ROWS = 1000


def read_parquet(opener: Callable[[], IO[bytes]], source: str) -> Iterator[Table]:
    def scan() -> pl.LazyFrame:
        with opener() as file:
            on_disk = isinstance(file, io.BufferedReader) and not isinstance(file.name, int)
            return pl.scan_parquet(file.name if on_disk else file.read(), glob=False)

    about: dict[str, Any] = {"source": source, "forms": {}}
    try:
        frame = scan()
        header, count = frame.collect_schema().names(), frame.select(pl.len()).collect().item()
        check_width(len(header), source)
        size = max(PIECE_CELLS // max(len(header), 1), _LEAST_PIECE_ROWS)
        for start in range(0, max(count, 1), size):
            piece = frame.slice(start, size).collect()
            yield assemble(header, piece.get_columns(), np.arange(len(piece)) + start + 1, **about)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{source} cannot be read as Parquet: {error}") from None
