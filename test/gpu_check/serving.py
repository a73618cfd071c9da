"""What only a running daemon shows: requests side by side, new shapes, crossings and caches."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from harness import networks
from harness.graphs import Array, Builder, normal, parse, relative_error
from harness.process import DaemonProcess

from gpu_check.models import TOLERANCES, model_file, request
from gpu_check.run import Run, Steps, infer, save_inputs

CACHE = "float[1, 2, ?, 16]"
DECODER = f"""g ({CACHE} x, {CACHE} past) => ({CACHE} y, {CACHE} present) {{
    present = Concat<axis = 2>(past, x)
    across = Transpose<perm = [0, 1, 3, 2]>(present)
    scores = MatMul(x, across)
    weights = Softmax(scores)
    y = MatMul(weights, present)
}}"""


@contextmanager
def on_both(run: Run, model: bytes | Path, *options: str) -> Iterator[DaemonProcess]:
    file = model if isinstance(model, Path) else run.scratch / "serving.onnx"
    if isinstance(model, bytes):
        file.write_bytes(model)
    with run.daemon("--tuning=heuristic") as daemon:
        for device in ("cpu", "cuda"):
            daemon.query("load", file, "--name", device, "--device", device, *options)
        yield daemon


def require_close(actual: Array, expected: Array) -> None:
    if not (error := relative_error(actual, expected)) <= TOLERANCES["float32"]:
        raise ValueError(f"it differs from the CPU by {error:.1e}")


def side_by_side(run: Run) -> str:
    def ask(daemon: DaemonProcess, client: int) -> None:
        inputs = request(run, "masked-encoder", 1 + client % 3)
        inputs["ids"] = (inputs["ids"] + client) % 100
        files = save_inputs(run.scratch / f"client{client}", list(inputs.values()))
        expected = infer(daemon, "cpu", files)
        for _ in range(1 if run.rehearsal else 10):
            require_close(infer(daemon, "cuda", files), expected)

    with (
        on_both(run, networks.encoder(), "--fallback=false") as daemon,
        ThreadPoolExecutor(8) as pool,
    ):
        list(pool.map(partial(ask, daemon), range(8)))
    return "eight clients got their own answers"


def changing_batches(run: Run) -> str:
    name = "u-net" if run.rehearsal else "resnet50"
    waits: dict[int, float] = {}
    with on_both(run, model_file(run, name), "--fallback=false") as daemon:
        for batch in (1, 5, 6, 7, 16, 1):
            files = save_inputs(run.scratch / "batches", list(request(run, name, batch).values()))
            start = time.perf_counter()
            daemon.query("infer", "cuda", *files)
            waits.setdefault(batch, time.perf_counter() - start)
            require_close(infer(daemon, "cuda", files), infer(daemon, "cpu", files))
    return run.figures(
        "first requests, by batch: "
        + ", ".join(f"{b} in {s * 1e3:.0f} ms" for b, s in waits.items())
    )


def fallback(run: Run) -> str:
    """The GPU has no Scatter."""
    graph = Builder()
    corner = graph.constant([[0]], np.int64), graph.constant([[3]])
    x = graph.node("MatMul", graph.input("x", [300, 300]), graph.weights(300, 300))
    x = graph.node("MatMul", graph.node("ScatterElements", x, *corner), graph.weights(300, 300))
    files = save_inputs(run.scratch / "fallback", [normal(300, 300)])
    with on_both(run, graph.model(x)) as daemon:
        require_close(infer(daemon, "cuda", files), infer(daemon, "cpu", files))
        steps = daemon.query("plan", "cuda")["steps"]
    if (crossings := sum(step["algorithm"] == "transfer" for step in steps)) != 4:
        raise ValueError(f"it has {crossings} crossings")
    return "it crosses to the CPU and back"


def stray_index(run: Run) -> str:
    inputs = request(run, "encoder", 1)
    good = save_inputs(run.scratch / "good", list(inputs.values()))
    bad = save_inputs(run.scratch / "bad", [inputs["ids"] * 0 + 100, inputs["mask"]])
    with on_both(run, networks.encoder(), "--fallback=false") as daemon:
        for _ in range(2):
            require_close(infer(daemon, "cuda", good), infer(daemon, "cpu", good))
            if "index 100 is out of range" not in (
                said := daemon.run("infer", "cuda", *bad).stderr
            ):
                raise ValueError(f"it was not refused: {said}")
    return "it fails only its request"


def sequence(run: Run) -> str:
    with on_both(run, parse(DECODER), "--fallback=false", "--state=past=present") as daemon:
        for step, count in enumerate([3, 1, 1, 600, 1, 1]):
            [file] = save_inputs(run.scratch / "sequence", [normal(1, 2, count, 16, seed=step) / 2])
            answers = [file.with_name(f"{device}.npy") for device in ("cuda", "cpu")]
            for answer in answers:
                daemon.query(
                    "infer",
                    answer.stem,
                    file,
                    "--sequence=1",
                    *["--start"] * (step == 0),
                    "-o",
                    answer,
                )
            require_close(*map(np.load, answers))
    return "its cache grows on the GPU"


def driver_metrics(run: Run) -> str:
    if run.rehearsal:
        return "needs a GPU"
    with run.daemon() as daemon:
        return f"{daemon.metric('nv_gpu_memory_total_bytes') / 2**30:.0f} GiB"


def steps(run: Run) -> Steps:
    checks = {
        "Requests side by side": side_by_side,
        "Changing batch sizes": changing_batches,
        "Fallback": fallback,
        "An index out of range": stray_index,
        "A sequence": sequence,
        "The driver's metrics": driver_metrics,
    }
    return {name: partial(check, run) for name, check in checks.items()}
