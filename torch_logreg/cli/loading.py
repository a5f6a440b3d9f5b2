"""From a command's options to data. The heavy imports wait until here, to keep --help quick."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_logreg.cli.options import names_in
from torch_logreg.cli.output import tell
from torch_logreg.core.errors import InputError, listed

if TYPE_CHECKING:
    from torch_logreg.api.inputs import Inputs
    from torch_logreg.tables.features import Features

# Below this many values, starting a GPU takes longer than the fit.
_GPU_FROM = 5_000_000


def load_training_data(given: dict[str, Any]) -> "Inputs":
    """`given` holds a command's options by name."""
    from torch_logreg.api.inputs import read_inputs
    from torch_logreg.core.runtime import resolve_device
    from torch_logreg.tables.files import Arrays, read_file, sample_data

    path, sample, target = given["data"], given["dataset"], given["target"]
    if (path is None) == (sample is None):
        raise InputError("Give a data file or --dataset, and not both.")
    device = given["device"] if given["device"] == "auto" else resolve_device(given["device"])
    wanted = [target, *names_in(given["features"])] if target else []
    data = (
        sample_data(sample.value)
        if sample
        else read_file(path, wanted, given["sheet"], given["encoding"])
    )

    known = () if isinstance(data, Arrays) else data.columns
    arguments: dict[str, Any] = {
        name: names_in(given[name], known) or None for name in ("features", "drop", "categorical")
    }
    arguments["reference"] = _references(given["reference"])
    arguments |= {"sample_weight": given["weights"], "groups": given.get("groups")}
    same = [
        "family",
        "positive",
        "trials",
        "exposure",
        "missing",
        "decimal",
        "date_order",
        "class_weight",
        "degree",
    ]
    settings: dict[str, Any] = arguments | {name: given[name] for name in same}

    X: Any
    y: Any
    if not isinstance(data, Arrays):
        if target is None:
            raise InputError(
                f"Say which column to predict with --target: one of {listed(list(known), 15)}."
            )
        size, X, y = len(data) * len(data.columns), data, target
    else:
        if target not in (None, data.target):
            raise InputError(f"This data's target is {data.target}, so leave --target out.")
        if data.names and any(arguments.values()):
            import polars as pl

            X, y = pl.DataFrame(data.X, data.names, orient="row"), pl.Series(data.target, data.y)
        else:
            X, y = data.X, data.y
            settings["feature_names"] = data.names
        size = data.X.size
    inputs = read_inputs(
        X, y, device="cpu" if device == "auto" and size < _GPU_FROM else device, **settings
    )
    if isinstance(data, Arrays):
        inputs = replace(inputs, features=replace(inputs.features, target=data.target))
    return inputs


def load_new_data(path: Path, features: "Features", extra: list[str], given: dict[str, Any]) -> Any:
    from torch_logreg.tables.files import read_file

    wanted = [*(features.names or ())[:1000], *extra]
    data = read_file(path, wanted, given.get("sheet"), given["encoding"])
    for notice in getattr(data, "notices", ()):
        tell(notice)
    return data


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
