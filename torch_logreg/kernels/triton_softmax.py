"""The steps around the two float16 matrix products of a softmax pass, each in a single read.

Rows of logits may be padded beyond the number of classes. The padding comes back as zeros.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

MAX_CLASSES = 2**15  # a row of logits has to fit in registers


def standardised(X: Tensor, centre: Tensor, multiplier: Tensor, width: int) -> Tensor:
    """`(X - centre) * multiplier` in float16, then a column of ones, then zeros up to `width`."""
    n, d = X.shape
    out = torch.empty(n, width, dtype=torch.float16, device=X.device)
    with torch.cuda.device_of(X):
        grid = (triton.cdiv(n, 32) * triton.cdiv(width, 128),)
        _standardise[grid](X, centre, multiplier, out, n, d, width, *X.stride(), 32, 128)
    return out


def losses_and_residuals(
    logits: Tensor, classes: int, y: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Each row's weighted loss, and its weighted residuals in float16."""
    n, width = logits.shape
    losses, residuals = logits.new_empty(n), torch.empty_like(logits, dtype=torch.float16)
    rows, lanes, warps = _tiling(width)
    with torch.cuda.device_of(logits):
        _residuals[(triton.cdiv(n, rows),)](
            logits, y, weight, losses, residuals, n, classes, width, rows, lanes, num_warps=warps
        )
    return losses, residuals


def curvature_times(both: Tensor, classes: int, weight: Tensor | None) -> Tensor:
    """`(diag(p) - p p') change` in float16, where a row of `both` is (logits, change)."""
    n, width = len(both), both.shape[1] // 2
    out = both.new_empty(n, width, dtype=torch.float16)
    rows, lanes, warps = _tiling(width)
    with torch.cuda.device_of(both):
        _curvature_times[(triton.cdiv(n, rows),)](
            both, weight, out, n, classes, width, rows, lanes, num_warps=warps
        )
    return out


def _tiling(width: int) -> tuple[int, int, int]:
    lanes = triton.next_power_of_2(width)
    return max(1024 // lanes, 1), lanes, min(max(lanes // 512, 4), 32)


@triton.jit
def _standardise(
    X: tl.tensor, centre: tl.tensor, multiplier: tl.tensor, out: tl.tensor, n: tl.tensor,
    d: tl.tensor, width: tl.tensor, row_stride: tl.tensor, column_stride: tl.tensor,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
) -> None:  # fmt: skip
    strips = tl.cdiv(width, COLUMNS)
    i = (tl.program_id(0) // strips).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    j = (tl.program_id(0) % strips).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    x = tl.load(X + i * row_stride + j * column_stride, mask=(i < n) & (j < d), other=0)
    x = x.to(tl.float32) - tl.load(centre + j, mask=j < d, other=0)
    x *= tl.load(multiplier + j, mask=j < d, other=0)
    tl.store(out + i * width + j, tl.where(j == d, 1.0, x), mask=(i < n) & (j < width))


@triton.jit
def _softmax(
    z: tl.tensor, k: tl.tensor, classes: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Probabilities and their logarithms."""
    z = tl.where(k < classes, z, -float("inf"))
    z -= tl.max(z, 1)[:, None]
    total = tl.sum(tl.exp(z), 1)[:, None]
    return tl.exp(z) / total, z - tl.log(total)


@triton.jit
def _weighted(
    values: tl.tensor, weight: tl.tensor, i: tl.tensor, n: tl.tensor,
) -> tl.tensor:  # fmt: skip
    if weight is not None:
        values *= tl.load(weight + i, mask=i < n, other=0).to(tl.float32)
    return values


@triton.jit
def _residuals(
    logits: tl.tensor, y: tl.tensor, weight: tl.tensor, losses: tl.tensor, out: tl.tensor,
    n: tl.tensor, classes: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    k = tl.arange(0, LANES)[None, :]
    inside = (i < n) & (k < width)
    p, log_p = _softmax(tl.load(logits + i * width + k, mask=inside, other=0), k, classes)
    is_true = k == tl.load(y + i, mask=i < n, other=0)
    residual = tl.where(is_true, -tl.sum(tl.where(is_true, 0, p), 1)[:, None], p)
    tl.store(out + i * width + k, _weighted(residual, weight, i, n), mask=inside)
    loss = -tl.sum(tl.where(is_true, log_p, 0), 1)[:, None]
    tl.store(losses + i, _weighted(loss, weight, i, n), mask=i < n)


@triton.jit
def _curvature_times(
    both: tl.tensor, weight: tl.tensor, out: tl.tensor, n: tl.tensor, classes: tl.tensor,
    width: tl.tensor, ROWS: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    i = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    k = tl.arange(0, LANES)[None, :]
    inside = (i < n) & (k < width)
    p, _ = _softmax(tl.load(both + 2 * i * width + k, mask=inside, other=0), k, classes)
    change = tl.load(both + (2 * i + 1) * width + k, mask=inside, other=0)
    moved = p * (change - tl.sum(p * change, 1)[:, None])
    tl.store(out + i * width + k, _weighted(moved, weight, i, n), mask=inside)
