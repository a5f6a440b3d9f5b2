"""Plain-text layout. Names from the user's data are shown as text, whatever they contain."""

import math
from collections.abc import Sequence

_GUTTER = "  "
_MIN_NAME_WIDTH = 10


def printable(text: object) -> str:
    """With control characters, which could move a terminal's cursor, written out."""
    return "".join(
        character
        if character.isprintable() or character in "\xa0\u3000"
        else character.encode("unicode_escape").decode()
        for character in str(text)
    )


def shortened(text: object, most: int) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    shown = printable(text)
    return shown if len(shown) <= most else f"{shown[: most // 2]}…{shown[-(most - 1) // 2 + 1 :]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return ""
    if value == 0:
        return "0"
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:,.{2 if digits > 4 else 0}f}"
    return f"{value:#.{digits}g}".removesuffix(".")


def padded(rows: Sequence[Sequence[str]], left: Sequence[int]) -> list[list[str]]:
    """Each cell as wide as its column: set to the right, apart from the columns in `left`."""
    widths = [max(map(_width, column)) for column in zip(*rows)]

    def pad(at: int, cell: str) -> str:
        gap = " " * (widths[at] - _width(cell))
        return cell + gap if at in left else gap + cell

    return [[pad(at, cell) for at, cell in enumerate(row)] for row in rows]


def table(
    rows: Sequence[Sequence[str]], left: Sequence[int] = (0,), most: int | None = None
) -> list[str]:
    """Aligned lines. To keep within `most` columns, the widest of those in `left` are cut."""
    widths = [max(map(_width, column)) for column in zip(*rows)]
    while most and rows and left and sum(widths) + len(_GUTTER) * (len(widths) - 1) > most:
        if widths[widest := max(left, key=widths.__getitem__)] <= _MIN_NAME_WIDTH:
            break
        widths[widest] -= 1
    cells = [list(map(_fitted, row, widths)) for row in rows]
    return [_GUTTER.join(row).rstrip() for row in padded(cells, left)]


def _fitted(cell: str, width: int) -> str:
    fitted, length = cell, width
    while _width(fitted) > width:
        fitted, length = shortened(cell, length), length - 1
    return fitted


def _width(text: str) -> int:
    from rich.cells import cell_len  # Chinese characters take two cells

    return cell_len(text)


def p_in_full(p: float) -> str:
    return "<1e-300" if p < 1e-300 else number(p, 2)
