"""From a layer's output to one row of features for each example, or for each token."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError

Pool = Literal["mean", "cls", "first", "last", "tokens"] | Callable[..., Tensor]
# Its mask has shape (batch, tokens), and is False for padding.
Pooling = Callable[[Tensor, Tensor | None], Tensor]


def pooling_of(pool: Pool) -> Pooling:
    if callable(pool):
        wants_mask = _names_a_mask(pool)
        return lambda values, mask: pool(values, mask) if wants_mask else pool(values)
    if pool not in _POOLS:
        raise InputError(f"pool must be a function, or one of {', '.join(_POOLS)}, not {pool!r}.")
    return _POOLS[pool]


def _mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """Over the tokens of (batch, tokens, width), or the places of (batch, channels, ...)."""
    if values.ndim <= 2:
        return values.reshape(len(values), -1)
    if values.ndim > 3:
        return values.flatten(2).mean(2)
    if mask is None or mask.shape != values.shape[:2]:
        return values.mean(1)
    mask = mask.to(values.device)[..., None]
    kept = values.masked_fill(~mask, 0)  # padding may hold NaN
    return kept.mean(1) * (mask.shape[1] / mask.sum(1).clamp_min(1)).to(values.dtype)


def _at_one_end(values: Tensor, mask: Tensor | None, is_last: bool) -> Tensor:
    """The first or last token that is not padding, on whichever side that lies."""
    if values.ndim <= 2:  # the layer has pooled already
        return values.reshape(len(values), -1)
    if values.ndim > 3:
        raise InputError(f"A layer of shape {(*values.shape,)} has no tokens. Use pool='mean'.")
    if mask is None or mask.shape != values.shape[:2]:
        return values[:, -1 if is_last else 0]
    mask = mask.to(values.device).long()
    place = mask.cumsum(1).argmax(1) if is_last else mask.argmax(1)
    return values[torch.arange(len(values), device=values.device), place]


def _names_a_mask(function: Callable[..., Tensor]) -> bool:
    """Whether it needs a second argument, or has one whose name says that it is the mask."""
    try:
        second = list(inspect.signature(function).parameters.values())[1:2]
    except ValueError:  # torch's own functions have no signature
        return False
    named = (p for p in second if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return any(p.default is p.empty or "mask" in p.name for p in named)


_POOLS: dict[str, Pooling] = {
    "mean": _mean,
    "cls": partial(_at_one_end, is_last=False),
    "first": partial(_at_one_end, is_last=False),
    "last": partial(_at_one_end, is_last=True),
    "tokens": lambda values, mask: values,
}
