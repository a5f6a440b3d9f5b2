"""Stata, SPSS and SAS files, through pyreadstat."""

import gzip
import io
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data.spool import kept_bytes
from torch_logreg.tables import names
from torch_logreg.tables.encodings import find_encoding
from torch_logreg.tables.table import Table, assemble, check_width
from torch_logreg.tables.value_labels import MAX_CODES, choose_coding, notices_of
from torch_logreg.terms.columns import Column

PIECE_CELLS = 2**22
_PROGRAMS = {"dta": "Stata", "sav": "SPSS", "por": "SPSS"}  # the other kinds are SAS's
_RECORD_BYTES = 80


class StatisticalFile:
    """`kind` ends the name of pyreadstat's reader. A SAS catalog is looked for beside `path`."""

    def __init__(
        self,
        opener: Callable[[], IO[bytes]],
        kind: str,
        source: str,
        encoding: str | None,
        path: Path | None = None,
    ) -> None:
        self.opener, self.kind, self.source, self.encoding = opener, kind, source, encoding
        self.path, self.program = path, _PROGRAMS.get(kind, "SAS")
        self.options: dict[str, Any] = {"output_format": "polars"}
        with opener() as file:
            if encoding is not None and kind != "por":
                # The names are iconv's, which writes Python's underscores as hyphens.
                codec, _ = find_encoding(file, source, encoding)
                self.options["encoding"] = codec.replace("_", "-")
            if isinstance(file, gzip.GzipFile):  # each seek would unzip it again
                self.opener = kept_bytes(file)

    def codes(self) -> dict[str, set[Any]]:
        """The values that each labelled column holds."""
        about = self._about()
        seen: dict[str, set[Any]] = {name: set() for name in self._labels(about)[0]}
        for _, frame in self._frames(about, list(seen)) if seen else ():
            for cells in frame:
                if len(seen[cells.name]) <= MAX_CODES:
                    seen[cells.name].update(islice(cells.drop_nulls().unique(), MAX_CODES + 1))
        return seen

    def pieces(
        self, codes: Mapping[str, set[Any]] | None, trained: Mapping[str, Column]
    ) -> Iterator[Table]:
        """`codes` are those of the whole folder, if the file is in one."""
        about = self._about()
        labels, notices = self._labels(about)
        codes = self.codes() if codes is None else codes
        index = names.Index(trained)
        codings = {
            name: choose_coding(name, own, codes[name], trained.get(index.match(name) or ""))
            for name, own in labels.items()
            if all(isinstance(code, str | int | float) for code in codes[name])  # not dates
        }
        notices += notices_of(list(codings.values()))
        forms: dict[str, Any] = {}
        for start, frame in self._frames(about, about.column_names):
            columns = [_whole(codings[c.name].apply(c) if c.name in codings else c) for c in frame]
            told = notices + self._guessed_encoding(about, columns)
            lines = np.arange(len(frame)) + start + 1
            yield assemble(
                frame.columns, columns, lines, source=self.source, notices=told, forms=forms
            )

    def _about(self) -> Any:
        if self.kind == "sas7bcat":
            raise InputError(f"{self.source} holds only value labels. Give the .sas7bdat file.")
        if self.kind == "cport":
            raise InputError(
                f"{self.source} was written by PROC CPORT, which only SAS reads. "
                "Save it as .sas7bdat, or with the XPORT engine."
            )
        if self._is_cut_short():
            raise InputError(
                f"{self.source} cannot be read as {self.program} data: it is cut short."
            )
        about = self._read(metadataonly=True)[1]
        if not about.column_names:
            raise InputError(f"{self.source} has no columns.")
        check_width(len(about.column_names), self.source)
        return about

    def _is_cut_short(self) -> bool:
        """For the kinds that do not say how many rows they have, and pad their last record."""
        with self.opener() as file:
            size = file.seek(0, io.SEEK_END)
            if self.kind == "por":
                file.seek(max(size - _RECORD_BYTES, 0))
                return not file.read().rstrip(b" \r\n\0\x1a").endswith(b"Z")
        return self.kind == "xport" and size % _RECORD_BYTES > 0

    def _frames(self, about: Any, columns: list[str]) -> Iterator[tuple[int, pl.DataFrame]]:
        """Declared missing values, extended ones such as `.a`, and empty text are null."""
        size, total = max(PIECE_CELLS // len(columns), 1), about.number_rows
        options: dict[str, Any] = {} if columns == about.column_names else {"usecols": columns}
        # pyreadstat knows only the commonest of Stata's ways to show a date.
        formats = [form for form in about.original_variable_types.values() if form]
        options["extra_date_formats"] = [f for f in formats if re.match("%-?t?d", f)]
        options["extra_datetime_formats"] = [f for f in formats if re.match("%-?t[cC].*[DdYy]", f)]
        for start in count(0, size):
            rows = {"row_offset": start, "row_limit": size}
            frame = self._read(**rows, **options)[0]
            # In SPSS and SAS a time is any number of seconds, which pyreadstat wraps at 24 hours.
            if self.kind != "dta" and (times := frame.select(pl.col(pl.Time)).columns):
                seconds = self._read(**rows, usecols=times, disable_datetime_conversion=True)[0]
                frame = frame.with_columns((s * 1e6).round().cast(pl.Duration) for s in seconds)
            frame = frame.with_columns(pl.col(pl.String).replace("", None)).fill_nan(None)
            if len(frame) < size and start + len(frame) < (total or 0):
                raise InputError(
                    f"{self.source} cannot be read as {self.program} data: it ends after "
                    f"{start + len(frame):,} of its {total:,} rows."
                )
            if len(frame) or not start:
                yield start, frame
            if len(frame) < size or start + size == total:
                return

    def _labels(self, about: Any) -> tuple[dict[str, dict[Any, str]], list[str]]:
        """Each labelled column's labels, without those of missing values, and any notice."""
        labels, notices = about.variable_value_labels, list[str]()
        if self.program == "SAS" and self.path is not None:
            labels, notices = self._labels_in_catalog(about, self.path)

        def own(name: str) -> dict[Any, str]:
            is_text = about.readstat_variable_types[name] == "string"
            usable = (item for item in labels[name].items() if isinstance(item[0], str) == is_text)
            return {code: label for code, label in usable if code == code and code != ""}

        return {n: own(n) for n in about.column_names if n in labels and own(n)}, notices

    def _labels_in_catalog(self, about: Any, path: Path) -> tuple[dict[str, Any], list[str]]:
        beside = (f for f in sorted(path.parent.iterdir()) if f.suffix.lower() == ".sas7bcat")
        catalogs = {file.stem.lower(): file for file in beside if not file.name.startswith(".")}
        stem = Path(re.sub(r"\.(gz|zip)$", "", path.name.lower())).stem
        chosen = [catalogs[s] for s in (stem, "formats") if s in catalogs][:1]
        if len(chosen := chosen or list(catalogs.values())) != 1:
            several = (
                f"{self.source} was read without value labels, since several catalogs are beside "
                f"it: {listed([file.name for file in chosen])}. Name its own {stem}.sas7bcat."
            )
            return {}, [several] * bool(chosen)
        file = chosen[0]
        catalog = StatisticalFile(lambda: file.open("rb"), "sas7bcat", file.name, self.encoding)
        formats = {_bare(form): own for form, own in catalog._read()[1].value_labels.items()}
        named = {name: _bare(form) for name, form in about.original_variable_types.items() if form}
        labels = {name: formats[form] for name, form in named.items() if form in formats}
        return labels, [f"Read value labels from {file.name}."] * bool(labels)

    def _guessed_encoding(self, about: Any, columns: list[pl.Series]) -> list[str]:
        """Before version 14, Stata did not record one."""
        if self.kind != "dta" or self.encoding is not None:
            return []
        with self.opener() as file:
            if re.match(rb"<stata_dta><header><release>(?!117)", file.read(64)):
                return []
        text = (c.cast(pl.String) for c in columns if c.dtype in (pl.String, pl.Enum))
        notice = f"Read {self.source} as Windows-1252. If its text looks wrong, give --encoding."
        return [notice] * any(cells.str.contains(r"[^\x00-\x7f]").any() for cells in text)

    def _read(self, **options: Any) -> tuple[Any, Any]:
        try:
            import pyreadstat
        except ImportError:
            raise InputError(
                f"{self.source} is from {self.program}, and reading it needs pyreadstat: "
                "pip install pyreadstat"
            ) from None
        read = getattr(pyreadstat, f"read_{self.kind}")
        failures = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, pl.exceptions.PolarsError
        try:
            with self.opener() as file:
                return read(file, **self.options, **options)
        except (*failures, ValueError, OverflowError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            is_text = isinstance(error, UnicodeError) or re.search("encoding|character set", cause)
            advice = " Name its text's encoding with --encoding." * bool(is_text)
            raise InputError(
                f"{self.source} cannot be read as {self.program} data: {cause}.{advice}"
            ) from None


def _bare(sas_format: str) -> str:
    """Without the width and the point that may follow its name, as in `YESNO3.`"""
    return sas_format.upper().rstrip("0123456789.")


def _whole(cells: pl.Series) -> pl.Series:
    """SPSS and SAS hold every number as a float, and an identifier should not end in ".0"."""
    is_whole = cells.dtype.is_float() and ((cells % 1 == 0) & (cells.abs() < 2**53)).all()
    return cells.cast(pl.Int64) if is_whole else cells
