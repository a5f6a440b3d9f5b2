"""From a command's options to data. The heavy imports wait until here, to keep --help quick."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_logreg.cli.options import DataOptions, names_in, pairs_in
from torch_logreg.cli.output import tell
from torch_logreg.core.errors import InputError, listed
from torch_logreg.results.text import printable
from torch_logreg.tables.reading import Reading

if TYPE_CHECKING:
    import torch

    from torch_logreg.core.ranks import Ranks
    from torch_logreg.inputs.settings import DataSettings
    from torch_logreg.inputs.training import Inputs
    from torch_logreg.penalties.base import PenaltyKind
    from torch_logreg.terms.design import Design

# Below this many bytes of data, starting a GPU takes longer than the fit.
_GPU_FROM = 50_000_000
_LISTS = "features", "drop", "categorical", "text", "cluster"


def data_settings(given: DataOptions) -> dict[str, Any]:
    """Those that can be settled before the data has been seen, by their names in Python."""
    same = "family positive trials exposure missing case_sensitive decimal date_order class_weight"
    same += " degree label_smoothing formula sampling_weights offset min_count link strata power"
    settings = {name: getattr(given, name) for name in same.split()}
    classes = given.classes and (
        given.classes if len(given.classes) > 1 else names_in(given.classes)
    )
    settings |= {"classes": classes or None}
    settings |= {"cluster": given.cluster and given.cluster[0]}  # which may yet prove to be two
    return settings | {
        "sample_weight": given.weights,
        "reference": pairs_in(given.reference, "--reference", "LEVEL"),
    }


def load_training_data(
    given: DataOptions,
    settings: "DataSettings",
    ranks: "Ranks",
    stream: bool = False,
    penalty: "PenaltyKind" = "built-in",
) -> "Inputs":
    from torch_logreg.inputs.training import read_inputs
    from torch_logreg.tables.files import Arrays, sample_data
    from torch_logreg.tables.folders import read_path
    from torch_logreg.terms.formula import target_of

    path, sample, target = given.data, given.dataset, given.target
    if given.formula is not None:
        target = target or target_of(given.formula)
    if (path is None) == (sample is None):
        raise InputError("Give a data file or --dataset, and not both.")
    if sample and ranks.joined:
        raise InputError("Ranks share out the files of a folder. Give one in place of --dataset.")
    labels = labels_file(target)
    wanted = [target, *names_in(given.features), *names_in(given.text)] if target else []
    reading = Reading(wanted, given.sheet, given.encoding, given.header)
    how = stream, ranks, labels or True
    data = sample_data(sample.value) if sample else read_path(path or Path(), reading, *how)

    lists = {name: getattr(given, name) for name in _LISTS}
    # Only the header can tell a name with a comma in it from two names.
    in_doubt = any("," in text for v in lists.values() for text in v or ())
    first = _first_rows(data, ranks) if in_doubt or target is None or target.isdecimal() else None
    known = [] if first is None else list(first.columns)
    chosen: dict[str, Any] = {name: names_in(v, known) or None for name, v in lists.items()}
    settings = replace(settings, **chosen)

    X: Any = data
    y: Any = target
    if isinstance(data, Arrays):
        if target not in (None, data.target) and labels is None:
            raise InputError(f"This data's target is {data.target}, so leave --target out.")
        if data.names and (
            settings.column_choices.keys() - {"missing", "case_sensitive"}
            or settings.row_columns
            or given.formula
        ):
            import polars as pl

            X, y = pl.DataFrame(data.X, data.names, orient="row"), pl.Series(data.target, data.y)
        else:
            X, y, settings = data.X, data.y, replace(settings, feature_names=data.names)
    elif first is not None and not first.has_header:
        y = _target_by_position(first, target)
    elif target is None:
        raise InputError(f"Say which column to predict with --target: one of {listed(known, 15)}.")
    settings = replace(settings, device=_device(given.device, path))
    inputs = read_inputs(X, y, settings, ranks, penalty)
    if isinstance(data, Arrays):
        inputs = replace(inputs, design=replace(inputs.design, target=data.target))
    return inputs


def load_new_data(
    path: Path,
    design: "Design",
    reading: Reading,
    stream: bool,
    labels: str | bool,
    ranks: "Ranks | None" = None,
) -> Any:
    """Its header is looked for by the model's columns, as well as by those that `reading` names."""
    from torch_logreg.core.ranks import ALONE
    from torch_logreg.tables.files import Tables
    from torch_logreg.tables.folders import read_path

    wanted, width = [*(design.names or ())[:1000], *reading.wanted], design.headerless_width
    reading = replace(reading, wanted=wanted, trained_on=(width, design.target) if width else None)
    data = read_path(
        path,
        reading,
        stream,
        ranks or ALONE,
        labels,
        design.columns if design.table_columns else None,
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


def _first_rows(data: Any, ranks: "Ranks") -> Any:
    first = next(data.pieces(), None) if hasattr(data, "pieces") else None
    return next(filter(None, ranks.gather(None if first is None else [first.head()])), [None])[0]


def _target_by_position(first: Any, target: str | None) -> str:
    """In a file without a header. A bare number may count the columns from 1 or from 0."""
    if target is None or not target.isdecimal():
        return target or first.positional[-1]
    choices = [name for name in (f"c{target}", f"c{int(target) + 1}") if name in first.columns]
    with_classes = [name for name in choices if first.columns[name].n_unique() <= 2]
    if len(choices) == 1 or len(with_classes) == 1:
        return (with_classes or choices)[0]
    raise InputError(
        f"{first.source} has no header, so its columns are c1 to {first.positional[-1]}. "
        "Give one of those as --target."
    )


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


def source_name(data: Path) -> str:
    return "standard input" if str(data) == "-" else printable(data.name)
