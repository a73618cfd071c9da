"""The conformance suite, with a process for each family so that a fault spoils only that one."""

import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

from harness import DIST

from gpu_check.run import Run

SUITE = DIST / "bin/quern-conformance"
# Those with barriers and shared memory.
COOPERATIVE = ["*BatchConvBias", "*/Convolution3x3", "*/Reduce", "*/Softmax"]


def run_suite(run: Run, pattern: str, scale: float, wrapper: Sequence[str] = ()) -> str:
    variables = {**os.environ, "QUERN_CONFORMANCE_SCALE": str(scale)}
    return run.command([*wrapper, SUITE, run.plugin, f"--gtest_filter={pattern}"], variables)


def require_runs(output: str) -> None:
    if "failed to list" in output or "[  PASSED  ] 0 tests" in output:
        raise RuntimeError(output)
    # It passes without the libraries too, on our own kernels.
    if re.search(r"Ran cuda/(library |(cudnn|cublaslt) 0 times)", output):
        raise RuntimeError(output)


def summarize(run: Run, family: str) -> str:
    output = run_suite(run, f"*/{family}", 0.2 if run.rehearsal else 0.5)
    if "the plugin has no algorithm for this operator" in output and "failed to list" not in output:
        return "left to the CPU"
    require_runs(output)
    return ", ".join(re.findall(r"Ran cuda/(\S+ \d+)", output))


def check(run: Run, pool: Executor) -> None:
    listing = run.command([SUITE, run.plugin, "--gtest_list_tests"])
    for family in re.findall(r"AgreesWithTheReference/(\w+)", listing):
        pool.submit(run.step, f"Conformance, {family}", partial(summarize, run, family))


def sanitize(run: Run, pool: Executor) -> None:
    def under(tool: str, pattern: str) -> str:
        path = os.environ["PATH"] + ":/usr/local/cuda/bin"
        program = shutil.which("compute-sanitizer", path=path)
        if run.rehearsal:
            return "needs a GPU"
        if program is None:
            raise FileNotFoundError("compute-sanitizer is not on PATH")
        # cuDNN probes with calls that fail, and its kernels are not ours to check.
        flags = ["--report-api-errors", "no", "--kernel-name", "kns=quern", "--error-exitcode", "9"]
        require_runs(run_suite(run, pattern, 0.08, [program, "--tool", tool, *flags]))
        return "clean"

    libraries = "*/*onvolution*:*/Depthwise:*/MatMul"
    for tool, name, pattern in [
        ("memcheck", "convolutions and products", libraries),
        ("memcheck", "the rest", f"Plugin/*-{libraries}:*/NetworkLayer"),
        ("racecheck", "shared memory", ":".join(COOPERATIVE)),
    ]:
        pool.submit(run.step, f"compute-sanitizer {tool}, {name}", partial(under, tool, pattern))
