"""Saving a model, and opening it again. `docs/runs.md` describes the file."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_logreg.api.predictor import Predictor
from torch_logreg.core.errors import InputError
from torch_logreg.core.families import Bernoulli, Categorical, Family, Gaussian, Poisson
from torch_logreg.model.dataset import Outcome
from torch_logreg.runs.folder import CHECKPOINT_FILE, MODEL_FILE, SUMMARY_FILE
from torch_logreg.runs.tensor_file import read_tensor_file, write_tensor_file
from torch_logreg.terms.category import Indicators
from torch_logreg.terms.columns import column_from_json
from torch_logreg.terms.design import TERMS, Design
from torch_logreg.terms.number import Linear, Powers
from torch_logreg.terms.term import Term

_FAMILIES: dict[str, type[Family]] = {
    "binomial": Bernoulli,
    "poisson": Poisson,
    "gaussian": Gaussian,
}
_OPTIONAL = "class_weights", "null_logits", "occupied"


def save(model: Predictor, path: str | PathLike[str]) -> None:
    outcome, design, file = model.outcome, model.design, _file(path)
    if file.name == MODEL_FILE and file.exists() and file.with_name(SUMMARY_FILE).exists():
        raise InputError(f"{file} belongs to a run, which is never overwritten. Save it elsewhere.")
    if type(outcome.family) not in (Categorical, *_FAMILIES.values()):
        raise InputError(
            f"A model file holds no code, so it cannot hold the family {outcome.name}. "
            "Save result.model.state_dict() instead."
        )
    if odd := [c for c in outcome.labels or () if type(c) not in (str, int, float, bool)]:
        raise InputError(f"Saved class labels must be text or numbers, not {odd[0]!r}.")
    tensors = {"coef": model.slopes, "intercept": model.intercept, "term_means": model.term_means}
    tensors["l1"], tensors["l2"] = model.strengths
    optional = model.class_weights, model.null_logits, design.occupied
    tensors |= {name: t for name, t in zip(_OPTIONAL, optional) if t is not None}
    description = {
        "family": outcome.name,
        "classes": outcome.classes,
        "labels": outcome.labels,
        "as_shares": outcome.as_shares,
        "threshold": model.threshold,
        "dtype": str(model.dtype).removeprefix("torch."),
        "target": design.target,
        "width": design.width,
        "names": design.names and list(design.names),
        "columns": [vars(column) for column in design.table_columns or ()] or None,
        "terms": [term.to_json() for term in (*design.table_terms, design.powers) if term],
        "roles": design.roles,
        "headerless_width": design.headerless_width,
    }
    write_tensor_file(file, "model", tensors, description)


def load(path: str | PathLike[str]) -> Predictor:
    """Open a run's folder, or a model file. The model predicts from raw tables and from arrays."""
    if not _file(path).exists() and Path(path, CHECKPOINT_FILE).exists():
        raise InputError(f"The run in {path} has not finished. Carry it on with train --resume.")
    tensors, about = read_tensor_file(_file(path), "model")
    if is_format_1 := about["format"] == 1:
        about = _from_format_1(about, tensors)
    if unknown := [term["kind"] for term in about["terms"] if term["kind"] not in TERMS]:
        raise InputError(f"{path} has a {unknown[0]} term, from a newer torch_logreg: upgrade it.")

    name, classes = about["family"], about["classes"]
    family = _FAMILIES[name]() if name in _FAMILIES else Categorical(len(classes))
    terms: list[Any] = [TERMS[fields.pop("kind")](**fields) for fields in about["terms"]]
    powers = terms.pop() if terms and isinstance(terms[-1], Powers) else None
    class_weights, null_logits, occupied = map(tensors.get, _OPTIONAL)
    design = Design(
        about["width"],
        about["names"],
        about["columns"] and [column_from_json(column) for column in about["columns"]],
        terms,
        powers,
        about["target"],
        about["roles"],
        occupied,
        about["headerless_width"],
    )
    if is_format_1 and about["columns"]:
        design = design.with_averages(tensors["term_means"])
    return Predictor(
        tensors["coef"],
        tensors["intercept"],
        Outcome(family, classes, name == "ovr", about["labels"], about["as_shares"]),
        design,
        {"float32": torch.float32, "float64": torch.float64}[about["dtype"]],
        tensors["term_means"],
        (tensors["l1"], tensors["l2"]),
        about["threshold"],
        class_weights,
        null_logits,
    )


def _from_format_1(about: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """There each column implied its term, and only an imputed one held its mean."""
    columns = about["columns"] or []
    linear: dict[str, Term] = {c["name"]: Linear(c["name"]) for c in columns if "levels" not in c}
    powers = []
    if about["degree"] > 1:
        numbers = [*linear] or Design(about["width"], about["names"]).column_names
        centres, scales = tensors["centre"].tolist(), tensors["scale"].tolist()
        powers = [Powers(numbers, centres, scales, about["degree"])]
        linear = {term.column: term for term in powers[0].first_degree()}
    terms = [linear.get(c["name"]) or Indicators(c["name"], c.pop("reference")) for c in columns]
    for column in (column for column in columns if "fill" in column):
        column["mean"] = column.pop("fill")
    described = [term.to_json() for term in (*terms, *powers)]
    return about | {"terms": described, "as_shares": False, "headerless_width": None}


def _file(path: str | PathLike[str]) -> Path:
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
