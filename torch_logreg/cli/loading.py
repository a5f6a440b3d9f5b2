"""From a command's options to data. The heavy imports wait until here, to keep --help quick."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_logreg.cli.options import names_in
from torch_logreg.cli.output import tell
from torch_logreg.core.errors import InputError, listed

if TYPE_CHECKING:
    import torch

    from torch_logreg.api.inputs import Inputs
    from torch_logreg.core.ranks import Ranks
    from torch_logreg.tables.features import Features

# Below this many bytes of data, starting a GPU takes longer than the fit.
_GPU_FROM = 50_000_000
_PASSED_ON = "family positive trials exposure missing decimal date_order class_weight degree"


def load_training_data(given: dict[str, Any], ranks: "Ranks") -> "Inputs":
    """`given` holds a command's options by name."""
    from torch_logreg.api.inputs import read_inputs
    from torch_logreg.kernels.backend import auto_for
    from torch_logreg.tables.files import Arrays, sample_data
    from torch_logreg.tables.folders import read_path

    path, sample, target = given["data"], given["dataset"], given["target"]
    if (path is None) == (sample is None):
        raise InputError("Give a data file or --dataset, and not both.")
    if sample and ranks.joined:
        raise InputError("Ranks share out the files of a folder. Give one in place of --dataset.")
    labels = labels_file(target)
    wanted = [target, *names_in(given["features"])] if target else []
    reading = given["sheet"], given["encoding"], given.get("stream", False), ranks, labels or True
    data = sample_data(sample.value) if sample else read_path(path, wanted, *reading)

    lists = {name: given[name] for name in ("features", "drop", "categorical")}
    # Only the header can tell a name with a comma in it from two names.
    in_doubt = target is None or any("," in text for v in lists.values() for text in v or ())
    known = _header(data, ranks) if in_doubt else []
    arguments: dict[str, Any] = {name: names_in(v, known) or None for name, v in lists.items()}
    arguments["reference"] = _references(given["reference"])
    arguments |= {"sample_weight": given["weights"], "groups": given.get("groups")}
    settings = arguments | {name: given[name] for name in _PASSED_ON.split()}

    X: Any = data
    y: Any = target
    if isinstance(data, Arrays):
        if target not in (None, data.target) and labels is None:
            raise InputError(f"This data's target is {data.target}, so leave --target out.")
        if data.names and any(arguments.values()):
            import polars as pl

            X, y = pl.DataFrame(data.X, data.names, orient="row"), pl.Series(data.target, data.y)
        else:
            X, y, settings["feature_names"] = data.X, data.y, data.names
    elif target is None:
        raise InputError(f"Say which column to predict with --target: one of {listed(known, 15)}.")
    auto_backend = auto_for(given.get("l1_ratio", 0.0), is_path=given.get("alpha") == "cv")
    settings["device"] = _device(given["device"], path)
    inputs = read_inputs(X, y, auto_backend, ranks=ranks, **settings)
    if isinstance(data, Arrays):
        inputs = replace(inputs, features=replace(inputs.features, target=data.target))
    return inputs


def load_new_data(
    path: Path, features: "Features", extra: list[str], given: dict[str, Any], ranks: "Ranks"
) -> Any:
    from torch_logreg.tables.files import Tables
    from torch_logreg.tables.folders import read_path

    wanted = [*(features.names or ())[:1000], *extra]
    data = read_path(
        path,
        wanted,
        given.get("sheet"),
        given["encoding"],
        given["stream"],
        ranks,
        given.get("labels", True),
    )
    if not isinstance(data, Tables):
        return data
    told, read = set(), data.pieces

    def pieces() -> Iterator[Any]:
        for piece in read():
            for notice in (notice for notice in piece.notices if notice not in told):
                told.add(notice)
                tell(notice)
            yield piece

    return replace(data, pieces=pieces)


def labels_file(target: str | None) -> str | None:
    return target if target and target.endswith(".npy") else None


def _header(data: Any, ranks: "Ranks") -> list[str]:
    first = next(data.pieces(), None) if hasattr(data, "pieces") else None
    return max(ranks.gather([] if first is None else list(first.columns)), key=len)


def _device(name: str, path: Path | None) -> "torch.device":
    """Under torchrun, each rank of a machine has a GPU of its own."""
    import torch

    from torch_logreg.core.runtime import resolve_device

    if name == "auto":
        files = [] if path is None else path.rglob("*") if path.is_dir() else [path]
        is_large = sum(file.stat().st_size for file in files if file.is_file()) >= _GPU_FROM
        has_gpus = torch.cuda.device_count() >= int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        name = "cuda" if is_large and has_gpus else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    return resolve_device(name)


def _references(pairs: list[str] | None) -> dict[str, str] | None:
    references = {}
    for pair in pairs or ():
        # `a=x,b=y` names two columns, but `a=x,y` has a comma in its level.
        for part in pair.split(",") if all("=" in part for part in pair.split(",")) else [pair]:
            column, equals, level = part.partition("=")
            if not equals:
                raise InputError(f"--reference takes COL=LEVEL, not {pair!r}.")
            references[column] = level
    return references or None
