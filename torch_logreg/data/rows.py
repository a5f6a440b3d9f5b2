"""Training rows. A fit needs only sums over them, wherever they are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import TypeVar

import torch
from torch import Tensor

from torch_logreg.data.matrix import Matrix

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows. Beside X, each field has one row per row of X, in float64 or as class indices."""

    X: Matrix
    y: Tensor
    weight: Tensor | None = None  # in the objective: frequency x trials x class weight
    offset: Tensor | None = None
    frequency: Tensor | None = None  # how many observed rows this one stands for
    trials: Tensor | None = None

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: slice | Tensor) -> "Block":
        return self._rebuilt(self.X.take(rows), lambda column: column[rows])

    def to(self, device: torch.device) -> "Block":
        return self._rebuilt(self.X.to(device), lambda column: column.to(device))

    def split(self, size: int) -> list["Block"]:
        if len(self) <= size:
            return [self]
        return [self.take(slice(start, start + size)) for start in range(0, len(self), size)]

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

    def blocks(self, outputs: int) -> Iterator[Block]:
        """The rows in pieces small enough to hold logits and temporary copies for."""
        for chunk in self.chunks():
            yield from chunk.split(chunk.X.block_rows(outputs))

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Block]:
        """Shuffled minibatches."""
        for chunk in self.chunks():
            order = torch.randperm(len(chunk), generator=generator).to(chunk.y.device)
            yield from map(chunk.take, order.split(size))

    def total(self, parts: Iterable[tuple[Tensor, ...]]) -> list[Tensor]:
        """Add up, in float64, the sums that were taken over each piece."""
        pieces = iter(parts)
        totals = [tensor.double() for tensor in next(pieces)]
        for part in pieces:
            for total, tensor in zip(totals, part):
                total += tensor
        return totals

    def merge(self, parts: Iterable[T], merge: Callable[[T, T], T]) -> T:
        """Like `total`, for results that do not combine by adding."""
        return reduce(merge, parts)

    def map_matrix(self, change: Callable[[Matrix], Matrix]) -> "Rows":
        return self.map(lambda block: replace(block, X=change(block.X)))


class ResidentRows(Rows):
    resident = True

    def __init__(self, block: Block) -> None:
        self.block = block
        self._splits: dict[int, list[Block]] = {}

    @property
    def count(self) -> int:
        return len(self.block)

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


def spread_rows(count: int, size: int, seed: int, device: torch.device) -> Tensor:
    """One random row from each of `size` equal stretches, so sorted data is covered evenly."""
    generator = torch.Generator(device).manual_seed(seed)
    bounds = torch.arange(size + 1, device=device) * count // size
    draws = torch.randint(2**31, (size,), generator=generator, device=device)
    return bounds[:-1] + draws % bounds.diff()
