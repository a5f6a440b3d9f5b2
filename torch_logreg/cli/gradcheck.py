"""`torch-logreg gradcheck`."""

from dataclasses import dataclass
from typing import Annotated

import typer

from torch_logreg.cli import options as shared
from torch_logreg.cli.loading import data_settings, load_training_data
from torch_logreg.cli.output import CHECK_FAILED, show, tell
from torch_logreg.runs.progress import ProgressBar

Show = Annotated[
    bool, shared.option(None, None, "Print the analytic gradient beside autograd's.", "--show")
]


@dataclass
class CheckOptions(shared.DataOptions):
    seed: shared.Seed = 0
    show: Show = False


def gradcheck(given: CheckOptions) -> None:
    """Compare the analytic gradient and Hessian with autograd and finite differences."""
    from torch_logreg.core.ranks import ALONE
    from torch_logreg.core.runtime import fitting
    from torch_logreg.inputs.settings import DataSettings
    from torch_logreg.nn.gradients import check_dataset, side_by_side

    with ProgressBar() as bar, fitting():
        inputs = load_training_data(given, DataSettings(**data_settings(given)), ALONE)
        bar.announce("Checking", 0, 1)
        check = check_dataset(inputs.dataset, seed=given.seed)
        values = side_by_side(inputs.dataset, given.seed) + "\n\n" if given.show else ""
    for notice in inputs.notices:
        tell(notice)
    show(values + str(check))
    if not check:
        raise typer.Exit(CHECK_FAILED)
