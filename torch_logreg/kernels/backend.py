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
# Longer work repays it from so many times fewer values: dense, and sparse.
FOR_ONE_PRODUCT = "auto, for one product"
_EAGERNESS = {
    "auto, for a lasso": (1, 8),
    "auto, for a long run": (8, 8),
    "auto, for a lasso path": (8, 64),
    FOR_ONE_PRODUCT: (1 / 16, 1 / 16),
}


def auto_for(l1_ratio: float, is_path: bool, is_gradient_descent: bool) -> str:
    """What the backend "auto" stands for, given the work ahead."""
    if l1_ratio and is_path:
        return "auto, for a lasso path"
    return (
        "auto, for a long run"
        if is_gradient_descent
        else "auto, for a lasso"
        if l1_ratio
        else "auto"
    )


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
