"""The parts of a summary, each of which can be laid out as text and as HTML."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch_logreg.results.text import printable, table

WIDTH = 100
_LABEL_WIDTH = 16


def _tag(name: str, text: str, align: str = "left") -> str:
    return f'<{name} style="text-align: {align}">{html.escape(printable(text))}</{name}>'


def _wrapped(text: str, first: str = "", rest: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text), WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _html_table(caption: str, body: str) -> str:
    return f"{_tag('h4', caption) if caption else ''}<table>{body}</table>"


@dataclass(frozen=True)
class Facts:
    """Sentences, each under a short label."""

    items: Sequence[tuple[str, str]]
    caption: str = ""

    def lines(self) -> list[str]:
        lines = _wrapped(self.caption)
        for label, text in self.items:
            lines += _wrapped(text, label.ljust(_LABEL_WIDTH), " " * _LABEL_WIDTH)
        return lines

    def html(self) -> str:
        rows = (_tag("th", label) + _tag("td", text) for label, text in self.items if text)
        return _html_table(self.caption, "".join(f"<tr>{row}</tr>" for row in rows))


@dataclass(frozen=True)
class Table:
    """Columns are set to the right, apart from those in `left`. The header may be empty."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    left: Sequence[int] = (0,)

    def lines(self) -> list[str]:
        rows = [list(map(printable, row)) for row in (self.header, *self.rows) if row]
        return [*_wrapped(self.caption), *table(rows, self.left, WIDTH)]

    def html(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            sides = ("left" if at in self.left else "right" for at in range(len(cells)))
            return f"<tr>{''.join(_tag(tag, cell, side) for cell, side in zip(cells, sides))}</tr>"

        head = f"<thead>{row('th', self.header)}</thead>" if self.header else ""
        body = "".join(row("td", cells) for cells in self.rows)
        return _html_table(self.caption, f"{head}<tbody>{body}</tbody>")


@dataclass(frozen=True)
class Notes:
    sentences: Sequence[str]

    def lines(self) -> list[str]:
        return [line for sentence in self.sentences for line in _wrapped(sentence)]

    def html(self) -> str:
        return "".join(_tag("p", sentence) for sentence in self.sentences)


Section = Facts | Table | Notes


class Summary(str):
    """Text that a notebook shows as tables."""

    _html: str

    @classmethod
    def of(cls, sections: Iterable[Section]) -> "Summary":
        filled = [(section, lines) for section in sections if (lines := section.lines())]
        summary = cls("\n\n".join("\n".join(lines) for _, lines in filled))
        summary._html = "\n".join(section.html() for section, _ in filled)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # Without these classes, MathJax would typeset what lies between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">\n{self._html}\n</div>'
