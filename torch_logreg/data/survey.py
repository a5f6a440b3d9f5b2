"""A dataset from rows that are never all in one place. A first pass learns what they hold."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from torch_logreg.core.errors import NO_WEIGHT, InputError
from torch_logreg.core.hashing import text_hash
from torch_logreg.core.ranks import Ranks
from torch_logreg.data import labels
from torch_logreg.data.convert import Layout, as_stored, stored_dtype
from torch_logreg.data.dataset import CheckedRows, Dataset, check_rows, checked_names, prepare
from torch_logreg.data.dense import DenseMatrix
from torch_logreg.data.digest import Digest
from torch_logreg.data.matrix import Matrix, common_dtype
from torch_logreg.data.outcome import Seen, TargetSettings, choose_outcome
from torch_logreg.data.rows import Block, ResidentRows, Rows
from torch_logreg.data.scaling import find_non_finite
from torch_logreg.data.sharded import ShardedRows
from torch_logreg.data.sources import Chunk, Source, form_of, same_form
from torch_logreg.data.sparse import SparseMatrix
from torch_logreg.data.streamed import StreamedRows
from torch_logreg.families.registry import resolve_family

_EXAMPLE_ROWS = 4


@dataclass(frozen=True)
class _Survey:
    form: str
    columns: list[str]
    width: int
    sparse: bool
    dtype: torch.dtype
    on_gpu: bool
    n_given: int
    stored: int
    seen: Seen

    def __add__(self, other: "_Survey") -> "_Survey":
        same_form(self.form, other.form)
        return replace(
            self,
            dtype=common_dtype(self.dtype, other.dtype),
            on_gpu=self.on_gpu or other.on_gpu,
            n_given=self.n_given + other.n_given,
            stored=self.stored + other.stored,
            seen=self.seen + other.seen,
        )

    def blank_rows(self) -> Matrix:
        """Zeros, in the form and at the density of the real rows."""
        if not self.sparse:
            return DenseMatrix(torch.zeros(_EXAMPLE_ROWS, self.width, dtype=self.dtype))
        per_row = min(self.stored // self.n_given + 1, self.width)
        starts, columns = torch.arange(_EXAMPLE_ROWS + 1) * per_row, torch.arange(per_row)
        columns = columns.repeat(_EXAMPLE_ROWS)
        return SparseMatrix(
            starts, columns, torch.zeros(len(columns), dtype=self.dtype), self.width
        )


def dataset_of(source: Source, ranks: Ranks, target: TargetSettings, **settings: Any) -> Dataset:
    """`settings` are those of `prepare`."""
    if source.streamed or ranks.joined:
        return _surveyed(source, ranks, target, **settings)
    chunk = next(source.chunks(), None)
    if chunk is None:
        raise InputError("X has no rows.")
    return prepare(chunk.X, chunk.y, target, **chunk.columns, **settings)


def rows_of(own: Rows | None, count: int, example: Block, ranks: Ranks) -> Rows:
    """All the rows, given this process's share of them."""
    if ranks.joined:
        return ShardedRows(own, count, example, ranks)
    assert own is not None
    return own


def _surveyed(
    source: Source,
    ranks: Ranks,
    target: TargetSettings,
    *,
    feature_names: Sequence[str] | None = None,
    device: str | torch.device | None = None,
    backend: str = "auto",
) -> Dataset:
    reader = _Reader(source, target, feature_names)
    survey = ranks.merge(reader.survey(), _Survey.__add__)
    if survey is None or not survey.seen.n_rows:
        raise InputError("X has no rows." if survey is None else NO_WEIGHT)
    if "strata" in survey.columns:
        raise InputError("Strata need their rows in memory, so they cannot be streamed or shared.")
    family, n_rows = resolve_family(target.family, survey.columns), survey.seen.n_rows
    outcome = choose_outcome(replace(target, family=family), survey.seen)

    blank = survey.blank_rows()
    device = device or reader.gpu or ("cuda" if survey.on_gpu else "cpu")
    layout = Layout.choose(
        blank, survey.n_given, survey.stored, device, backend, outcome.family.outputs
    )
    if len(set(ranks.gather((layout.device.type, layout.backend)))) > 1:
        raise InputError("The ranks must all fit on the CPU, or all on GPUs with the same kernels.")

    def ready(block: Block) -> Block:
        # Kernels are chosen once, so every chunk has to lie as the example does.
        X: Any = block.X
        X = replace(X, values=X.values.to(survey.dtype).contiguous())
        return replace(block, X=layout.apply(X)).to(layout.device)

    def read() -> Iterator[Block]:
        return (ready(checked.encoded(outcome)) for checked in reader.again())

    y = torch.zeros(len(blank), outcome.family.outputs, dtype=torch.float64)
    y = y[:, :1].long() if outcome.family.reads_indices and not outcome.came_as_matrix else y
    example = ready(Block(blank, y))
    own: Rows | None = None
    if reader.n_rows:
        own = (
            StreamedRows(read, reader.n_rows, example) if source.streamed else ResidentRows(*read())
        )
    return Dataset(
        rows_of(own, n_rows, example, ranks),
        outcome,
        target.class_weight,
        checked_names(feature_names, survey.width),
        stored_dtype(blank),
        n_left_out=survey.n_given - n_rows,
        came_sparse=survey.sparse,
        given=survey.columns,
        weights=survey.seen.weights,
        digests=reader.digests if source.streamed else None,
    )


class _Reader:
    """This process's chunks, checked, and held to being the same rows on every pass."""

    def __init__(self, source: Source, target: TargetSettings, names: Sequence[str] | None) -> None:
        self.source, self.target, self.names = source, target, names
        self.n_rows, self.form = 0, ""
        self.gpu: torch.device | None = None
        self.digests: list[Digest] = []

    def survey(self) -> Iterator[_Survey]:
        digest, found = Digest(), set[Any]()
        for chunk, checked in self._checked(first=True):
            X, count = chunk.X, 0 if checked is None else len(checked.block)
            self.n_rows, self.form = self.n_rows + count, form_of(chunk)
            if checked is not None and self.source.streamed:
                digest += _digest(checked)
            seen = Seen(0, Counter(), []) if checked is None else checked.seen()
            found.update(seen.labels)
            if len(found) > labels.MAX_CLASSES:  # before they fill the memory
                labels.refuse_continuous(list(found), self.n_rows, self.target.family != "auto")
            about = [*chunk.columns], X.shape[1], X.sparse, X.values.dtype, self.gpu is not None
            yield _Survey(self.form, *about, len(X), X.stored, seen)
        self.digests.append(digest)

    def again(self) -> Iterator[CheckedRows]:
        first, digest, count = self.digests[0], Digest(), 0
        verifies = self.source.streamed and self.source.may_change
        for chunk, checked in self._checked(first=False):
            if checked is not None:
                count += len(checked.block)
                if count > self.n_rows or form_of(chunk) != self.form:
                    raise _changed(f"the first gave {self.n_rows:,} rows of {self.form}")
                digest += _digest(checked) if verifies else Digest()
                yield checked
        if count < self.n_rows:
            raise _changed(f"the first gave {self.n_rows:,} rows, and a later one {count:,}")
        if verifies and digest.content != first.content:
            raise _changed("a later one gave other values")
        if verifies and digest != first:
            self.digests[1:] = [digest]

    def _checked(self, first: bool) -> Iterator[tuple[Chunk, CheckedRows | None]]:
        start = 0
        for chunk in self.source.chunks():
            X = as_stored(chunk.X)
            self.gpu = X.device if X.device.type == "cuda" else None
            if not len(X):
                continue
            target = replace(self.target, family=resolve_family(self.target.family, chunk.columns))
            try:
                checked = check_rows(X, chunk.y, target, **chunk.columns)
                if first and checked is not None:
                    self._refuse_non_finite(checked)
            except InputError as error:
                raise InputError(
                    f"Counting from row {start:,}: " * bool(start) + str(error)
                ) from None
            start += len(X)
            yield replace(chunk, X=X), checked

    def _refuse_non_finite(self, checked: CheckedRows) -> None:
        """Here, where the row is known and only this rank has to look."""
        X: Any = checked.block.X
        if X.values.is_floating_point() and X.stored:
            if not torch.stack(X.values.aminmax()).isfinite().all():
                column = int((~X.moments(None)[0].isfinite()).nonzero()[0])
                fault = find_non_finite(ResidentRows(checked.block), column)
                raise fault.explained(checked_names(self.names, X.shape[1]), checked.kept)


def _digest(checked: CheckedRows) -> Digest:
    block = checked.block
    # An index means another label in the next chunk.
    if checked.found is not None and not block.y.is_floating_point():
        texts = (repr(float(x)) if isinstance(x, int | float) else str(x) for x in checked.found)
        hashes = [text_hash(text) for text in texts]
        block = replace(block, y=torch.tensor(hashes, device=block.y.device)[block.y])
    return Digest.of(block)


def _changed(how: str) -> InputError:
    return InputError(
        f"The rows changed between passes: {how}. A fit needs the same rows each time, so its "
        "source cannot be used up, drop or augment rows at random, or be written to meanwhile."
    )
