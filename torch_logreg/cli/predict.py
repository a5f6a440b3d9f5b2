"""`torch-logreg predict`."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import load_new_data
from torch_logreg.cli.options import names_in, option
from torch_logreg.cli.output import ProgressBar, reader_may_leave, tell
from torch_logreg.core.errors import InputError

if TYPE_CHECKING:
    import polars as pl

Out = Annotated[Path | None, option(None, "FILE", "Write the CSV here. Default: stdout.")]
Keep = Annotated[
    list[str] | None, option(None, "A,B", "Carry these columns through, such as an id.")
]
Explain = Annotated[
    bool, option(None, None, "Add each column's share of the log-odds.", "--explain")
]

_FORMULA = r"^\s*[=+\-@＝＋－＠]|^[\t\r]"
_NUMBER = r"^\s*[+-]?(\d[\d.,]*|\.\d+)([eE][+-]?\d+)?%?\s*$"
_ROWS_PER_WRITE = 50_000


def predict(
    run: shared.Run,
    data: shared.Data,
    out: Out = None,
    keep: Keep = None,
    explain: Explain = False,
    stream: shared.Stream = False,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Write one row of predictions, as CSV, for each row of DATA."""
    from torch_logreg.api.prediction_table import prediction_table
    from torch_logreg.api.saved import load
    from torch_logreg.core.ranks import ALONE
    from torch_logreg.runs.atomic import atomic_file
    from torch_logreg.tables.schema import Conventions

    model = load(run)
    if out is not None:
        _refuse_to_overwrite(out, run, data)
    reading = {"sheet": sheet, "encoding": encoding, "stream": stream, "labels": False}
    n_rows, n_unscored, first_note = 0, 0, None

    def tables() -> "Iterator[pl.DataFrame]":
        nonlocal n_rows, n_unscored, first_note
        rows = load_new_data(data, model.features, names_in(keep), reading, ALONE)
        for scored in model.score_pieces(rows, conventions=Conventions(decimal, date_order)):
            kept = names_in(keep, getattr(scored.table, "columns", ()))
            table = prediction_table(model, scored, kept, explain)
            notes = table["note"].drop_nulls()
            n_rows, n_unscored = n_rows + len(table), n_unscored + len(notes)
            first_note = first_note or notes.first()
            yield table

    if out is not None:
        with ProgressBar(), atomic_file(out) as file:
            _write_csv(tables(), file)
    else:
        with ProgressBar():  # unless rows are streamed, a bad one is found before any is written
            ready = tables() if stream else list(tables())
        with reader_may_leave():
            _write_csv(ready, sys.stdout.buffer)
    if n_unscored:
        tell(
            f"{n_unscored:,} of {n_rows:,} rows could not be scored; "
            f"see their notes. The first: {first_note!s}."
        )


def _refuse_to_overwrite(out: Path, run: Path, data: Path) -> None:
    if out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz", ".npz"):
        raise InputError(
            f"Predictions are written as CSV, so --out should not end in {out.suffix}."
        )
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} is inside this command's own input. Choose another --out.")
    if not out.is_file():
        return
    source = sys.stdin.fileno() if str(data) == "-" else data
    if any(os.path.exists(given) and os.path.samefile(given, out) for given in (source, run)):
        raise InputError(f"{out} is this command's own input. Choose another --out.")
    target = out.resolve()
    of_a_run = target.name == "summary.json" or target.suffix in (".safetensors", ".png")
    if of_a_run or target.name.startswith("events.out.tfevents"):
        raise InputError(
            f"{out} belongs to a run, which is never overwritten. Choose another --out."
        )


def _write_csv(tables: "Iterable[pl.DataFrame]", file: BinaryIO) -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe, and so stays text."""
    import polars as pl

    def inert(text: pl.Expr) -> pl.Expr:
        runs = text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
        return pl.when(runs).then("'" + text).otherwise(text).replace("", None)

    for number, table in enumerate(tables):
        if not number:
            header = pl.DataFrame({"name": table.columns}).select(inert(pl.col("name")))
            file.write(header.transpose().write_csv(include_header=False).encode())
        kinds = pl.String, pl.Categorical, pl.Enum
        text = [name for name, kind in table.schema.items() if kind in kinds]
        for rows in table.iter_slices(_ROWS_PER_WRITE):
            safe = rows.with_columns(
                inert(pl.lit(rows[name]).cast(pl.String)).alias(name) for name in text
            )
            file.write(safe.write_csv(include_header=False).encode())
    file.flush()
