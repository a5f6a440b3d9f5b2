"""A file, or a folder of them, as one polars frame."""

import os
import warnings
from pathlib import Path
from typing import Any

import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables.files import Tables
from torch_logreg.tables.folders import read_path
from torch_logreg.tables.reading import Reading


def read(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    model: Any = None,
) -> pl.DataFrame:
    """The table that the terminal would read from a file or a folder. Notices are warnings.

    Value labels become enums in the order of their codes. Text stays as it was written, so a CSV's
    columns are all text: `fit` and `predict` decide their types. For new rows, give the fitted
    `model`, and a labelled column is read as the kind that it was in training.
    """
    trained = {} if model is None else model.design.columns
    reading = Reading(list(trained), sheet, encoding, header)
    data = read_path(Path(path).expanduser(), reading, labels=False, trained=trained)
    if not isinstance(data, Tables):
        raise InputError(f"{path} holds arrays, not a table.")
    if not (pieces := list(data.pieces())):
        raise InputError(f"{path} has no rows.")
    for notice in dict.fromkeys(notice for piece in pieces for notice in piece.notices):
        warnings.warn(notice, stacklevel=2)
    first = pieces[0].header()
    frames = [pl.DataFrame(piece.like(first, refuse_others=False).columns) for piece in pieces]
    for name in first.columns:
        kinds = [frame.schema[name] for frame in frames if name in frame.schema]
        if any(kind == pl.Enum for kind in kinds) and len(set(kinds)) > 1:
            frames = _with_one_enum(frames, name)
    return pl.concat(frames, how="diagonal_relaxed")


def _with_one_enum(frames: list[pl.DataFrame], name: str) -> list[pl.DataFrame]:
    """Files may declare different levels. The longest order comes first, as it does in a fit."""
    columns = [frame[name] for frame in frames if name in frame.schema]
    orders = [c.dtype.categories.to_list() for c in columns if isinstance(c.dtype, pl.Enum)]
    held = [c.cast(pl.String).drop_nulls().unique().sort().to_list() for c in columns]
    levels = (level for some in sorted(orders, key=len, reverse=True) + held for level in some)
    as_enum = pl.col(name).cast(pl.String).cast(pl.Enum(list(dict.fromkeys(levels))))
    return [frame.with_columns(as_enum) if name in frame.schema else frame for frame in frames]
