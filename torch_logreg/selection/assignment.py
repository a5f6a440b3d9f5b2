"""Each row's fold. It is the same however the rows are cut into chunks or shared among ranks."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from torch_logreg.core.errors import InputError
from torch_logreg.core.hashing import mixed
from torch_logreg.core.ranks import Ranks
from torch_logreg.data.dataset import Dataset
from torch_logreg.data.rows import Block

_MAX_BALANCED_GROUPS = 1_000_000


def strata_of(dataset: Dataset, block: Block) -> Tensor:
    return dataset.outcome.likeliest(block.y).cpu() * (dataset.outcome.classes is not None)


def assign_folds(dataset: Dataset, count: int, seed: int) -> Iterator[tuple[Block, np.ndarray]]:
    """Each chunk of this process's rows, with their cards. A card modulo `count` is a fold.

    scikit-learn's splitters refuse classes that are all rare, and need every row at once.
    """
    ranks = dataset.rows.ranks

    def chunks() -> Iterable[tuple[Tensor, Block]]:
        return ((strata_of(dataset, c), c) for c in ranks.working(dataset.rows.own_chunks()))

    if dataset.has_groups:
        fold_of = _group_folds(((strata, c.group) for strata, c in chunks()), count, seed, ranks)
        return ((c, fold_of(c.group[:, 0].cpu())) for _, c in chunks() if c.group is not None)

    classes = len(dataset.outcome.classes or [None])
    own = sum((torch.bincount(strata, minlength=classes) for strata, _ in chunks()), 0)
    by_rank = torch.stack(ranks.gather(own + torch.zeros(classes, dtype=torch.int64)))
    return _like_cards(chunks(), by_rank.sum(0), by_rank[: ranks.rank].sum(0), count, seed)


def _like_cards(
    chunks: Iterable[tuple[Tensor, Block]], sizes: Tensor, seen: Tensor, count: int, seed: int
) -> Iterator[tuple[Block, np.ndarray]]:
    """Shuffle, sort by class and deal, which spreads even the rarest class."""
    keys = mixed(mixed(torch.tensor(seed)) + torch.arange(len(sizes)))
    # Whole rounds leave each card's fold as it is, and give each seed cards of its own.
    first = sizes.cumsum(0) - sizes + count * 2**24 * (seed % 1021)
    for strata, chunk in chunks:
        here, order = torch.bincount(strata, minlength=len(sizes)), strata.argsort(stable=True)
        place = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
        place += (seen - (here.cumsum(0) - here))[strata]  # among all the rows of its class
        seen = seen + here
        yield chunk, (first[strata] + _shuffled(place, sizes[strata], keys[strata])).numpy()


def _shuffled(place: Tensor, size: Tensor, key: Tensor) -> Tensor:
    """Where a random permutation of `range(size)` sends `place`, without forming it.

    A Feistel network permutes the next square number. What lands outside is sent on again.
    """
    side, waiting = size.double().sqrt().ceil().long(), torch.arange(len(place))
    place = place.clone()
    while len(waiting):
        width, salt = side[waiting], key[waiting]
        left, right = place[waiting] // width, place[waiting] % width
        for turn in range(4):
            left, right = right, (left + (mixed(salt + 4 * right + turn) >> 2)) % width
        place[waiting] = left * width + right
        waiting = waiting[place[waiting] >= size[waiting]]
    return place


def _group_folds(
    chunks: Iterable[tuple[Tensor, Tensor | None]], count: int, seed: int, ranks: Ranks
) -> Callable[[Tensor], np.ndarray]:
    def lot(groups: Tensor) -> np.ndarray:
        return (mixed((groups + 0.0).view(torch.int64) + mixed(torch.tensor(seed))) >> 2).numpy()

    def merged(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a if a.shape[1] > _MAX_BALANCED_GROUPS else _summed(np.hstack([a, b]))

    parts = (
        _summed(np.stack([lot(groups[:, 0].cpu()), strata.numpy(), np.ones(len(strata), int)]))
        for strata, groups in chunks
        if groups is not None
    )
    lots, strata, counts = ranks.merge(parts, merged)
    if len(lots) > _MAX_BALANCED_GROUPS:  # so many that chance balances them
        return lambda groups: lot(groups) % count

    distinct, group_of = np.unique(lots, return_inverse=True)
    if len(distinct) < 2:
        raise InputError("All rows are in one group, so none can be held out.")
    # A group counts as its rarest class. The largest go first, each to the fold with least of it.
    sizes = np.bincount(group_of, counts)
    rarity = np.bincount(strata, counts).argsort(kind="stable").argsort()[strata]
    kind = np.full(len(sizes), rarity.max())
    np.minimum.at(kind, group_of, rarity)
    fold_of, totals = np.empty(len(sizes), int), [0] * count
    of_kind = {value: [0] * count for value in np.unique(kind).tolist()}
    for group in np.argsort(-sizes, kind="stable").tolist():
        held = of_kind[int(kind[group])]
        fold_of[group] = fold = min(range(count), key=lambda f: (held[f], totals[f]))
        held[fold] += sizes[group]
        totals[fold] += sizes[group]
    return lambda groups: fold_of[np.searchsorted(distinct, lot(groups))]


def _summed(table: np.ndarray) -> np.ndarray:
    """The columns (group, class, count), with one for each pair of group and class."""
    table = table[:, np.lexsort(table[1::-1])]
    starts = np.flatnonzero(np.append(True, np.diff(table[:2]).any(0)))
    return np.vstack([table[:2, starts], np.add.reduceat(table[2], starts)])
