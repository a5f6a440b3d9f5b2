"""Which kernels serve a matrix. Importing this loads no compiler."""

from importlib.util import find_spec
from typing import Literal

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.families import Bernoulli, Family, Gaussian, Poisson

Backend = Literal["torch", "numba", "triton"]

BERNOULLI, POISSON, GAUSSIAN = range(3)
# By exact type: a subclass may have changed the loss.
FUSED_FAMILIES: dict[type[Family], int] = {
    Bernoulli: BERNOULLI,
    Poisson: POISSON,
    Gaussian: GAUSSIAN,
}

# Below this many stored values, plain torch finishes before a compiler would have loaded.
_COMPILE_FROM = {"cpu": 2_000_000, "cuda": 20_000_000}
# They save L1 more, and so repay it from so many times fewer values: dense, and sparse.
_EAGERNESS = {"auto, for a lasso": (1, 8), "auto, for a lasso path": (8, 64)}


def auto_for(l1_ratio: float, is_path: bool = False) -> str:
    """What the backend "auto" stands for, given the work ahead."""
    return "auto" if not l1_ratio else "auto, for a lasso path" if is_path else "auto, for a lasso"


def choose_backend(
    requested: str, device: torch.device, stored: int, sparse: bool = False, outputs: int = 1
) -> Backend:
    if requested in _EAGERNESS:
        stored *= _EAGERNESS[requested][sparse] * (outputs if sparse else 1)
        requested = "auto"
    has_triton = device.type == "cuda" and find_spec("triton") is not None
    if requested == "auto" and stored >= _COMPILE_FROM[device.type]:
        return "numba" if device.type == "cpu" else "triton" if has_triton else "torch"
    if requested in ("auto", "torch"):
        return "torch"
    if requested == "numba" and device.type == "cpu":
        return "numba"
    if requested == "triton" and has_triton:
        return "triton"
    raise InputError(
        f"backend={requested!r} cannot run on {device.type} here. Use 'auto', 'torch', 'numba' "
        "(CPU) or 'triton' (CUDA, with Triton installed)."
    )
