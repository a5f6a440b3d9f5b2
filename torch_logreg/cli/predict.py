"""`torch-logreg predict`."""

import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import load_new_data
from torch_logreg.cli.options import names_in, option
from torch_logreg.cli.output import reader_may_leave, refuse_to_overwrite, tell
from torch_logreg.core.errors import InputError, ShiftWarning
from torch_logreg.results.csv import write_csv
from torch_logreg.runs.progress import ProgressBar

if TYPE_CHECKING:
    import polars as pl

Out = Annotated[Path | None, option(None, "FILE", "Write the CSV here. Default: stdout.")]
Keep = Annotated[
    list[str] | None, option(None, "A,B", "Carry these columns through, such as an id.")
]
Explain = Annotated[
    bool, option(None, None, "Add each column's share of the log-odds.", "--explain")
]
Interval = Annotated[
    float | None, option(None, "LEVEL", "Add confidence limits at this level, such as 0.95.")
]
FailOnShift = Annotated[
    bool, option(None, None, "End with an error if a column has shifted.", "--fail-on-shift")
]


def predict(
    run: shared.Run,
    data: shared.Data,
    out: Out = None,
    keep: Keep = None,
    explain: Explain = False,
    interval: Interval = None,
    threshold: shared.Cut = None,
    fail_on_shift: FailOnShift = False,
    strict: shared.Strict = False,
    stream: shared.Stream = False,
    header: shared.Header = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Write one row of predictions, as CSV, for each row of DATA."""
    from torch_logreg.results.atomic import atomic_file
    from torch_logreg.results.loading import load
    from torch_logreg.results.prediction_table import prediction_table
    from torch_logreg.results.scored import NoteCounter
    from torch_logreg.tables.reading import Conventions, Reading

    model = load(run).at_threshold(threshold)
    if fail_on_shift:
        warnings.simplefilter("error", ShiftWarning)
    if out is not None:
        _check_out(out, run, data)
    reading, counter = Reading(names_in(keep), sheet, encoding, header), NoteCounter()

    def tables() -> "Iterator[pl.DataFrame]":
        rows = load_new_data(data, model.design, reading, stream, labels=False)
        conventions = Conventions(decimal, date_order)
        for scored in counter.watch(model.score_pieces(rows, None, None, conventions, strict)):
            kept = names_in(keep, getattr(scored.table, "columns", ()))
            yield prediction_table(model, scored, kept, explain, interval)

    if out is not None:
        with ProgressBar(), atomic_file(out) as file:
            write_csv(tables(), file)
    else:
        with ProgressBar():  # unless rows are streamed, a bad one is found before any is written
            ready = tables() if stream else list(tables())
        with reader_may_leave():
            write_csv(ready, sys.stdout.buffer)
    for message in counter.messages():
        tell(message)


def _check_out(out: Path, run: Path, data: Path) -> None:
    if out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".gz", ".npz"):
        raise InputError(
            f"Predictions are written as CSV, so --out should not end in {out.suffix}."
        )
    if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
        raise InputError(f"{out} is inside this command's own input. Choose another --out.")
    refuse_to_overwrite(
        out, run, sys.stdin.fileno() if str(data) == "-" and out.is_file() else data
    )
