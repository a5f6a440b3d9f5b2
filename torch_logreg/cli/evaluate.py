"""`torch-logreg evaluate`."""

from typing import Annotated

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import labels_file, load_new_data
from torch_logreg.cli.options import option
from torch_logreg.cli.output import show
from torch_logreg.runs.progress import ProgressBar

Target = Annotated[
    str | None, option(None, "COL", "The true values. Default: the column trained on.")
]


def evaluate(
    run: shared.Run,
    data: shared.Data,
    target: Target = None,
    json: shared.Json = False,
    strict: shared.Strict = False,
    stream: shared.Stream = False,
    header: shared.Header = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Report a saved model's quality on DATA."""
    from torch_logreg.results.loading import load
    from torch_logreg.results.quality import render_quality
    from torch_logreg.results.text import printable
    from torch_logreg.runs.folder import summary_json
    from torch_logreg.tables.reading import Reading

    model = load(run)
    with ProgressBar():
        reading = Reading([target or model.design.target], sheet, encoding, header)
        rows = load_new_data(data, model.design, reading, stream, labels_file(target) or True)
        metrics = model.evaluate(
            rows, target, strict=strict, decimal=decimal, date_order=date_order
        )
    metrics["source"] = "standard input" if str(data) == "-" else printable(data.name)
    show(summary_json({"metrics": metrics}).rstrip() if json else render_quality(metrics))
