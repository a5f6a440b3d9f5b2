"""The tables that a report holds, as columns. A report is the dictionary in summary.json."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from torch_logreg.core.errors import InputError
from torch_logreg.inference.wald import Reference

Report = dict[str, Any]
Columns = dict[str, np.ndarray]  # text is held as objects, and NaN stands for no value

INTERCEPT = "(Intercept)"
_KEYS = {
    "estimate": "coefficients",
    "std_error": "std_errors",
    "statistic": "statistics",
    "p_value": "p_values",
    "lower": "lower",
    "upper": "upper",
}


def coefficient_columns(
    report: Report, exponentiate: bool = False, level: float | None = None
) -> Columns:
    """One row for each output and term. `exponentiate` acts on the estimate and its limits."""
    outputs = list(report["coefficients"] or ())
    terms = report["terms"][not report.get("has_intercept", True) :]  # older runs all have one
    columns = {
        "output": np.repeat(np.array(outputs, object), len(terms)),
        "term": np.tile(np.array(terms, object), len(outputs)),
    }
    for name, key in _KEYS.items():
        columns[name] = by_term(report, key, outputs, terms).ravel()
    if level is not None and level != report["confidence_level"]:
        if report["intervals"] == "profile":
            raise InputError(
                f"This run's limits are from the profile likelihood at level "
                f"{report['confidence_level']:g}. Fit it again with --level {level:g}."
            )
        reach = Reference(report["residual_df"]).critical(level) * columns["std_error"]
        columns |= {"lower": columns["estimate"] - reach, "upper": columns["estimate"] + reach}
    if exponentiate:
        with np.errstate(over="ignore"):
            columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
    return columns


def for_a_paper(report: Report, columns: Columns, exponentiate: bool) -> Columns:
    """Narrow enough for a page, and with the terms marked that are no ordinary estimates."""
    marks = {
        term: mark
        for mark, key in (
            ("redundant", "redundant_terms"),
            ("separated", "separated_terms"),
            ("at a bound", "bounded_terms"),
        )
        for term in report.get(key, ())  # older runs have no bounds
    }
    left_out = ("std_error", "statistic") if exponentiate else ("statistic",)
    kept = {name: values for name, values in columns.items() if name not in left_out}
    kept["note"] = np.array([*map(marks.get, columns["term"])], object)
    return kept if exponentiate else _with_own_parameters(report, kept)


def _with_own_parameters(report: Report, columns: Columns) -> Columns:
    errors = report.get("cutpoint_std_errors") or {}
    rows = [
        {"term": name, "estimate": value, "std_error": errors.get(name), "note": "cutpoint"}
        for name, value in (report.get("cutpoints") or {}).items()
    ]
    if theta := report.get("theta"):
        rows.append({"term": "theta", "estimate": theta, "std_error": report["theta_std_error"]})
    rows = [{"output": report["target"]} | row for row in rows]
    return {
        name: np.append(cells, np.array([row.get(name) for row in rows], cells.dtype))
        for name, cells in columns.items()
    }


def coefficient_headings(
    report: Report, exponentiate: bool = False, level: float | None = None
) -> dict[str, str]:
    """What a reader calls the columns of `coefficient_columns`."""
    headings = limit_headings(level or report["confidence_level"])
    headings |= {"statistic": "z" if report["residual_df"] is None else "t", "p_value": "p"}
    if exponentiate:
        ratio = report["ratio_name"] or "exp(estimate)"
        headings |= {"estimate": ratio}
    return headings


def limit_headings(level: float | None) -> dict[str, str]:
    return {} if level is None else {"lower": f"{100 * level:g}% from", "upper": "to"}


def by_term(report: Report, key: str, outputs: Sequence[str], terms: Sequence[str]) -> np.ndarray:
    """An entry of the report, of shape (outputs, terms)."""
    if not report[key]:
        return np.full((len(outputs), len(terms)), np.nan)
    return np.array([[report[key][output][term] for term in terms] for output in outputs], float)


def asked_columns(report: Report, name: str) -> Columns:
    """One of the tables that the user asked for in the terminal; empty if they did not."""
    records = report.get("asked", {}).get(name) or [{}]  # older runs have none
    keys = sorted(records[0], key=lambda key: key != "hypothesis")
    cells = {key: [record[key] for record in records] for key in keys}
    return {key: _column(values) for key, values in cells.items()}


def asked_headings(report: Report) -> dict[str, str]:
    return limit_headings(report["confidence_level"]) | {"p_value": "p", "gvif": "GVIF"}


def _column(values: list[Any]) -> np.ndarray:
    if any(isinstance(value, str) for value in values):
        return np.array(values, object)
    return np.array(values, float if None in values else None)


def is_of_a_basis(report: Report, term: str) -> bool:
    """Such a column cannot move while the others of its basis stay put."""
    return any(f"{label}[" in term for label in report["bases"] or ())
