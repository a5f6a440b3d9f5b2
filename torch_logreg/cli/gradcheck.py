"""`torch-logreg gradcheck`."""

from dataclasses import dataclass

import typer

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import data_settings, load_training_data
from torch_logreg.cli.output import CHECK_FAILED, ProgressBar, show, tell


@dataclass
class CheckOptions(shared.DataOptions):
    seed: shared.Seed = 0


def gradcheck(given: CheckOptions) -> None:
    """Compare the analytic gradient and Hessian with autograd and finite differences."""
    from torch_logreg.core.ranks import ALONE
    from torch_logreg.core.runtime import fitting
    from torch_logreg.inputs.settings import DataSettings
    from torch_logreg.nn.gradients import check_dataset

    with ProgressBar() as bar, fitting():
        inputs = load_training_data(given, DataSettings(**data_settings(given)), ALONE)
        bar.announce("Checking", 0, 1)
        check = check_dataset(inputs.dataset, seed=given.seed)
    for notice in inputs.notices:
        tell(notice)
    show(str(check))
    if not check:
        raise typer.Exit(CHECK_FAILED)
