"""How this process was started: as a rank, or as a fork, where its parent's threads do not run.

The package imports this first of all, so that it sees every fork that follows.
"""

import os
import sys
import threading
from functools import cache

from torch_logreg.core.errors import InputError

_IMPORTING_PROCESS = os.getpid()
_PROBE_SECONDS = 3.0


def is_forked() -> bool:
    return os.getpid() != _IMPORTING_PROCESS


def is_distributed() -> bool:
    """As torchrun, and launchers like it, say through the environment."""
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0" or not is_distributed()


def require_polars_threads() -> None:
    """Text is read on polars' threads. Without them the reading would wait for ever."""
    if is_forked() and not _polars_answers(os.getpid()):
        raise InputError(
            "Text columns cannot be read in a forked process once its parent has used polars. "
            'Start the workers with "spawn", as in multiprocessing.get_context("spawn").'
        )


@cache
def _polars_answers(process: int) -> bool:
    cells = sys.modules["polars"].Series(["a", "b"])
    probe = threading.Thread(target=lambda: cells.value_counts().sort("count"), daemon=True)
    probe.start()
    probe.join(_PROBE_SECONDS)
    return not probe.is_alive()
