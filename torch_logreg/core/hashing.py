"""Scrambling whole numbers, the same way on every machine."""

from hashlib import blake2b

import torch
from torch import Tensor


def mixed(values: Tensor) -> Tensor:
    """Every bit of each int64 result depends on every bit of its value. Products wrap around."""
    for factor in 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D:
        values = (values ^ (values >> 31)) * factor + 1
    return values ^ (values >> 29)


def column_keys(count: int, device: torch.device) -> Tensor:
    """An odd 31-bit multiplier for each column."""
    return mixed(torch.arange(count, device=device)) & (2**31 - 1) | 1


def text_hash(text: str) -> int:
    """48 bits, so that a float64 holds it exactly."""
    return int.from_bytes(blake2b(text.encode(errors="replace"), digest_size=6).digest())
