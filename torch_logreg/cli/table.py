"""`torch-logreg table`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from torch_logreg.cli import options as shared
from torch_logreg.cli.options import option
from torch_logreg.cli.output import show, tell
from torch_logreg.core.errors import InputError


class Format(StrEnum):
    markdown = "markdown"
    latex = "latex"
    csv = "csv"


class Contents(StrEnum):
    coefficients = "coefficients"
    anova = "anova"
    effects = "effects"
    vif = "vif"
    tests = "tests"


_SUFFIXES = {".tex": Format.latex, ".csv": Format.csv}
_NOT_TEXT = ".xlsx", ".xls", ".docx", ".pdf", ".parquet", ".gz"

To = Annotated[
    Format | None,
    option(None, "FORMAT", "markdown, latex or csv. Default: as --out ends, or else markdown."),
]
Of = Annotated[
    Contents,
    option(
        None,
        "TABLE",
        "coefficients, the default; or anova, effects, vif or tests, if train was asked for them.",
    ),
]
Exponentiate = Annotated[
    bool,
    option(None, None, "Give odds ratios or rate ratios, with their limits.", "--exponentiate"),
]
Level = Annotated[float | None, option(None, "P", "The confidence level. Default: the run's.")]
Out = Annotated[Path | None, option(None, "FILE", "Write the table here. Default: stdout.")]


def table(
    run: shared.Run,
    to: To = None,
    of: Of = Contents.coefficients,
    exponentiate: Exponentiate = False,
    level: Level = None,
    out: Out = None,
) -> None:
    """Write a run's coefficients, or another of its tables, as Markdown, LaTeX or CSV."""
    from torch_logreg.results import coefficients
    from torch_logreg.results.atomic import atomic_file
    from torch_logreg.results.publishing import published
    from torch_logreg.results.text import printable
    from torch_logreg.runs.folder import refuse_file_of_a_run

    report, suffix = _report(run), out.suffix.lower() if out else ""
    if suffix in _NOT_TEXT:
        raise InputError(f"A table is written as text, so --out should not end in {suffix}.")
    to = to or _SUFFIXES.get(suffix, Format.markdown)
    if of == Contents.coefficients:
        columns = coefficients.coefficient_columns(report, exponentiate, level)
        if to != Format.csv:
            columns = coefficients.for_a_paper(report, columns, exponentiate)
        headings = coefficients.coefficient_headings(report, exponentiate, level)
        if report["no_errors_because"]:
            tell(f"No standard errors: {report['no_errors_because']}")
    elif exponentiate or level is not None:
        raise InputError(f"--exponentiate and --level are for the coefficients, not for {of}.")
    elif not (columns := coefficients.asked_columns(report, of)):
        flag = "--test" if of == Contents.tests else f"--{of}"
        raise InputError(f"The run in {run} has no table of {of}. Train it with {flag}.")
    else:
        headings = coefficients.asked_headings(report)
    text = published(columns, to, headings)

    if out is None:
        lines = text.removesuffix("\n").split("\n")
        show("\n".join(map(printable, lines) if sys.stdout.isatty() else lines))
        return
    refuse_file_of_a_run(out)
    with atomic_file(out) as file:
        file.write(text.encode())


def _report(run: Path) -> dict[str, Any]:
    from torch_logreg.results.saving import MODEL_FILE, SUMMARY_FILE

    file = run.with_name(SUMMARY_FILE) if run.name == MODEL_FILE else run
    file = file / SUMMARY_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(f"There is no finished run in {run}: a table needs its {SUMMARY_FILE}.")
    try:
        report = json.loads(file.read_bytes())
    except ValueError:
        report = None
    if not (isinstance(report, dict) and {"terms", "coefficients"} <= report.keys()):
        raise InputError(f"{file} is not the {SUMMARY_FILE} of a run.")
    return report
