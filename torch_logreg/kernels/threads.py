"""Running kernels that release the GIL on as many threads as torch uses."""

import ctypes
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_WORK_FOR_THREADS = 2**19
_Worker = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# After each operation torch's OpenMP threads spin for milliseconds, and threads of our own would
# compete with them for the cores. So borrow them, where the platform exposes the entry point.
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)


def over_ranges(
    task: Callable[[int, int], T], length: int, per_thread: int = 1, work: float = math.inf
) -> list[T]:
    """Call `task(start, stop)` on ranges that cover `range(length)`; results come in order.

    `work` is how many dense values could be read in the time that all of it takes.
    """
    threads = torch.get_num_threads()
    count = max(1, min(threads * per_thread, length)) if work >= _WORK_FOR_THREADS else 1
    bounds = [length * i // count for i in range(count + 1)]
    if threads == 1 or count == 1:
        return list(map(task, bounds, bounds[1:]))
    if _openmp_parallel is None:
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(task, bounds, bounds[1:]))

    results: list[Any] = [None] * count
    failures: list[BaseException] = []
    waiting = iter(range(count))

    def run(_: object) -> None:
        try:
            for i in waiting:
                results[i] = task(bounds[i], bounds[i + 1])
        except BaseException as failure:  # nothing, Ctrl-C included, can be raised through C
            failures.append(failure)

    _openmp_parallel(_Worker(run), None, threads, 0)
    if failures:
        raise failures[0]
    return results
