"""`torch-logreg evaluate`."""

from typing import Annotated

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import labels_file, load_new_data, source_name
from torch_logreg.cli.options import number_or_word, option
from torch_logreg.cli.output import show
from torch_logreg.runs.progress import ProgressBar

Threshold = Annotated[
    str | None,
    option(
        None,
        "T|f1|youden",
        "The probability above which a row is positive, or what to tune it for on DATA. Default: "
        "the one that costs least if costs are given, or else the model's own.",
    ),
]
CostFp = Annotated[float | None, option(None, "COST", "What a false positive costs.")]
CostFn = Annotated[float | None, option(None, "COST", "What a false negative costs.")]


def evaluate(
    run: shared.Run,
    data: shared.Data,
    target: shared.TrueValues = None,
    threshold: Threshold = None,
    cost_fp: CostFp = None,
    cost_fn: CostFn = None,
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
    from torch_logreg.runs.folder import summary_json
    from torch_logreg.selection.thresholds import AIMS
    from torch_logreg.tables.reading import Reading

    cut = number_or_word(threshold, "--threshold", [*AIMS])
    model = load(run)
    with ProgressBar():
        reading = Reading([target or model.design.target], sheet, encoding, header)
        rows = load_new_data(data, model.design, reading, stream, labels_file(target) or True)
        metrics = model.evaluate(
            rows,
            target,
            threshold=cut,
            cost_fp=cost_fp,
            cost_fn=cost_fn,
            strict=strict,
            decimal=decimal,
            date_order=date_order,
        )
    metrics["source"] = source_name(data)
    show(summary_json({"metrics": metrics}).rstrip() if json else render_quality(metrics))
