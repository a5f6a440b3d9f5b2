"""Fused passes over a dense matrix on a GPU, which is read in the precision it is stored in.

The kernels are persistent: a fixed number of programs each walk many tiles of rows, and keep
their sums in registers. Their partial sums are added in float64, in a fixed order.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from torch_logreg.kernels import backend

_BERNOULLI = tl.constexpr(backend.BERNOULLI)
_POISSON = tl.constexpr(backend.POISSON)

_BYTES_PER_WARP = 4096  # of a tile, which is held in registers
_MAX_WARPS = 4  # a row too wide for their tile is read again, from cache
_WARPS_PER_MULTIPROCESSOR = 48  # two to four times as many as run at once
_MIN_ROWS_PER_PROGRAM = 32  # so that the partial sums stay small beside X
_STAGES = 3


def loss_and_gradient(
    family: int,
    X: Tensor,
    shift: Tensor | None,
    y: Tensor,
    weight: Tensor | None,
    offset: Tensor | None,
    slopes: Tensor,
    intercept: Tensor,
) -> tuple[Tensor, Tensor]:
    """The summed loss, and its (1, d + 1) gradient, at `(X - shift) @ slopes + intercept`."""
    n, d = X.shape
    real = torch.promote_types(X.dtype, torch.float32)
    per_warp = _BYTES_PER_WARP // real.itemsize
    fits = d <= _MAX_WARPS * per_warp
    columns = triton.next_power_of_2(max(d, 1)) if fits else 1024
    # Every warp that shares a row repeats that row's maths, so as few as possible do.
    warps = max(columns // per_warp, 1) if fits else _MAX_WARPS
    rows = min(warps * per_warp // columns, 128)
    programs = _programs(X, rows, warps)
    partial = torch.zeros(programs, d + 2, dtype=torch.float64, device=X.device)
    with torch.cuda.device_of(X):
        (_pass_in_registers if fits else _pass_in_two_sweeps)[(programs,)](
            X, shift, y, weight, offset, slopes.to(real), intercept, partial, n, d, *X.stride(),
            family, rows, columns, _grain(X), _STAGES, num_warps=warps,
        )  # fmt: skip
    total = partial.sum(0)
    return total[-1], total[None, :-1]


def moments(X: Tensor, shift: Tensor | None, weight: Tensor | None) -> Tensor:
    """For each column: the weighted sum, weighted sum of squares, minimum and maximum."""
    n, d = X.shape
    real = torch.promote_types(X.dtype, torch.float32)
    columns = min(triton.next_power_of_2(d), 256)
    rows, strips = 8192 // real.itemsize // columns, triton.cdiv(d, columns)
    programs = _programs(X, rows, 4 * strips)
    partial = torch.empty(programs, 4, d, dtype=real, device=X.device)
    with torch.cuda.device_of(X):
        _moments[(strips, programs)](
            X, shift, weight, partial, n, d, *X.stride(), rows, columns, _grain(X), num_warps=4
        )
    sums = partial[:, :2].sum(0, dtype=torch.float64)
    return torch.cat([sums, partial[:, 2:3].amin(0), partial[:, 3:].amax(0)])


def _programs(X: Tensor, rows_per_tile: int, warps: int) -> int:
    most = triton.cdiv(len(X), max(rows_per_tile, _MIN_ROWS_PER_PROGRAM))
    if not X.is_cuda:  # Triton's interpreter
        return min(most, 3)
    multiprocessors = torch.cuda.get_device_properties(X.device).multi_processor_count
    return min(most, triton.cdiv(multiprocessors * _WARPS_PER_MULTIPROCESSOR, warps))


def _grain(X: Tensor) -> int:
    """What the width and the row stride are multiples of. Triton itself notices only 16."""
    return math.gcd(X.shape[1], X.stride(0), 8)


@triton.jit
def _tile(
    X: tl.tensor, shift: tl.tensor, i: tl.tensor, j: tl.tensor, n: tl.tensor, d: tl.tensor,
    row_stride: tl.tensor, column_stride: tl.tensor, real: tl.constexpr, GRAIN: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    # Dividing and multiplying changes nothing, but shows the compiler that wide loads are safe.
    inside = (i < n)[:, None] & (j < d // GRAIN * GRAIN)[None, :]
    at = i[:, None] * (row_stride // GRAIN * GRAIN) + j[None, :].to(tl.int64) * column_stride
    x = tl.load(X + at, mask=inside, other=0).to(real)
    if shift is not None:
        x -= tl.load(shift + j, mask=j < d, other=0).to(real)[None, :]
    return x


@triton.jit
def _finish_rows(
    products: tl.tensor, intercept: tl.tensor, y: tl.tensor, weight: tl.tensor, offset: tl.tensor,
    i: tl.tensor, n: tl.tensor, FAMILY: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """From `x @ slopes` to each row's weighted loss and residual."""
    real: tl.constexpr = products.dtype
    target = tl.load(y + i, mask=i < n, other=0)
    rest = intercept
    if offset is not None:
        rest += tl.load(offset + i, mask=i < n, other=0)
    if FAMILY == _BERNOULLI:
        z = products + rest.to(real)
        odds = tl.exp(-tl.abs(z))  # of the less likely class
        unlikely = odds / (1 + odds)
        miss = tl.where(z > 0, 1.0, 0.0) - target.to(real)
        # log1p(odds): the second term restores what rounding 1 + odds loses.
        loss = miss * z + tl.log(1 + odds) + (odds - ((1 + odds) - 1)) / (1 + odds)
        residual = miss + tl.where(z > 0, -unlikely, unlikely)
    elif FAMILY == _POISSON:
        z = products + rest.to(real)
        loss = tl.exp(z) - target.to(real) * z
        residual = tl.exp(z) - target.to(real)
    else:
        residual = products + (rest - target).to(real)  # a large mean cancels in float64
        loss = residual * residual / 2
    if weight is not None:
        scale = tl.load(weight + i, mask=i < n, other=0).to(real)
        loss, residual = loss * scale, residual * scale
    return tl.where(i < n, loss, 0), tl.where(i < n, residual, 0)


@triton.jit
def _pass_in_registers(
    X: tl.tensor, shift: tl.tensor, y: tl.tensor, weight: tl.tensor, offset: tl.tensor,
    slopes: tl.tensor, intercept: tl.tensor, partial: tl.tensor, n: tl.tensor, d: tl.tensor,
    row_stride: tl.tensor, column_stride: tl.tensor, FAMILY: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, GRAIN: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    real: tl.constexpr = slopes.dtype.element_ty
    j = tl.arange(0, COLUMNS)
    w, b = tl.load(slopes + j, mask=j < d, other=0), tl.load(intercept)
    gradient = tl.zeros((ROWS, COLUMNS), real)
    losses, residuals = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), real)
    for tile in tl.range(tl.program_id(0), tl.cdiv(n, ROWS), tl.num_programs(0), num_stages=STAGES):
        i = tl.arange(0, ROWS).to(tl.int64) + tl.cast(tile, tl.int64) * ROWS
        x = _tile(X, shift, i, j, n, d, row_stride, column_stride, real, GRAIN)
        loss, residual = _finish_rows(tl.sum(x * w[None, :], 1), b, y, weight, offset, i, n, FAMILY)
        gradient += residual[:, None] * x
        losses += loss
        residuals += residual
    out = partial + tl.program_id(0).to(tl.int64) * (d + 2)
    tl.store(out + j, tl.sum(gradient, 0), mask=j < d)
    tl.store(out + d, tl.sum(residuals))
    tl.store(out + d + 1, tl.sum(losses))


@triton.jit
def _pass_in_two_sweeps(
    X: tl.tensor, shift: tl.tensor, y: tl.tensor, weight: tl.tensor, offset: tl.tensor,
    slopes: tl.tensor, intercept: tl.tensor, partial: tl.tensor, n: tl.tensor, d: tl.tensor,
    row_stride: tl.tensor, column_stride: tl.tensor, FAMILY: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, GRAIN: tl.constexpr, STAGES: tl.constexpr,
) -> None:  # fmt: skip
    real: tl.constexpr = slopes.dtype.element_ty
    b = tl.load(intercept)
    out = partial + tl.program_id(0).to(tl.int64) * (d + 2)
    losses, residuals = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), real)
    for tile in range(tl.program_id(0), tl.cdiv(n, ROWS), tl.num_programs(0)):
        i = tl.arange(0, ROWS).to(tl.int64) + tl.cast(tile, tl.int64) * ROWS
        products = tl.zeros((ROWS, COLUMNS), real)
        for first in range(0, d, COLUMNS):
            j = first + tl.arange(0, COLUMNS)
            x = _tile(X, shift, i, j, n, d, row_stride, column_stride, real, GRAIN)
            products += x * tl.load(slopes + j, mask=j < d, other=0)[None, :]
        loss, residual = _finish_rows(tl.sum(products, 1), b, y, weight, offset, i, n, FAMILY)
        losses += loss
        residuals += residual
        for first in range(0, d, COLUMNS):
            j = first + tl.arange(0, COLUMNS)
            x = _tile(X, shift, i, j, n, d, row_stride, column_stride, real, GRAIN)
            so_far = tl.load(out + j, mask=j < d, other=0)
            tl.store(out + j, so_far + tl.sum(residual[:, None] * x, 0), mask=j < d)
        tl.debug_barrier()  # the next tile reads these sums
    tl.store(out + d, tl.sum(residuals))
    tl.store(out + d + 1, tl.sum(losses))


@triton.jit
def _moments(
    X: tl.tensor, shift: tl.tensor, weight: tl.tensor, partial: tl.tensor, n: tl.tensor,
    d: tl.tensor, row_stride: tl.tensor, column_stride: tl.tensor, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, GRAIN: tl.constexpr,
) -> None:  # fmt: skip
    real: tl.constexpr = partial.dtype.element_ty
    j = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    sums, squares = tl.zeros((ROWS, COLUMNS), real), tl.zeros((ROWS, COLUMNS), real)
    low = tl.full((ROWS, COLUMNS), float("inf"), real)
    high = tl.full((ROWS, COLUMNS), -float("inf"), real)
    for tile in range(tl.program_id(1), tl.cdiv(n, ROWS), tl.num_programs(1)):
        i = tl.arange(0, ROWS).to(tl.int64) + tl.cast(tile, tl.int64) * ROWS
        x = _tile(X, shift, i, j, n, d, row_stride, column_stride, real, GRAIN)
        weighted = x
        if weight is not None:
            weighted *= tl.load(weight + i, mask=i < n, other=0).to(real)[:, None]
        sums += weighted
        squares += weighted * x
        low = tl.where((i < n)[:, None], tl.minimum(low, x), low)
        high = tl.where((i < n)[:, None], tl.maximum(high, x), high)
    out = partial + tl.program_id(1).to(tl.int64) * 4 * d + j
    tl.store(out, tl.sum(sums, 0), mask=j < d)
    tl.store(out + d, tl.sum(squares, 0), mask=j < d)
    tl.store(out + 2 * d, tl.min(low, 0), mask=j < d)
    tl.store(out + 3 * d, tl.max(high, 0), mask=j < d)
