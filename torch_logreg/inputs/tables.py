"""Telling tables from arrays, and bringing frames and batches of frames to one form."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.data.sources import Batches, parts_of
from torch_logreg.tables.files import Tables
from torch_logreg.terms.columns import ROLES

_FRAMES = {"DataFrame", "LazyFrame", "Table", "RecordBatch"}


def is_frame(X: Any) -> bool:
    """A pandas, polars or Arrow frame, or a piece of a file."""
    return any(kind.__name__ in _FRAMES for kind in type(X).__mro__)


def is_table(X: Any, y: Any = None) -> bool:
    """Also a file, or batches of frames."""
    if not isinstance(X, Batches):
        return is_frame(X) or isinstance(X, Tables)
    return isinstance(y, str) or (X.first() is not None and is_frame(parts_of(X.first())[0]))


def as_tables(
    X: Any, y: Any, columns: Mapping[str, Any], ranks: Ranks = ALONE
) -> tuple[Tables, dict[str, str]]:
    """The table, and the names of its columns for "y" and for each role that is given.

    `y` and the values of `columns` are columns' names or, beside a frame, values.
    """
    from torch_logreg.tables.frames import with_columns

    given = _by_role(y, columns)
    if is_frame(X):
        table, named = with_columns(X, given)
        return Tables(lambda: iter([replace(table, columns=dict(table.columns))])), named
    if unnamed := [role for role, v in given.items() if not isinstance(v, str)]:
        raise InputError(
            f"With a table that is read in pieces, {unnamed[0]} must name a column, or come in "
            "each batch."
        )
    if isinstance(X, Tables):
        return X, given
    if not isinstance(X, Batches):
        raise InputError("Some ranks were given a table, and others an array.")

    def read(batch: Any) -> tuple[Any, dict[str, str]]:
        frame, *beside = parts_of(batch)
        if not is_frame(frame):
            raise InputError(f"These batches must all be frames, not {type(frame).__name__}.")
        return with_columns(frame, given | _by_role(*beside))

    own = [] if X.first() is None else [read(X.first())[1]]
    named = next(iter(sum(ranks.gather(own), [])), given)

    def pieces() -> Iterator[Any]:
        start = 0
        for table, own in map(read, X.read()):
            if own.keys() != named.keys():
                raise InputError(f"Some batches have {', '.join(own)}; others {', '.join(named)}.")
            yield replace(table.renamed({own[r]: named[r] for r in own}), lines=table.lines + start)
            start += len(table)

    return Tables(pieces, streamed=True), dict(named)


def _by_role(y: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
    given = {ROLES.get(name, name): values for name, values in columns.items()} | {"y": y}
    return {role: values for role, values in given.items() if values is not None}
