"""Writing a model file. `docs/runs.md` describes it."""

import json
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_logreg.core.errors import InputError
from torch_logreg.families.base import Family
from torch_logreg.families.registry import FAMILIES, family_from_json
from torch_logreg.results.intervals import Uncertainty
from torch_logreg.results.tensor_file import write_tensor_file

if TYPE_CHECKING:
    from torch_logreg.results.predictor import Predictor

MODEL_FILE, SUMMARY_FILE = "model.safetensors", "summary.json"
CHECKPOINT_FILE, SUSPECTS_FILE = "checkpoint.safetensors", "suspects.csv"
COEFFICIENTS_FILE = "coefficients.csv"
INFLUENCE_FILE = "influence.csv"
OPTIONAL_TENSORS = "class_weights", "null_logits", "occupied"


def save(model: "Predictor", path: str | PathLike[str]) -> None:
    outcome, design, file = model.outcome, model.design, model_file(path)
    if file.name == MODEL_FILE and file.exists() and file.with_name(SUMMARY_FILE).exists():
        raise InputError(f"{file} belongs to a run, which is never overwritten. Save it elsewhere.")
    if odd := [c for c in outcome.labels or () if type(c) not in (str, int, float, bool)]:
        raise InputError(f"Saved class labels must be text or numbers, not {odd[0]!r}.")
    tensors = {"coef": model.slopes, "intercept": model.intercept, "term_means": model.term_means}
    tensors["l1"], tensors["l2"] = model.strengths
    optional = model.class_weights, model.null_logits, design.occupied
    tensors |= {name: t for name, t in zip(OPTIONAL_TENSORS, optional) if t is not None}
    try:
        uncertainty = model.uncertainty(only_if_routine=True)
    except InputError as error:  # as when X has been changed. The model is worth saving anyway.
        uncertainty = Uncertainty(why_none=str(error))
    covariance, about_errors = uncertainty.saved()
    tensors |= covariance | (design.profile.saved() if design.profile else {})
    description = {
        "errors": about_errors,
        "family": outcome.name,
        "family_arguments": _family_arguments(outcome.family),
        "classes": outcome.classes,
        "labels": outcome.labels,
        "as_shares": outcome.as_shares,
        "threshold": model.threshold,
        "dtype": str(model.dtype).removeprefix("torch."),
        "target": design.target,
        "width": design.width,
        "names": design.names and list(design.names),
        "columns": None if design.table_columns is None else [*map(vars, design.table_columns)],
        "terms": [term.to_json() for term in (*design.table_terms, design.powers) if term],
        "formula": design.formula,
        "roles": design.roles,
        "headerless_width": design.headerless_width,
    }
    write_tensor_file(file, "model", tensors, description)


def model_file(path: str | PathLike[str]) -> Path:
    return Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)


def _family_arguments(family: Family) -> dict[str, Any]:
    if not isinstance(family, FAMILIES.get(family.name, ())):
        raise InputError(
            f"A model file holds no code, so it cannot hold the family {family.name}. Give its "
            "class to tl.register_family, or save result.model.state_dict() instead."
        )
    try:
        arguments = json.loads(json.dumps(family.to_json(), allow_nan=False))
        rebuilt = family_from_json(family.name, arguments)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{type(family).__name__}.to_json() must give its constructor's arguments: {error}."
        ) from None
    if type(rebuilt) is not type(family):
        raise InputError(f"Another class has the name {family.name!r}. Give this family its own.")
    return arguments
