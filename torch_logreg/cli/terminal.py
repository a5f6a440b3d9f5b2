"""A run from the terminal: it reads files, shows progress, and keeps all in a folder."""

from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_logreg.cli.loading import load_new_data, load_training_data
from torch_logreg.cli.output import show, tell
from torch_logreg.cli.questions import Questions
from torch_logreg.core.ranks import Ranks
from torch_logreg.inputs.training import Inputs
from torch_logreg.results.atomic import atomic_file
from torch_logreg.results.coefficients import Report
from torch_logreg.results.csv import write_csv
from torch_logreg.results.result import FitResult
from torch_logreg.results.saving import CHECKPOINT_FILE
from torch_logreg.results.summary import render
from torch_logreg.runs import folder as folders
from torch_logreg.runs.dashboard import event_writer
from torch_logreg.runs.progress import ProgressBar
from torch_logreg.runs.run import Interface, run
from torch_logreg.runs.specification import Specification
from torch_logreg.tables.reading import Reading

if TYPE_CHECKING:
    from torch_logreg.cli.train import TrainOptions


def train_from_a_terminal(
    given: "TrainOptions", options: dict[str, Any], bar: ProgressBar
) -> tuple[FitResult, Path | None, list[str]]:
    """The result; on the first rank, its folder; and why any question had no answer."""
    specification = Specification.of(options | {"callback": bar.iteration})
    bar.budget = specification.fit.budget if specification.fit.runs_for_a_budget else 0
    with ExitStack() as holding:
        terminal = _Terminal(given, bar, holding)
        return run(specification, terminal)[0], terminal.folder, terminal.questions.refusals


class _Terminal(Interface):
    def __init__(self, given: "TrainOptions", bar: ProgressBar, holding: ExitStack) -> None:
        self.given, self.bar, self.holding = given, bar, holding
        self.folder: Path | None = None
        self.report: Report = {}
        self.questions = Questions(given)

    def read(self, specification: Specification, ranks: Ranks) -> tuple[Inputs, Specification]:
        given, held_out, writes = self.given, specification.held_out, ranks.rank == 0
        source = given.dataset or (given.data or Path()).resolve().name.partition(".")[0]
        label, out = f"{source}-{given.solver}", given.out
        if writes and given.resume and out is None:
            out = folders.latest_unfinished(label)
        if writes and out is not None:
            folders.refuse_used(out, given.resume)

        penalty = specification.fit.penalty_kind
        inputs = load_training_data(given, specification.data, ranks, given.stream, penalty)
        if given.valid:
            reading = Reading([inputs.design.target], None, given.encoding, given.header)
            rows = load_new_data(given.valid, inputs.design, reading, given.stream, True, ranks)
            held_out = replace(held_out, valid=rows)

        if writes:
            self.folder = self.holding.enter_context(folders.run_folder(out, label, given.resume))
        file = self.folder and self.folder / CHECKPOINT_FILE
        if given.resume and file and not file.exists():
            tell(f"{self.folder} has no checkpoint, so the run starts from the beginning.")
        writer = self.folder and self.holding.enter_context(event_writer(self.folder))
        where = replace(specification.run, log_dir=writer, checkpoint=file)
        return inputs, replace(specification, held_out=held_out, run=where)

    def announce(self, stage: str, done: int, total: int) -> None:
        self.bar.announce(stage, done, total)

    def keep(self, result: FitResult) -> None:
        self.report = self.questions.report(result)
        if self.folder is not None:
            result.save(self.folder)
            # Arrays are fitted without polars.
            for name, frame in (
                self.questions.files(result, self.report) if find_spec("polars") else ()
            ):
                with atomic_file(self.folder / name) as file:
                    write_csv([frame.fill_nan(None)], file)
            folders.write_summary(self.folder, self.report)

    def show(self, result: FitResult) -> None:
        self.bar.stop()
        if self.folder is None:
            return
        for notice in self.report["notices"]:
            tell(notice)
        if self.given.json:
            show(folders.summary_json(self.report).rstrip())
        else:  # the notices have just been shown, and once is enough
            show(render(self.report | {"notices": []}))
