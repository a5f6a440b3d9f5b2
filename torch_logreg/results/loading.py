"""Opening a model file, of this format or an earlier one."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.data.outcome import Outcome
from torch_logreg.families.categorical import Categorical
from torch_logreg.families.registry import FAMILIES, ONE_VS_REST, family_from_json
from torch_logreg.results.intervals import Uncertainty
from torch_logreg.results.predictor import Predictor
from torch_logreg.results.saving import (
    CHECKPOINT_FILE,
    OPTIONAL_TENSORS,
    model_file,
)
from torch_logreg.results.tensor_file import read_tensor_file
from torch_logreg.terms.category import Indicators
from torch_logreg.terms.columns import column_from_json
from torch_logreg.terms.design import TERMS, Design, term_from_json
from torch_logreg.terms.number import Linear, Powers
from torch_logreg.terms.profile import Profile
from torch_logreg.terms.term import Term


def load(path: str | PathLike[str]) -> Predictor:
    """Open a run's folder, or a model file. The model predicts from raw tables and from arrays."""
    if not model_file(path).exists() and Path(path, CHECKPOINT_FILE).exists():
        raise InputError(f"The run in {path} has not finished. Carry it on with train --resume.")
    tensors, about = read_tensor_file(model_file(path), "model")
    if is_format_1 := about["format"] == 1:
        about = _from_format_1(about, tensors)
    if unknown := [term["kind"] for term in about["terms"] if term["kind"] not in TERMS]:
        raise InputError(f"{path} has a {unknown[0]} term, from a newer torch_logreg: upgrade it.")

    name, classes = about["family"], about["classes"]
    if name not in (*FAMILIES, ONE_VS_REST):
        raise InputError(
            f"{path} has the family {name!r}. If that is your own, give its class to "
            "tl.register_family first. Otherwise upgrade torch_logreg."
        )
    family: Any = family_from_json(
        Categorical.name if name == ONE_VS_REST else name, about.get("family_arguments", {})
    )
    family = family.for_classes(len(classes)) if classes else family
    terms: list[Any] = [*map(term_from_json, about["terms"])]
    powers = terms.pop() if terms and isinstance(terms[-1], Powers) else None
    class_weights, null_logits, occupied = map(tensors.get, OPTIONAL_TENSORS)
    design = Design(
        about["width"],
        about["names"],
        None if about["columns"] is None else [*map(column_from_json, about["columns"])],
        terms,
        powers,
        about["target"],
        about["roles"],
        occupied,
        about["headerless_width"],
        about.get("formula"),
        Profile.loaded(tensors),
    )
    if is_format_1 and about["columns"]:
        design = design.with_averages(tensors["term_means"])
    return Predictor(
        tensors["coef"],
        tensors["intercept"],
        Outcome(family, classes, name == ONE_VS_REST, about["labels"], about["as_shares"]),
        design,
        {"float32": torch.float32, "float64": torch.float64}[about["dtype"]],
        tensors["term_means"],
        (tensors["l1"], tensors["l2"]),
        about["threshold"],
        class_weights,
        null_logits,
        Uncertainty.loaded(tensors, about.get("errors", {})),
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
