"""Plain-text layout. Names from the user's data are shown as text, whatever they contain."""

import math
from collections.abc import Sequence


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


def table(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Aligned lines. Columns are set to the right, apart from those in `left`."""
    from rich.cells import cell_len  # Chinese characters take two cells

    widths = [max(map(cell_len, column)) for column in zip(*rows)]
    lines = []
    for row in rows:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths))
        cells = (c + gap if at in left else gap + c for at, (c, gap) in enumerate(zip(row, gaps)))
        lines.append("  ".join(cells).rstrip())
    return lines
