"""Reading a formula. formulaic expands its `*`, `:`, `/` and `**`, and evaluates nothing.

Each name and each call is read here first, and formulaic sees only a symbol in its place.
"""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.terms.expression import (
    FUNCTIONS,
    Expression,
    expression_of,
    inputs_of,
    parsed,
    written,
)

MAX_FORMULA_TERMS = 5000
MAX_BASIS_COLUMNS = {"poly": 15, "bs": 100, "ns": 100}

_TOKEN = re.compile(
    r"""\s*(?:`(?P<quoted>[^`]*)`
    |(?P<text>"[^"]*"|'[^']*')
    |(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.]))
    |(?P<sign>\*\*|%in%|[<>=!]=|\.(?!\w)|[!-\-/:-@\[-^`{-~])
    |(?P<name>[^\s!-\-/:-@\[-^`{-~]+))""",
    re.VERBOSE,
)
# The arguments after the first, in the order in which they may be given without names.
_ARGUMENTS = {
    "C": ("ref",),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree"),
    "ns": ("df", "knots"),
    "offset": (),
}
_ADVICE = {
    "factor": "For a category, write C(x).",
    "as.factor": "For a category, write C(x).",
    "cbind": "Put the successes on the left, and name the column of trials in --trials.",
    "relevel": 'For a reference level, write C(x, ref="b").',
    "Treatment": 'For a reference level, write C(x, ref="b").',
    "log10": "Write I(log(x) / log(10)).",
    "log2": "Write I(log(x) / log(2)).",
    "log1p": "Write log(x + 1).",
    "scale": "Write I((x - 50) / 10), with the centre and the unit that you want.",
    "s": "For a smooth curve, write ns(x, df=4).",
    "strata": "Name that column in --strata.",
    "cluster": "Name that column in --cluster.",
}


@dataclass(frozen=True)
class Factor:
    """A column, or a call. An interaction is a product of several."""

    label: str
    function: str | None  # one of `_ARGUMENTS`, or "I" for arithmetic, or None for a bare column
    expression: Expression
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(inputs_of(self.expression)))


@dataclass(frozen=True)
class Formula:
    text: str
    terms: list[tuple[Factor, ...]]  # main effects first
    offsets: list[Factor]
    has_intercept: bool
    named: set[str]  # the columns that it names, and does not only reach through `.`

    @property
    def factors(self) -> list[Factor]:
        every = (*(factor for term in self.terms for factor in term), *self.offsets)
        return list({factor.label: factor for factor in every}.values())

    @property
    def inputs(self) -> list[str]:
        return list(dict.fromkeys(name for factor in self.factors for name in factor.inputs))


@dataclass(frozen=True)
class _Token:
    kind: str
    value: str
    start: int
    stop: int


def target_of(text: Any) -> str | None:
    """The column on the left of `~`, if there is one."""
    left, _ = _sides(text)
    if len(left) > 1 or (left and left[0].kind not in ("name", "quoted")):
        advice = "Put a name with spaces or signs in backticks, and compute a new column first."
        advice = _ADVICE.get(left[0].value, advice)
        raise InputError(
            f"The left of a formula is one column, not {_source(text, left)}. {advice}"
        )
    return left[0].value if left else None


def parse_formula(text: str, find: Callable[[str], str], rest: Sequence[str]) -> Formula:
    """`find` gives a column's name as the table spells it. `rest` is what `.` stands for."""
    pieces = list(_pieces(text, _sides(text)[1], find))
    factors = [piece for piece in pieces if isinstance(piece, Factor)]
    in_offsets = {name for f in factors if f.function == "offset" for name in f.inputs}
    symbols: dict[str, tuple[str, Factor]] = {}

    def symbol(factor: Factor) -> str:
        return symbols.setdefault(factor.label, (f"f{len(symbols)}", factor))[0]

    algebra: list[str] = []
    for piece in pieces:
        if piece == ".":
            others = [symbol(Factor(name, None, name)) for name in rest if name not in in_offsets]
            algebra += ["(", *" + ".join(others or ["1"]).split(), ")"]
        else:
            algebra.append(symbol(piece) if isinstance(piece, Factor) else piece)
    _refuse_too_many_terms(algebra)
    by_symbol = dict(symbols.values())
    expanded = _expanded(algebra, by_symbol)
    # As in R, a product's factors are in the order in which the formula first names them.
    ordered = (sorted(term, key=lambda name: int(name[1:])) for term in expanded if term)
    terms = sorted((tuple(map(by_symbol.__getitem__, term)) for term in ordered), key=len)
    for term in (term for term in terms if len(term) > 1):
        if any(factor.function == "offset" for factor in term):
            label = ":".join(factor.label for factor in term)
            raise InputError(f"In the formula, {label}: an offset cannot be in an interaction.")
    return Formula(
        " ".join(text.split()),
        [term for term in terms if term[0].function != "offset"],
        [term[0] for term in terms if term[0].function == "offset"],
        [] in expanded,
        {name for factor in factors for name in factor.inputs},
    )


def _sides(text: Any) -> tuple[list[_Token], list[_Token]]:
    if not isinstance(text, str):
        raise InputError(f"A formula is text, such as 'y ~ a + b', not {type(text).__name__}.")
    tokens = [
        _Token(kind := str(found.lastgroup), found[kind], found.start(), found.end())
        for found in _TOKEN.finditer(text.rstrip())
    ]
    tildes = [at for at, token in enumerate(tokens) if (token.kind, token.value) == ("sign", "~")]
    if len(tildes) != 1 or tildes[0] == len(tokens) - 1:
        raise InputError(
            f"A formula has one ~ with terms on its right, as in 'y ~ a + b'; not {text[:80]!r}."
        )
    return tokens[: tildes[0]], tokens[tildes[0] + 1 :]


def _pieces(text: str, tokens: list[_Token], find: Callable[[str], str]) -> Iterator[Factor | str]:
    """The factors, and the signs and numbers between them."""
    at, last = 0, ""
    while at < len(tokens):
        token, end = tokens[at], at + 1
        is_call = token.kind == "name" and _signs(tokens[end : end + 1]) == ["("]
        depth = 0
        while is_call and end < len(tokens) and (depth or end == at + 1):
            depth += {"(": 1, ")": -1}.get(_signs([tokens[end]])[0], 0)
            end += 1
        source, piece = _source(text, tokens[at:end]), None
        try:
            if is_call:
                piece = _call(tokens[at:end], find)
            elif token.kind in ("name", "quoted"):
                if last:
                    raise InputError(
                        f"there is no sign between it and {last}. A name with spaces goes in "
                        "backticks."
                    )
                piece = Factor(name := find(token.value), None, name)
            elif token.value == "|":
                raise InputError("random effects are not fitted. For grouped rows, use --cluster.")
            elif token.kind != "number" and token.value not in ("**", "%in%", *"+-*/:^()."):
                raise InputError("that is no sign of a formula. Arithmetic goes inside I(...).")
        except InputError as error:
            raise InputError(f"In the formula, {source}: {error}") from None
        yield piece or token.value
        at, last = end, source if piece else ""


def _call(tokens: list[_Token], find: Callable[[str], str]) -> Factor:
    names: list[str] = []

    def in_python(token: _Token, following: str) -> str:
        is_function = token.kind == "name" and following == "("
        if is_function and token.value not in (*_ARGUMENTS, *FUNCTIONS, "I", "c"):
            known = ", ".join(["I", *FUNCTIONS, *_ARGUMENTS])
            advice = _ADVICE.get(token.value, f"The functions are {known}.")
            raise InputError(f"there is no function {token.value}. {advice}")
        if token.kind == "text" and tokens[0].value != "C":
            raise InputError('text is not compared here. A category is a term: C(x, ref="b").')
        if token.value in ("&", "|"):
            raise InputError("for two conditions at once, multiply them: I((x > 1) * (x < 5)).")
        if token.kind == "name" and token.value in ("TRUE", "FALSE", "True", "False"):
            return token.value.title()
        if is_function or following == "=" or token.kind not in ("name", "quoted"):
            return "**" if token.value == "^" else token.value
        names.append(token.value)
        return f"_{len(names) - 1}"

    node = parsed(" ".join(map(in_python, tokens, [*_signs(tokens[1:]), ""])))
    assert isinstance(node, ast.Call)
    function, is_special = tokens[0].value, tokens[0].value in _ARGUMENTS and bool(node.args)
    expression = expression_of(
        node.args[0] if is_special else node, lambda n: find(names[int(n[1:])])
    )
    if not any(True for _ in inputs_of(expression)):
        raise InputError("it holds no column.")
    if not is_special:
        text = written(expression)
        return Factor(f"I({text})" if function == "I" else text, "I", expression)
    if function == "C" and not isinstance(expression, str):
        raise InputError("C takes a column. A comparison is 0 or 1 already: write I(x > 1).")
    arguments = _arguments(function, node)
    shown = [written(expression)]
    for name, value in arguments.items() if function != "C" else ():
        value = f"[{', '.join(f'{x:.15g}' for x in value)}]" if name == "knots" else value
        shown.append(str(value) if (function, name) == ("poly", "degree") else f"{name}={value}")
    return Factor(f"{function}({', '.join(shown)})", function, expression, arguments)


def _arguments(function: str, call: ast.Call) -> dict[str, Any]:
    allowed = _ARGUMENTS[function]
    given = dict(zip(allowed, call.args[1:])) | {str(k.arg): k.value for k in call.keywords}
    if len(given) != len(call.args) - 1 + len(call.keywords) or not {*given} <= {*allowed}:
        raise InputError(f"{function} takes {', '.join(['a column', *allowed])}, and no more.")
    values = {name: _literal(name, given[name]) for name in allowed if name in given}
    if function in MAX_BASIS_COLUMNS:
        _check_basis(function, values)
    return values


def _literal(name: str, node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "c":  # R's list
        node = ast.List(node.args)
    try:
        value = ast.literal_eval(node)
        if name == "knots":
            return sorted(map(float, value if isinstance(value, list | tuple) else [value]))
        return value
    except (ValueError, TypeError, OverflowError):
        raise InputError(f"{name} has to be written out: a number, or text in quotes.") from None


def _check_basis(function: str, values: dict[str, Any]) -> None:
    most = MAX_BASIS_COLUMNS[function]
    if function == "poly" and "degree" not in values:
        raise InputError("it needs a degree, as in poly(x, 2).")
    if function != "poly" and ("df" in values) == ("knots" in values):
        raise InputError(f"it needs df or else knots, as in {function}(x, df=4).")
    limits = {"degree": (1, 3 if function == "bs" else most)}
    limits["df"] = (values.get("degree", 3) if function == "bs" else 1, most)
    for name, (low, high) in limits.items():
        if name in values and not (type(values[name]) is int and low <= values[name] <= high):
            raise InputError(f"{name} must be a whole number from {low} to {high}.")
    if len(values.get("knots", ())) > most:
        raise InputError(f"it may have {most} knots at most.")


def _expanded(algebra: list[str], factors: dict[str, Factor]) -> list[list[str]]:
    """Each term as its symbols. The intercept has none."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    def labelled(text: str) -> str:
        return re.sub(r"\bf\d+\b", lambda found: factors[found[0]].label, text)

    try:
        terms = DefaultFormulaParser(feature_flags=set()).get_terms(" ".join(algebra)).root
        expanded = [[f.expr for f in term.factors if f.expr != "1"] for term in terms]
    except (FormulaicError, AttributeError, RecursionError, StopIteration) as error:
        # formulaic marks the place in its own text, between these two characters.
        place = re.search(r"(?:(f\d+) )?⧛(?:\x1b\[[\d;]*m)?(.*?)(?:\x1b\[0m)?⧚", str(error))
        where = "" if place is None else f" at {labelled(place[2])}"
        where += f" after {labelled(place[1])}" if place and place[1] else ""
        raise InputError(
            f"The formula cannot be read{where}. Check its signs and brackets; arithmetic goes "
            "inside I(...)."
        ) from None
    for term in (term for term in expanded if not {*term} <= {*factors}):
        raise InputError(
            f"In the formula, {labelled(':'.join(term))}: arithmetic goes inside I(...)."
        )
    return expanded


def _refuse_too_many_terms(algebra: list[str]) -> None:
    """Before any is made. The count is of the products formed, and so may hold repeats."""
    # For each open bracket: the terms so far, the product in hand, and its last operand's size.
    stack, sign, steps = [[0.0, 1.0, 1.0]], "+", 0.0
    for piece in algebra:
        if piece == "(":
            stack.append([0.0, 1.0, 1.0])
        elif piece in ("+", "-"):
            stack[-1] = [stack[-1][0] + stack[-1][1], 1.0, 1.0]
        elif piece == "*":
            stack[-1][1] += 1
        elif sign in ("**", "^") and piece.isdecimal():
            if stack[-1][2] == 1:
                raise InputError("In a formula, x**2 is x crossed with itself. Write I(x**2).")
            stack[-1][1] *= min(stack[-1][2], 1e3) ** (min(float(piece), 50) - 1)
        elif piece == ")" or piece[0].isalnum():
            size = sum(stack.pop()[:2]) if piece == ")" and len(stack) > 1 else 1.0
            stack[-1][1:] = stack[-1][1] * (size + (sign == "*")), size
        sign, steps = piece, max(steps, sum(stack[-1][:2]))
    if steps > MAX_FORMULA_TERMS:
        raise InputError(
            f"This formula expands to over {MAX_FORMULA_TERMS:,} terms, which is the limit. For "
            "every column of a wide table, leave the formula out."
        )


def _signs(tokens: list[_Token]) -> list[str]:
    return [token.value if token.kind == "sign" else "" for token in tokens]


def _source(text: str, tokens: list[_Token]) -> str:
    return text[tokens[0].start : tokens[-1].stop].strip()[:200]
