"""A ridge fit that gradients pass through."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import ConvergenceWarning, InputError, listed
from torch_logreg.core.runtime import fitting, fitting_device
from torch_logreg.data.labels import MAX_CLASSES
from torch_logreg.nn.batched import Batch, newton


class Solution(tuple[Tensor, Tensor]):
    """`(weight, bias)`. Beside them, `converged` and `gap` have an entry for each problem."""

    converged: Tensor
    gap: Tensor


def differentiable_fit(
    X: Tensor,
    y: Tensor,
    alpha: float | Tensor = 0.1,
    sample_weight: Tensor | None = None,
    *,
    num_classes: int | None = None,
    tol: float | None = None,
    max_iter: int = 100,
) -> Solution:
    """Solve the ridge problem, without standardising. Leading dimensions are separate problems.

    Gradients reach `X`, `sample_weight` and `alpha` by implicit differentiation at the minimum.

    Args:
        X: Features of shape (..., n, d).
        y: Class indices of shape (..., n).
        alpha: Above zero; one number, or one for each problem.
        sample_weight: Of shape (..., n).
        num_classes: By default, one more than the largest label.

    Returns:
        `weight` of shape (..., k, d) and `bias` of shape (..., k); k is 1 for two classes.
    """
    X = X if isinstance(X, Tensor) else torch.as_tensor(X)
    home, X = X.device, X.to(fitting_device(X.device))
    features, labels, weight, strength, leading = _as_problems(X, y, alpha, sample_weight)
    classes = _count_classes(labels, num_classes)
    present = weight.new_zeros(len(weight), classes, 1).scatter_add_(1, labels, weight.detach()) > 0
    free = present.all(1, keepdim=True) if classes == 2 else present

    # The intercept is not penalised, so any centre gives the same fit; this one conditions it.
    share = weight / weight.sum(1, keepdim=True)
    centre = (share.mT @ features).detach()
    pad = torch.nn.functional.pad
    l2 = pad(strength.expand(-1, 1, X.shape[-1]), (0, 1))
    target = labels.double() if classes == 2 else labels
    batch = Batch(pad(features - centre, (0, 1), value=1.0), target, share, l2, free)

    tolerance = tol if tol is not None else 1e-14 if X.dtype == torch.float64 else 1e-7
    with fitting():
        theta, gap = newton(batch, tolerance, max_iter)
    if torch.is_grad_enabled() and any(t.requires_grad for t in (features, weight, strength)):
        z = batch.logits(theta)
        theta = _AtTheMinimum.apply(batch.gradient(theta, z), theta, z.detach(), batch)

    slopes = theta[..., :-1]
    bias = theta[..., -1] - (slopes * centre).sum(2)
    if not present.all():
        message = "A class has no rows in some problems. It gets zero slopes and a low intercept."
        warnings.warn(message, stacklevel=2)
        count = torch.maximum(weight.detach().sum(1), (weight > 0).sum(1))
        low = -torch.log(2 * count + 1)
        bias = torch.where(
            free[..., 0], bias, torch.where(present[:, 1], -low, low) if classes == 2 else low
        )

    dtype = torch.promote_types(X.dtype, torch.float32)
    solution = Solution(
        part.reshape(*leading, *part.shape[1:]).to(dtype).to(home) for part in (slopes, bias)
    )
    solution.gap, solution.converged = gap.reshape(leading), (gap <= tolerance).reshape(leading)
    if not solution.converged.all():
        places = [
            (*at,) if len(at) != 1 else at[0] for at in (~solution.converged).nonzero().tolist()
        ]
        message = f"{len(places)} of {len(gap)} problems did not converge"
        warnings.warn(
            f"{message}: {listed(places)}." if leading else message, ConvergenceWarning, 2
        )
    return solution


class _AtTheMinimum(torch.autograd.Function):
    """Where the gradient g stays zero, a change dg from the inputs moves theta by -H^-1 dg."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, theta: Tensor, z: Tensor, batch: Batch) -> Tensor:
        ctx.save_for_backward(z, batch.x, batch.y, batch.share, batch.l2, batch.free)
        return theta.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None, None]:
        z, *parts = ctx.saved_tensors
        return -Batch(*parts).solve(z, incoming, accuracy=1e-10), None, None, None


def _as_problems(
    X: Tensor, y: Any, alpha: Any, sample_weight: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor, torch.Size]:
    """Checked and broadcast, with shapes (B, n, d), (B, n, 1), (B, n, 1) and (B, 1, 1)."""
    if X.ndim < 2 or not X.numel():
        raise InputError(f"X must have shape (..., rows, columns), none zero, not {(*X.shape,)}.")
    where, (n, d) = X.device, X.shape[-2:]
    y = torch.as_tensor(y, device=where)
    weight = torch.ones(n, device=where) if sample_weight is None else sample_weight
    alpha, weight = (_in_float64(values, where) for values in (alpha, weight))
    for name, values in ("y", y), ("sample_weight", weight):
        if values.shape[-1:] != (n,):
            raise InputError(f"X has {n:,} rows but {name} has shape {(*values.shape,)}.")
    shapes = X.shape[:-2], y.shape[:-1], weight.shape[:-1], alpha.shape
    try:
        leading = torch.Size(np.broadcast_shapes(*shapes))
    except ValueError:
        found = listed([(*shape,) for shape in shapes])
        raise InputError(f"X, y, sample_weight and alpha have the batch shapes {found}.") from None

    features = X.double()
    if not features.sum().isfinite():
        raise InputError("X holds values that are not finite.")
    if not (alpha.isfinite() & (alpha > 0)).all():
        raise InputError("alpha must be above zero, so that the minimum exists.")
    if not ((weight.isfinite() & (weight >= 0)).all() and (weight.sum(-1) > 0).all()):
        raise InputError("sample_weight must be finite, never negative, and not all zero.")
    if (y.is_floating_point() and (y != y.round()).any()) or (y < 0).any():
        raise InputError("y must hold class indices: 0, 1, 2 and so on.")
    return (
        features.expand(*leading, n, d).reshape(-1, n, d),
        y.long().expand(*leading, n).reshape(-1, n, 1),
        weight.expand(*leading, n).reshape(-1, n, 1),
        alpha.expand(leading).reshape(-1, 1, 1),
        leading,
    )


def _in_float64(values: Any, where: torch.device) -> Tensor:
    """Moved first, since the device that they come from may have no float64."""
    values = values.to(where) if isinstance(values, Tensor) else values
    return torch.as_tensor(values, dtype=torch.float64, device=where)


def _count_classes(labels: Tensor, given: int | None) -> int:
    least = max(int(labels.max()) + 1, 2)
    if given is not None and given < least:
        raise InputError(f"num_classes is {given}, but these labels need {least}.")
    if (given or least) > MAX_CLASSES:
        raise InputError(f"There are {given or least:,} classes; the limit is {MAX_CLASSES:,}.")
    return given or least
