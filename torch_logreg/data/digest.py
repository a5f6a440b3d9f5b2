"""A fingerprint of rows, to notice when they are not the ones seen before."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from torch_logreg.core.hashing import mixed
from torch_logreg.data.rows import Block

_MODULUS = 2**64


@dataclass(frozen=True)
class Digest:
    """Digests add up, and the sum does not depend on where the rows were cut."""

    rows: int = 0
    content: int = 0  # the same for the same rows in any order
    order: int = 0

    @staticmethod
    def of(block: Block) -> "Digest":
        hashes = row_hashes(block)
        places = torch.arange(len(block), device=hashes.device)
        content, order = int(hashes.sum()), int((hashes * places).sum())
        return Digest(len(block), content % _MODULUS, order % _MODULUS)

    def __add__(self, later: "Digest") -> "Digest":
        order = self.order + later.order + self.rows * later.content
        content = self.content + later.content
        return Digest(self.rows + later.rows, content % _MODULUS, order % _MODULUS)


def row_hashes(block: Block) -> Tensor:
    hashes = mixed(block.X.row_hashes())
    for column in (getattr(block, field.name) for field in fields(block)[1:]):
        if column is not None:
            hashes = mixed(hashes + mixed(column.view(torch.int64)).sum(1))
    return hashes
