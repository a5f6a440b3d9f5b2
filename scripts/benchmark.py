"""Race torch_logreg against its peers, on Linux. docs/performance.md gives the method."""

import argparse
import os
import sys
from pathlib import Path

if any(argument.startswith("gpu") for argument in sys.argv):
    os.environ["SCIPY_ARRAY_API"] = "1"  # lets scikit-learn take CUDA tensors

from bench import analyses, choosing, cpu, gpu, interfaces, jobs, report, scale, tables  # noqa: E402
from bench.contenders import PEERS  # noqa: E402

MEASUREMENTS = {
    "ridge": choosing.default_ridge,
    "cv": choosing.cross_validation,
    "categories": tables.large_categories,
    "sweep": tables.sweep,
    "formulas": analyses.formulas,
    "families": analyses.families,
    "group-lasso": analyses.group_lasso,
    "small-fits": interfaces.small_fits,
    "predict": interfaces.predicting,
    "multilabel": interfaces.several_labels,
    "summary": interfaces.summary,
    "descent": interfaces.descent,
    "terminal": interfaces.terminal,
    "pass": cpu.one_pass,
    "growth": cpu.growth,
    "separation": jobs.separation_test,
    "many": jobs.many_problems,
    "csv": jobs.csv_to_summary,
    "stream": scale.stream,
    "ranks": scale.ranks,
}
GPU_RACES = ["gpu-tall", "gpu-probe"]
GPU_MEASUREMENTS = {"gpu-pass": gpu.one_pass, "gpu-many": lambda: jobs.many_problems("cuda")}


def main() -> None:
    on_cpu, on_gpu = [*PEERS, *MEASUREMENTS], [*GPU_RACES, *GPU_MEASUREMENTS]
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"any of {', '.join(on_cpu + on_gpu)}; or gpu for those. Default: all on the CPU"
    parser.add_argument("names", nargs="*", help=names)
    parser.add_argument("--adelie", metavar="PYTHON", help="an interpreter that has adelie")
    parser.add_argument("--plot", type=Path, help="where to write the time-against-gap PNG")
    arguments = parser.parse_args()
    chosen = on_gpu if arguments.names == ["gpu"] else arguments.names or on_cpu
    if unknown := set(chosen) - {*on_cpu, *on_gpu}:
        parser.error(f"unknown: {', '.join(unknown)}")

    races = []
    for name in (name for name in chosen if name in PEERS or name in GPU_RACES):
        if not races:
            print(report.HEADER)
        on_device = name in GPU_RACES
        races.append(gpu.race(name[4:]) if on_device else cpu.race(name, arguments.adelie))
        print(report.table_rows(races[-1]), flush=True)
    if arguments.plot and races:
        report.plot(races, arguments.plot)
    for name in chosen:
        if measure := (MEASUREMENTS | GPU_MEASUREMENTS).get(name):
            print(f"\n{name}: {measure()}", flush=True)


if __name__ == "__main__":
    main()
