"""CSV and its relatives. Every cell is read as text, and typed later."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import chardet
import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError
from torch_logreg.tables.table import HEADER_SEARCH_ROWS, Table, assemble, best_header, check_width

_ENCODINGS = [
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "cp1252",
    "gb18030",
    "big5hkscs",
    "cp932",
    "cp949",
    "cp1251",
    "cp1250",
]
_DELIMITERS = ",;\t| "
_HEADER_SEARCH_BYTES = 2**18
_BATCH_CELLS = 2**20

csv.field_size_limit(2**30)


def read_delimited(data: bytes, source: str, wanted: set[str], encoding: str | None) -> Table:
    """The header is the first row that holds the `wanted` names, under whichever delimiter."""
    data, notices = _as_utf8(data, source, encoding)
    delimiter, header, header_lines = _find_header(data, wanted)
    if not any(cell.strip() for cell in header):
        raise InputError(f"{source} is empty.")
    check_width(len(header), source)
    read = _read_regular(data, delimiter, len(header), header_lines)
    columns, lines = read or _read_row_by_row(data, delimiter, header, header_lines, source)
    about = {"source": source, "unit": "line", "delimiter": delimiter, "notices": notices}
    return assemble(header, columns, lines, **about)


def _as_utf8(data: bytes, source: str, given: str | None) -> tuple[bytes, list[str]]:
    # Digits would drown the signal, so the sample is the lines that are not plain ASCII.
    telling = (line for line in io.BytesIO(data) if not line.isascii() or b"\0" in line)
    sample = b"".join(islice(telling, 2000))
    if not sample:
        return data, []
    encoding = given or chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise InputError(
            f"{source} is not text, a workbook or Parquet. If it is text, give --encoding."
        )
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{source} cannot be read as {encoding} ({error}). Give --encoding."
        ) from None
    guessed = not (given or encoding.lower().startswith("utf"))
    notice = f"Read {source} as {encoding}. If its text looks wrong, give --encoding."
    return text.removeprefix("\ufeff").encode(), [notice] * guessed


def _reader(data: bytes, delimiter: str, strict: bool = False) -> "csv._reader":  # type: ignore[name-defined]
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    return csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(data: bytes, wanted: set[str]) -> tuple[str, list[str], int]:
    """The delimiter, the header's cells, and the number of the line it ends on."""
    line_end = re.compile(rb"[\r\n]").search(data, _HEADER_SEARCH_BYTES)
    start, candidates = data[: line_end.start()] if line_end else data, []
    for delimiter in _DELIMITERS:
        reader = _reader(start, delimiter)
        rows = [(row, reader.line_num) for row in islice(reader, HEADER_SEARCH_ROWS)] or [([], 0)]
        score, at = best_header([row for row, _ in rows], wanted)
        # Any sentence splits at spaces, so they count only when nothing else finds the names.
        rank = (score[0], delimiter != " ", *score[1:])
        candidates.append((rank, delimiter, *rows[at]))
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _read_regular(
    data: bytes, delimiter: str, width: int, header_lines: int
) -> tuple[list[pl.Series], np.ndarray] | None:
    """The fast way, for files with one full row on each line. Polars would pad a short one."""
    stream = io.BytesIO(data)
    start = sum(map(len, islice(stream, header_lines)))
    end = len(data) - len(data[-4096:]) + len(data[-4096:].rstrip(b"\r\n"))
    if delimiter == " " or start >= end or f'{delimiter} "'.encode() in data:
        return None
    try:
        frame = pl.read_csv(
            data,
            has_header=False,
            skip_lines=header_lines,
            separator=delimiter,
            schema={str(at): pl.String for at in range(width)},
        )
    except pl.exceptions.PolarsError:
        return None
    n_rows = data.count(b"\n", start, end) + 1
    if (
        len(frame) < n_rows
        or frame[n_rows:].null_count().sum_horizontal()[0] < frame[n_rows:].height * width
    ):
        return None
    between = data.count(delimiter.encode(), start, end)
    if b'"' in data:
        within = frame.select(pl.all().str.count_matches(delimiter, literal=True).sum())
        between -= sum(within.row(0))
    if between != n_rows * (width - 1):
        return None
    return frame[:n_rows].get_columns(), np.arange(n_rows) + header_lines + 1


def _read_row_by_row(
    data: bytes, delimiter: str, header: list[str], header_lines: int, source: str
) -> tuple[list[pl.Series], np.ndarray]:
    width, lines = len(header), []
    named = max(at for at, title in enumerate(header) if title.strip()) + 1

    def rows() -> Iterator[list[str]]:
        reader, line = _reader(data.rstrip(b"\r\n\x1a"), delimiter), 0
        for row in reader:
            first, line = line + 1, reader.line_num
            if line <= header_lines or (width > 1 and not "".join(row).strip()):
                continue
            if line > first and any(cell.count(delimiter) >= width - 1 > 0 for cell in row):
                _check_quotes(data, delimiter, source, first)
            if (row and len(row) < named) or "".join(row[width:]).strip():
                raise InputError(
                    f"{source}, line {first}: {len(row)} cells, where the header has {named}."
                )
            lines.append(first)
            yield row[:width] + [""] * (width - len(row))

    schema, stream = {str(at): pl.String for at in range(width)}, rows()
    batches = [pl.DataFrame(schema=schema)]
    while batch := list(islice(stream, max(_BATCH_CELLS // width, 1))):
        batches.append(pl.DataFrame(batch, schema=schema, orient="row"))
    return pl.concat(batches).get_columns(), np.array(lines, int)


def _check_quotes(data: bytes, delimiter: str, source: str, line: int) -> None:
    """A cell that spans whole rows may be real, or a quote that was never closed."""
    rest = b"".join(islice(io.BytesIO(data), line - 1, line + 1000))
    try:
        next(_reader(rest, delimiter, strict=True))
    except csv.Error:
        raise InputError(f"{source}, line {line}: a quotation mark is never closed.") from None
