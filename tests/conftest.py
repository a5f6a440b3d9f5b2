import csv
import io
import json
import os
from collections import Counter
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg  # noqa: F401 (so that its threads are limited too)
import torch
from hypothesis import settings
from stand_in import standing_in
from threadpoolctl import threadpool_limits

from torch_logreg.kernels import backend

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SHARED = Path(os.environ.get("TORCH_LOGREG_SHARED", ROOT.parent / "shared"))

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton's kernels then run on the CPU, slowly

on_cuda = pytest.mark.cuda  # on a GPU, or else on its stand-in
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a real CUDA device")
DEVICES = ["cpu", pytest.param("cuda", marks=on_cuda)]

SMALL_PIECES = {
    "data.sources.CHUNK_VALUES": 1000,
    "data.rows._KEPT_VALUES": 4000,
    "tables.delimited.PIECE_BYTES": 700,
    "tables.delimited._BYTES_PER_COLUMN": 0,
    "tables.parquet.PIECE_CELLS": 0,
    "tables.parquet._MIN_PIECE_ROWS": 17,
}

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    threadpool_limits(1, "blas")


def pytest_collection_modifyitems(config, items):
    """The stand-in is slow, so it takes every fifth case of each test, unless `-m cuda` asks."""
    cases = Counter()
    for item in items if not (HAS_GPU or config.getoption("markexpr") == "cuda") else ():
        if item.get_closest_marker("cuda"):
            if cases[item.originalname] % 5:
                item.add_marker(pytest.mark.skip("a further case for the stand-in; see -m cuda"))
            cases[item.originalname] += 1


@pytest.fixture(autouse=True)
def cuda_or_its_stand_in(request):
    """Triton's interpreter is too slow for large fits, so it runs only where it is named."""
    if HAS_GPU or not request.node.get_closest_marker("cuda"):
        yield
        return
    with standing_in("cuda"), pytest.MonkeyPatch.context() as patch:
        patch.setitem(backend._COMPILE_FROM, "cuda", float("inf"))
        yield


def shared_path(name):
    """Public data that is kept beside the repository, not in it."""
    path = SHARED / name
    if not path.exists():
        if os.environ.get("CI") == "true":
            pytest.fail(f"{path} is missing")
        pytest.skip(f"the reference data is not at {path}")
    return path


def reference_names():
    path = SHARED / "reference/reference.json"
    return [c["name"] for c in json.loads(path.read_text())["cases"]] if path.exists() else ["all"]


def reference_case(name):
    cases = json.loads(shared_path("reference/reference.json").read_text())["cases"]
    return next(case for case in cases if case["name"] == name)


@pytest.fixture
def frame():
    """Synthetic: 600 rows of a standard normal x, and a y of 0 or 1 with log-odds x."""
    import pandas as pd

    rng = np.random.default_rng(0)
    x = rng.standard_normal(600)
    return pd.DataFrame({"x": x, "y": (rng.random(600) < 1 / (1 + np.exp(-x))).astype(int)})


@pytest.fixture
def small_pieces(monkeypatch):
    """Files and streams come in many pieces, and little of them is kept."""
    for name, value in SMALL_PIECES.items():
        if find_spec("polars") or not name.startswith("tables"):  # arrays need no table reader
            monkeypatch.setattr(f"torch_logreg.{name}", value)


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def table(self):
        assert self.code == 0, self.err
        return list(csv.DictReader(io.StringIO(self.out)))


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs `torch-logreg` in this process, in an empty folder. Figures are not drawn."""
    from torch_logreg.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("torch_logreg.runs.figures.draw_all", lambda *_: ())
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["torch-logreg", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Finished(ended.value.code or 0, *capsys.readouterr())

    return run
