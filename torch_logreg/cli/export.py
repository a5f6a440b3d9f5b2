"""`torch-logreg export`."""

import sys
from pathlib import Path
from typing import Annotated

from torch_logreg.cli import options as shared
from torch_logreg.cli.options import names_in, option
from torch_logreg.cli.output import reader_may_leave, refuse_to_overwrite, show
from torch_logreg.core.errors import InputError

To = Annotated[str | None, option(None, "FORMAT", "sql or onnx. Default: as --out ends, or sql.")]
Out = Annotated[Path | None, option(None, "FILE", "Write it here. Default for SQL: stdout.")]
Table = Annotated[str | None, option(None, "NAME", "The table that the SQL reads. Default: data.")]
Keep = Annotated[
    list[str] | None, option(None, "A,B", "Carry these columns through the SQL, such as an id.")
]


def export(
    run: shared.Run,
    to: To = None,
    out: Out = None,
    table: Table = None,
    keep: Keep = None,
    threshold: shared.Cut = None,
) -> None:
    """Write a run's model as SQL or as an ONNX graph, from raw columns to predictions."""
    from torch_logreg.results.exporting import format_of
    from torch_logreg.results.loading import load
    from torch_logreg.results.text import printable

    if format_of(out, to) == "onnx" and out is None:
        raise InputError("An ONNX graph is not text. Give --out FILE.")
    model = load(run)
    if out is not None:
        refuse_to_overwrite(out, run)
    exported = model.export(out, to=to, table=table, keep=names_in(keep), threshold=threshold)
    if out is None and isinstance(exported, str):
        if sys.stdout.isatty():
            show("\n".join(map(printable, exported.split("\n"))))
        else:
            with reader_may_leave():  # as bytes, so that no level is changed on its way
                sys.stdout.buffer.write(exported.encode())
