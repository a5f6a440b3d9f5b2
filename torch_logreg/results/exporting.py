"""A model as a file that scores rows without this package."""

from collections.abc import Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from torch_logreg.core.errors import InputError, listed, warn
from torch_logreg.export.description import describe
from torch_logreg.export.sql import sql_of
from torch_logreg.results.atomic import atomic_file

if TYPE_CHECKING:
    from torch_logreg.results.predictor import Predictor

_FORMATS = "sql", "onnx"


def export(
    model: "Predictor",
    path: str | PathLike[str] | None,
    to: str | None,
    table: str | None,
    keep: Sequence[str],
) -> str | bytes:
    file = None if path is None else Path(path).expanduser()
    to = format_of(file, to)
    if to == "onnx" and (table is not None or keep):
        raise InputError("A table's name and columns to keep are for SQL, not for ONNX.")
    if to == "onnx" and find_spec("onnx") is None:
        raise InputError("Exporting to ONNX needs the onnx extra: pip install onnx")
    if table == "":
        raise InputError("The table's name is empty.")
    design = model.design
    if design.table_columns is None:
        design = design.with_averages(model.term_means)
    description = describe(design, model.outcome, model.slopes, model.intercept, model.threshold)
    if "offset" in design.roles:
        warn("This model's offset was given as values, not as a column, so it is exported as zero.")

    exported: str | bytes
    if to == "sql":
        if dates := [name for name, c in design.columns.items() if getattr(c, "is_date", False)]:
            warn(
                f"The SQL reads {listed(dates)} from dates, ISO 8601 text, or the training file's "
                "order with slashes and a four-digit year. Other text gives NULL."
            )
        exported = sql_of(description, table or "data", [keep] if isinstance(keep, str) else keep)
    else:
        from torch_logreg.export.onnx import onnx_of

        exported = onnx_of(description)
    if file is not None:
        with atomic_file(file) as stream:
            stream.write(exported.encode() if isinstance(exported, str) else exported)
    return exported


def format_of(file: Path | None, to: str | None) -> str:
    """The one asked for, or else as the file's name ends. Without a file it is SQL."""
    ending = file.suffix.lower()[1:] if file else ""
    if to is None and file and ending not in _FORMATS:
        raise InputError(f"{file} ends in neither .sql nor .onnx. Rename it, or give the format.")
    if to is None:
        return ending or "sql"
    if to not in _FORMATS:
        raise InputError(f"Unknown format {to!r}. Choose from {', '.join(_FORMATS)}.")
    if ending in _FORMATS and ending != to:
        raise InputError(f"{file} ends in .{ending}, but the format asked for is {to}.")
    return to
