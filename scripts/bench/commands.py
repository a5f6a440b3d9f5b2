"""Whole programs, timed from outside."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# A child starts with its parent's peak memory, so a small process stands between the two.
_LAUNCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)
"""


@dataclass(frozen=True)
class Finished:
    seconds: float
    memory: float  # the peak resident size of its largest process, in bytes
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.memory / 1e9:.2f} GB"


def python(*arguments: object) -> Finished:
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    folder, started = Path(__file__).parent.parent, time.perf_counter()
    run = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return Finished(time.perf_counter() - started, 1024 * int(run.stderr.split()[-1]), run.stdout)
