"""Results go to stdout. Progress and notices go to stderr."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch_logreg.runs.text import printable

CHECK_FAILED, BAD_INPUT, NOT_CONVERGED = 1, 2, 3


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show(result: str) -> None:
    with reader_may_leave():
        print(result, flush=True)


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """Piping into `head` is no error."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class ProgressBar:
    """Shown on a terminal only, and gone when the work is done."""

    def __init__(self, shown: bool = True) -> None:
        from rich import progress
        from rich.console import Console

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[detail]}", markup=False),
            console=Console(stderr=True),
            transient=True,
            disable=not (shown and sys.stderr.isatty()),
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("Reading", total=None, detail="")
        self._done, self.budget = 0, 0

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def announce(self, stage: str, done: int, total: int) -> None:
        self._done = done
        self._bar.update(
            self._task, description=stage, completed=done, total=total + 0.1, detail=""
        )

    def iteration(self, progress: Any) -> None:
        record = progress.record
        if record.gap is not None:
            # Newton's methods close the gap digit by digit; the others use up a budget.
            digits = len(f"{1 / max(record.gap, 1e-9):.0f}") - 1
            share = record.iteration / self.budget if self.budget else digits / 10
            detail = (
                f"iteration {record.iteration:,}, loss {progress.loss():.6g}, gap {record.gap:.1e}"
            )
            self._bar.update(self._task, completed=self._done + min(share, 1), detail=detail)
