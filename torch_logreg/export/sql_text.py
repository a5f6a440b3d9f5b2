"""Each operation as SQL that SQLite and DuckDB read alike. NULL stands for NaN.

An operation becomes a node whose `data` is a template, with `{0}` for its first operand.
"""

import math
from collections.abc import Sequence
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, node
from torch_logreg.export.spellings import INVISIBLE, SPACES, Spellings
from torch_logreg.tables.numbers import MISSING_NUMBERS
from torch_logreg.terms.columns import NumberColumn

# The kinds of node: a column of the table; SQL that is cheap to repeat; and SQL that gets a name.
COLUMN, CHEAP, NAMED = "column", "cheap", "named"

_INFINITY = "9e999"
# Long lists become trees with so many branches, since the depth of an expression is limited.
_BRANCHES = 24

_CHEAP = {
    **{sign: f"({{0}} {sign} {{1}})" for sign in ("+", "-", "*", "<", "<=", ">", ">=")},
    "==": "({0} = {1})",
    "neg": "(- {0})",
    "abs": "abs({0})",
    "missing": "({0} IS NULL)",
    "fill": "coalesce({0}, {1})",
    "where": "CASE WHEN {0} THEN {1} ELSE {2} END",
    "only if": "CASE WHEN {0} THEN {1} END",
    "max": "CASE WHEN {0} > {1} THEN {0} ELSE {1} END",
    # Outside their domains, one database or the other would fail, or depart from IEEE 754.
    "/": f"CASE WHEN {{1}} = 0 THEN nullif({{0}}, 0) * {_INFINITY} ELSE {{0}} / {{1}} END",
    "log": f"CASE WHEN {{0}} > 0 THEN ln({{0}}) WHEN {{0}} = 0 THEN -{_INFINITY} END",
    "sqrt": "CASE WHEN {0} >= 0 THEN sqrt({0}) END",
    "exp": "exp({0})",
    "**": f"CASE WHEN {{0}} = 0 AND {{1}} < 0 THEN {_INFINITY} "
    "WHEN {0} >= 0 OR {1} = floor({1}) THEN power({0}, {1}) END",
}


def quoted(text: str, quote: str = '"') -> str:
    if "\0" in text:
        raise InputError(f"SQL has no way to write {text!r}, which holds a NUL. Rename it.")
    return quote + text.replace(quote, 2 * quote) + quote


def cell(name: str) -> Node:
    """A column of the table, handed on as it is."""
    return _named("{0}", node(COLUMN, data=name))


def translated(step: Node, operands: Sequence[Node]) -> Node:
    """`operands` have been translated already."""
    data, slots = step.data, [f"{{{at}}}" for at in range(len(operands))]
    constant = (
        step.operands[-1].data if operands and step.operands[-1].operation == "constant" else None
    )
    match step.operation:
        case "constant":
            return _cheap(_literal(data))
        case "number":
            return (_date if data.is_date else _number)(data)
        case "level":
            return _level(data)
        case "/" if constant:
            return _cheap("({0} / {1})", *operands)
        case "**" if constant and constant > 0 and constant % 1 == 0:
            return _cheap("power({0}, {1})", *operands)
        case "dot":
            used = [(x, weight) for x, weight in zip(operands, data) if weight]
            products = [x if w == 1 else f"{_literal(w)} * {x}" for x, (_, w) in zip(slots, used)]
            return _named(_chain(products, "+"), *(x for x, _ in used))
        case "all" | "concat":
            return _named(_chain(slots, "AND" if step.operation == "all" else "||"), *operands)
        case "first":
            cases = "".join(f"WHEN {x} THEN {at} " for at, x in enumerate(slots[:-1]))
            return _named(
                f"CASE {cases}ELSE {len(slots) - 1} END" if cases else "0", *operands[:-1]
            )
        case "lookup" | "label":
            return _cheap(_search([(str(at), _literal(x)) for at, x in enumerate(data)]), *operands)
    return _cheap(_CHEAP[step.operation], *operands)


def _cheap(template: str, *operands: Node) -> Node:
    return node(CHEAP, *operands, data=template)


def _named(template: str, *operands: Node) -> Node:
    return node(NAMED, *operands, data=template)


def _literal(value: Any) -> str:
    """As part of a template. Without an exponent, DuckDB would read a number as a DECIMAL."""
    if isinstance(value, str):
        return quoted(value, "'").replace("{", "{{").replace("}", "}}")
    if not isinstance(value, float):
        return str(value).upper()
    text = repr(value).replace("inf", _INFINITY)
    return "NULL" if math.isnan(value) else text if "e" in text else f"{text}e0"


def _chain(parts: Sequence[str], sign: str) -> str:
    if len(parts) > _BRANCHES:
        starts = range(0, len(parts), _BRANCHES)
        return _chain([_chain(parts[at : at + _BRANCHES], sign) for at in starts], sign)
    return "(" + f"\n      {sign} ".join(parts) + ")"


def _search(pairs: Sequence[tuple[str, str]]) -> str:
    """The value whose key is `{0}`, or NULL. Keys are in order, so the time is logarithmic."""
    if len(pairs) <= _BRANCHES:
        return "CASE {0} " + " ".join(f"WHEN {key} THEN {value}" for key, value in pairs) + " END"
    size = max(math.ceil(len(pairs) / _BRANCHES), _BRANCHES)
    groups = [pairs[at : at + size] for at in range(0, len(pairs), size)]
    cases = (f"\n      WHEN {{0}} <= {group[-1][0]} THEN {_search(group)}" for group in groups)
    return f"CASE{''.join(cases)} END"


def _level(spellings: Spellings) -> Node:
    text = "coalesce(CAST({0} AS TEXT), '')"
    for character in SPACES + INVISIBLE:
        text = f"replace({text}, '{character}', '{' ' * (character in SPACES)}')"
    # Each space becomes a space and a tab, and of a run of those only the ends are left.
    tidied = _named(
        "trim(replace(replace(replace({0}, ' ', ' \t'), '\t ', ''), '\t', ''))",
        _named(text, node(COLUMN, data=spellings.name)),
    )
    tables = (tidied, spellings.exact), (_named("lower({0})", tidied), spellings.lowered)
    code = _cheap(str(spellings.unseen))
    for key, table in reversed(tables):
        if pairs := [(_literal(x), str(at)) for x, at in sorted(table.items())]:
            code = _cheap("coalesce({0}, {1})", _cheap(_search(pairs), key), code)
    return _named("{0}", code)


_TEXT = "lower(trim(CAST({0} AS TEXT)))"
_IS_MISSING = f"{{0}} IS NULL OR {_TEXT} IN ({', '.join(map(_literal, MISSING_NUMBERS))})"


def _number(column: NumberColumn) -> Node:
    """Text that is no number becomes infinite, so that its row is not scored."""
    digits, factor = _TEXT, ""
    if column.currency:
        digits = f"trim(replace({digits}, {_literal(column.currency.lower())}, ''))"
    if column.convention == ",":
        swapped = f"replace(replace({digits}, '.', ''), ',', '.')"
        digits = f"CASE WHEN instr({digits}, ',') > 0 THEN {swapped} ELSE {digits} END"
    elif column.convention == ".":
        digits = f"replace({digits}, ',', '')"
    if column.percent:
        digits = f"trim({digits}, '% ')"
        factor = f" / CASE WHEN instr({_TEXT}, '%') > 0 THEN 100 ELSE 1 END"
    value = f"CAST({digits} AS DOUBLE)"
    return _named(
        "CASE WHEN typeof({0}) NOT IN ('text', 'VARCHAR') "
        f"AND CAST({{0}} AS DOUBLE) <= {_INFINITY} THEN CAST({{0}} AS DOUBLE)"  # and so not NaN
        f"\n      WHEN {_IS_MISSING} THEN NULL"
        f"\n      WHEN {_TEXT} = 'true' THEN 1e0 WHEN {_TEXT} = 'false' THEN 0e0"
        f"\n      WHEN trim({digits}, '0123456789.e+-') <> '' THEN {_INFINITY}"
        f"\n      WHEN {value} = {digits} THEN {value}{factor} ELSE {_INFINITY} END",
        node(COLUMN, data=column.name),
    )


def _date(column: NumberColumn) -> Node:
    """Days since 1970 from ISO 8601 text, by arithmetic: the databases share no date function."""
    raw = node(COLUMN, data=column.name)
    text = _named(f"CASE WHEN {_IS_MISSING} THEN NULL ELSE {_TEXT} END", raw)
    two = "[0-9][0-9]"
    if column.convention in ("dmy", "mdy"):
        text = _with_the_year_first(text, column.convention)
    clock = _named("rtrim(substr({0}, 12), 'z')", text)
    zone = _named("ltrim({0}, '0123456789:. ')", clock)

    def field(source: Node, start: int, length: int = 2) -> Node:
        part = f"substr({{0}}, {start}, {length})"
        return _named(
            f"CASE WHEN {part} GLOB '{'[0-9]' * length}' THEN CAST({part} AS DOUBLE) ELSE 0e0 END",
            source,
        )

    # In a year that starts in March, the leap day comes last and the months follow one rule.
    month = field(text, 6)
    year = _named("({0} - CASE WHEN {1} < 3 THEN 1 ELSE 0 END)", field(text, 1, 4), month)
    days = _named(
        "(365 * {0} + floor({0} / 4) - floor({0} / 100) + floor({0} / 400) "
        "+ floor((153 * ({1} + CASE WHEN {1} < 3 THEN 9 ELSE -3 END) + 2) / 5) + {2} - 719469)",
        year, month, field(text, 9),
    )  # fmt: skip
    seconds = _named(
        f"CASE WHEN {{0}} GLOB '{two}:{two}:{two}*' "
        "THEN CAST(substr({0}, 7, length({0}) - length({1}) - 6) AS DOUBLE) ELSE 0e0 END",
        clock, zone,
    )  # fmt: skip
    ahead = _named(
        "(CASE WHEN {0} GLOB '-*' THEN -1 ELSE 1 END * (60 * {1} + {2}))",
        zone, field(zone, 2), field(_named("replace({0}, ':', '')", zone), 4),
    )  # fmt: skip
    return _named(
        f"CASE WHEN {{0}} IS NULL THEN NULL WHEN {{0}} GLOB '{two}{two}-[01][0-9]-[0-3][0-9]*' "
        f"AND ({{1}} = '' OR {{1}} GLOB '{two}:{two}*') "
        "AND ({2} IN ('', 'utc') OR trim({2}, '+-0123456789:') = '') "
        f"THEN {{3}} + (60 * {{4}} + {{5}} - {{6}} + {{7}} / 60) / 1440 ELSE {_INFINITY} END",
        text, clock, zone, days, field(clock, 1), field(clock, 4), ahead, seconds,
    )  # fmt: skip


def _with_the_year_first(text: Node, order: str) -> Node:
    """From `3/14/2024` and any time after it, to ISO 8601. Other text stays as it is."""
    padded, rest = [], text
    for _ in "dm":
        part = _named("substr({0}, 1, instr({0}, '/') - 1)", rest)
        padded.append(_named("substr('0' || {0}, length({0}))", part))
        rest = _named("substr({0}, instr({0}, '/') + 1)", rest)
    return _named(
        "CASE WHEN {0} GLOB '[0-9]*/[0-9]*/[0-9][0-9][0-9][0-9]*' "
        "THEN substr({1}, 1, 4) || '-' || {2} || '-' || {3} || substr({1}, 5) ELSE {0} END",
        text, rest, padded[order.index("m")], padded[order.index("d")],
    )  # fmt: skip
