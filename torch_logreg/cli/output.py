"""Results go to stdout. Progress and notices go to stderr."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.results.text import printable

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
        _discard_stdout()


@contextmanager
def whole_writes() -> Iterator[None]:
    """Unbuffered, stdout takes what fits on a full disk and drops the rest without an error."""
    out: Any = sys.stdout
    if isinstance(out.buffer, io.RawIOBase):
        out = open(out.fileno(), "w", encoding=out.encoding, closefd=False)  # noqa: SIM115
    out.reconfigure(errors="backslashreplace")
    try:
        with redirect_stdout(out):
            yield
    finally:
        try:
            out.flush()
        except OSError:
            _discard_stdout()  # or Python would try again on its way out, and change the status
            raise


def refuse_to_overwrite(out: Path, *inputs: Path | int) -> None:
    """An input is a path, or a file descriptor."""
    from torch_logreg.runs.folder import refuse_file_of_a_run

    if out.is_file():
        if any(os.path.exists(given) and os.path.samefile(given, out) for given in inputs):
            raise InputError(f"{out} is this command's own input. Choose another --out.")
        refuse_file_of_a_run(out)


def _discard_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
