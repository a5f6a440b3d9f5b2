"""Reference levels that separate the classes, and so would take every other level with them."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from torch_logreg.data.dataset import Dataset
from torch_logreg.data.rows import Block
from torch_logreg.terms.design import Design


def without_separating_references(
    dataset: Dataset, design: Design, chosen: Collection[str]
) -> dict[str, int]:
    """For each such column that is not `chosen`, its commonest level that shows every outcome."""
    categories = [
        (term, span)
        for term, span in design.categories
        if not (term.column in chosen or term.has_every_level)
    ]
    if not categories:
        return {}
    rows, family = dataset.rows, dataset.outcome.family

    def counts(block: Block) -> tuple[Tensor, Tensor]:
        shown = family.outcomes_shown(block.y).double()
        return block.X.in_float64().transposed_product(shown), shown.sum(0)

    by_term, in_all = (part.cpu() for part in rows.total(map(counts, rows.blocks(family.outputs))))
    references = {}
    for term, span in categories:
        others, at = by_term[:, span], term.reference
        reference = in_all[:, None] - others.sum(1, keepdim=True)
        by_level = torch.cat([others[:, :at], reference, others[:, at:]], 1)
        shows_all = (by_level[in_all > 0] > 0.5).all(0).numpy()
        if shows_all.any() and not shows_all[at]:
            shares = np.array(term.category(design.columns).shares)
            references[term.column] = int((shares * shows_all).argmax())
    return references
