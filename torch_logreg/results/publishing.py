"""A table for a paper or a spreadsheet: Markdown, LaTeX or CSV."""

import io
import re
from collections.abc import Callable, Mapping

import numpy as np

from torch_logreg.core.errors import InputError
from torch_logreg.results.coefficients import Columns
from torch_logreg.results.csv import write_csv
from torch_logreg.results.frames import as_frame
from torch_logreg.results.sections import Table
from torch_logreg.results.text import number, p_in_full, padded, printable

_COUNTS = "df", "row"
# Brackets and underscores are in most names, so they are escaped only where they would be markup.
_MARKDOWN = re.compile(r"[\\`*|~$^@]|(?<=\])[(\[{]|(?<=\[)\[|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {character: f"{{{character}}}" for character in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


def published(columns: Columns, to: str, headings: Mapping[str, str] | None = None) -> str:
    """CSV keeps every column, name and digit. The others are rounded, and take `headings`."""
    if to == "csv":
        file = io.BytesIO()
        write_csv([as_frame(columns, for_pandas=False).fill_nan(None)], file)
        return file.getvalue().decode()
    if to not in ("markdown", "latex"):
        raise InputError(f"A table goes to 'markdown', 'latex' or 'csv', not {to!r}.")
    table = readable(columns, headings, _p_for_a_paper)
    return "\n".join(_markdown(table) if to == "markdown" else _latex(table)) + "\n"


def readable(
    columns: Columns,
    headings: Mapping[str, str] | None = None,
    p_value: Callable[[float], str] = p_in_full,
) -> Table:
    """Rounded, and without the columns that say nothing: an empty one, or a single output."""
    header: list[str] = []
    cells, left = [], []
    for name, values in columns.items():
        is_text = values.dtype.kind not in "fiu"
        if is_text:
            texts = ["" if value is None else printable(value) for value in values]
        elif name == "p_value":
            texts = list(map(p_value, values))
        elif name in _COUNTS or values.dtype.kind != "f":
            texts = ["" if np.isnan(value) else f"{value:.12g}" for value in values]
        else:
            texts = [number(value, 3 if name == "statistic" else 4) for value in values]
        if texts and (not any(texts) or (name == "output" and len(set(texts)) == 1)):
            continue
        left += [len(header)] * is_text
        header.append((headings or {}).get(name, name.replace("_", " ")))
        cells.append(texts)
    return Table(header, list(zip(*cells)), left=left)


def _p_for_a_paper(p: float) -> str:
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def _set_out(
    table: Table, text: Callable[[str], str], figure: Callable[[str], str]
) -> list[list[str]]:
    """The header and the rows, escaped, and aligned so that the source can be read too."""
    rows = [
        [text(cell) if at in table.left else figure(cell) for at, cell in enumerate(row)]
        for row in table.rows
    ]
    return padded([list(map(text, table.header)), *rows], table.left)


def _markdown(table: Table) -> list[str]:
    def text(cell: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", cell).translate(_ENTITIES)

    header, *rows = _set_out(table, text, str)
    dashes = ("-" * max(len(cell) - 1, 1) for cell in header)
    rule = [f":{line}" if at in table.left else f"{line}:" for at, line in enumerate(dashes)]
    return [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]


def _latex(table: Table) -> list[str]:
    def text(cell: str) -> str:
        return re.sub(r"([-',])(?=\1)", r"\1{}", cell.translate(_LATEX))  # a pair is a ligature

    def figure(cell: str) -> str:
        cell = re.sub(r"e([+-]\d+)", lambda power: rf"\times10^{{{int(power[1])}}}", cell)
        return cell and "$" + cell.replace(",", "{,}").replace("inf", r"\infty") + "$"

    header, *rows = (" & ".join(row) + r" \\" for row in _set_out(table, text, figure))
    sides = "".join("l" if at in table.left else "r" for at in range(len(table.header)))
    top = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{sides}}}", r"\toprule"]
    return [*top, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
