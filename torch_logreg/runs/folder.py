"""A run's folder, which is a new one unless an unfinished run is carried on."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from torch_logreg.core.errors import InputError
from torch_logreg.results.atomic import atomic_file, remove_partial_files
from torch_logreg.results.saving import (
    CHECKPOINT_FILE,
    COEFFICIENTS_FILE,
    INFLUENCE_FILE,
    SUMMARY_FILE,
    SUSPECTS_FILE,
)

_CLAIM_FILE, _RUNS = ".running", Path("runs")


def refuse_used(folder: Path, resume: bool) -> None:
    unfinished = any((folder / name).exists() for name in (CHECKPOINT_FILE, _CLAIM_FILE))
    if unfinished and not resume:
        raise InputError(
            f"{folder} holds an unfinished run. Carry it on with --resume, or choose another --out."
        )
    if not unfinished and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        state = "holds a finished run" if (folder / SUMMARY_FILE).exists() else "already exists"
        raise InputError(f"{folder} {state}, and a run is never overwritten. Choose another --out.")


def refuse_file_of_a_run(out: Path) -> None:
    target = out.resolve()
    if target.is_file() and (
        target.name in (SUMMARY_FILE, SUSPECTS_FILE)
        or (
            target.name in (COEFFICIENTS_FILE, INFLUENCE_FILE)
            and target.with_name(SUMMARY_FILE).exists()
        )
        or target.suffix in (".safetensors", ".png")
        or target.name.startswith("events.out.tfevents")
    ):
        raise InputError(
            f"{out} belongs to a run, which is never overwritten. Choose another --out."
        )


def latest_unfinished(label: str) -> Path:
    """The newest run under runs/ that has this label and a checkpoint."""
    found = sorted(_RUNS.glob(f"*-{_slug(label)}*/{CHECKPOINT_FILE}"))
    if not found:
        raise InputError(
            f"There is no unfinished run of {label} under {_RUNS}/. Name its folder with --out."
        )
    return found[-1].parent


@contextmanager
def run_folder(chosen: Path | None, label: str, resume: bool = False) -> Iterator[Path]:
    """A new run that is refused for its input leaves nothing behind."""
    if chosen is None:
        folder, existed = _fresh(label), False
    else:
        refuse_used(chosen, resume)
        folder, existed = chosen, chosen.exists()
        folder.mkdir(parents=True, exist_ok=True)
    earlier = {path for path in folder.iterdir() if path.name != _CLAIM_FILE}
    try:
        with claimed(folder):
            try:
                remove_partial_files(folder)
                yield folder
            except InputError:
                written = {*folder.glob("events.out.tfevents.*"), folder / CHECKPOINT_FILE}
                for file in written - earlier:
                    file.unlink(missing_ok=True)
                raise
    finally:
        if not (existed or any(folder.iterdir())):
            folder.rmdir()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Of two runs that are given the same folder, one has to lose. A killed run's lock is free."""
    claim = FileLock(folder / _CLAIM_FILE)
    try:
        claim.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}.") from None
    try:
        yield
    finally:
        claim.release()
        (folder / _CLAIM_FILE).unlink(missing_ok=True)


def summary_json(report: dict[str, Any]) -> str:
    return json.dumps(report, indent=2, allow_nan=False) + "\n"


def write_summary(folder: Path, report: dict[str, Any]) -> None:
    with atomic_file(folder / SUMMARY_FILE) as file:
        file.write(summary_json(report).encode())


def _slug(label: str) -> str:
    return re.sub(r"[^\w-]+", "-", label)[:50].strip("-")


def _fresh(label: str) -> Path:
    _RUNS.mkdir(exist_ok=True)
    name = datetime.now().strftime("%Y%m%d-%H%M%S-") + _slug(label)
    for attempt in itertools.count(1):
        folder = _RUNS / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError
