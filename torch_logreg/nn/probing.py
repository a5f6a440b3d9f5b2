"""A linear probe in one call."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Unpack
from urllib.parse import quote

import torch
from torch import nn

from torch_logreg.api import fit_cv
from torch_logreg.core.errors import InputError
from torch_logreg.core.runtime import resolve_device
from torch_logreg.nn.extraction import OUTPUT, extract, find_layers
from torch_logreg.nn.head import LogisticRegression
from torch_logreg.nn.pooling import Pool
from torch_logreg.options import CvKeywords, spelled_out
from torch_logreg.results.result import FitResult
from torch_logreg.results.text import printable, table


@dataclass(frozen=True, repr=False)
class ProbeResult:
    results: dict[str, FitResult]  # by layer

    @property
    def scores(self) -> dict[str, dict[str, Any]]:
        """Each layer's metrics, on the rows that chose its alpha."""
        return {name: result.metrics or {} for name, result in self.results.items()}

    @property
    def layer(self) -> str:
        """The one with the least log loss."""
        return min(self.results, key=lambda name: self.scores[name]["log_loss"])

    @property
    def head(self) -> LogisticRegression:
        """The fitted head for that layer's pooled features."""
        head = self.results[self.layer].model
        assert isinstance(head, LogisticRegression)
        return head

    def __repr__(self) -> str:
        rows = [["layer", "width", "alpha", "log loss", "accuracy"]]
        for name, result in self.results.items():
            scores = (f"{self.scores[name][key]:.4f}" for key in ("log_loss", "accuracy"))
            rows.append(
                [printable(name), f"{result.coef.shape[1]:,}", f"{result.alpha:.2g}", *scores]
            )
        source = self.scores[self.layer]["source"]
        return "\n".join([*table(rows), f"Scores are from {source}, which also chose alpha."])


@spelled_out(CvKeywords, folds=5, n_alphas=12)
def probe(
    backbone: nn.Module,
    train_loader: Iterable[Any],
    valid_loader: Iterable[Any] | None = None,
    layers: str | Sequence[str] | None = None,
    *,
    pool: Pool | None = None,
    alphas: Sequence[float] | None = None,
    l1_ratio: float = 0.0,
    **options: Unpack[CvKeywords],
) -> ProbeResult:
    """Extract features once, choose alpha for each layer, and fit a head on it.

    Args:
        train_loader: Yields dicts with "labels", or (inputs, labels). Inputs are a tensor, or a
            tuple or dict of them.
        valid_loader: The rows that choose alpha and are scored. Without it, five folds do.
        layers: Names from `backbone.named_modules()`, or patterns such as "encoder.layer.*". By
            default, the backbone's output.
        pool: "mean" over an image's places or the tokens that are not padding; the "cls" (first)
            or "last" token; all the "tokens"; or a function of a layer's output, and of the mask
            if it takes that. By default, "tokens" where each has a label, and otherwise "mean".
        log_dir: A folder, for a run for each layer and a figure of quality by depth.
        device: Where features are kept and fitted. By default, where the backbone puts them.
        **options: For `fit_cv`, as are `alphas` and `l1_ratio`.
    """
    patterns = [OUTPUT] if layers is None else [layers] if isinstance(layers, str) else layers
    if not (chosen := find_layers(backbone, patterns)):
        raise InputError("layers is empty.")
    device, log_dir = options.pop("device", None), options.pop("log_dir", None)
    if not isinstance(log_dir, str | PathLike | None):
        raise InputError("A probe writes a run for each layer, so log_dir must be a folder.")
    where = None if device is None else resolve_device(device)
    family = options.get("family", "auto")
    how = chosen, pool, str(getattr(family, "name", family)), where
    features, y = extract(backbone, train_loader, *how, "Training features")
    held_out: dict[str, torch.Tensor] = {}
    y_valid = y
    if valid_loader is not None:
        held_out, y_valid = extract(backbone, valid_loader, *how, "Validation features")
    if y.ndim == 2 and y.shape[1] > 1:
        options.setdefault("family", "multinomial")
    elif torch.is_tensor(y) and not y.is_floating_point() and min(y.min(), y_valid.min()) >= 0:
        options.setdefault("classes", range(max(int(y.max()), int(y_valid.max()), 1) + 1))
    options.setdefault("n_alphas", 12)

    def fit_layer(name: str) -> FitResult:
        options["valid"] = (held_out.pop(name), y_valid) if held_out else None
        options["log_dir"] = log_dir and Path(log_dir, quote(name or OUTPUT, safe=""))
        result = fit_cv(X := features.pop(name), y, alphas, l1_ratio, **options)
        result.model.to(X.device)  # which is not where it was fitted, if that has no float64
        return result

    found = ProbeResult({name: fit_layer(name) for name in chosen})
    if log_dir is not None:
        from torch_logreg.runs.depth import show_depth  # which loads TensorBoard

        show_depth(Path(log_dir), found.scores)
    return found
