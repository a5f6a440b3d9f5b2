"""`run`, which is behind every interface: `fit`, the head, the estimator and the terminal."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from torch_logreg.core.ranks import Ranks, joining
from torch_logreg.core.runtime import fitting
from torch_logreg.data.convert import require_aligned
from torch_logreg.inputs.training import Inputs, read_inputs
from torch_logreg.results.result import FitResult
from torch_logreg.runs.resuming import checkpointing, require_same_settings
from torch_logreg.runs.specification import Specification
from torch_logreg.runs.training import train, train_along_a_path
from torch_logreg.runs.watchers import dashboard_for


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
