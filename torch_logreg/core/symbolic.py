"""Arithmetic on one row, written down and not carried out. Exports are printed from it.

Numbers are float64 and follow IEEE 754, so no operation fails. A missing number is NaN.

    constant                         `data`
    number, level                    an input column, which `data` describes
    + - * / ** neg abs max           arithmetic; and log, sqrt and exp
    < <= > >= == missing not all     conditions. A comparison with NaN is false.
    where                            the second operand if the first holds, or else the third
    fill                             the first operand, or the second where that is missing
    dot                              the sum of the operands, each times its weight in `data`
    lookup, label                    the number, or the class label, at this index of `data`
    first                            the index of the first condition that holds, or of the last
    concat                           text, joined
    only if                          the second operand if the first holds, or else no value
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary


def _operator(operation: str, is_reflected: bool = False) -> Callable[[Any, Any], "Node"]:
    return lambda a, b: node(operation, b, a) if is_reflected else node(operation, a, b)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    operation: str
    operands: tuple["Node", ...]
    data: Any

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))

    def __neg__(self) -> "Node":
        return node("neg", self)

    def __abs__(self) -> "Node":
        return node("abs", self)


_MADE: WeakValueDictionary[Any, Node] = WeakValueDictionary()


def node(operation: str, *operands: Node | float, data: Any = None) -> Node:
    """Equal expressions are one object, so that what they share is printed once."""
    own = tuple(x if isinstance(x, Node) else node("constant", data=float(x)) for x in operands)
    return _MADE.setdefault((operation, own, repr(data)), Node(operation, own, data))


ZERO, ONE = node("constant", data=0.0), node("constant", data=1.0)


def exp(x: Node) -> Node:
    return node("exp", x)


def log(x: Node) -> Node:
    return node("log", x)


def where(condition: Node, a: Node | float, b: Node | float) -> Node:
    return node("where", condition, a, b)


def is_finite(x: Node) -> Node:
    return abs(x) <= sys.float_info.max


def times(a: Node, b: Node) -> Node:
    return b if a is ONE else a if b is ONE else a * b


def dot(numbers: Sequence[Node], weights: Sequence[float]) -> Node:
    return node("dot", *numbers, data=tuple(weights)) if any(weights) else ZERO


def total(numbers: Sequence[Node]) -> Node:
    numbers = [x for x in numbers if x is not ZERO]
    return numbers[0] if len(numbers) == 1 else dot(numbers, [1.0] * len(numbers))


def lookup(index: Node, table: Sequence[float]) -> Node:
    if len(set(table)) == 1:
        return node("constant", data=float(table[0]))
    return node("lookup", index, data=tuple(table))


def largest(numbers: Sequence[Node]) -> Node:
    half = len(numbers) // 2
    return node("max", largest(numbers[:half]), largest(numbers[half:])) if half else numbers[0]


def in_order(results: Iterable[Node]) -> list[Node]:
    """All that the results need, each once and after its operands."""
    done: dict[Node, None] = {}
    stack = [(result, False) for result in results][::-1]
    while stack:
        top, is_ready = stack.pop()
        if is_ready:
            done[top] = None
        elif top not in done:
            stack += [(top, True), *((operand, False) for operand in reversed(top.operands))]
    return list(done)
