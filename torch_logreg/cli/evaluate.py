"""`torch-logreg evaluate`."""

from typing import Annotated

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import labels_file, load_new_data
from torch_logreg.cli.options import option
from torch_logreg.cli.output import ProgressBar, show

Target = Annotated[
    str | None, option(None, "COL", "The true values. Default: the column trained on.")
]


def evaluate(
    run: shared.Run,
    data: shared.Data,
    target: Target = None,
    json: shared.Json = False,
    stream: shared.Stream = False,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Report a saved model's quality on DATA."""
    from torch_logreg.api.saved import load
    from torch_logreg.core.ranks import ALONE
    from torch_logreg.runs.folder import summary_json
    from torch_logreg.runs.quality import render_quality
    from torch_logreg.runs.text import printable

    model = load(run)
    with ProgressBar():
        wanted = [target or model.features.target]
        reading = {
            "sheet": sheet,
            "encoding": encoding,
            "stream": stream,
            "labels": labels_file(target) or True,
        }
        rows = load_new_data(data, model.features, wanted, reading, ALONE)
        metrics = model.evaluate(rows, target, decimal=decimal, date_order=date_order)
    metrics["source"] = "standard input" if str(data) == "-" else printable(data.name)
    show(summary_json({"metrics": metrics}).rstrip() if json else render_quality(metrics))
