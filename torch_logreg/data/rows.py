"""Training rows. A fit needs only sums over them, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor

from torch_logreg.core.ranks import ALONE, Ranks
from torch_logreg.data.matrix import Matrix, sent

T = TypeVar("T")

_KEPT_VALUES = 2**24
_MAX_KEPT_ROWS = 2**18


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows. Beside X, each field has one row per row of X, in float64 or as class indices."""

    X: Matrix
    y: Tensor
    weight: Tensor | None = None  # in the objective: frequency x trials x class weight
    offset: Tensor | None = None
    frequency: Tensor | None = None  # how many observed rows this one stands for
    trials: Tensor | None = None
    group: Tensor | None = None  # rows that share it share a fold
    cluster: Tensor | None = None  # one or two columns. Rows that share a value may be correlated.
    stratum: Tensor | None = (
        None  # the likelihood ties such rows together, so they are never parted
    )

    @staticmethod
    def stacked(blocks: Sequence["Block"]) -> "Block":
        columns = ([getattr(block, field.name) for block in blocks] for field in fields(Block)[1:])
        joined: list[Any] = [None if parts[0] is None else torch.cat(parts) for parts in columns]
        return Block(blocks[0].X.above([block.X for block in blocks[1:]]), *joined)

    def __len__(self) -> int:
        return self.y.shape[0]

    def take(self, rows: slice | Tensor) -> "Block":
        return self._rebuilt(self.X.take(rows), lambda column: column[rows])

    def to(self, device: torch.device) -> "Block":
        return self._rebuilt(self.X.to(device), lambda column: sent(column, device))

    def split(self, size: int) -> list["Block"]:
        if len(self) <= size or self.stratum is not None:
            return [self]
        return [self.take(slice(start, start + size)) for start in range(0, len(self), size)]

    @property
    def weights(self) -> Tensor:
        """`weight`, or ones."""
        if self.weight is None:
            return torch.ones(len(self), 1, dtype=torch.float64, device=self.y.device)
        return self.weight

    def with_offset(self, logits: Tensor) -> Tensor:
        return logits if self.offset is None else logits + self.offset

    def weighted_sum(self, values: Tensor) -> Tensor:
        return (values if self.weight is None else values * self.weight).sum(dtype=torch.float64)

    def _rebuilt(self, X: Matrix, change: Callable[[Tensor], Tensor]) -> "Block":
        columns = (getattr(self, field.name) for field in fields(self)[2:])
        return Block(X, change(self.y), *(None if c is None else change(c) for c in columns))


class Rows(ABC):
    """All the rows of one problem."""

    # Whether the rows are all in this process's memory, so that a value may be kept for each.
    resident = False
    is_streamed = False  # whether this process's share of them is too much to hold
    ranks: Ranks = ALONE
    example: Block  # of these rows' form
    kept_rows = 0  # the size of the largest sample, unless the rows are resident

    @property
    @abstractmethod
    def count(self) -> int: ...

    @property
    @abstractmethod
    def like(self) -> Matrix:
        """A matrix with these rows' columns, device, precision, backend and density."""

    @abstractmethod
    def chunks(self) -> Iterator[Block]:
        """The rows in pieces as large as are at hand, for kernels that do their own blocking."""

    @abstractmethod
    def map(self, change: Callable[[Block], Block]) -> "Rows": ...

    @abstractmethod
    def sample(self, size: int, seed: int = 0) -> "ResidentRows":
        """About `size` rows from all over the data."""

    @cached_property
    def stored(self) -> float:
        """How many values a pass reads."""
        return max(self.like.stored, 1) * self.count / len(self.like)

    def own_chunks(self) -> Iterator[Block]:
        """This process's share of the rows, which may be none."""
        return self.chunks()

    def blocks(self, outputs: int) -> Iterator[Block]:
        """The rows in pieces small enough to hold logits and temporary copies for."""
        for chunk in self.chunks():
            yield from chunk.split(chunk.X.block_rows(outputs))

    def batches(self, size: int, generator: torch.Generator) -> Iterator["Rows"]:
        """Shuffled minibatches."""
        for chunk in self.chunks():
            order = torch.randperm(len(chunk), generator=generator).to(chunk.y.device)
            yield from (ResidentRows(chunk.take(rows)) for rows in order.split(size))

    def total(self, parts: Iterable[tuple[Tensor, ...]]) -> list[Tensor]:
        """Add up, in float64, the sums that were taken over each piece."""
        return self.ranks.total(parts)

    def merge(self, parts: Iterable[T], merge: Callable[[T, T], T]) -> T:
        """Like `total`, for results that do not combine by adding."""
        return self.ranks.merge(parts, merge)

    def map_matrix(self, change: Callable[[Matrix], Matrix]) -> "Rows":
        return self.map(lambda block: replace(block, X=change(block.X)))


class ResidentRows(Rows):
    resident = True

    def __init__(self, block: Block) -> None:
        self.block = self.example = block
        self._count = len(block)
        self._splits: dict[int, list[Block]] = {}

    @property
    def count(self) -> int:
        return self._count

    @property
    def like(self) -> Matrix:
        return self.block.X

    def chunks(self) -> Iterator[Block]:
        yield self.block

    def blocks(self, outputs: int) -> Iterator[Block]:
        if outputs not in self._splits:
            self._splits[outputs] = list(super().blocks(outputs))
        return iter(self._splits[outputs])

    def map(self, change: Callable[[Block], Block]) -> "ResidentRows":
        return ResidentRows(change(self.block))

    def sample(self, size: int, seed: int = 0) -> "ResidentRows":
        if size >= self.count:
            return self
        return ResidentRows(self.block.take(spread_rows(self.count, size, seed, self.like.device)))


class PartlyKeptRows(Rows):
    """Rows of which only a sample is at hand. `example` is a made-up block of their form."""

    def __init__(self, count: int, example: Block) -> None:
        self._count, self.example = count, example
        per_row = example.X.stored // len(example) + 1
        self.kept_rows = min(count, _MAX_KEPT_ROWS, max(_KEPT_VALUES // per_row, 1))
        self._kept: Block | None = None
        self._derive_kept: Callable[[], Block] | None = None

    @property
    def count(self) -> int:
        return self._count

    @property
    def like(self) -> Matrix:
        return self.example.X

    @property
    def has_sample(self) -> bool:
        return self._kept is not None or self._derive_kept is not None

    def map(self, change: Callable[[Block], Block]) -> "PartlyKeptRows":
        changed = self._changed(change)
        changed.kept_rows, changed._derive_kept = self.kept_rows, lambda: change(self._sample())
        return changed

    def sample(self, size: int, seed: int = 0) -> ResidentRows:
        return ResidentRows(self._sample()).sample(size, seed)

    def _sample(self) -> Block:
        if self._derive_kept is not None:
            return self._derive_kept()
        self._kept = self._kept or self._collect()
        return self._kept

    @abstractmethod
    def _collect(self) -> Block:
        """About `kept_rows` rows from all over the data."""

    @abstractmethod
    def _changed(self, change: Callable[[Block], Block]) -> "PartlyKeptRows": ...


def spread_rows(count: int, size: int, seed: int, device: torch.device) -> Tensor:
    """One random row from each of `size` equal stretches, so sorted data is covered evenly."""
    generator = torch.Generator(device).manual_seed(seed)
    bounds = torch.arange(size + 1, device=device) * count // size
    draws = torch.randint(2**31, (size,), generator=generator, device=device)
    return bounds[:-1] + draws % bounds.diff()
