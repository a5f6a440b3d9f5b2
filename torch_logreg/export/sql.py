"""A description as one SELECT, in steps that each compute some values from those before."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from string import Formatter

from torch_logreg.core.errors import InputError, listed
from torch_logreg.core.symbolic import Node, in_order
from torch_logreg.export.description import Description
from torch_logreg.export.sql_text import COLUMN, NAMED, cell, quoted, translated

# SQLite's parser has a stack of 100 entries, and a level of nesting takes up to five.
_MAX_DEPTH = 7
# Anything longer gets a name if it is used twice. Names for all would pass SQLite's 2,000 columns.
_MAX_REPEATED_CHARACTERS = 120
# Without this SQLite pastes each step into the next, and computes a value as often as it is used.
_FENCE = "LIMIT 1000000000000000000 OFFSET 0"


def sql_of(description: Description, table: str, keep: Sequence[str]) -> str:
    _refuse_names_alike([*description.inputs, *keep])
    results = [description.prediction, *description.probabilities]
    sql: dict[Node, Node] = {}
    for step in in_order(results):
        sql[step] = translated(step, [sql[operand] for operand in step.operands])
    names = ["prediction", *(f"p_{label}" for label in description.classes)]
    kept = [(name + "_input" * (name in names), cell(name)) for name in keep]
    return _select([*kept, *zip(names, map(sql.__getitem__, results))], table)


def _refuse_names_alike(names: Sequence[str]) -> None:
    folded = Counter(name.encode().lower() for name in set(names))  # of ASCII letters alone
    if alike := [repr(name) for name in names if folded[name.encode().lower()] > 1]:
        raise InputError(
            f"SQL cannot tell the columns {listed(alike)} apart, as they differ only in case."
        )


def _select(results: Sequence[tuple[str, Node]], table: str) -> str:
    nodes = in_order(result for _, result in results)
    uses = Counter(result for _, result in results)
    for each in nodes:
        if each.operands:
            slots = (slot for _, slot, _, _ in Formatter().parse(each.data) if slot)
            uses.update(each.operands[int(slot)] for slot in slots)

    # For each node: how it is written, how deeply that nests, and the named values that it reads.
    text: dict[Node, str] = {}
    depth: dict[Node, int] = {}
    reads: dict[Node, set[Node]] = {}
    # For each named value: the step that computes it, and the last one that has to hand it on.
    made: dict[Node, int] = {}
    needed: dict[Node, int] = {}
    lines: dict[int, list[str]] = defaultdict(list)
    for each in nodes:
        if each.operation == COLUMN:
            # SQLite would read a name that the table lacks as text, were it not qualified.
            text[each], depth[each], reads[each] = f"source.{quoted(each.data)}", 0, set()
        else:
            text[each] = each.data.format(*(text[x] for x in each.operands))
            depth[each] = max((1 + depth[x] for x in each.operands), default=0)
            reads[each] = set().union(*(reads[x] for x in each.operands))
        is_repeated = (
            uses[each] > 1 and len(text[each]) > _MAX_REPEATED_CHARACTERS and each.operands
        )
        if each.operation == NAMED or is_repeated or depth[each] >= _MAX_DEPTH:
            before = max((made[x] for x in reads[each]), default=0)
            needed |= {x: max(needed[x], before) for x in reads[each]}
            made[each] = needed[each] = before + 1
            lines[before + 1].append(f"{text[each]} AS v{len(made)}")
            text[each], depth[each], reads[each] = f"v{len(made)}", 0, {each}

    last = max(lines)
    needed |= {x: last for _, result in results for x in reads[result]}
    for each, step in made.items():
        for later in range(step + 1, needed[each] + 1):
            lines[later].append(text[each])
    prefix = "stage" if table.lower().startswith("step") else "step"
    sources = [f"{quoted(table)} AS source", *(f"{prefix}{at}" for at in range(1, last + 1))]
    steps = ",\n".join(
        f"  {sources[at]} AS (SELECT\n    "
        + ",\n    ".join(lines[at])
        + f"\n  FROM {sources[at - 1]} {_FENCE})"
        for at in range(1, last + 1)
    )
    outputs = ",\n".join(f"  {text[result]} AS {quoted(name)}" for name, result in results)
    return f"SELECT\n{outputs}\nFROM (WITH\n{steps}\n  SELECT * FROM {sources[-1]}\n) AS scored\n"
