"""Excel workbooks."""

import datetime
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import python_calamine as calamine

from torch_logreg.core.errors import InputError
from torch_logreg.tables import names
from torch_logreg.tables.header import SEARCHED_ROWS, FirstRows
from torch_logreg.tables.reading import Reading
from torch_logreg.tables.table import Table, assemble


def read_workbook(data: bytes, source: str, reading: Reading) -> Table:
    """From the named sheet, or else the visible one whose header has most of the wanted names."""
    try:
        book = calamine.load_workbook(io.BytesIO(data))
        chosen = _sheets(book, source, reading)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in chosen}
    except calamine.CalamineError as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"{source} cannot be read as a workbook: {cause}") from None

    def first_rows(sheet: Any) -> FirstRows:
        rows = sheet.to_python(nrows=SEARCHED_ROWS)
        return FirstRows([[_as_text(cell) for cell in row] for row in rows], reading)

    tops = {name: first_rows(sheet) for name, sheet in sheets.items() if sheet.start}
    if not tops:
        raise InputError(f"{source} is empty.")
    ranks = {name: (top.start.hits, top.width) for name, top in tops.items()}
    name = max(ranks, key=ranks.__getitem__)
    notices = []
    if rivals := [other for other in ranks if other != name and ranks[other] == ranks[name]]:
        notices = [f"Read sheet {name!r}; {rivals[0]!r} has the same columns. Choose with --sheet."]

    top, sheet = tops[name], sheets[name]
    first = top.start.row + top.start.is_header
    rows = sheet.to_python(empty_as_none=True)[first:]
    columns = [_column(cells) for cells in (zip(*rows) if rows else [()] * top.width)]
    header = top.rows[top.start.row]
    if not top.start.is_header:
        while not (columns[0].count() or reading.trained_on):  # a title may stand further left
            del columns[0]
        header, told = reading.positional_names(len(columns), source)
        notices += told
    lines = np.arange(len(rows)) + first + (sheet.start or (0, 0))[0] + 1
    about = {"source": source, "unit": "sheet row", "has_header": top.start.is_header}
    return assemble(header, columns, lines, notices=notices, **about)


def _sheets(book: calamine.CalamineWorkbook, source: str, reading: Reading) -> list[str]:
    sheet, all_names = reading.sheet, book.sheet_names
    if sheet is None:
        return [
            about.name
            for about in book.sheets_metadata
            if about.visible == calamine.SheetVisibleEnum.Visible
            and about.typ == calamine.SheetTypeEnum.WorkSheet
        ]
    if sheet.isdecimal() and sheet not in all_names and 0 < int(sheet) <= len(all_names):
        return [all_names[int(sheet) - 1]]
    return [names.Index(all_names).find(sheet, f"{source} has no sheet")]


def _column(cells: Sequence[Any]) -> pl.Series:
    """Typed if all its cells are of one type, and otherwise text. An error is a missing value."""
    types = set(map(type, cells)) - {type(None)}
    if types and types <= {int, float}:
        numbers = pl.Series(cells, dtype=pl.Float64, strict=False)
        # A workbook holds every number as a float, and an identifier should not end in ".0".
        is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
        return numbers.cast(pl.Int64) if is_whole else numbers
    if types == {datetime.date, datetime.datetime}:
        return pl.Series(cells, dtype=pl.Datetime("us"), strict=False)
    if len(types) == 1:
        return pl.Series(cells)
    return pl.Series([_as_text(cell) or None for cell in cells], dtype=pl.String)


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return "" if cell is None else str(cell)
