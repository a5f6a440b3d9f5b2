"""Times one contender on one workload in a process of its own, and prints a JSON line per fit.

Usage: python -m bench.worker FOLDER CONTENDER
"""

import ctypes
import json
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from bench.contenders import CONTENDERS, OURS, OURS_LOOSE
from bench.scoring import objectives

ACCURACY = 1e-6
_SHORTEST_READING = 0.4  # seconds; a quick fit is repeated, so that the plot is not mere noise
TOLERANCES = [10 ** (-half / 2) for half in range(4, 27)]


def save(folder: Path, X: Any, y: np.ndarray, alpha: Any, minimum: np.ndarray) -> None:
    if scipy.sparse.issparse(X):
        scipy.sparse.save_npz(folder / "X.npz", X, compressed=False)
    else:
        np.save(folder / "X.npy", X)
    np.savez(folder / "rest.npz", y=y, alpha=alpha, minimum=minimum)


def memory_status(field: str) -> float:
    """In bytes, from Linux's accounts of this process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024.0 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def main(folder: Path, name: str) -> None:
    dense = folder / "X.npy"
    X = np.load(dense) if dense.exists() else scipy.sparse.load_npz(folder / "X.npz")
    y, alpha, minimum = (np.load(folder / "rest.npz")[key] for key in ("y", "alpha", "minimum"))
    alpha = alpha if alpha.ndim else float(alpha)

    def run(stage: str, tol: float | None, score: bool = True) -> dict[str, Any]:
        if stage == "memory":
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before, times = memory_status("VmRSS"), []
        while not times or (score and sum(times) < _SHORTEST_READING):
            started = time.perf_counter()
            fits, passes = CONTENDERS[name](X, y, alpha, tol)
            times.append(time.perf_counter() - started)
        found = {"stage": stage, "tol": tol, "seconds": statistics.median(times)}
        found |= {"passes": passes, "memory": memory_status("VmHWM") - before}
        if score:
            reached = objectives(X, y, alpha, fits) if len(fits) == len(minimum) else np.inf
            found["gap"] = float(np.max(reached / minimum - 1))
        print(json.dumps(found), flush=True)
        return found

    # The first call pays for the library's imports and for loading its compiled code.
    own = {OURS: None, OURS_LOOSE: ACCURACY}
    run("first", own.get(name, TOLERANCES[0]), score=False)
    ladder = [own[name]] if name in own else list(TOLERANCES)
    gaps: list[float] = []
    while ladder:
        found = run("search", ladder.pop(0))
        if found["gap"] <= ACCURACY:
            break
        gaps.append(found["gap"])
        if gaps[-5:] == [found["gap"]] * 5 and found["gap"] < 100 * ACCURACY:
            return  # it has stalled, as float32 does
        if found["gap"] > 1e4 * ACCURACY:  # so far off that the next tolerance cannot be enough
            del ladder[:1]
    else:
        return
    run("memory", found["tol"], score=False)
    for _ in range(int(np.clip(3 / found["seconds"], 3 if found["seconds"] < 5 else 1, 300))):
        run("timed", found["tol"], score=False)
    for tol in [1e-1, 1e-2, 1e-3, 1e-4, 1e-5] if name == OURS else []:
        run("curve", tol)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]), sys.argv[2])
