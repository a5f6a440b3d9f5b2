"""Matrix products by the fastest library torch has."""

import torch
from torch import Tensor

# torch sends float32 products to MKL, which runs at a third of the speed on AMD processors.
# oneDNN, which torch also carries, does not.
_onednn_linear = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
_MIN_WORK = 2**21
_MIN_WIDTH = 3


def row_products(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`."""
    if (
        a.dtype == torch.float32
        and a.is_cpu
        and min(len(a), len(b)) >= _MIN_WIDTH
        and a.numel() * len(b) >= _MIN_WORK
        and _onednn_linear is not None
    ):
        if not b.T.is_contiguous():
            b = b.contiguous()
        return _onednn_linear(a, b, None, "none", [], "")
    return a @ b.T
