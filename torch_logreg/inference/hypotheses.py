"""Reading linear hypotheses, such as `race[other] = race[white]` or `age = 0, 2 * ht = 1`."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.tables.names import Index
from torch_logreg.terms.expression import Expression, evaluate, expression_of, inputs_of, parsed

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.\[:])"
_MAX_LENGTH = 100_000


def read_hypotheses(
    given: str | Sequence[str], places: Mapping[str, list[int]], count: int
) -> tuple[Tensor, Tensor]:
    """L and c of `L @ coefficients = c`. A name with several `places` gives a row for each."""
    texts = [given] if isinstance(given, str) or not isinstance(given, Sequence) else given
    if not texts or not all(isinstance(text, str) and len(text) < _MAX_LENGTH for text in texts):
        raise InputError("A hypothesis is a line of text, such as 'a = b', or a list of them.")
    rows = []
    for text in texts:
        try:
            for equation in _with_symbols(text, [*places]).split(","):
                left, *right = re.split("==?", equation)
                if not all(side.strip() for side in (left, *right)):
                    raise InputError("one side is empty.")
                for side in right or ["0"]:
                    rows += _rows(parsed(f"({left}) - ({side})"), places, count)
        except InputError as error:
            raise InputError(f"In the hypothesis {text[:200]!r}: {error}") from None
    whole = torch.stack(rows)
    return whole[:, :-1], -whole[:, -1]


def _with_symbols(text: str, names: list[str]) -> str:
    """Each name becomes `_` and its position. The longest that fits wins; spaces do not count."""
    squeezed = {re.sub(r"\s", "", name).replace("^", "**"): at for at, name in enumerate(names)}
    exact, text = {name: at for at, name in enumerate(names)}, text.strip()
    present = re.sub(r"\s", "", text).replace("^", "**")
    fitting = sorted((name for name in squeezed if name and name in present), key=len, reverse=True)
    spaced = (
        r"\s*".join(map(re.escape, name)).replace(r"\*\s*\*", r"(?:\*\*|\^)") for name in fitting
    )
    known = "|".join(spaced) or "(?!)"
    pattern = rf"`([^`]*)`|({known})(?![\w.\[:])|({_NUMBER}|[-+*/=,()\s])|([^-+*/=,\s]+)"

    def symbol(found: re.Match[str]) -> str:
        if found[3]:
            return found[3]
        name = found[1] or found[2] or found[0]
        at = exact.get(name, squeezed.get(re.sub(r"\s", "", name).replace("^", "**")))
        return f" _{exact[Index(names).find(name, 'there is no term')] if at is None else at} "

    return re.sub(pattern, symbol, text)


def _rows(node: object, places: Mapping[str, list[int]], count: int) -> list[Tensor]:
    names = [*places]
    expression = expression_of(node, lambda symbol: names[int(symbol[1:])])  # type: ignore[arg-type]
    if _degree(expression) != 1:
        raise InputError("it has to be a sum of terms, each perhaps times a number.")
    used = list(dict.fromkeys(inputs_of(expression)))
    # A linear function is known from its value at zero and at each unit vector.
    units = torch.eye(len(used) + 1, dtype=torch.float64)
    values = evaluate(expression, dict(zip(used, units)))
    rows = []
    for at in range(max(len(places[name]) for name in used)):
        row = values.new_zeros(count + 1)
        row[-1] = values[-1]
        for name, value in zip(used, values):
            row[places[name][at % len(places[name])]] += value - values[-1]
        if not (row[:-1].any() and row.isfinite().all()):
            raise InputError("its terms cancel, or are divided by zero.")
        rows.append(row)
    return rows


def _degree(expression: Expression) -> int:
    """In the coefficients; 2 stands for anything that is not linear."""
    if not isinstance(expression, list):
        return int(isinstance(expression, str))
    operation, degrees = expression[0], [*map(_degree, expression[1:])]
    if operation in ("+", "-", "neg") or (operation == "/" and not degrees[1]):
        return max(degrees)
    return sum(degrees) if operation == "*" else 2 * any(degrees)
