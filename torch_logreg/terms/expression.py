"""Arithmetic on columns, as data. Python's parser reads it, and nothing is ever run as code.

An expression is a column's name, a number, or a list of an operation and its operands:
`log(x + 1)` is `["log", ["+", "x", 1.0]]`. A model file holds it in that form.
"""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.symbolic import Node, node, where

Expression = str | float | list[Any]

FUNCTIONS = "log", "sqrt", "exp"
COMPARISONS = "<", "<=", ">", ">=", "==", "!="
_OPERATIONS: dict[str, Callable[..., Tensor]] = {
    "log": torch.log, "sqrt": torch.sqrt, "exp": torch.exp, "neg": torch.neg,
    "+": torch.add, "-": torch.sub, "*": torch.mul, "/": torch.div, "**": torch.pow,
    "<": torch.lt, "<=": torch.le, ">": torch.gt, ">=": torch.ge, "==": torch.eq, "!=": torch.ne,
}  # fmt: skip
_SIGNS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
}  # fmt: skip
_BINDING = {**dict.fromkeys(COMPARISONS, 0), "+": 1, "-": 1, "*": 2, "/": 2, "neg": 3, "**": 4}
_MAX_DEPTH = 200


def parsed(source: str) -> ast.expr:
    try:
        return ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError("it cannot be read. Check its brackets, commas and signs.") from None


def expression_of(node: ast.expr, name_of: Callable[[str], str], depth: int = 0) -> Expression:
    """`name_of` gives the column that an identifier stands for."""
    if depth > _MAX_DEPTH:
        raise InputError(f"it has over {_MAX_DEPTH} operations in a row.")

    def of(operation: str, *operands: ast.expr) -> Expression:
        return [operation, *(expression_of(each, name_of, depth + 1) for each in operands)]

    match node:
        case ast.Name(name):
            return name_of(name)
        case ast.Constant(int(value) | float(value)) if abs(value) < 1e308:
            return float(value)
        case ast.UnaryOp(ast.USub(), operand):
            return of("neg", operand)
        case ast.UnaryOp(ast.UAdd(), operand) | ast.Call(ast.Name("I"), [operand], []):
            return expression_of(operand, name_of, depth + 1)
        case ast.BinOp(a, sign, b) | ast.Compare(a, [sign], [b]) if type(sign) in _SIGNS:
            return of(_SIGNS[type(sign)], a, b)
        case ast.Call(ast.Name(name), [operand], []) if name in FUNCTIONS:
            return of(name, operand)
        case ast.Call(ast.Name(name)) if name in (*FUNCTIONS, "I"):
            raise InputError(f"{name} takes one argument.")
    raise InputError(
        "arithmetic may hold columns, numbers, + - * / **, one comparison, log, sqrt and exp."
    )


def inputs_of(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, list):
        for operand in expression[1:]:
            yield from inputs_of(operand)


def evaluate(expression: Expression, numbers: Mapping[str, Tensor]) -> Tensor:
    if isinstance(expression, str):
        return numbers[expression]
    if not isinstance(expression, list):
        return torch.tensor(expression, dtype=torch.float64, device="cpu")
    operands = (evaluate(operand, numbers) for operand in expression[1:])
    return _OPERATIONS[expression[0]](*operands).double()


def symbolic(expression: Expression, numbers: Mapping[str, Node]) -> Node:
    if isinstance(expression, str):
        return numbers[expression]
    if not isinstance(expression, list):
        return node("constant", data=float(expression))
    operation, operands = expression[0], [symbolic(each, numbers) for each in expression[1:]]
    if operation == "!=":
        return where(node("==", *operands), 0, 1)
    result = node(operation, *operands)
    return where(result, 1, 0) if operation in COMPARISONS else result


def written(expression: Expression, within: float = -math.inf) -> str:
    """With brackets if it binds less tightly than the operation that it stands `within`."""
    if not isinstance(expression, list):
        return expression if isinstance(expression, str) else f"{expression:.15g}"
    operation, first, *rest = expression
    if operation in FUNCTIONS:
        return f"{operation}({written(first)})"
    own = _BINDING[operation]
    if operation == "neg":
        text = f"-{written(first, own)}"
    elif operation == "**":
        text = f"{written(first, own + 1)}**{written(rest[0], own - 1)}"
    else:
        text = f"{written(first, max(own, 1))} {operation} {written(rest[0], own + 1)}"
    return f"({text})" if own < within else text
