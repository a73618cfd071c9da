"""How the CPU's teams scale. It is here because a machine with a GPU also has many cores."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from harness.graphs import Array, normal

from gpu_check.models import model_file
from gpu_check.run import Run, Steps, save_inputs


def requests_a_second(callers: int, each: int, call_that_often: Callable[[int], object]) -> float:
    start = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        list(pool.map(call_that_often, [each] * callers))
    return callers * each / (time.perf_counter() - start)


def _quern(run: Run, file: Path, image: Array, cores: int, each: int) -> tuple[float, float]:
    """The engine's seconds for a lone request, and requests a second under load."""
    files = save_inputs(file.parent, [image])
    with run.daemon(f"--threads={cores}", "--tuning-budget=4s") as daemon:
        daemon.query("load", file, "--name", "m", "--shape", "image=1,3,224,224")
        repeat = partial(daemon.query, "infer", "m", *files, "--repeat")
        repeat(each)
        alone = daemon.metric("nv_inference_compute_infer_duration_us") / each / 1e6
        return alone, requests_a_second(2 * cores, each, repeat)


def _onnx_runtime(file: Path, image: Array, cores: int, each: int) -> tuple[float, float]:
    import onnxruntime

    def rate(threads: int, callers: int) -> float:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        session.run(None, {"image": image})
        return requests_a_second(
            callers, each, lambda n: [session.run(None, {"image": image}) for _ in range(n)]
        )

    return 1 / rate(cores, 1), rate(1, cores)


def compare(run: Run, name: str, cores: int) -> str:
    file, image = model_file(run, name), normal(1, 3, 224, 224)
    each = 2 if run.rehearsal else 10
    engines = {"Quern": _quern(run, file, image, cores, each)}
    if find_spec("onnxruntime"):
        engines["ONNX Runtime"] = _onnx_runtime(file, image, cores, each)
    return run.figures(
        "; ".join(
            f"{engine} {alone * 1e3:.2f} ms alone, {rate:.0f} a second under load"
            for engine, (alone, rate) in engines.items()
        )
    )


def steps(run: Run) -> Steps:
    most = len(os.sched_getaffinity(0))
    name = "squeezenet1_1" if run.rehearsal else "resnet50"
    return {
        f"{name} on {cores} CPU cores": partial(compare, run, name, cores)
        for cores in sorted({most, min(4, most), 1}, reverse=True)
    }
