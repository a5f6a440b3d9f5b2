"""The summary's tables of terms: the strongest of them, with ratios that can be read."""

import math
import textwrap
from dataclasses import replace

import numpy as np

from torch_logreg.results.coefficients import (
    INTERCEPT,
    Report,
    asked_columns,
    asked_headings,
    by_term,
    coefficient_headings,
    is_of_a_basis,
)
from torch_logreg.results.publishing import readable
from torch_logreg.results.sections import Notes, Section, Table
from torch_logreg.results.text import number, printable

_MAX_TERMS, _MIN_TERMS = 30, 5  # in one table, beside the intercept
_MAX_LINES = 120  # in the tables of all classes together
# A ratio beyond 1,000, or within 1% of one, says more about the units than about the effect.
_LARGE_LOG_RATIO, _SMALL_LOG_RATIO = math.log(1000), 0.01
_TESTS = {"lr": "Likelihood-ratio", "wald": "Wald"}
_ASKED = {
    "anova": "Tests of whole terms",
    "tests": "Hypotheses, by Wald's test",
    "effects": "Average effects on the prediction",
    "vif": "Variance inflation",
}


def strongest_words(report: Report) -> list[Section]:
    sections: list[Section] = []
    for column, by_class in (report["strongest_words"] or {}).items():
        rows = [
            [label, textwrap.shorten(printable(", ".join(words)), 70, placeholder="").rstrip(",")]
            for label, words in list(by_class.items())[:_MAX_LINES]
        ]
        caption = f"The strongest {report['text'][column]['unit']} in {column}"
        if len(rows) < len(by_class):
            caption += f", for the first {len(rows)} of {len(by_class):,} classes"
        sections.append(Table((), rows, caption, left=(0, 1)))
    return sections


def coefficient_tables(report: Report) -> list[Section]:
    outputs, terms = list(report["coefficients"]), list(report["terms"])
    for text in reversed(report["text"].values()):  # words have a list of their own
        del terms[slice(*text["terms"])]
    slopes = terms[1:]
    if report["text"] and not slopes:
        outputs = []
    most = max(min(_MAX_TERMS, _MAX_LINES // max(len(outputs), 1)), _MIN_TERMS)
    shown = outputs[: _MAX_LINES // max(min(most, len(slopes)), 1)]
    chosen = {output: _strongest(report, output, slopes, most) for output in shown}
    units = _units(report, shown, list({term for each in chosen.values() for term in each}))

    kind = "Label" if report["parameterization"] == "multilabel" else "Class"
    tables = [
        replace(
            _table(report, output, each, units), caption=f"{kind} {output}" * (len(outputs) > 1)
        )
        for output, each in chosen.items()
    ]
    cuts = []
    if len(slopes) > most:
        cuts.append(f"the {most} of {len(slopes):,} terms that are largest per standard deviation")
    if len(shown) < len(outputs):
        cuts.append(f"the first {len(shown)} of {len(outputs):,} tables")
    return [*tables, Notes(_notes(report, cuts, any(unit != 1 for unit in units.values())))]


def _notes(report: Report, cuts: list[str], has_other_units: bool) -> list[str]:
    notes = []
    if has_other_units:
        notes.append(
            f"Each {report['ratio_name']} that is marked is per standard deviation (SD) of its "
            "term, since the units make some unreadable. Estimates are always per unit."
        )
    if cuts:
        notes.append(
            f"Shown: {', and '.join(cuts)}. The whole is in the run folder's coefficients.csv, "
            "or result.table()."
        )
    if report["no_errors_because"]:
        notes.append(f"No standard errors: {report['no_errors_because']}")
    elif report["intervals"] == "profile":
        likelihood = "penalised likelihood" if report["method"] == "firth" else "likelihood"
        notes.append(f"Limits are from the profile {likelihood}; p-values are Wald's.")
    return notes


def _strongest(report: Report, output: str, slopes: list[str], most: int) -> list[str]:
    """In the model's order. Terms behind a separation come first, whatever their size."""
    values, spread = report["coefficients"][output], report["term_std"]
    separated = _separated(report)
    by_size = sorted(slopes, key=lambda t: (t not in separated, -abs(values[t] or 0) * spread[t]))
    kept = set(by_size[:most])
    return [term for term in slopes if term in kept]


def _separated(report: Report) -> set[str]:
    return set(report["separated_terms"] if report["separation"] == "quasi" else ())


def _units(report: Report, outputs: list[str], terms: list[str]) -> dict[str, float]:
    """The step that each term's ratio is for, alike in every class. Some terms have no ratio."""
    if not (report["ratio_name"] and terms):
        return {}
    logs = [by_term(report, key, outputs, terms) for key in ("coefficients", "lower", "upper")]
    reaches = np.nan_to_num(abs(np.concatenate(logs))).max(0)
    spread, indicators = report["term_std"], set(report["indicator_terms"])
    units = {term: 1.0 for term in terms if not is_of_a_basis(report, term)}
    numbers = {term for term in units if term not in indicators and spread[term] > 0}
    unreadable = numbers & {
        term
        for term, reach in zip(terms, reaches)
        # A standard deviation that is near one would be no easier to read.
        if (reach > _LARGE_LOG_RATIO and spread[term] < 0.5)
        or (0 < reach < _SMALL_LOG_RATIO and spread[term] > 2)
    }
    # Where many terms need it, all take it, so that their ratios can be compared.
    is_common = len(unreadable) > max(2, len(numbers) / 3)
    return units | {term: spread[term] for term in (numbers if is_common else unreadable)}


def _table(report: Report, output: str, slopes: list[str], units: dict[str, float]) -> Table:
    terms = [INTERCEPT] * report["has_intercept"] + slopes

    def column(key: str) -> np.ndarray:
        return by_term(report, key, [output], terms)[0]

    columns = {
        "term": np.array(terms, object),
        "estimate": column("coefficients"),
        "std_error": column("std_errors"),
        "statistic": column("statistics"),
        "p_value": column("p_values"),
    }
    limits = {"lower": column("lower"), "upper": column("upper")}
    if any(term in units for term in terms):  # the limits are then those of the ratio beside them
        steps = np.array([units.get(term, np.nan) for term in terms])
        with np.errstate(over="ignore"):
            logs = {"ratio": columns["estimate"], **limits}
            limits = {name: np.exp(steps * values) for name, values in logs.items()}

    separated = _separated(report)

    def remark(term: str) -> str:
        if report["coefficients"][output][term] is None:
            return "redundant"
        unit = [f"per SD {number(units[term], 3)}"] if units.get(term, 1) != 1 else []
        return ", ".join(
            unit
            + ["separated"] * (term in separated)
            + ["at a bound"] * (term in report["bounded_terms"])
        )

    headings = coefficient_headings(report) | {"ratio": report["ratio_name"], "remark": ""}
    if (covariance := report["covariance"]) in ("hc0", "hc3"):
        headings["std_error"] = f"{covariance.upper()} error"
    remarks = np.array(list(map(remark, terms)), object)
    return readable(columns | limits | {"remark": remarks}, headings)


def cutpoint_tables(report: Report) -> list[Section]:
    if not (cutpoints := report["cutpoints"]):
        return []
    errors = (report["cutpoint_std_errors"] or {}).get
    shown = [*cutpoints][:_MAX_TERMS]
    columns = {
        "cutpoint": np.array(shown, object),
        "estimate": np.array([cutpoints[name] for name in shown]),
        "std_error": np.array([errors(name) for name in shown], float),
    }
    first = f" The first {len(shown)} of {len(cutpoints)} are shown." * (
        len(shown) < len(cutpoints)
    )
    return [
        readable(columns),
        Notes([f"A positive estimate of a term favours the higher classes.{first}"]),
    ]


def asked_tables(report: Report) -> list[Section]:
    """The tests, effects and diagnostics that the user asked for, which are never cut."""
    sections: list[Section] = []
    for name, caption in _ASKED.items():
        if not (columns := asked_columns(report, name)):
            continue
        if name == "anova":
            caption = f"{_TESTS[columns.pop('test')[0]]} tests of whole terms"
        if name == "effects":
            caption += ": a derivative is per unit, and a change is from the reference level"
        sections.append(replace(readable(columns, asked_headings(report)), caption=caption))
    return sections
