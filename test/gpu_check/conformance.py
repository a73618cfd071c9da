"""The conformance suite, with a few families to a process so that a fault spoils only those."""

import os
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Sequence
from functools import partial

from harness import DIST

from gpu_check.run import Run, Steps

SUITE = DIST / "bin/quern-conformance"
# Those with barriers and shared memory.
COOPERATIVE = [
    "*BatchConvBias",
    "*/Convolution3x3",
    "*Reduc*",
    "*/Softmax",
    "*Attention*",
    "*/LayerNormalization",
    "*/MixedMatMul",
]


def run_suite(run: Run, pattern: str, scale: float, wrapper: Sequence[str] = ()) -> str:
    variables = {**os.environ, "QUERN_CONFORMANCE_SCALE": str(scale)}
    return run.command([*wrapper, SUITE, run.plugin, f"--gtest_filter={pattern}"], variables)


def require_runs(output: str) -> None:
    if "failed to list" in output or "[  PASSED  ] 0 tests" in output:
        raise RuntimeError(output)
    # It passes without the libraries too, on our own kernels.
    if "Ran cuda/library " in output:
        raise RuntimeError(output)


def summarize(run: Run, families: Sequence[str]) -> str:
    output = run_suite(
        run, ":".join(f"*/{family}" for family in families), 0.1 if run.rehearsal else 0.2
    )
    require_runs(output)
    runs = Counter[str]()
    for algorithm, count in re.findall(r"Ran cuda/(\S+) (\d+)", output):
        runs[algorithm] += int(count)
    return ", ".join(f"{algorithm} {count}" for algorithm, count in runs.items())


def steps(run: Run) -> Steps:
    listing = subprocess.check_output([SUITE, run.plugin, "--gtest_list_tests"], text=True)
    families = re.findall(r"AgreesWithTheReference/(\w+)", listing)
    groups = [families[first::8] for first in range(8)]
    return {
        f"Conformance of {', '.join(group)}": partial(summarize, run, group) for group in groups
    }


def sanitizer_steps(run: Run) -> Steps:
    def under(tool: str, pattern: str) -> str:
        path = os.environ["PATH"] + ":/usr/local/cuda/bin"
        program = shutil.which("compute-sanitizer", path=path)
        if run.rehearsal:
            return "needs a GPU"
        if program is None:
            raise FileNotFoundError("compute-sanitizer is not on PATH")
        # cuDNN probes with calls that fail, and its kernels are not ours to check.
        flags = ["--report-api-errors", "no", "--kernel-name", "kns=quern", "--error-exitcode", "9"]
        require_runs(run_suite(run, pattern, 0.03, [program, "--tool", tool, *flags]))
        return "clean"

    libraries = "*/*onvolution*:*/Depthwise:*/MatMul"
    checks = [
        ("memcheck", "convolutions and products", libraries),
        ("memcheck", "the rest", f"Plugin/*-{libraries}:*/NetworkLayer"),
        ("racecheck", "shared memory", ":".join(COOPERATIVE)),
    ]
    return {
        f"compute-sanitizer {tool}, {name}": partial(under, tool, pattern)
        for tool, name, pattern in checks
    }
