"""Progress, on stderr."""

import sys
import threading
import time
from typing import Any

from torch_logreg.results.text import printable

_SECONDS_BETWEEN_LINES = 20.0


class ProgressBar:
    """On a terminal, a bar that is gone when the work is done. Elsewhere, a line now and then."""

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
        self._done, self.budget, self.started = 0, 0, time.monotonic()
        self._stopped = threading.Event()
        self._writes_lines = shown and not sys.stderr.isatty()

    def __enter__(self) -> "ProgressBar":
        self._bar.start()
        if self._writes_lines:
            threading.Thread(target=self._write_lines, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._stopped.set()
        if not self._bar.disable:  # or some versions of rich would write a blank line
            self._bar.stop()

    def _write_lines(self) -> None:
        while not self._stopped.wait(_SECONDS_BETWEEN_LINES):
            self.write_line()

    def write_line(self) -> None:
        task, elapsed = self._bar.tasks[0], time.monotonic() - self.started
        if self._writes_lines:
            line = f"{task.description}, {elapsed:.0f} s in. {task.fields['detail']}"
            print(printable(line.rstrip()), file=sys.stderr)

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
