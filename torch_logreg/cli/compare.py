"""`torch-logreg compare`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import labels_file, load_new_data, source_name
from torch_logreg.cli.options import option
from torch_logreg.cli.output import show
from torch_logreg.core.errors import InputError
from torch_logreg.runs.progress import ProgressBar

Runs = Annotated[
    list[Path],
    typer.Argument(metavar="RUN RUN...", help="Runs' folders, or their model files."),
]
Weights = Annotated[
    str | None, option(None, "COL", "The rows' weights. Default: any column trained with.")
]


def compare(
    runs: Runs,
    data: shared.Data,
    target: shared.TrueValues = None,
    weights: Weights = None,
    json: shared.Json = False,
    strict: shared.Strict = False,
    stream: shared.Stream = False,
    header: shared.Header = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Score saved models on the same rows of DATA, and say how each differs from the first."""
    if len(runs) < 2:
        raise InputError("Give two runs or more, and then the data to compare them on.")

    from torch_logreg.results.comparison import compare_named
    from torch_logreg.results.loading import load
    from torch_logreg.runs.folder import summary_json
    from torch_logreg.tables.reading import Conventions, Reading

    named = [(str(run), load(run)) for run in runs]
    designs = [model.design for _, model in named]
    # DATA is opened once, since it may be a pipe, and so for the columns of all the models.
    columns = {c.name: c for design in designs[::-1] for c in design.table_columns or ()}
    design = replace(designs[0], table_columns=[*columns.values()] or None)
    with ProgressBar():
        reading = Reading([target or design.target, *[*columns][:1000]], sheet, encoding, header)
        rows = load_new_data(data, design, reading, stream, labels_file(target) or True)
        beside = {} if weights is None else {"sample_weight": weights}
        found = compare_named(named, rows, target, Conventions(decimal, date_order), strict, beside)
    found["source"] = source_name(data)
    show(summary_json(found).rstrip() if json else repr(found))
