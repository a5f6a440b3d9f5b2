"""The processes that share one fit, and the little they say to each other."""

import atexit
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import reduce
from numbers import Real
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from torch_logreg.core.errors import InputError, RankError

T = TypeVar("T")

DEFAULT_TIMEOUT = 120.0
_FAILURE, _HEARD = "failure", "heard"
_LINGER_SECONDS = 2.0


class Ranks:
    """A process on its own. Every rank has to make the same calls in the same order."""

    rank, size, joined = 0, 1, False

    def gather(self, value: T) -> list[T]:
        """Every rank's value, in the order of the ranks."""
        return [value]

    def working(self, items: Iterable[T]) -> Iterable[T]:
        """Long work that leads up to a `gather`, and is not to be taken for a hang."""
        return items

    def merge(self, parts: Iterable[T], merge: Callable[[T, T], T]) -> T:
        """All the parts of all the ranks. None if there are none."""
        own: Any = None
        for part in self.working(parts):
            own = part if own is None else merge(own, part)
        found = [part for part in self.gather(own) if part is not None]
        return reduce(merge, found) if found else own

    def total(self, parts: Iterable[tuple[Tensor, ...]]) -> list[Tensor]:
        """The same for sums, in float64. Every rank needs at least one part."""
        *_, totals = _running_totals(parts)
        return totals


ALONE = Ranks()


class Group(Ranks):
    """A process group of the fit's own, so that it has its own timeout and can be closed."""

    joined = True

    def __init__(self, timeout: float) -> None:
        self.rank, self.size, self.timeout = dist.get_rank(), dist.get_world_size(), timeout
        self._groups: dict[str, Any] = {}
        self._store: Any = None
        self._spoke_at = time.monotonic()
        with self._speaking():
            self._store = self._group("cpu").get_group_store()

    def gather(self, value: T) -> list[T]:
        while self._add_up(torch.zeros(1))[0]:  # some rank is still working
            pass
        values: list[Any] = [None] * self.size
        with self._speaking():
            dist.all_gather_object(values, value, self._group("cpu"))
        return values

    def working(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._is_overdue():
                self._add_up(torch.ones(1))
            yield item

    def total(self, parts: Iterable[tuple[Tensor, ...]]) -> list[Tensor]:
        def add_up(totals: list[Tensor], unfinished: bool) -> Tensor:
            flag = totals[0].new_full((1,), unfinished)
            return self._add_up(torch.cat([flag, *(total.reshape(-1) for total in totals)]))

        # One all-reduce, unless a pass is so long that a rank has to show it is alive meanwhile.
        for totals in _running_totals(parts):
            if self._is_overdue():
                add_up(totals, unfinished=True)
        while (summed := add_up(totals, unfinished=False))[0]:
            pass
        flat = summed[1:].split([total.numel() for total in totals])
        return [values.view(total.shape) for values, total in zip(flat, totals)]

    def close(self, failure: BaseException | None = None) -> None:
        """Closing wakes the ranks that wait for this one. They then look up why it left."""
        tells = failure is not None and self._store is not None
        with suppress(RuntimeError):  # the store goes with the rank that holds it
            if tells := tells and not self._store.check([_FAILURE]):
                known = isinstance(failure, InputError | OSError | RankError)
                cause = str(failure) if known else repr(failure)
                kind = "input" if isinstance(failure, InputError) else "other"
                self._store.set(_FAILURE, f"{kind} Rank {self.rank}: {cause}")
        while self._groups:
            dist.destroy_process_group(self._groups.popitem()[1])
        deadline = time.monotonic() + _LINGER_SECONDS
        with suppress(RuntimeError):
            while tells and time.monotonic() < deadline:
                tells = self._store.add(_HEARD, 0) < self.size - 1
                time.sleep(0.02)

    def _is_overdue(self) -> bool:
        return time.monotonic() - self._spoke_at > self.timeout / 4

    def _add_up(self, values: Tensor) -> Tensor:
        with self._speaking():
            dist.all_reduce(values, group=self._group(values.device.type))
        return values

    def _group(self, device: str) -> Any:
        if device not in self._groups:
            backend = "nccl" if device == "cuda" else "gloo"
            self._groups[device] = dist.new_group(None, timedelta(seconds=self.timeout), backend)
        return self._groups[device]

    @contextmanager
    def _speaking(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            error.__traceback__ = None  # its frames hold the group, and would keep it open
            raise self._why_silent() from error
        self._spoke_at = time.monotonic()

    def _why_silent(self) -> Exception:
        waited = time.monotonic() - self._spoke_at
        with suppress(RuntimeError):
            if waited < self.timeout and self._store is not None and self._store.check([_FAILURE]):
                kind, _, message = self._store.get(_FAILURE).decode().partition(" ")
                self._store.add(_HEARD, 1)
                return InputError(message) if kind == "input" else RankError(message)
        if waited < self.timeout:
            return RankError("Another rank has ended, or its connection was lost.")
        self._store = None  # it may be the hung rank's
        return RankError(
            f"Another rank has not answered for {self.timeout:g} seconds. If it is only slow, "
            "raise the timeout (--timeout)."
        )


@contextmanager
def joining(distributed: bool, timeout: float | None = None) -> Iterator[Ranks]:
    """Whatever ends one rank inside this block ends the others too."""
    if not distributed:
        yield ALONE
        return
    timeout = DEFAULT_TIMEOUT if timeout is None else timeout
    if not (isinstance(timeout, Real) and 1 <= timeout < 1e7):
        raise InputError(f"timeout must be a number of seconds, 1 or more, not {timeout!r}.")
    if not dist.is_initialized():
        _start(timeout)
    group = Group(timeout)
    try:
        yield group
    except BaseException as failure:
        group.close(failure)
        raise
    group.close()


def added(a: dict[Any, Any], b: dict[Any, Any]) -> dict[Any, Any]:
    """Merges two tallies, whose values are numbers or arrays."""
    return a | {key: a[key] + value if key in a else value for key, value in b.items()}


def _start(timeout: float) -> None:
    if "RANK" not in os.environ:
        raise InputError(
            "A distributed fit needs its ranks: start it with torchrun, or call "
            "torch.distributed.init_process_group first."
        )
    try:
        dist.init_process_group("gloo", timeout=timedelta(seconds=timeout))
    except RuntimeError as error:
        raise RankError(f"The ranks did not meet within {timeout:g} seconds: {error}") from None
    atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())


def _running_totals(parts: Iterable[tuple[Tensor, ...]]) -> Iterator[list[Tensor]]:
    pieces = iter(parts)
    totals = [tensor.double() for tensor in next(pieces)]
    yield totals
    for part in pieces:
        for total, tensor in zip(totals, part):
            total += tensor
        yield totals
