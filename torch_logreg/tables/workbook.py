"""Excel workbooks."""

import fastexcel
import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables import names
from torch_logreg.tables.table import HEADER_SEARCH_ROWS, Table, assemble, best_header


def read_workbook(data: bytes, source: str, wanted: set[str], sheet: str | None) -> Table:
    """From the named sheet, or else the first whose header has most of the `wanted` names."""
    try:
        return _read(fastexcel.read_excel(data), source, wanted, sheet)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source} cannot be read as a workbook: {cause}") from None


def _read(book: fastexcel.ExcelReader, source: str, wanted: set[str], sheet: str | None) -> Table:
    sheets = book.sheet_names
    if sheet is not None:
        by_number = sheet.isdecimal() and sheet not in sheets and 0 < int(sheet) <= len(sheets)
        missing = f"{source} has no sheet"
        sheets = [sheets[int(sheet) - 1] if by_number else names.find(sheet, sheets, missing)]

    found = {}
    for name in sheets:
        top = book.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=HEADER_SEARCH_ROWS, dtypes="string"
        )
        if rows := top.to_polars().fill_null("").rows():
            score, at = best_header(rows, wanted)
            found[name] = score, at, rows[at], top.total_height
    if not found:
        raise InputError(f"{source} is empty.")
    name = max(found, key=lambda name: found[name][0])
    score, at, header, height = found[name]
    rivals = [other for other in found if other != name and score[0] and found[other][0] == score]
    notices = (
        [f"Read sheet {name!r}; {rivals[0]!r} has the same columns. Choose with --sheet."]
        if rivals
        else []
    )

    if height <= at + 1:
        columns = [pl.Series(dtype=pl.String) for _ in header]
    else:
        rest = {"header_row": None, "skip_rows": at + 1, "schema_sample_rows": None}
        columns = book.load_sheet(name, **rest).to_polars().get_columns()  # type: ignore[call-overload]
        if any(column.dtype == pl.String for column in columns):
            # In a column that also holds text, numbers come rounded. Fetch them again whole.
            numbers = book.load_sheet(name, **rest, dtypes="float").to_polars()  # type: ignore[call-overload]
            columns = [_unrounded(*pair) for pair in zip(columns, numbers.get_columns())]
    lines = np.arange(len(columns[0])) + at + 2
    return assemble(header, columns, lines, source=source, unit="sheet row", notices=notices)


def _unrounded(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells
    rounded = (cells.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, cells)
