"""A description as an ONNX graph. Each node is a vector, with an element for each row."""

import json
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from torch_logreg.core.errors import InputError, warn
from torch_logreg.core.symbolic import Node, in_order
from torch_logreg.export.description import Description
from torch_logreg.export.spellings import INVISIBLE, SPACES, Spellings

_OPSETS = {"": 20, "ai.onnx.ml": 2}  # the first with StringSplit
_OPERATORS = {
    "+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "**": "Pow", "neg": "Neg", "abs": "Abs",
    "max": "Max", "log": "Log", "sqrt": "Sqrt", "exp": "Exp", "missing": "IsNaN", "where": "Where",
    "<": "Less", "<=": "LessOrEqual", ">": "Greater", ">=": "GreaterOrEqual", "==": "Equal",
}  # fmt: skip
_DOUBLE, _INDEX, _STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING
_value = helper.make_tensor_value_info


def onnx_of(description: Description) -> bytes:
    inputs, classes = description.inputs, description.classes
    if not inputs:
        raise InputError(
            "This model uses no columns, so a graph would have no input to count rows by."
        )
    main = "probabilities" if classes else "prediction"
    names = {name: name for name in inputs}
    for name in names.keys() & {main, ""}:
        names[name] = _unused(f"{name}_input", inputs)
        warn(f"The graph's input for the column {name!r} is named {names[name]!r}.")
    graph = _Graph(names, {x: names[name] for name, x in inputs.items()})
    for step in in_order([description.prediction, *description.probabilities]):
        graph.names[step] = graph.printed(step)

    prediction = graph.names[description.prediction]
    results: list[tuple[str, str, int, list[Any]]] = [(main, prediction, _DOUBLE, ["n"])]
    if classes:
        results = [
            (main, graph.matrix(description.probabilities), _DOUBLE, ["n", len(classes)]),
            (_unused("prediction", inputs), prediction, _STRING, ["n"]),
        ]
    graph.nodes += [helper.make_node("Identity", [own], [name]) for name, own, _, _ in results]
    kinds = {"number": _DOUBLE, "level": _STRING}
    whole = helper.make_graph(
        graph.nodes,
        "torch_logreg",
        [_value(names[name], kinds[x.operation], ["n"]) for name, x in inputs.items()],
        [_value(name, kind, shape) for name, _, kind, shape in results],
        graph.constants,
    )
    opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
    model = helper.make_model_gen_version(whole, opset_imports=opsets, producer_name="torch-logreg")
    helper.set_model_props(model, {"classes": json.dumps([*map(str, classes)])})
    return model.SerializeToString()


def _unused(name: str, taken: Any) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


class _Graph:
    def __init__(self, columns: dict[str, str], inputs: dict[Node, str]) -> None:
        self.inputs, self.taken, self.count = inputs, set(columns.values()), 0
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.names: dict[Node, str] = {}
        self.matrices: dict[tuple[Node, ...], str] = {}
        self.scalars: set[Node] = set()  # which are the same in every row, and have no axis
        self.shape = self.add("Shape", next(iter(inputs.values())))

    # These are made when first used, since a runtime warns of a constant that nothing reads.

    @cached_property
    def zero(self) -> str:
        return self.constant([0])

    @cached_property
    def one(self) -> str:
        return self.constant([1])

    def name(self) -> str:
        self.count += 1
        return _unused(f"v{self.count}", self.taken)

    def constant(self, value: Any) -> str:
        is_text = isinstance(value[0] if isinstance(value, list) else value, str)
        array = np.array(value, object if is_text else None)
        self.constants.append(numpy_helper.from_array(array, name := self.name()))
        return name

    def several(self, count: int, operator: str, *operands: str, **attributes: Any) -> list[str]:
        results = [self.name() for _ in range(count)]
        self.nodes.append(helper.make_node(operator, operands, results, **attributes))
        return results

    def add(self, operator: str, *operands: str, **attributes: Any) -> str:
        return self.several(1, operator, *operands, **attributes)[0]

    def vector(self, x: Node) -> str:
        return self.add("Expand", self.names[x], self.shape) if x in self.scalars else self.names[x]

    def matrix(self, columns: Sequence[Node], axis: int = 1) -> str:
        """Side by side; or along axis 0, one above another, which is quicker to fill."""
        along = self.one if axis else self.zero
        return self.add(
            "Concat", *(self.add("Unsqueeze", self.vector(x), along) for x in columns), axis=axis
        )

    def stacked(self, rows: tuple[Node, ...]) -> str:
        if rows not in self.matrices:  # every class's logit reads the same one
            self.matrices[rows] = self.matrix(rows, axis=0)
        return self.matrices[rows]

    def printed(self, step: Node) -> str:
        operands = [self.names[x] for x in step.operands]
        if step not in self.inputs and self.scalars.issuperset(step.operands):
            self.scalars.add(step)
        match step.operation:
            case "constant":
                return self.constant(step.data)
            case "number":
                return self.inputs[step]
            case "level":
                return self.level(self.inputs[step], step.data)
            case "fill":
                return self.add("Where", self.add("IsNaN", operands[0]), *operands[::-1])
            case "dot":
                weights = self.constant([list(step.data)])
                product = self.add("MatMul", weights, self.stacked(step.operands))
                return self.add("Squeeze", product, self.zero)
            case "lookup" | "label":
                table = [*map(str if step.operation == "label" else float, step.data)]
                return self.add(
                    "Gather", self.constant(table), self.add("Cast", *operands, to=_INDEX)
                )
            case "first":
                index = self.constant(len(operands) - 1.0)
                for at in reversed(range(len(operands) - 1)):
                    index = self.add("Where", operands[at], self.constant(float(at)), index)
                return index
            case "all" | "concat":
                operator = "And" if step.operation == "all" else "StringConcat"
                return reduce(lambda a, b: self.add(operator, a, b), operands)
            case "only if":
                is_text = step.operands[1].operation in ("label", "concat")
                blank = self.constant("" if is_text else np.nan)
                return self.add("Where", self.vector(step.operands[0]), operands[1], blank)
        return self.add(_OPERATORS[step.operation], *operands)

    def level(self, cells: str, spellings: Spellings) -> str:
        """Only the distinct cells are tidied. One more is added, so that there always are some."""
        cells = self.add("Concat", self.constant(["x"]), cells, axis=0)
        text, _, inverse = self.several(3, "Unique", cells, sorted=0)
        for character in "\0" + INVISIBLE + SPACES + " ":
            text = self.rejoined(text, character, " " * (character in SPACES + " "))
        lower = self.add("StringNormalizer", text, case_change_action="LOWER", locale="C")
        code = self.constant(spellings.unseen)
        for key, table in (lower, spellings.lowered), (text, spellings.exact):
            found = self.add(
                "LabelEncoder",
                key,
                domain="ai.onnx.ml",
                keys_strings=["\t", *(cell and f" {cell}" for cell in table)],  # never none
                values_int64s=[-1, *table.values()],
                default_int64=-1,
            )
            code = self.add("Where", self.add("Less", found, self.zero), code, found)
        rows = self.add("Slice", inverse, self.one, self.constant([np.iinfo(np.int64).max]))
        return self.add("Gather", self.add("Cast", code, to=_DOUBLE), rows)

    def rejoined(self, text: str, delimiter: str, before: str) -> str:
        """The pieces between delimiters, with `before` ahead of each that is not empty."""
        pieces, _ = self.several(2, "StringSplit", text, delimiter=delimiter)
        empty = self.constant("")
        led = self.add("StringConcat", self.constant(before), pieces)
        pieces = self.add("Where", self.add("Equal", pieces, empty), empty, led)
        at, goes_on, still_goes_on, so_far, piece, longer = (self.name() for _ in range(6))
        body = helper.make_graph(
            [
                helper.make_node("Identity", [goes_on], [still_goes_on]),
                helper.make_node("Gather", [pieces, at], [piece], axis=1),
                helper.make_node("StringConcat", [so_far, piece], [longer]),
            ],
            self.name(),
            [
                _value(at, _INDEX, []),
                _value(goes_on, TensorProto.BOOL, []),
                _value(so_far, _STRING, [None]),
            ],
            [_value(still_goes_on, TensorProto.BOOL, []), _value(longer, _STRING, [None])],
        )
        count = self.add("Gather", self.add("Shape", pieces), self.constant(1))
        start = self.add("Expand", empty, self.add("Shape", text))
        return self.add("Loop", count, self.constant(True), start, body=body)
