"""The summary as text. It is made from the dictionary that summary.json holds, so they agree."""

import textwrap
from typing import Any

from torch_logreg.core.errors import listed
from torch_logreg.results.quality import render_quality
from torch_logreg.results.text import counted, number, printable, shortened, table

Report = dict[str, Any]

INTERCEPT = "(Intercept)"
_WIDTH = 100
_MAX_TERMS = 150
_MAX_LINES = 400


def render(report: Report) -> str:
    sections = [
        [
            printable(f"{report['title']} of {report['target']}"),
            *_labelled(_what_was_modelled(report)),
        ],
        *_strongest_words(report),
        *_coefficient_tables(report),
        _labelled(_whole_fit(report)),
        *([[render_quality(report["metrics"])]] if report["metrics"] else []),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _labelled(items: list[tuple[str, str]]) -> list[str]:
    return [
        line
        for label, text in items
        for line in textwrap.wrap(
            printable(text), _WIDTH, initial_indent=f"{label:<16}", subsequent_indent=" " * 16
        )
    ]


def _what_was_modelled(report: Report) -> list[tuple[str, str]]:
    items = []
    is_chosen = (report["penalty"] or {}).get("alpha_from")  # and so made for such data
    if report["separation"] in ("quasi", "complete") and not is_chosen:
        items.append(("Separation", _separation(report)))
    classes, positive = report["classes"], report["positive_class"]
    if positive is not None:
        others = [label for label in classes if label != positive]
        items.append(("Positive class", f"{positive} (against {listed(others)})"))
    elif classes is not None:
        baseline = report["baseline_class"]
        against = "" if baseline is None else f"; coefficients are against {baseline}"
        kind = "Labels" if report["parameterization"] == "multilabel" else "Classes"
        items.append((kind, f"{len(classes):,}: {listed(classes, 12)}{against}"))
    if references := [f"{c} = {v['reference']}" for c, v in report["categorical"].items()]:
        items.append(("Reference", listed(references, 20)))
    if not report["has_intercept"]:
        items.append(("Intercept", "none" + "; reference levels count as zero" * bool(references)))
    if report["label_smoothing"]:
        items.append(("Smoothing", f"{report['label_smoothing']:g} of each label is spread evenly"))
    for column, text in report["text"].items():
        first, stop = text["terms"]
        items.append(("Text", f"{column}, as TF-IDF of {stop - first:,} {text['unit']} and pairs"))
    if report["dates"]:
        items.append(("Dates", f"{listed(report['dates'])}, as days since 1970-01-01"))
    if roles := [f"{r} = {report[r]}" for r in ("weights", "trials", "exposure") if report[r]]:
        items.append(("Also", ", ".join(roles)))
    if polynomial := report["polynomial"]:
        columns = zip(polynomial["columns"], polynomial["centres"], polynomial["scales"])
        forms = [f"({name} - {centre:.6g}) / {scale:.6g}" for name, centre, scale in columns]
        items.append(("Polynomial", f"degree {polynomial['degree']} in {listed(forms, 20)}"))

    rows = f"{report['n_used']:,}"
    if report["n_used"] != report["n_rows"]:
        reasons = [f"{cause} ({count:,})" for cause, count in report["left_out"].items()]
        rows += f" of {report['n_rows']:,}; left out for {listed(reasons)}"
    items += [("Rows used", rows), ("Penalty", _penalty(report)), ("Solver", _solver(report))]
    return items + [("Notice", notice) for notice in report["notices"]]


def _separation(report: Report) -> str:
    kind = "complete" if report["separation"] == "complete" else "quasi-complete"
    text = f"{kind}, so no maximum-likelihood estimate exists."
    if not report["separated_terms"]:
        return text
    blamed = "every column" if kind == "complete" else listed(report["separated_terms"])
    if report["fallback"]:
        return f"{text} A ridge (alpha = {report['alpha']:.4g}) holds {blamed}."
    return f"{text} Responsible: {blamed}."


def _penalty(report: Report) -> str:
    if report["method"] == "firth":
        return "Firth's"
    if report["fallback"]:
        return "none, apart from that ridge"
    if not (penalty := report["penalty"]):
        return "none"
    columns = {
        True: "standardised columns",
        False: "raw columns",
        "range": "columns scaled by their range",
    }
    text = (
        f"{penalty['name']}, alpha = {penalty['alpha']:.4g}, on {columns[penalty['standardize']]}"
    )
    if penalty["alpha_from"] in ("wide", "auto"):
        text += "; chosen on held-out rows"
    if penalty["alpha_from"] == "wide":
        text += ", since maximum likelihood would overfit data so wide. --alpha sets another"
    if cv := report["cv"]:
        rule = "the one-standard-error rule on" if cv["rule"] == "1se" else "the best"
        score = cv["scoring"].replace("_", " ")
        text += f"; chosen from {len(cv['alphas'])} by {rule} held-out {score}"
    return text


def _solver(report: Report) -> str:
    status = report["status"] if report["converged"] else f"NOT CONVERGED, {report['status']}"
    gap = "unknown" if report["gap"] is None else f"{report['gap']:.1e}"
    method = report["algorithm"] or report["solver"]
    return (
        f"{method} on {report['device']} ({report['path']}): {status}; "
        f"{counted(report['iterations'], 'iteration')}, gap {gap}"
    )


def _strongest_words(report: Report) -> list[list[str]]:
    sections = []
    for column, by_class in (report["strongest_words"] or {}).items():
        rows = [
            [
                shortened(label, 28),
                textwrap.shorten(printable(", ".join(words)), 70, placeholder=""),
            ]
            for label, words in list(by_class.items())[:_MAX_LINES]
        ]
        heading = printable(f"The strongest {report['text'][column]['unit']} in {column}")
        sections.append([heading, *(line.rstrip(",") for line in table(rows, left=(0, 1)))])
    return sections


def _coefficient_tables(report: Report) -> list[list[str]]:
    outputs, terms = list(report["coefficients"]), list(report["terms"])
    for text in reversed(report["text"].values()):  # words have a list of their own
        del terms[slice(*text["terms"])]
    if report["text"] and len(terms) == 1:
        outputs = []
    most = max(min(_MAX_TERMS, _MAX_LINES // max(len(outputs), 1)), 5)
    shown = outputs[: _MAX_LINES // min(most, len(terms))]
    tables = [_coefficient_table(report, output, terms, most) for output in shown]
    if len(outputs) > 1:
        kind = "Label" if report["parameterization"] == "multilabel" else "Class"
        tables = [[printable(f"{kind} {o}"), *lines] for o, lines in zip(shown, tables)]
    notes = []
    if len(terms) > most or len(shown) < len(outputs):
        notes.append("Only the largest standardised coefficients are shown; summary.json has all.")
    if report["no_errors_because"]:
        notes.append(f"No standard errors: {report['no_errors_because']}")
    elif report["intervals"] == "profile":
        notes.append("Limits are from the profile penalised likelihood; p-values are Wald's.")
    return [*tables, [line for note in notes for line in textwrap.wrap(note, _WIDTH)]]


def _coefficient_table(report: Report, output: str, terms: list[str], most: int) -> list[str]:
    values = report["coefficients"][output]
    if len(terms) > most:
        spread = report["term_std"]
        by_size = sorted(terms[1:], key=lambda term: -abs(values[term] or 0) * spread[term])
        chosen = {INTERCEPT, *by_size[: most - 1], *report["separated_terms"][:most]}
        terms = [term for term in terms if term in chosen]

    columns = {"estimate": "coefficients"}
    if report["std_errors"]:
        share = f"{100 * report['confidence_level']:g}%"
        columns |= {
            "HC0 error" if report["robust"] else "std error": "std_errors",
            "z" if report["residual_df"] is None else "t": "statistics",
            "p": "p_values",
            f"{share} from": "lower",
            "to": "upper",
        }
    if report["ratio_name"]:
        columns[report["ratio_name"]] = "ratios"
    if report["marginal_effects"]:
        columns["mean slope"] = "marginal_effects"

    separated = set(report["separated_terms"] if report["separation"] == "quasi" else ())
    rows = [["term", *columns, ""]]
    for term in terms[not report["has_intercept"] :]:
        digits = {"statistics": 3, "p_values": 2}
        cells = [number(report[key][output][term], digits.get(key, 4)) for key in columns.values()]
        mark = "redundant" if values[term] is None else "separated" if term in separated else ""
        rows.append([shortened(term, 40), *cells, mark])
    return table(rows, left=(0, len(columns) + 1))


def _whole_fit(report: Report) -> list[tuple[str, str]]:
    def figures(**named: str) -> str:
        found = [(name, number(report[key], 6)) for key, name in named.items()]
        return ", ".join(f"{name} {value}".strip() for name, value in found if value)

    r_squared = "R2" if report["residual_df"] is not None else "McFadden's R2"
    items = [
        ("Log-likelihood", figures(log_likelihood="", aic="AIC", bic="BIC")),
        ("Deviance", figures(deviance="", null_deviance="null model", r_squared=r_squared)),
    ]
    if report["residual_df"] is not None:
        items.append(("Dispersion", f"{figures(dispersion='')} on {report['residual_df']:g} df"))
    if report["lr_p_value"] is not None:
        test = f"{figures(lr_statistic='chi2')} on {report['lr_df']:,} df"
        items.append(("Against null", f"{test}, p = {number(report['lr_p_value'], 2)}"))
    return items
