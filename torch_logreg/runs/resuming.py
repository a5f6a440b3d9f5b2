"""A run's checkpoint file, and the settings that a resumed run, or another rank, must share."""

import json
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.hashing import text_hash
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.digest import Digest
from torch_logreg.fitting.checkpoint import NO_CHECKPOINT, Checkpoint, State
from torch_logreg.inputs.training import Inputs
from torch_logreg.results.tensor_file import read_tensor_file, write_tensor_file
from torch_logreg.runs.specification import Specification
from torch_logreg.selection.settings import HeldOutSettings

_MIN_INTERVAL = 1.0  # seconds
_MAX_SHARE_OF_TIME = 0.03


@contextmanager
def checkpointing(inputs: Inputs, specification: Specification) -> Iterator[Checkpoint]:
    """The file is rank 0's. It is removed once the block has ended without an error."""
    path, resume = specification.run.checkpoint, specification.run.resume
    ranks, held_out = inputs.dataset.rows.ranks, specification.held_out
    if ranks.gather(path is None)[0]:
        if resume:
            raise InputError("resume needs a checkpoint: the file to carry on from.")
        yield NO_CHECKPOINT
        return
    about = {"data": _fingerprint(inputs, held_out), "settings": _settings(inputs, specification)}
    file = Path(path) if path is not None and ranks.rank == 0 else None
    state = ranks.gather(_read(file, resume, about) if file and file.exists() else {})[0]
    due = 0.0
    if file and not state:  # which marks the run as one that can be resumed
        write_tensor_file(file, "checkpoint", state, about)

    def write(state: State) -> None:
        nonlocal due
        if file and (started := time.monotonic()) >= due:
            write_tensor_file(file, "checkpoint", state, about)
            due = started + max((time.monotonic() - started) / _MAX_SHARE_OF_TIME, _MIN_INTERVAL)

    yield Checkpoint(write, state)
    if file:
        file.unlink(missing_ok=True)


def require_same_settings(inputs: Inputs, specification: Specification) -> None:
    """Ranks that took different steps would add up sums that do not belong together."""
    if (ranks := inputs.dataset.rows.ranks).joined:
        judging = "scoring", "rule", "threshold", "robust", "inference"
        own = _settings(inputs, specification) | {
            name: getattr(specification.held_out, name) for name in judging
        }
        first, *others = ranks.gather(
            own | {"stream": None, "terms": len(inputs.design.term_names)}
        )
        if differing := [name for name in first if any(o[name] != first[name] for o in others)]:
            raise InputError(f"The ranks were given different settings: {listed(differing)}.")


def _read(file: Path, resume: bool, about: dict[str, Any]) -> State:
    if not resume:
        raise InputError(f"{file} exists. Carry on from it with resume=True, or remove it.")
    state, saved = read_tensor_file(file, "checkpoint")
    before, now = saved["settings"], about["settings"]
    if changes := [
        f"{k} was {before.get(k)} and is {now[k]}" for k in now if before.get(k) != now[k]
    ]:
        raise InputError(f"Cannot resume, since the settings have changed: {listed(changes)}.")
    if saved["data"] != about["data"]:
        raise InputError("Cannot resume, since the data has changed.")
    return state


def _fingerprint(inputs: Inputs, held_out: HeldOutSettings) -> list[int]:
    digest = sum(inputs.dataset.rows.ranks.gather(_own_digest(inputs.dataset)), Digest())
    order_matters = held_out.holds_out and held_out.valid is None
    names = text_hash(repr((inputs.design.term_names, inputs.dataset.outcome.classes)))
    return [digest.rows, digest.content, digest.order * order_matters, names]


def _own_digest(dataset: Dataset) -> Digest:
    if dataset.digests:
        return next(iter(dataset.digests))
    return sum(map(Digest.of, dataset.rows.own_chunks()), Digest())


def _settings(inputs: Inputs, specification: Specification) -> dict[str, Any]:
    """Those that a saved fit depends on."""
    dataset, options, held_out = inputs.dataset, specification.fit, specification.held_out
    settings = vars(options) | {
        name: getattr(held_out, name) for name in ("alphas", "n_alphas", "folds")
    }
    settings |= {
        "alpha": "cv" if held_out.tune else "auto" if held_out.ridge == "always" else options.alpha,
        "ridge": held_out.ridge,
        "penalty": options.penalty and [type(options.penalty).__name__, vars(options.penalty)],
        "fit_intercept": dataset.has_intercept,
        "label_smoothing": dataset.label_smoothing,
        "valid": held_out.valid is not None,
        "family": dataset.outcome.name,
        "class_weight": repr(weights)
        if isinstance(weights := dataset.class_weight, Mapping)
        else weights,
        "stream": dataset.digests is not None,
    }

    def plain(value: Any) -> Any:
        if isinstance(value, torch.nn.Module) or hasattr(value, "slopes"):
            return type(value).__name__
        return value.tolist() if isinstance(value, torch.Tensor | np.ndarray) else repr(value)

    texts = {name: json.dumps(value, default=plain) for name, value in settings.items()}
    return {name: t if len(t) < 60 else f"#{text_hash(t):x}" for name, t in texts.items()}
