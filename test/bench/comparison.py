"""Times Quern and its peers on one workload, and keeps the latest result for each."""

import json
import os
import statistics
import subprocess
import time
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from harness import ROOT
from harness.field import INT8_SPREADS
from harness.graphs import Array, relative_error

from bench.contestants import Contestant, convert_for_mnn, quern_in, start_peer, start_quern
from bench.peers import MNN, ONNX_RUNTIME, ONNX_RUNTIME_DEFAULT, OPENVINO, OPENVINO_DEFAULT, PEERS
from bench.workloads import Work, Workload

MIN_ROUNDS = 3
# Of a whole model's answer.
REDUCED_TOLERANCES = {"tf32": 2e-3, "bfloat16": 1e-1}


@dataclass
class Result:
    workload: str
    batch: int
    threads: int
    # These are by engine, and lack those that cannot run the model.
    seconds: dict[str, float]
    errors: dict[str, float]
    peak_bytes: dict[str, int]
    # The engines whose answers are wrong. Their times do not count.
    wrong: list[str]
    client_seconds: float
    resident_bytes: int
    share_of_peak: float | None = None
    share_in_reference_kernels: float | None = None

    def speed_up(self, *peers: str, own: str = "Quern") -> float | None:
        """Over the fastest of these, by default ONNX Runtime and OpenVINO."""
        names = (set(peers or (ONNX_RUNTIME, OPENVINO)) & set(self.seconds)) - set(self.wrong)
        return min(self.seconds[name] for name in names) / self.seconds[own] if names else None


def fma_peak() -> float:
    """Of one core, in operations a second."""
    return 1e9 * float(subprocess.check_output(ROOT / "bazel-bin/test/bench/fma_peak"))


def _precisions() -> list[str]:
    has_bfloat16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return ["tf32", "bfloat16"] if has_bfloat16 else ["tf32"]


def _with_fewer_bits(stack: ExitStack, work: Work, threads: int, scratch: Path) -> list[Contestant]:
    precisions = [] if work.quantized else _precisions()
    rivals = [ONNX_RUNTIME_DEFAULT] * work.quantized + [OPENVINO_DEFAULT] * (
        "bfloat16" in precisions
    )
    return [
        *(start_quern(stack, work, threads, precision=precision)[0] for precision in precisions),
        *filter(None, (start_peer(stack, name, work, threads, scratch) for name in rivals)),
    ]


def _error(actual: Array, expected: Array) -> float:
    return relative_error(actual.ravel(), expected.ravel()) if actual.size == expected.size else 1.0


def compare(
    workload: Workload, batch: int, thread_counts: list[int], seconds: float, scratch: Path
) -> list[Result]:
    """All engines at all thread counts take turns for about this long."""
    work = workload.prepare(batch, scratch)
    convert_for_mnn(work, scratch)
    with ExitStack() as stack:
        field: list[Contestant] = []
        for threads in thread_counts:
            quern, daemon = start_quern(stack, work, threads)
            started = (start_peer(stack, name, work, threads, scratch) for name in PEERS)
            field += [quern, *filter(None, started)]
        if workload.tries_fewer_bits and batch == 1:
            field += _with_fewer_bits(stack, work, max(thread_counts), scratch)
        deadline, rounds = time.monotonic() + seconds, 0
        while rounds < MIN_ROUNDS or time.monotonic() < deadline:
            for contestant in field:
                contestant.times += contestant.turn()
            rounds += 1
        results = [
            _result(workload.name, batch, {c.name: c for c in field if c.threads == threads}, work)
            for threads in thread_counts
        ]
        # A profile takes memory of its own, and it is of the declared shapes.
        if work.declare_shapes and not work.quantized:
            nodes = daemon.query("profile", "model")["nodes"]
            at_peak = sum(1e9 * node["gflops"] * node["seconds"] for node in nodes) / fma_peak()
            for result in results:
                result.share_of_peak = at_peak / result.threads / result.seconds["Quern"]
        if not work.declare_shapes:
            np.savez(scratch / "request.npz", allow_pickle=False, **work.inputs)
            nodes = daemon.query("profile", "model", "--request", scratch / "request.npz")["nodes"]
            share = sum(node["share"] for node in nodes if node["on_reference_kernel"])
            results[-1].share_in_reference_kernels = share
        return results


def judge(
    workload: str, field: dict[str, Contestant], work: Work
) -> tuple[dict[str, float], float]:
    """Returns each engine's error, and the most that is right. It stops if Quern's is more."""
    answers = {name: work.summarize(c.answer) for name, c in field.items()}
    expected, tolerance = answers[ONNX_RUNTIME], work.tolerance
    if work.float_answer is not None:
        exact = work.summarize(work.float_answer)
        expected, tolerance = exact, INT8_SPREADS * _error(expected, exact)
    errors = {name: _error(answer, expected) for name, answer in answers.items()}
    for precision, bound in {"float32": tolerance, **REDUCED_TOLERANCES}.items():
        if not (error := errors.get(quern_in(precision), 0)) <= bound:
            raise SystemExit(
                f"{workload} has an error of {error:.2g} in {precision}, over {bound:.2g}"
            )
    return errors, tolerance


def _result(workload: str, batch: int, field: dict[str, Contestant], work: Work) -> Result:
    quern = field["Quern"]
    errors, tolerance = judge(workload, field, work)
    seconds = {name: statistics.median(c.times) for name, c in field.items()}
    return Result(
        workload,
        batch,
        quern.threads,
        seconds,
        errors,
        {name: c.memory("VmHWM") for name, c in field.items()},
        [name for name in (OPENVINO, MNN) if not errors.get(name, 0) <= tolerance],
        statistics.median(quern.client_times),
        quern.memory("VmRSS"),
    )


def _store() -> Path:
    return Path(os.environ["QUERN_CACHE"], "bench.json")


def latest() -> list[Result]:
    return [Result(**row) for row in json.loads(_store().read_text())] if _store().exists() else []


def keep(results: list[Result]) -> None:
    rows = {(r.workload, r.batch, r.threads): asdict(r) for r in [*latest(), *results]}
    _store().write_text(json.dumps(list(rows.values())))
