"""`run`, which is behind every interface: `fit`, the head, the estimator and the terminal."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from torch_logreg.core.process import is_first_rank
from torch_logreg.core.ranks import Ranks, joining
from torch_logreg.core.runtime import fitting
from torch_logreg.data.convert import require_aligned
from torch_logreg.inputs.training import Inputs, read_inputs
from torch_logreg.results.result import FitResult
from torch_logreg.runs.progress import ProgressBar
from torch_logreg.runs.resuming import checkpointing, require_same_settings
from torch_logreg.runs.specification import Specification
from torch_logreg.runs.training import FITTING, train, train_along_a_path
from torch_logreg.runs.watchers import dashboard_for

_PATIENCE = 2.0  # seconds


@dataclass
class Interface:
    """Gives a run its rows, and is told how it goes. The terminal overrides every method."""

    X: Any = None
    y: Any = None

    def read(self, specification: Specification, ranks: Ranks) -> tuple[Inputs, Specification]:
        """The rows, and the specification with whatever had to wait for them."""
        require_aligned({"X": self.X, "y": self.y, "folds": specification.held_out.folds})
        data, penalty = specification.data, specification.fit.penalty_kind
        return read_inputs(self.X, self.y, data, ranks, penalty), specification

    def announce(self, stage: str, done: int, total: int) -> None:
        """As each fit starts: what it is, and how many of all are done."""

    def keep(self, result: FitResult) -> None:
        """While the checkpoint still exists."""

    def show(self, result: FitResult) -> None:
        """Before any figure is drawn."""


class WithProgress(Interface):
    """Shows how a run of several fits is going, once it has proved long."""

    def __init__(self, X: Any, y: Any, showing: ExitStack) -> None:
        super().__init__(X, y)
        self._showing, self._started = showing, time.monotonic()
        self._bar: ProgressBar | None = None

    def announce(self, stage: str, done: int, total: int) -> None:
        is_long = total != 1 or stage != FITTING
        is_due = self._bar is None and is_long and time.monotonic() > self._started + _PATIENCE
        if is_due:
            self._bar = self._showing.enter_context(ProgressBar(shown=is_first_rank()))
            self._bar.started = self._started
        if self._bar is not None:
            self._bar.announce(stage, done, total)
            if is_due:
                self._bar.write_line()


def run(specification: Specification, interface: Interface) -> list[FitResult]:
    """One result, or one for each alpha of a path."""
    asked = specification.run
    with ExitStack() as last_of_all:
        with fitting(), joining(asked.distributed, asked.timeout) as ranks:
            inputs, specification = interface.read(specification, ranks)
            require_same_settings(inputs, specification)
            if specification.held_out.is_path:
                return train_along_a_path(inputs, specification)
            with checkpointing(inputs, specification) as checkpoint:
                opened = dashboard_for(specification.run.log_dir, ranks, asked.resume)
                dashboard = last_of_all.enter_context(opened)  # it draws its figures as it closes
                result = train(inputs, specification, dashboard, interface.announce, checkpoint)
                interface.keep(result)
        interface.show(result)
    return [result]
