"""The way from a row's raw cells to its predictions, as expressions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.symbolic import (
    ZERO,
    Node,
    dot,
    exp,
    is_finite,
    largest,
    log,
    lookup,
    node,
    times,
    total,
    where,
)
from torch_logreg.data.outcome import Outcome
from torch_logreg.export.spellings import spellings_of
from torch_logreg.families.base import Family
from torch_logreg.terms.columns import CategoryColumn, NumberColumn
from torch_logreg.terms.design import Design
from torch_logreg.terms.term import Symbols


@dataclass(frozen=True)
class Description:
    """A row that cannot be scored has no value in any result."""

    inputs: dict[str, Node]
    prediction: Node  # the label, or else the mean
    probabilities: list[Node]
    classes: list[Any]


def describe(
    design: Design, outcome: Outcome, slopes: Tensor, intercept: Tensor, threshold: float
) -> Description:
    """`design` is a table's, with its columns' training averages."""
    _refuse_what_has_no_description(design, outcome.family)
    inputs = {
        name: node("level", data=spellings_of(column))
        if isinstance(column, CategoryColumn)
        else node("number", data=column)
        for name, column in design.columns.items()
    }
    logits, needs = _logits(design, inputs, slopes.cpu(), intercept), _needs(design, inputs)
    if name := design.roles.get("exposure"):
        exposure = inputs.setdefault(name, node("number", data=NumberColumn(name)))
        if exposure.operation != "number":
            raise InputError(
                f"{name} is both a category and the exposure, so it cannot be exported."
            )
        logits = [z + log(exposure) for z in logits]
    usable = node("all", *needs, *map(is_finite, logits))

    if outcome.one_vs_rest:  # the softmax of the log-sigmoids
        logits = [where(z < 0, z, 0) - log(1 + exp(-abs(z))) for z in logits]
    predicted = outcome.family.symbolic(logits)
    if outcome.classes is None:
        return Description(inputs, node("only if", usable, predicted[-1]), [], [])
    label = node("only if", usable, _label(outcome, predicted, threshold))
    probabilities = [node("only if", usable, p) for p in predicted]
    return Description(inputs, label, probabilities, outcome.classes)


def _refuse_what_has_no_description(design: Design, family: Family) -> None:
    causes = []
    if design.texts:
        causes.append(f"the text in {listed([repr(term.column) for term, _ in design.texts])}")
    # A subclass inherits a description, which need not be that of its own mean.
    if not type(family).__module__.startswith(Family.__module__.rpartition(".")[0] + "."):
        causes.append(f"the custom family {type(family).__name__}")
    elif "strata" in family.roles:
        causes.append(f"the {family.name} family, which compares the rows of a stratum")
    if causes:
        raise InputError(
            f"This model cannot be exported, because of {' and '.join(causes)}. "
            "Score its rows with predict."
        )


def _logits(design: Design, inputs: Symbols, slopes: Tensor, intercept: Tensor) -> list[Node]:
    """Terms with a single case share one product of a matrix and a vector."""
    numbers: list[Node] = []
    weights: list[list[float]] = [[] for _ in slopes]
    looked_up: list[list[Node]] = [[] for _ in slopes]
    for term, span in zip(design.terms, design.spans):
        if span.start == span.stop and term not in design.offsets:
            continue
        own = term.symbolic(design.columns, inputs, slopes[:, span])
        numbers += own.numbers if own.case is ZERO else []
        for output, tables in enumerate(own.weights.mT.tolist()):
            if own.case is ZERO:
                weights[output] += [table[0] for table in tables]
            else:
                pairs = (pair for pair in zip(own.numbers, tables) if any(pair[1]))
                looked_up[output] += [times(x, lookup(own.case, table)) for x, table in pairs]
    return [
        total([dot(numbers, own), *others]) + constant
        for own, others, constant in zip(weights, looked_up, intercept.tolist())
    ]


def _needs(design: Design, inputs: Symbols) -> list[Node]:
    """The conditions under which `predict` scores a row."""
    needs = [is_finite(term.symbolic_argument(design.columns, inputs)) for term in design.computed]
    in_offsets = {name for term in design.offsets for name in term.inputs} - design.flagged
    for name, x in inputs.items():
        if x.operation == "number":
            needs.append(is_finite(x if name in in_offsets else node("fill", x, 0)))
    return needs


def _label(outcome: Outcome, p: Sequence[Node], threshold: float) -> Node:
    """As `Predictor.decide` and `Predictor.named` give it."""
    labels = tuple(outcome.classes or ())
    if outcome.is_multilabel:
        first = node("first", *(each > threshold for each in p))
        parts = (
            node(
                "label",
                where(each > threshold, where(first < k, 2, 1), 0),
                data=("", f"{x}", f"|{x}"),
            )
            for k, (each, x) in enumerate(zip(p, labels))
        )
        return node("concat", *parts)
    if len(set(map(type, labels))) > 1 or type(labels[0]) not in (int, float, bool):
        labels = tuple(map(str, labels))
    if outcome.is_binary:
        return node("label", where(p[1] > threshold, 1, 0), data=labels)
    top = largest(p)
    return node("label", node("first", *(each >= top for each in p)), data=labels)
