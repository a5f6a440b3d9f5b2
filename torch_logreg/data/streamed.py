"""Rows that are read anew for each pass. Only a bounded sample of them stays in memory."""

from collections.abc import Callable, Iterator

import torch

from torch_logreg.data.rows import Block, PartlyKeptRows, spread_rows


class StreamedRows(PartlyKeptRows):
    is_streamed = True

    def __init__(self, read: Callable[[], Iterator[Block]], count: int, example: Block) -> None:
        super().__init__(count, example)
        self._read = read

    def chunks(self) -> Iterator[Block]:
        if self.has_sample:
            yield from self._read()
            return
        # The first pass picks up the sample on its way.
        wanted, start = spread_rows(self.count, self.kept_rows, 0, torch.device("cpu")), 0
        parts: list[Block] = []
        for chunk in self._read():
            rows = wanted[(wanted >= start) & (wanted < start + len(chunk))] - start
            if len(rows):
                parts.append(chunk.take(rows.to(chunk.y.device)))
            # Many small parts, left lying between freed chunks, would keep the heap from reuse.
            while len(parts) > 1 and len(parts[-2]) <= 2 * len(parts[-1]):
                parts[-2:] = [Block.stacked(parts[-2:])]
            start += len(chunk)
            yield chunk
        self._kept = Block.stacked(parts)

    def _collect(self) -> Block:
        for _ in self.chunks():
            pass
        assert self._kept is not None
        return self._kept

    def _changed(self, change: Callable[[Block], Block]) -> "StreamedRows":
        return StreamedRows(lambda: map(change, self.chunks()), self.count, change(self.example))
