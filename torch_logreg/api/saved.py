"""Saving a model, and opening it again. `docs/runs.md` describes the file."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path

import torch

from torch_logreg.api.predictor import Predictor
from torch_logreg.core.errors import InputError
from torch_logreg.core.families import Bernoulli, Categorical, Family, Gaussian, Poisson
from torch_logreg.data.polynomial import Polynomial
from torch_logreg.model.dataset import Outcome
from torch_logreg.runs.folder import CHECKPOINT_FILE, MODEL_FILE, SUMMARY_FILE
from torch_logreg.runs.tensor_file import read_tensor_file, write_tensor_file
from torch_logreg.tables.features import Features
from torch_logreg.tables.schema import column_from_dict

_FAMILIES: dict[str, type[Family]] = {
    "binomial": Bernoulli,
    "poisson": Poisson,
    "gaussian": Gaussian,
}


def save(model: Predictor, path: str | PathLike[str]) -> None:
    outcome, features, file = model.outcome, model.features, _file(path)
    if file.name == MODEL_FILE and file.exists() and file.with_name(SUMMARY_FILE).exists():
        raise InputError(f"{file} belongs to a run, which is never overwritten. Save it elsewhere.")
    if type(outcome.family) not in (Categorical, *_FAMILIES.values()):
        raise InputError(
            f"A model file holds no code, so it cannot hold the family {outcome.name}. "
            "Save result.model.state_dict() instead."
        )
    if odd := [c for c in outcome.labels or () if type(c) not in (str, int, float, bool)]:
        raise InputError(f"Saved class labels must be text or numbers, not {odd[0]!r}.")
    tensors = {"coef": model.coef, "intercept": model.intercept, "term_means": model.term_means}
    tensors["l1"], tensors["l2"] = model.strengths
    if model.class_weights is not None:
        tensors["class_weights"] = model.class_weights
    if features.polynomial is not None:
        tensors |= {"centre": features.polynomial.centre, "scale": features.polynomial.scale}
    description = {
        "family": outcome.name,
        "classes": outcome.classes,
        "labels": outcome.labels,
        "threshold": model.threshold,
        "dtype": str(model.dtype).removeprefix("torch."),
        "target": features.target,
        "width": features.width,
        "names": features.names and list(features.names),
        "columns": [asdict(column) for column in features.schema or ()] or None,
        "roles": features.roles,
        "degree": 1 if features.polynomial is None else features.polynomial.degree,
    }
    write_tensor_file(file, "model", tensors, description)


def load(path: str | PathLike[str]) -> Predictor:
    """Open a run's folder, or a model file. The model predicts from raw tables and from arrays."""
    if not _file(path).exists() and Path(path, CHECKPOINT_FILE).exists():
        raise InputError(f"The run in {path} has not finished. Carry it on with train --resume.")
    tensors, about = read_tensor_file(_file(path), "model")
    name, classes = about["family"], about["classes"]
    family = _FAMILIES[name]() if name in _FAMILIES else Categorical(len(classes))
    polynomial = None
    if about["degree"] > 1:
        polynomial = Polynomial(tensors["centre"], tensors["scale"], about["degree"])
    schema = about["columns"] and [column_from_dict(column) for column in about["columns"]]
    return Predictor(
        tensors["coef"],
        tensors["intercept"],
        Outcome(family, classes, name == "ovr", about["labels"]),
        Features(
            about["width"], about["names"], polynomial, schema, about["target"], about["roles"]
        ),
        {"float32": torch.float32, "float64": torch.float64}[about["dtype"]],
        tensors["term_means"],
        (tensors["l1"], tensors["l2"]),
        about["threshold"],
        tensors.get("class_weights"),
    )


def _file(path: str | PathLike[str]) -> Path:
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
