"""Which kernels serve a matrix. Importing this loads no compiler."""

from functools import cache
from importlib import import_module
from typing import Literal

import torch

from torch_logreg.core.errors import InputError

Backend = Literal["torch", "numba", "triton"]

BERNOULLI, POISSON, GAUSSIAN = range(3)
KERNEL_FAMILIES = {"bernoulli": BERNOULLI, "poisson": POISSON, "gaussian": GAUSSIAN}

# Below this many stored values, plain torch finishes before a compiler would have loaded.
_COMPILE_FROM = {"cpu": 2_000_000, "cuda": 20_000_000}
# What "auto" stands for, given the work ahead. Longer work repays a compiler from so many times
# fewer values: dense, and sparse.
FOR_ONE_PRODUCT, FOR_FOLDS, FOR_DESCENT = "auto, to predict", "auto, for folds", "auto, for gd"
FOR_A_LASSO, FOR_A_LASSO_PATH = "auto, for a lasso", "auto, for a lasso path"
_EAGERNESS = {
    FOR_ONE_PRODUCT: (1 / 16, 1 / 16),
    FOR_FOLDS: (1, 5),
    FOR_A_LASSO: (1, 8),
    FOR_DESCENT: (8, 8),
    FOR_A_LASSO_PATH: (8, 64),
}


def choose_backend(
    requested: str, device: torch.device, stored: float, sparse: bool = False
) -> Backend:
    if requested in _EAGERNESS:
        stored *= _EAGERNESS[requested][sparse]
        requested = "auto"
    if requested == "auto" and stored >= _COMPILE_FROM[device.type]:
        return "numba" if device.type == "cpu" else "triton" if _triton_runs(device) else "torch"
    if requested in ("auto", "torch"):
        return "torch"
    if requested == "numba" and device.type == "cpu":
        return "numba"
    if requested == "triton" and _triton_runs(device):
        return "triton"
    raise InputError(
        f"backend={requested!r} cannot run on {device.type} here. Use 'auto', 'torch', 'numba' "
        "(CPU) or 'triton' (CUDA, with Triton, a C compiler and a card that Triton supports)."
    )


@cache
def _triton_runs(device: torch.device) -> bool:
    """Being installed is not enough: it needs a C compiler, and a card that is not too old."""
    if device.type != "cuda":
        return False
    try:
        return import_module("torch_logreg.kernels.triton_trial").trial(device)
    except Exception:  # each of those lacks has an error of its own
        return False
