"""The least kernel, to find out whether Triton can compile and launch on a device."""

import torch
import triton
import triton.language as tl


@triton.jit
def _set_to_one(out: tl.tensor) -> None:
    tl.store(out, 1.0)


def trial(device: torch.device) -> bool:
    out = torch.zeros(1, dtype=torch.float32, device=device)
    with torch.cuda.device_of(out):
        _set_to_one[(1,)](out)
    return out.item() == 1
