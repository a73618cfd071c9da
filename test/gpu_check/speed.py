"""Whole networks beside PyTorch, each from the host's memory to float32 there."""

from functools import partial
from pathlib import Path
from typing import Any

from harness.graphs import Array, relative_error
from harness.process import DaemonProcess

from gpu_check.models import TOLERANCES, encoder_size, model_file, request
from gpu_check.run import Run, Steps, infer, save_inputs
from gpu_check.scaling import requests_a_second

AIMS = {1: 1.2, 64: 1.0}
CLIENTS = 8


def engine_seconds(daemon: DaemonProcess, files: list[Path], count: int) -> float:
    spent = partial(daemon.metric, "nv_inference_compute_infer_duration_us", 'model="gpu"')
    before = spent()
    daemon.query("infer", "gpu", *files, "--repeat", count)
    return (spent() - before) / count / 1e6


def pytorch_seconds(*arguments: Any) -> list[float]:
    """Importing PyTorch takes seconds, which the other sections need not pay."""
    from gpu_check.peer_networks import best_seconds

    return best_seconds(*arguments)


def compare(run: Run, name: str, precision: str) -> str:
    file = model_file(run, name)
    requests = [request(run, name, min(batch, 2) if run.rehearsal else batch) for batch in AIMS]
    arrays: list[list[Array]] = [list(inputs.values()) for inputs in requests]
    files = [save_inputs(file.parent / str(i), inputs) for i, inputs in enumerate(arrays)]
    options = ["--device=cuda", "--fallback=false", f"--precision={precision}"]
    options += [f"--tuning-budget={0 if run.rehearsal else 20}s"]
    for inputs in requests:
        options += [
            "--shape",
            " ".join(f"{k}={','.join(map(str, x.shape))}" for k, x in inputs.items()),
        ]
    with run.daemon() as daemon:
        daemon.query("load", file, "--name=cpu", "--tuning=heuristic")
        daemon.query("load", file, "--name=gpu", *options)
        error = relative_error(infer(daemon, "gpu", files[0]), infer(daemon, "cpu", files[0]))
        if not error <= TOLERANCES[precision]:
            raise ValueError(f"it differs from the CPU by {error:.1e}")
        counts = (1, 1) if run.rehearsal else (100, 10)
        own = [
            min(engine_seconds(daemon, *pair) for _ in range(3))
            for pair in zip(files, counts, strict=True)
        ]
        rate = requests_a_second(
            CLIENTS, 3 * counts[0], partial(daemon.query, "infer", "gpu", *files[0], "--repeat")
        )
        run.note(f"{name} in {precision}: {own} s\n" + daemon.run("profile", "gpu").stdout)
        records = daemon.query("cache", "list")["records"]
    others = run.in_own_process(
        partial(pytorch_seconds, run.rehearsal, name, encoder_size(run), precision, arrays)
    )
    untuned = sum("budget ran out" in str(record) for record in records)
    return run.figures(
        "; ".join(
            f"batch {batch} {mine * 1e3:.3f} ms, PyTorch {other * 1e3:.3f} ms, "
            f"{other / mine:.2f}x for an aim of {aim}x"
            for (batch, aim), mine, other in zip(AIMS.items(), own, others, strict=True)
        )
        + f"; {rate:.0f} requests a second from {CLIENTS} clients, with gRPC"
        + f"; the budget cut off {untuned} of {len(records)} problems"
    )


def steps(run: Run) -> Steps:
    # The most used come first, in case time runs out.
    cases = [("resnet50", "float16"), ("masked-encoder", "float16"), ("encoder", "float16")]
    cases += [("resnet50", "tf32"), ("resnet50", "float32"), ("masked-encoder", "float32")]
    if run.rehearsal:
        cases = [("shufflenet_v2_x0_5", "float32"), ("masked-encoder", "float16")]
    return {
        f"{name} in {precision}": partial(compare, run, name, precision)
        for name, precision in cases
    }
