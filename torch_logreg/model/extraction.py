"""Features from the layers of a network, which is left as it was found."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from torch_logreg.core.errors import InputError, listed

OUTPUT = "output"
Pool = Callable[[Tensor], Tensor]


def mean_pool(values: Tensor) -> Tensor:
    """Over the tokens of (batch, tokens, width), or the places of (batch, channels, ...)."""
    if values.ndim <= 2:
        return values.reshape(len(values), -1)
    return values.mean(1) if values.ndim == 3 else values.flatten(2).mean(2)


def extract(
    backbone: nn.Module,
    loader: Iterable[Any],
    layers: Sequence[str],
    pool: Pool,
    device: torch.device | None,
    title: str,
) -> tuple[dict[str, Tensor], Any]:
    """Each layer's (n, width) features, and the labels, from one pass over the loader."""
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

    def keep(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        # A copy, since a later in-place layer may overwrite this output.
        latest[name] = pool(_first_tensor(output, name)).to(device, copy=True)

    with ExitStack() as undo, torch.no_grad():
        for module in backbone.modules():
            undo.callback(setattr, module, "training", module.training)
        backbone.eval()
        for name in layers:
            undo.callback(modules[name].register_forward_hook(partial(keep, name)).remove)
        shown = sys.stderr.isatty()
        for batch in track(
            loader, title, console=Console(stderr=True), transient=True, disable=not shown
        ):
            if not (isinstance(batch, tuple | list) and len(batch) >= 2):
                raise InputError("A loader must yield (inputs, labels) pairs.")
            _call(backbone, batch[0], home)
            labels.append(batch[1])
            for name in layers:
                features[name].append(_checked(latest.pop(name, None), name, len(batch[1])))
    if not labels:
        raise InputError("A loader gave no batches.")
    joined = torch.cat(labels) if torch.is_tensor(labels[0]) else list(chain(*labels))
    return {name: torch.cat(features.pop(name)) for name in layers}, joined


def _call(backbone: nn.Module, inputs: Any, device: torch.device | None) -> None:
    def moved(value: Any) -> Any:
        return value.to(device) if torch.is_tensor(value) else value

    if isinstance(inputs, Mapping):
        backbone(**{name: moved(value) for name, value in inputs.items()})
    elif isinstance(inputs, tuple | list) and torch.is_tensor(inputs[0]):
        backbone(*map(moved, inputs))
    else:
        backbone(moved(inputs))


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
