"""The distribution of which rows of a set are its events, given how many are.

Each choice of m rows has a probability in proportion to `exp` of the sum of their logits. Sets of
like size are padded to one table, of shape (sets, rows), and worked on together.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_logreg.core.errors import InputError

_NEVER = -1e30  # the logit of padding. Autograd would make NaN of -inf.
_MAX_STATES = 50_000_000  # rows times events, over all sets
_HELD_VALUES = 2**24


@dataclass(frozen=True)
class Table:
    """Some sets that have both outcomes. One with mostly events has the two swapped."""

    rows: Tensor  # (sets, size): positions among all rows
    is_real: Tensor
    sign: Tensor  # (sets, 1): -1 where they are swapped
    chosen: Tensor  # (sets, size): 1 for the rarer outcome
    count: Tensor  # (sets,): of those

    def logits(self, z: Tensor) -> Tensor:
        """Less each set's greatest, which changes nothing."""
        own = torch.where(self.is_real, z[self.rows, 0] * self.sign, _NEVER)
        return own - own.detach().amax(1, keepdim=True)

    def distribution(self, z: Tensor) -> "OneEvent | SeveralEvents":
        logits = self.logits(z)
        return OneEvent(logits) if self.count.max() == 1 else SeveralEvents(logits, self.count)


@dataclass(frozen=True, eq=False)
class Sets:
    tables: list[Table]

    @staticmethod
    def of(y: Tensor) -> "Sets":
        """y's columns are each row's outcome and its set."""
        _, set_of, size = y[:, 1].unique(return_inverse=True, return_counts=True)
        events = torch.bincount(set_of, y[:, 0]).round().long()
        count, order, starts = (
            events.minimum(size - events),
            set_of.argsort(stable=True),
            size.cumsum(0) - size,
        )
        if int((size * count * (count > 1)).sum()) > _MAX_STATES:
            raise InputError(
                "These strata are too large for the exact conditional likelihood: their rows times "
                f"their events add up to over {_MAX_STATES:,}. With so many events in each, an "
                "ordinary fit with the stratum as a category has next to no bias."
            )
        shapes = 64 * size.double().log2().ceil() + count.double().log2().ceil()
        tables = []
        for shape in shapes[count > 0].unique():
            own = (shapes == shape).nonzero()[:, 0]
            places = torch.arange(int(size[own].max()), device=y.device)
            is_real = places < size[own, None]
            rows, is_swapped = (
                order[starts[own, None] + places * is_real],
                (count != events)[own, None],
            )
            chosen = ((y[rows, 0] > 0.5) != is_swapped) & is_real
            tables.append(
                Table(rows, is_real, 1 - 2 * is_swapped.to(y.dtype), chosen.to(y.dtype), count[own])
            )
        return Sets(tables)

    def by_row(
        self, default: Tensor, values: Iterator[Tensor] | Callable[[Table], Tensor]
    ) -> Tensor:
        """From each table's (sets, size, ...) to (n, ...). Other rows get the `default`."""
        for table, own in zip(
            self.tables, map(values, self.tables) if callable(values) else values
        ):
            own = own.reshape(*own.shape[:2], -1).expand(*table.rows.shape, -1)
            default = default.index_put(
                (table.rows[table.is_real],), own[table.is_real].to(default.dtype)
            )
        return default


@dataclass(frozen=True)
class OneEvent:
    """A softmax."""

    logits: Tensor

    @property
    def log_partition(self) -> Tensor:
        return self.logits.logsumexp(1)

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)

    def covariance_times(self, v: Tensor) -> Tensor:
        """For v of shape (sets, size, columns)."""
        weighted = self.probabilities[..., None] * v
        return weighted.addcmul_(self.probabilities[..., None], weighted.sum(1, True), value=-1)


@dataclass(frozen=True)
class SeveralEvents:
    """A walk along the rows, whose state is the number of events still to be placed.

    The sums over all choices follow the recursion of Gail, Lubin and Rubinstein (1981).
    """

    logits: Tensor
    count: Tensor

    @cached_property
    def _log_sums(self) -> Tensor:
        """(size + 1, sets, states): over the ways to place so many events from this row on."""
        last = self.logits.new_full((len(self.count), int(self.count.max()) + 1), _NEVER)
        last[:, 0] = 0
        sums = [last]
        for z in reversed(self.logits.unbind(1)):
            taken = pad(z[:, None] + sums[-1][:, :-1], (1, 0), value=_NEVER)
            sums.append(torch.stack([sums[-1], taken]).logsumexp(0))
        return torch.stack(sums[::-1])

    @property
    def log_partition(self) -> Tensor:
        return self._log_sums[0].gather(1, self.count[:, None])[:, 0]

    @cached_property
    def _walk(self) -> tuple[Tensor, Tensor]:
        """(size, sets, states): the chance of taking a row in each state, and of being in it."""
        sums = self._log_sums
        taken = (self.logits.T[..., None] + sums[1:, :, :-1] - sums[:-1, :, 1:]).clamp_max(0).exp()
        taking, being = pad(taken, (1, 0)), torch.zeros_like(sums[:-1])
        being[0].scatter_(1, self.count[:, None], 1.0)
        for at in range(len(being) - 1):
            being[at + 1] = being[at] - (moved := being[at] * taking[at]) + moved.roll(-1, 1)
        return taking, being

    @cached_property
    def probabilities(self) -> Tensor:
        taking, being = self._walk
        return (taking * being).sum(2).T

    def covariance_times(self, v: Tensor) -> Tensor:
        """`E[y T] - p E[T]`, where T is the sum of v over the events."""
        taking, being = (part[..., None] for part in self._walk)
        if v.shape[2] > (most := max(_HELD_VALUES // taking.numel(), 1)):
            return torch.cat([self.covariance_times(part) for part in v.split(most, 2)], 2)
        v = v.transpose(0, 1)[:, :, None]
        # What this row and the later ones add to T, in each state: if it is taken, and on average.
        if_taken, ahead = [], v.new_zeros(*taking.shape[1:3], v.shape[3])
        for at in reversed(range(len(v))):
            if_taken.append(v[at] + ahead.roll(1, 1))
            ahead = ahead.lerp(if_taken[-1], taking[at])
        total = (being[0] * ahead).sum(1, keepdim=True)
        behind, result = (
            torch.zeros_like(ahead),
            [],
        )  # what the earlier rows add, times the state's chance
        for at, later in enumerate(reversed(if_taken)):
            result.append((taking[at] * (behind + being[at] * (later - total))).sum(1))
            moved = taking[at] * behind
            behind = behind - moved + (moved + taking[at] * being[at] * v[at]).roll(-1, 1)
        return torch.stack(result, 1)
