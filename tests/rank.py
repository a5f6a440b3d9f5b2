"""One rank of a test in test_distributed.py. Usage: python rank.py SCENARIO RESULT_FILE"""

import json
import os
import sys
import time

import numpy as np
import oracle
import pandas as pd
import scipy.sparse
import torch.distributed as dist

import torch_logreg as tl

CASES = {
    "plain": ("binomial", {"folds": 3}),
    "a class on one rank": ("multinomial", {"class_weight": "balanced", "robust": True}),
    "empty first rank": ("poisson", {"folds": 2}),
    "sparse lasso": ("binomial", {"alpha": 0.01, "l1_ratio": 1.0}),
    "streamed": ("gaussian", {"alpha": "cv", "n_alphas": 3, "folds": 2, "degree": 2}),
    "empty rank, absent class": ("multinomial", {"classes": [-1, 0, 1, 2], "alpha": 0.1}),
    "unlike starts": ("binomial", {"alpha": 0.1}),
    "rare level": ("binomial", {}),
    "masked rows": ("poisson", {}),
    "wide": ("multinomial", {}),
    "many levels": ("binomial", {}),
    "clusters": ("multinomial", {}),
    "empty rank, formula": (
        "binomial",
        {"cluster": ["c", "d"], "sampling_weights": "w", "folds": 2},
    ),
    "gd": ("ovr", {"solver": "gd", "max_iter": 10}),
    "sgd": ("binomial", {"solver": "sgd", "max_iter": 6, "batch_size": 100}),
}


def whole(name):
    family, options = CASES[name]
    X, y = oracle.synthetic(family, 3000)
    if name == "a class on one rank":
        X, y = X[np.argsort(y)], np.array(["a", "b", "c"])[np.sort(y)]
    if name == "wide":
        X, y = oracle.synthetic(family, 3000, 100)
    if name == "many levels":
        X = np.column_stack([X, np.eye(400)[np.random.default_rng(1).integers(400, size=3000), 1:]])
    if name == "rare level":
        X[:, 3] = np.arange(3000) == 2999
    if name == "masked rows":
        options = {"offset": -1e9 * ((y == 0) & (X[:, 0] > 0))}
    if name == "clusters":
        options = {"cluster": np.arange(3000) % 70}
    if "formula" in name:
        at = np.arange(3000)
        X = pd.DataFrame(
            {"a": X[:, 0], "g": X[:, 1] > 0, "c": at % 70, "d": at // 40, "w": 1 + at % 3}
        )
        options = options | {"formula": "~ g * ns(a, df=3)"}
    X = scipy.sparse.csr_array(X * (X > 0)) if "sparse" in name else X
    return X, y, {"family": family, **options}


def agree(rank, device):
    found = {}
    for name in CASES:
        X, y, options = whole(name)
        cut = 0 if "empty" in name else 1100
        rows = slice(cut, None) if rank else slice(cut)
        data = (tl.Batches([(X[rows], y[rows])]),) if name == "streamed" else (X[rows], y[rows])
        options |= {k: v[rows] for k, v in options.items() if isinstance(v, np.ndarray)}
        if name == "unlike starts":
            options["init"] = tl.LogisticRegression(4)
        result = tl.fit(*data, distributed=True, device=device, **options)
        # Only one rank asks for a summary, which therefore must not wait for the other.
        found[name] = {"coef": result.coef.tolist(), "report": None if rank else result.to_dict()}
    return found


def traffic(rank, device):
    X, y = oracle.synthetic("binomial", 200_000, 5)
    sizes, gathered = [], []
    all_reduce, all_gather = dist.all_reduce, dist.all_gather_object
    dist.all_reduce = lambda values, **k: sizes.append(len(values)) or all_reduce(values, **k)
    dist.all_gather_object = lambda *a: gathered.append(a[1]) or all_gather(*a)
    result = tl.fit(X[rank::2], y[rank::2], alpha=1e-4, distributed=True, device=device)
    rows = sum(len(value) for value in gathered if hasattr(value, "X"))
    return {"passes": result.passes, "sums": [size for size in sizes if size > 1], "rows": rows}


class Slow:
    """On its first two passes it takes longer than the timeout, but never for one batch."""

    def __init__(self, X, y):
        self.X, self.y, self.passes = X, y, 0

    def __iter__(self):
        self.passes += 1
        for at in range(0, 3000, 500):
            time.sleep(0.8 * (self.passes <= 2))
            yield self.X[at : at + 500], self.y[at : at + 500]


def failures(rank, device):
    from torch_logreg.data import sources

    X, y, _ = whole("plain")
    dist.init_process_group("gloo")
    sources.CHUNK_VALUES = 1000

    def hang(_):
        time.sleep(6)

    attempts = {
        "bad value": lambda: {"X": X * [1, np.nan if rank else 1, 1, 1]},
        "other width": lambda: {"X": X[:, rank:]},
        "other alpha": lambda: {"alpha": 0.1 + rank},
        "crash": lambda: {"callback": lambda _: 1 / (1 - rank)},
        "slow": lambda: {"X": tl.Batches(Slow(X, y)), "y": None} if rank else {},
        "hung": lambda: {"callback": hang if rank else None},
        "dead": lambda: {"callback": lambda _: rank and os._exit(0)},
    }
    found = {}
    for name, changes in attempts.items():
        dist.barrier()
        try:
            arguments = {"X": X, "y": y, "timeout": 4 if name in ("slow", "hung") else 60}
            found[name] = repr(tl.fit(**arguments | changes(), distributed=True))
        except (ValueError, RuntimeError, ZeroDivisionError) as error:
            found[name] = f"{type(error).__name__}: {error}"
    return found


if __name__ == "__main__":
    outcome = globals()[sys.argv[1]](int(os.environ["RANK"]), os.environ["DEVICE"])
    with open(sys.argv[2], "w") as file:
        json.dump(outcome, file)
