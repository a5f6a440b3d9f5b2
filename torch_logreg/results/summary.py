"""The summary. It is made from the dictionary that summary.json holds, so they agree."""

from torch_logreg.core.errors import listed
from torch_logreg.results.coefficients import Report
from torch_logreg.results.quality import headline, interval, quality_tables
from torch_logreg.results.sections import Facts, Summary
from torch_logreg.results.term_tables import (
    asked_tables,
    coefficient_tables,
    cutpoint_tables,
    strongest_words,
)
from torch_logreg.results.text import counted, number, p_in_full

_ROLES = "weights", "trials", "exposure", "offset", "strata"


def render(report: Report) -> Summary:
    opening = [*_what_was_modelled(report), *_how_good(report), *_how_it_was_fitted(report)]
    return Summary.of(
        [
            Facts(opening, f"{report['title']} of {report['target']}"),
            *strongest_words(report),
            *coefficient_tables(report),
            *cutpoint_tables(report),
            *asked_tables(report),
            Facts(_whole_fit(report)),
            *(quality_tables(report["metrics"]) if report["metrics"] else ()),
        ]
    )


def _what_was_modelled(report: Report) -> list[tuple[str, str]]:
    items = []
    is_chosen = (report["penalty"] or {}).get("alpha_from")  # and so made for such data
    if report["separation"] in ("quasi", "complete") and not is_chosen:
        items.append(("Separation", _separation(report)))
    if report["formula"]:
        items.append(("Formula", report["formula"]))
    classes, positive = report["classes"], report["positive_class"]
    if positive is not None:
        others = [label for label in classes if label != positive]
        items.append(("Positive class", f"{positive} (against {listed(others)})"))
    elif report["cutpoints"]:
        items.append(
            ("Classes", f"{len(classes):,}, from lowest to highest: {listed(classes, 12)}")
        )
    elif classes is not None:
        baseline = report["baseline_class"]
        against = "" if baseline is None else f"; coefficients are against {baseline}"
        kind = "Labels" if report["parameterization"] == "multilabel" else "Classes"
        items.append((kind, f"{len(classes):,}: {listed(classes, 12)}{against}"))
    levels = ((column, each["reference"]) for column, each in report["categorical"].items())
    if references := [f"{column} = {level}" for column, level in levels if level is not None]:
        items.append(("Reference", listed(references, 20)))
    if not (report["has_intercept"] or report["cutpoints"] or report["family"] == "conditional"):
        items.append(
            (
                "Intercept",
                "none"
                + "; reference levels count as zero" * (bool(references) and not report["formula"]),
            )
        )
    if report["label_smoothing"]:
        items.append(("Smoothing", f"{report['label_smoothing']:g} of each label is spread evenly"))
    for column, text in report["text"].items():
        first, stop = text["terms"]
        items.append(("Text", f"{column}, as TF-IDF of {stop - first:,} {text['unit']} and pairs"))
    if report["dates"]:
        items.append(("Dates", f"{listed(report['dates'])}, as days since 1970-01-01"))
    if roles := [f"{role} = {report[role]}" for role in _ROLES if report[role]]:
        items.append(("Also", ", ".join(roles)))
    for label, basis in (report["bases"] or {}).items():
        if basis.get("knots"):
            items.append(("Knots", f"{label}: {listed([f'{k:.6g}' for k in basis['knots']], 12)}"))
    if polynomial := report["polynomial"]:
        columns = zip(polynomial["columns"], polynomial["centres"], polynomial["scales"])
        forms = [f"({name} - {centre:.6g}) / {scale:.6g}" for name, centre, scale in columns]
        items.append(("Polynomial", f"degree {polynomial['degree']} in {listed(forms, 20)}"))

    rows = f"{report['n_used']:,}"
    if report["n_used"] != report["n_rows"]:
        reasons = [f"{cause} ({count:,})" for cause, count in report["left_out"].items()]
        rows += f" of {report['n_rows']:,}; left out for {listed(reasons)}"
    return [*items, ("Rows used", rows)]


def _how_good(report: Report) -> list[tuple[str, str]]:
    metrics = report["metrics"]
    if metrics and metrics["held_out"] is not False:
        return [("Quality", headline(metrics))]
    figures = []
    if auc := report["auc"]:
        figures.append(f"AUC {auc['estimate']:.4f} {interval([auc['low'], auc['high']])}".strip())
    if report["null_deviance"] and report["deviance"] is not None:
        explained = max(1 - report["deviance"] / report["null_deviance"], 0)
        figures.append(f"{explained:.1%} of deviance explained")
    if figures:
        return [("Quality", f"{', '.join(figures)}, on the training rows")]
    return [("Quality", headline(metrics))] if metrics else []


def _how_it_was_fitted(report: Report) -> list[tuple[str, str]]:
    items = [
        ("Errors", _errors(report)),
        ("Penalty", _penalty(report)),
        ("Solver", _solver(report)),
    ]
    return items + [("Notice", notice) for notice in report["notices"]]


def _errors(report: Report) -> str:
    kind = report["covariance"]
    if kind is None or not report["std_errors"]:
        return ""
    if kind == "observed":
        return "model-based, from the observed information"
    if kind in ("hc0", "hc3"):
        return f"robust ({kind.upper()})"
    parts = []
    if kind == "sampling":
        column = report["sampling_weights"] or report["weights"]
        parts.append("for sampling weights" + f" ({column})" * bool(column))
    if report["cluster"]:
        ways = zip(report["cluster"], report["n_clusters"])
        counts = (f"{column} ({counted(count, 'cluster')})" for column, count in ways)
        parts.append(f"clustered by {' and '.join(counts)}")
    elif kind == "cluster":  # by an array, which has no name
        counts = (counted(count, "cluster") for count in report["n_clusters"][:2])
        parts.append(f"clustered ({' and '.join(counts)})")
    return ", ".join(parts)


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
    if factors := penalty["factors"]:
        text += f"; times {listed([f'{factor:g} for {term}' for term, factor in factors.items()])}"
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


def _whole_fit(report: Report) -> list[tuple[str, str]]:
    def figures(**named: str) -> str:
        found = [(name, number(report[key], 6)) for key, name in named.items()]
        return ", ".join(f"{name} {value}".strip() for name, value in found if value)

    r_squared = (
        "R2"
        if report["residual_df"] is not None or report["aic"] is None and not report["classes"]
        else "McFadden's R2"
    )
    items = [
        ("Log-likelihood", figures(log_likelihood="", aic="AIC", bic="BIC")),
        ("Deviance", figures(deviance="", null_deviance="null model", r_squared=r_squared)),
    ]
    if report["residual_df"] is not None:
        items.append(("Dispersion", f"{figures(dispersion='')} on {report['residual_df']:g} df"))
    elif report["pearson_dispersion"] is not None:
        items.append(("Dispersion", f"{number(report['pearson_dispersion'])} (Pearson's)"))
    if report["theta"] is not None:
        items.append(("Theta", f"{figures(theta='', theta_std_error='std error')}"))
    if report["lr_p_value"] is not None:
        test = f"{figures(lr_statistic='chi2')} on {report['lr_df']:,} df"
        items.append(
            ("Against null", f"{test}, p = {p_in_full(report['lr_p_value'])}".replace("= <", "< "))
        )
    return items
