"""Compile the Triton kernels for an H100, with no GPU, and print what each needs to run.

Triton's interpreter checks their arithmetic but not that they compile. This runs nothing.
"""

import itertools
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import triton
from triton.backends.compiler import GPUTarget

from torch_logreg.kernels import triton_dense, triton_softmax
from torch_logreg.kernels.backend import BERNOULLI, GAUSSIAN, POISSON

ROWS = 4096
REGISTERS_PER_MULTIPROCESSOR = 2**16


class Hopper:
    """As much of a driver as compiling asks for."""

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


def compile_in_place_of_launching() -> None:
    launch = triton.JITFunction.run

    def compile_only(function: Any, *arguments: Any, **settings: Any) -> None:
        kernel = launch(function, *arguments, **settings | {"warmup": True})
        print(f"{kernel.name}: {needs(kernel)}", flush=True)

    triton.runtime.driver.set_active(Hopper())
    triton.JITFunction.run = compile_only


def needs(kernel: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        binary = Path(folder, "kernel.cubin")
        binary.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary]
        report = subprocess.check_output(command, text=True)
    registers, spilt = map(int, re.findall(r"REG:(\d+) STACK:(\d+)", report)[0])
    fit = REGISTERS_PER_MULTIPROCESSOR // (32 * kernel.metadata.num_warps * registers)
    return (
        f"{registers} registers (room for {fit} programs), {spilt} bytes spilt, "
        f"{kernel.metadata.shared:,} bytes shared"
    )


def one_output(family: int, X: torch.Tensor, extras: bool) -> None:
    column, row = torch.zeros(len(X), 1).double(), torch.zeros(1, X.shape[1]).double()
    shift, weight = (row[0], column) if extras else (None, None)
    layout = "rows" if X.is_contiguous() else "columns"
    label = f"family {family}, {X.dtype}, {X.shape[1]} wide, by {layout}{', extras' * extras}"
    print(label, end=": ")
    triton_dense.loss_and_gradient(family, X, shift, column, weight, weight, row, row[0, :1])
    print(label, end=": ")
    triton_dense.moments(X, shift, weight)


def softmax(classes: int, weighted: bool) -> None:
    width = -(-classes // 16) * 16
    both, y = torch.zeros(64, 2 * width), torch.zeros(64, 1, dtype=torch.long)
    weight = y.double() if weighted else None
    print(f"{classes} classes", end=": ")
    triton_softmax.losses_and_residuals(both[:, :width].contiguous(), classes, y, weight)
    print(f"{classes} classes", end=": ")
    triton_softmax.curvature_times(both, classes, weight)


def main() -> None:
    compile_in_place_of_launching()
    for width in 1, 7, 100, 256, 1024, 4096, 5000:
        one_output(BERNOULLI, torch.zeros(ROWS, width), extras=False)
    dtypes = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.uint8
    for dtype, family in itertools.product(dtypes, (BERNOULLI, POISSON, GAUSSIAN)):
        one_output(family, torch.zeros(ROWS, 256, dtype=dtype), extras=True)
    for dtype in dtypes:
        one_output(BERNOULLI, torch.zeros(5000, 64, dtype=dtype).T, extras=True)
        X, row = torch.zeros(ROWS, 1024, dtype=dtype), torch.zeros(1024)
        print(dtype, end=": ")
        triton_softmax.standardised(X, row, row, 1040)
    one_output(BERNOULLI, torch.zeros(1, 256), extras=True)  # Triton makes a constant of a 1
    for classes, weighted in itertools.product((3, 1000, triton_softmax.MAX_CLASSES), (0, 1)):
        softmax(classes, bool(weighted))


if __name__ == "__main__":
    main()
