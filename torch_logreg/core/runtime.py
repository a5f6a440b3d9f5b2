"""The machine a fit runs on: devices, memory and torch's settings."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from torch_logreg.core.errors import InputError
from torch_logreg.core.process import is_forked


def resolve_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        found = torch.device(device)
    except RuntimeError:
        raise InputError(f"Unknown device {device!r}. Use cpu, cuda or auto.") from None
    if found.type == "mps":
        return fitting_device(found)
    if found.type not in ("cpu", "cuda"):
        raise InputError(f"Fitting runs on cpu or cuda, not on {found.type}. Use device cpu.")
    if found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"Device {found} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "devices. Use device cpu."
        )
    return found


def fitting_device(home: torch.device) -> torch.device:
    """Where data that lies on `home` is fitted. Apple's GPUs have no float64."""
    return torch.device("cpu") if home.type == "mps" else resolve_device(home)


def require_memory(size: float, device: torch.device, what: str, way_out: str) -> None:
    """Refuse, before starting, something that needs `size` bytes and cannot have them."""
    if size < 2**28:
        return
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
    elif hasattr(os, "sysconf"):
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    else:
        return
    if size > 0.8 * total:
        raise InputError(
            f"{what} needs about {size / 1e9:,.1f} GB, and {device.type} memory is "
            f"{total / 1e9:,.1f} GB. {way_out}"
        )


class _FullPrecisionProducts:
    """Turns off TF32, bfloat16 and float16 sums while any fit is running, in any thread."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.fits = 0
        self.undo = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            self.fits += 1
            cuda = torch.backends.cuda.matmul
            if cuda.allow_fp16_accumulation:
                self.undo.callback(setattr, cuda, "allow_fp16_accumulation", True)
                cuda.allow_fp16_accumulation = False
            both = [getattr(torch.backends, name).matmul for name in ("cuda", "mkldnn")]
            if any(products.fp32_precision in ("tf32", "bf16") for products in both):
                self._raise_float32_precision(both)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.fits -= 1
            if not self.fits:
                self.undo.close()

    def _raise_float32_precision(self, both: list[Any]) -> None:
        """Torch has an older and a newer setting, and raises where it finds that they disagree."""
        for products in both:
            self.undo.callback(_restore_precision, products, products.fp32_precision)
            products.fp32_precision = "ieee"  # beside which the older one can always be read
        self.undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")


def _restore_precision(products: Any, precision: str) -> None:
    products.fp32_precision = "none"  # so that one which was inherited is still inherited
    if products.fp32_precision != precision:
        products.fp32_precision = precision


_full_precision_products = _FullPrecisionProducts()


@contextmanager
def fitting() -> Iterator[None]:
    """Shield a fit from the caller's torch settings, and put them back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(_full_precision_products)
        if torch.get_default_device().type != "cpu":  # the data alone says where tensors go
            stack.enter_context(torch.device("cpu"))
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if is_forked():
            # OpenMP's threads do not survive a fork, and the child would wait for them for ever.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield
