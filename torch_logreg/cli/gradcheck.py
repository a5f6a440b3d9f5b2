"""`torch-logreg gradcheck`."""

import typer

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import load_training_data
from torch_logreg.cli.output import CHECK_FAILED, ProgressBar, show, tell


def gradcheck(
    data: shared.OptionalData = None,
    target: shared.Target = None,
    dataset: shared.Dataset = None,
    features: shared.Features = None,
    drop: shared.Drop = None,
    categorical: shared.Categorical = None,
    reference: shared.Reference = None,
    positive: shared.Positive = None,
    weights: shared.Weights = None,
    trials: shared.Trials = None,
    exposure: shared.Exposure = None,
    missing: shared.Missing = "auto",
    case_sensitive: shared.CaseSensitive = False,
    family: shared.Family = "auto",
    class_weight: shared.ClassWeight = None,
    degree: shared.Degree = 1,
    device: shared.Device = "auto",
    seed: shared.Seed = 0,
    header: shared.Header = None,
    sheet: shared.Sheet = None,
    encoding: shared.Encoding = None,
    decimal: shared.Decimal = None,
    date_order: shared.DateOrder = None,
) -> None:
    """Compare the analytic gradient and Hessian with autograd and finite differences."""
    given = dict(locals())
    from torch_logreg.api.gradients import check_dataset
    from torch_logreg.core.ranks import ALONE
    from torch_logreg.core.runtime import fitting

    with ProgressBar() as bar, fitting():
        inputs = load_training_data(given, ALONE)
        bar.announce("Checking", 0, 1)
        check = check_dataset(inputs.dataset, seed=seed)
    for notice in inputs.notices:
        tell(notice)
    show(str(check))
    if not check:
        raise typer.Exit(CHECK_FAILED)
