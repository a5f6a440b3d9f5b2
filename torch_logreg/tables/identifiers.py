"""Number columns that only count or name the rows."""

import re
from typing import Any

import numpy as np
import torch

from torch_logreg.core.hashing import mixed

_INDEX = re.compile(
    r"^(\(column \d+\)|unnamed: \d+|__index_level_\d+__|#|row|index|idx|rownames?)$", re.IGNORECASE
)
_IDENTIFIER = re.compile(rf"(?i:{_INDEX.pattern}|(^|[ _.-])id$)|[a-z](Id|ID)$")
# What pandas' own index is saved as. It may repeat, as it does once frames are concatenated.
_FRAME_INDEX = re.compile(r"\(column 1\)|Unnamed: 0|__index_level_\d+__")
_SKETCH = 32

# Counts over all pieces, by what is counted and in which column.
Tally = dict[tuple[str, str], Any]


def signs_of_an_identifier(name: str, values: np.ndarray) -> Tally:
    """From one piece of a column, for `counts_rows`."""
    if values[0] % 1 or (values % 1).any():
        return {("no identifier", name): 1}
    if _FRAME_INDEX.fullmatch(name):
        return {("sketch", name): [], ("judged", name): 1}
    if _IDENTIFIER.search(name):
        fits = len(np.unique(values)) == len(values)
    else:
        fits = bool((np.diff(values) == 1).all())
    if not fits:
        return {("no identifier", name): 1}
    # The least hashes are a sample in which pieces that share many values share some.
    hashes = mixed(torch.tensor(values).view(torch.int64))
    return {
        ("sketch", name): hashes.topk(min(_SKETCH, len(values)), largest=False).values.tolist(),
        ("judged", name): int(len(values) >= 3),
        ("starts a count", name): int(values[0] in (0, 1)),
    }


def counts_rows(name: str, tally: Tally) -> bool:
    """Whether a number column is a row counter or an identifier."""
    if not tally.get(("judged", name)) or tally.get(("no identifier", name)):
        return False
    # An index may start again in each file. Anything else that does so is a real column.
    some = tally["sketch", name]
    if len(set(some)) < len(some) and not _INDEX.search(name):
        return False
    # A short run that starts elsewhere may be years or doses.
    is_long = tally.get(("starts a count", name)) or tally["rows", ""] > 300
    return bool(_IDENTIFIER.search(name) or is_long)
