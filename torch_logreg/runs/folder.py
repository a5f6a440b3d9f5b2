"""A run's folder, which is always a new one."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.runs.atomic import atomic_file

SUMMARY_FILE = "summary.json"


def refuse_used(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists, and a run is never overwritten. Choose another --out."
        )


@contextmanager
def run_folder(chosen: Path | None, label: str) -> Iterator[Path]:
    """A run that is refused for its input leaves nothing behind."""
    if chosen is None:
        folder, existed = _fresh(Path("runs"), label), False
    else:
        refuse_used(chosen)
        folder, existed = chosen, chosen.exists()
        folder.mkdir(parents=True, exist_ok=True)
    # Of two runs that are given the same folder at the same moment, one has to lose.
    claim = folder / ".running"
    try:
        claim.touch(exist_ok=False)
    except FileExistsError:
        raise InputError(f"Another run is writing to {folder}.") from None
    try:
        yield folder
    except InputError:
        for written in [*folder.glob("events.out.tfevents.*"), claim]:
            written.unlink()
        if not (existed or any(folder.iterdir())):
            folder.rmdir()
        raise
    finally:
        claim.unlink(missing_ok=True)


def summary_json(report: dict[str, Any]) -> str:
    return json.dumps(report, indent=2, allow_nan=False) + "\n"


def write_summary(folder: Path, report: dict[str, Any]) -> None:
    with atomic_file(folder / SUMMARY_FILE) as file:
        file.write(summary_json(report).encode())


def _fresh(parent: Path, label: str) -> Path:
    parent.mkdir(exist_ok=True)
    name = datetime.now().strftime("%Y%m%d-%H%M%S-") + re.sub(r"[^\w-]+", "-", label)[:50].strip(
        "-"
    )
    for attempt in itertools.count(1):
        folder = parent / (name if attempt == 1 else f"{name}-{attempt}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        return folder
    raise AssertionError
