"""Features from the layers of a network, which is left as it was found."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data.labels import as_ignored

OUTPUT = "output"
# Hugging Face's name and PyTorch's, and whether each marks the tokens or else the padding.
_MASKS = {"attention_mask": True, "src_key_padding_mask": False}
Pool = Callable[[Tensor], Tensor]


def mean_pool(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Over the tokens of (batch, tokens, width), or the places of (batch, channels, ...).

    Tokens count only where the (batch, tokens) `mask` is set.
    """
    if values.ndim <= 2:
        return values.reshape(len(values), -1)
    if values.ndim > 3:
        return values.flatten(2).mean(2)
    if mask is None or mask.shape != values.shape[:2]:
        return values.mean(1)
    mask = mask.to(values.device)[..., None]
    kept = values.masked_fill(~mask, 0)  # padding may hold NaN
    return kept.mean(1) * (mask.shape[1] / mask.sum(1).clamp_min(1)).to(values.dtype)


def extract(
    backbone: nn.Module,
    loader: Iterable[Any],
    layers: Sequence[str],
    pool: Pool | None,
    device: torch.device | None,
    title: str,
) -> tuple[dict[str, Tensor], Any]:
    """Each layer's (n, width) features, and the labels, from one pass over the loader.

    A row whose label is -100 is left out. With a label for each token, each token is a row.
    """
    from rich.console import Console
    from rich.progress import track

    modules = dict(backbone.named_modules(remove_duplicate=False)) | {"": backbone}
    modules.setdefault(OUTPUT, backbone)
    if unknown := [name for name in layers if name not in modules]:
        known = [name for name in modules if name]
        raise InputError(f"The backbone has no layer {unknown[0]!r}. It has: {listed(known, 30)}.")
    home = next((t.device for t in chain(backbone.parameters(), backbone.buffers())), device)
    features: dict[str, list[Tensor]] = {name: [] for name in layers}
    labels, latest = [], {}
    mask: Tensor | None = None
    per_token = False

    def note_mask(parameters: list[str], module: nn.Module, given: Any, named: Any) -> None:
        nonlocal mask
        if mask is None:  # the outermost counts, since inner layers get it in other forms
            mask = _attention_mask(dict(zip(parameters, given)) | named)

    def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        values = _first_tensor(output, name)
        if values.is_nested:  # as nn.TransformerEncoder makes from a padding mask
            shape = None if mask is None else (*mask.shape, values.size(-1))
            values = torch.nested.to_padded_tensor(values, 0.0, shape)
        if pool is not None:
            values = pool(values)
        elif not per_token:
            values = mean_pool(values, mask)
        # A copy, since a later in-place layer may overwrite this output.
        values = values.flatten(0, 1) if per_token and values.ndim == 3 else values
        latest[name] = values.to(device, copy=True)

    with ExitStack() as undo, torch.no_grad():
        for module in backbone.modules():
            undo.callback(setattr, module, "training", module.training)
        backbone.eval()
        for module in backbone.modules():
            if {*(parameters := _parameters(module))} & {*_MASKS}:
                hook = partial(note_mask, parameters)
                undo.callback(module.register_forward_pre_hook(hook, with_kwargs=True).remove)
        for name in layers:
            undo.callback(modules[name].register_forward_hook(partial(keep, name)).remove)
        shown = sys.stderr.isatty()
        for batch in track(
            loader, title, console=Console(stderr=True), transient=True, disable=not shown
        ):
            inputs, y = _inputs_and_labels(batch)
            arguments, named = _arguments(inputs, home)
            mask = _attention_mask(named)
            per_token = y.ndim == 2 and y.shape[1] > 1
            backbone(*arguments, **named)
            y, kept = _labelled(y, mask if per_token else None)
            labels.append(y if kept is None else y[kept if torch.is_tensor(y) else kept.numpy()])
            for name in layers:
                rows = _checked(latest.pop(name, None), name, len(y))
                features[name].append(rows if kept is None else rows[kept.to(rows.device)])
    if not labels:
        raise InputError("A loader gave no batches.")
    joined = torch.cat(labels) if torch.is_tensor(labels[0]) else np.concatenate(labels)
    return {name: torch.cat(features.pop(name)) for name in layers}, joined


def _arguments(inputs: Any, device: torch.device | None) -> tuple[list[Any], dict[str, Any]]:
    def moved(value: Any) -> Any:
        return value.to(device) if torch.is_tensor(value) else value

    if isinstance(inputs, Mapping):
        return [], {name: moved(value) for name, value in inputs.items()}
    are_several = isinstance(inputs, tuple | list) and torch.is_tensor(inputs[0])
    return [*map(moved, inputs if are_several else [inputs])], {}


def _inputs_and_labels(batch: Any) -> tuple[Any, Any]:
    if not (isinstance(batch, tuple | list) and len(batch) >= 2):
        raise InputError("A loader must yield (inputs, labels) pairs.")
    # As in (input_ids, attention_mask, labels). Otherwise what follows the labels is not needed.
    has_more_inputs = len(batch) > 2 and all(torch.is_tensor(t) and t.ndim > 1 for t in batch[:2])
    has_more_inputs = has_more_inputs and batch[0].shape[:2] == batch[1].shape
    inputs, y = (batch[:-1], batch[-1]) if has_more_inputs else batch[:2]
    return inputs, y if torch.is_tensor(y) else np.asarray(y)


def _parameters(module: nn.Module) -> list[str]:
    is_scripted = isinstance(module, torch.jit.ScriptModule)  # and so has no signature
    return [] if is_scripted else list(inspect.signature(module.forward).parameters)


def _attention_mask(arguments: Mapping[str, Any]) -> Tensor | None:
    """True for the tokens that are not padding."""
    for name, marks_tokens in _MASKS.items():
        if torch.is_tensor(mask := arguments.get(name)) and mask.ndim == 2:
            return (mask != 0) == marks_tokens
    return None


def _labelled(y: Any, mask: Tensor | None) -> tuple[Any, Tensor | None]:
    """The labels in a row, and a mask of those that count, unless all do."""
    ignored, y = as_ignored(y), y.reshape(-1)
    kept = None if ignored is None else ~ignored
    if mask is not None and mask.numel() == len(y):
        kept = mask.reshape(-1).cpu() & (True if kept is None else kept)
    return y, kept


def _first_tensor(output: Any, name: str) -> Tensor:
    while not torch.is_tensor(output):
        if not (isinstance(output, Mapping | tuple | list) and output):
            raise InputError(f"Layer {name!r} gives a {type(output).__name__}, not a tensor.")
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output


def _checked(features: Tensor | None, name: str, n_rows: int) -> Tensor:
    if features is None:
        raise InputError(f"Layer {name!r} is never called by the backbone.")
    if features.ndim != 2 or len(features) != n_rows:
        raise InputError(
            f"Layer {name!r} gives shape {(*features.shape,)} for {n_rows} labels. "
            "Pass a pool function that makes it (batch, width)."
        )
    return features
