"""Features from the layers of a network, which is left as it was found."""

import inspect
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torch_logreg.core.errors import InputError, listed
from torch_logreg.data.labels import as_ignored
from torch_logreg.nn.pooling import Pool, pooling_of

OUTPUT = "output"
# Hugging Face's name and PyTorch's, and whether each marks the tokens or else the padding.
_MASKS = {"attention_mask": True, "src_key_padding_mask": False}
_LABEL_KEYS = "labels", "label", "target", "targets", "y"


def find_layers(backbone: nn.Module, patterns: Sequence[str]) -> dict[str, nn.Module]:
    """By name, where a pattern's `*` and `?` stay within one part of the dotted name."""
    modules = dict(backbone.named_modules(remove_duplicate=False)) | {"": backbone}
    known, found = [name for name in modules if name], dict[str, nn.Module]()
    modules.setdefault(OUTPUT, backbone)

    def matches(name: str, pattern: str) -> bool:
        parts, wanted = name.split("."), pattern.split(".")
        return len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted))

    for pattern in patterns:
        names = [pattern] if pattern in modules else [n for n in known if matches(n, pattern)]
        if not names:
            outermost = sorted(known, key=lambda name: name.count("."))
            raise InputError(
                f"The backbone has no layer {pattern!r}. It has: {listed(outermost, 30)}."
            )
        found |= {name: modules[name] for name in names}
    return found


def extract(
    backbone: nn.Module,
    loader: Iterable[Any],
    layers: Mapping[str, nn.Module],
    pool: Pool | None,
    family: str,
    device: torch.device | None,
    title: str,
) -> tuple[dict[str, Tensor], Any]:
    """Each layer's (n, width) features, and the labels, from one pass over the loader.

    A row whose label is -100 is left out. With a label for each token, each token is a row.
    The first batch shows what kind the labels are.
    """
    from rich.console import Console
    from rich.progress import track

    home = next((t.device for t in chain(backbone.parameters(), backbone.buffers())), device)
    features: dict[str, list[Tensor]] = {name: [] for name in layers}
    labels: list[Any] = []
    latest: dict[str, Any] = {}
    mask: Tensor | None = None
    per_token, pooling = False, pooling_of(pool or "mean")

    def note_mask(parameters: Iterable[str], module: nn.Module, given: Any, named: Any) -> None:
        nonlocal mask
        if mask is None:  # the outermost counts, since inner layers get it in other forms
            mask = _attention_mask(dict(zip(parameters, given)) | named)

    def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        values = _first_tensor(output, name)
        if values.is_nested:  # as nn.TransformerEncoder makes from a padding mask
            shape = None if mask is None else (*mask.shape, values.size(-1))
            values = torch.nested.to_padded_tensor(values, 0.0, shape)
        if pool is not None or not per_token:
            values = pooling(values, mask)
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
        for name, module in layers.items():
            undo.callback(module.register_forward_hook(partial(keep, name)).remove)
        shown = sys.stderr.isatty()
        for batch in track(
            loader, title, console=Console(stderr=True), transient=True, disable=not shown
        ):
            inputs, y = _inputs_and_labels(batch)
            arguments, named = arguments_for(backbone, inputs, home)
            if not labels:
                axes = y.ndim - _has_a_column_for_each_class(y, family)
                per_token = axes == 2 and (y.shape[1] > 1 or pool == "tokens")
            arguments, named, y = _padded_on_the_right(arguments, named, y, per_token)
            mask = _attention_mask(named)
            if isinstance(pool, str) and per_token != (pool == "tokens"):
                raise InputError(
                    f"pool={pool!r} does not go with labels of shape {(*y.shape,)}. A label for "
                    "each token needs pool='tokens', and several to a row family='multilabel'."
                )
            backbone(*arguments, **named)
            y, kept = _labelled(y.reshape(-1, *y.shape[axes:]), mask if per_token else None)
            labels.append(y if kept is None else y[kept if torch.is_tensor(y) else kept.numpy()])
            for name in layers:
                rows = _checked(latest.pop(name, None), name, len(y))
                features[name].append(rows if kept is None else rows[kept.to(rows.device)])
    if not labels:
        raise InputError("A loader gave no batches.")
    joined = torch.cat(labels) if torch.is_tensor(labels[0]) else np.concatenate(labels)
    return {name: torch.cat(features.pop(name)) for name in layers}, joined


def arguments_for(
    network: nn.Module, inputs: Any, device: torch.device | None
) -> tuple[list[Any], dict[str, Any]]:
    """Of a dict, the entries that `forward` does not name are left out, unless they are tensors
    that it takes as further keywords."""

    def moved(value: Any) -> Any:
        return value.to(device) if torch.is_tensor(value) else value

    if isinstance(inputs, Mapping):
        known = _parameters(network)
        takes_any = not known or any(p.kind is p.VAR_KEYWORD for p in known.values())
        passed = {
            k: v for k, v in inputs.items() if k in known or (takes_any and torch.is_tensor(v))
        }
        if passed:
            return [], {name: moved(value) for name, value in passed.items()}
        tensors = [value for value in inputs.values() if torch.is_tensor(value)]
        return [
            moved(tensors[0]) if len(tensors) == 1 else {k: moved(v) for k, v in inputs.items()}
        ], {}
    are_several = isinstance(inputs, tuple | list) and torch.is_tensor(inputs[0])
    given = [*map(moved, inputs if are_several else [inputs])]
    # The mask is not every model's second argument.
    is_a_mask = len(given) == 2 and not given[1].is_floating_point() and given[1].max() <= 1
    if is_a_mask and "attention_mask" in _parameters(network):
        return given[:1], {"attention_mask": given[1]}
    return given, {}


def _padded_on_the_right(
    arguments: list[Any], named: dict[str, Any], y: Any, per_token: bool
) -> tuple[list[Any], dict[str, Any], Any]:
    """Padding on the left would shift the positions that most models add to their tokens."""
    mask = _attention_mask({"attention_mask": named.get("attention_mask")})
    if mask is None or mask[:, 0].all():
        return arguments, named, y
    rows, places = (torch.arange(size, device=mask.device) for size in mask.shape)
    places = (places + mask.long().argmax(1, keepdim=True)) % len(places)

    def moved(value: Any) -> Any:
        if not (torch.is_tensor(value) and value.shape[:2] == mask.shape):
            return value
        return value[rows[:, None].to(value.device), places.to(value.device)]

    y = moved(torch.as_tensor(y)) if per_token else y
    return [*map(moved, arguments)], {name: moved(value) for name, value in named.items()}, y


def _inputs_and_labels(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, Mapping):
        if (key := next((key for key in _LABEL_KEYS if key in batch), None)) is None:
            raise InputError(f"A batch has no 'labels', only {listed(list(batch))}.")
        batch = {name: value for name, value in batch.items() if name != key}, batch[key]
    if not (isinstance(batch, tuple | list) and len(batch) >= 2):
        raise InputError("A loader must yield (inputs, labels) pairs, or dicts with 'labels'.")
    # As in (input_ids, attention_mask, labels). Otherwise what follows the labels is not needed.
    has_more_inputs = len(batch) > 2 and all(torch.is_tensor(t) and t.ndim > 1 for t in batch[:2])
    has_more_inputs = has_more_inputs and batch[0].shape[:2] == batch[1].shape
    inputs, y = (batch[:-1], batch[-1]) if has_more_inputs else batch[:2]
    return inputs, y if torch.is_tensor(y) else np.asarray(y)


def _has_a_column_for_each_class(y: Any, family: str) -> bool:
    """As several labels have, or soft ones. Otherwise a second axis is over the tokens."""
    if y.ndim < 2 or y.shape[-1] == 1 or family == "multilabel":
        return y.ndim > 1 and family == "multilabel"
    kind = "f" if torch.is_tensor(y) and y.is_floating_point() else getattr(y.dtype, "kind", "i")
    may_be_shares = kind == "f" or (kind in "iub" and family == "multinomial")
    return may_be_shares and bool((abs(y.sum(-1) - 1) < 0.1).all())


def _parameters(module: nn.Module) -> Mapping[str, inspect.Parameter]:
    is_scripted = isinstance(module, torch.jit.ScriptModule)  # and so has no signature
    return {} if is_scripted else inspect.signature(module.forward).parameters


def _attention_mask(arguments: Mapping[str, Any]) -> Tensor | None:
    """True for the tokens that are not padding."""
    for name, marks_tokens in _MASKS.items():
        if torch.is_tensor(mask := arguments.get(name)) and mask.ndim == 2:
            return (mask != 0) == marks_tokens
    return None


def _labelled(y: Any, mask: Tensor | None) -> tuple[Any, Tensor | None]:
    """The labels, and a mask of those that count, unless all do."""
    ignored = as_ignored(y)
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
        raise InputError(
            f"Layer {name!r} is never called by the backbone. For its parts, give '{name}.*'."
        )
    if features.ndim != 2 or len(features) != n_rows:
        raise InputError(
            f"Layer {name!r} gives shape {(*features.shape,)} for {n_rows} labels. "
            "Pass a pool function that makes it (batch, width)."
        )
    return features
