"""Rows that are spread over several processes. Sums cross the wire, and one bounded sample."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any, TypeVar

import torch
from torch import Tensor

from torch_logreg.core.ranks import Ranks
from torch_logreg.data.rows import Block, PartlyKeptRows, ResidentRows, Rows

T = TypeVar("T")

_MAX_SENT_SHARE = 0.1
_MAX_SENT_PER_COLUMN = 1000


class ShardedRows(PartlyKeptRows):
    """A rank with no rows works on the example block instead, and its results are left out."""

    def __init__(self, own: Rows | None, count: int, example: Block, ranks: Ranks) -> None:
        super().__init__(count, example)
        self.own, self.ranks = own, ranks
        self.is_streamed = own is not None and own.is_streamed
        most = min(_MAX_SENT_SHARE * count, _MAX_SENT_PER_COLUMN * (example.X.shape[1] + 1))
        self.kept_rows = max(min(self.kept_rows, int(most)), 1)

    def chunks(self) -> Iterator[Block]:
        return iter([self.example]) if self.own is None else self.own.chunks()

    def own_chunks(self) -> Iterator[Block]:
        return iter(()) if self.own is None else self.own.chunks()

    def blocks(self, outputs: int) -> Iterator[Block]:
        return self.chunks() if self.own is None else self.own.blocks(outputs)

    def batches(self, size: int, generator: torch.Generator) -> Iterator[Rows]:
        """Each minibatch is itself sharded: every rank adds its share of the rows."""
        share = 1
        own: Iterator[Rows] = iter(())
        if self.own is not None:
            share = -(-size * self.own.count // self.count)
            own = self.own.batches(share, generator)
        chunks = self.ranks.working(self.own_chunks())
        count = max(self.ranks.gather(sum(-(-len(chunk) // share) for chunk in chunks)))
        for batch in islice(chain(own, repeat(None)), count):
            yield ShardedRows(batch, size, self.example, self.ranks)

    def total(self, parts: Iterable[tuple[Tensor, ...]]) -> list[Tensor]:
        if self.own is None:
            parts = [tuple(map(torch.zeros_like, part)) for part in parts]
        return self.ranks.total(parts)

    def merge(self, parts: Iterable[T], merge: Callable[[T, T], T]) -> T:
        device = None

        def own_parts() -> Iterator[Any]:
            nonlocal device
            for part in parts:
                device = part.device if isinstance(part, Tensor) else None
                if self.own is not None:
                    yield part.cpu() if isinstance(part, Tensor) else part

        merged: Any = self.ranks.merge(own_parts(), merge)
        return merged if device is None else merged.to(device)

    def _collect(self) -> Block:
        own: ResidentRows | None = None
        if isinstance(self.own, PartlyKeptRows) and not self.own.has_sample:
            deque(self.ranks.working(self.own.chunks()), 0)
        if self.own is not None:
            own = self.own.sample(-(-self.kept_rows * self.own.count // self.count))
        # `take` copies, so that a view does not drag the whole shard along.
        sent = own and own.block.take(torch.arange(own.count, device=self.like.device))
        parts = self.ranks.gather(sent and sent.to(torch.device("cpu")))
        return Block.stacked([part for part in parts if part]).to(self.like.device)

    def _changed(self, change: Callable[[Block], Block]) -> "ShardedRows":
        own = self.own and self.own.map(change)
        return ShardedRows(own, self.count, change(self.example), self.ranks)
