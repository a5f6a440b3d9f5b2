"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Write beside `path`, and move into place only once everything is on the disk."""
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        # A file that is replaced keeps its mode, and its contents are never more open than that.
        replaced = path.stat() if path.exists() else None
        mode = 0o666 if replaced is None else 0o600
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if replaced is not None:
                with suppress(OSError, AttributeError):  # as where the user is not in that group
                    os.chown(partial, -1, replaced.st_gid)
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Those that a killed process left."""
    for partial in folder.glob(".*.partial"):
        partial.unlink()
