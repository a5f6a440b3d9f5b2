"""Writing frames as CSV."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, BinaryIO

from torch_logreg.core.errors import InputError
from torch_logreg.results.text import printable

if TYPE_CHECKING:
    import polars as pl

_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER = r"^\s*[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?\s*$"
_ROWS_PER_WRITE = 50_000


def write_csv(tables: "Iterable[pl.DataFrame]", file: BinaryIO) -> None:
    """Text stays text: a spreadsheet runs no formula in it, and a terminal obeys no escape code."""
    import polars as pl

    from torch_logreg.tables.columns import as_text, holds_single_values

    def inert(cells: pl.Series) -> pl.Series:
        if not holds_single_values(cells):
            raise InputError(f"Column {cells.name!r} holds lists or objects, which a CSV cannot.")
        text = as_text(cells)
        if file.isatty():
            text = pl.Series([cell and printable(cell) for cell in text], dtype=pl.String)
        runs = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return ("'" + text).zip_with(runs, text).replace("", None).alias(cells.name)

    for number, table in enumerate(tables):
        plain = pl.Boolean, pl.Date, pl.Datetime, pl.Time
        text = [n for n, kind in table.schema.items() if not (kind.is_numeric() or kind in plain)]
        table = table.with_columns(inert(table[name]) for name in text)
        if not number:
            header = inert(pl.Series(table.columns)).to_frame().transpose()
            file.write(header.write_csv(include_header=False).encode())
        for rows in table.iter_slices(_ROWS_PER_WRITE):
            file.write(rows.write_csv(include_header=False).encode())
    file.flush()
