"""ResNet-50 beside PyTorch, each from float32 NCHW in the host's memory to logits there."""

import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torchvision
from harness.graphs import Array, normal, relative_error
from harness.process import DaemonProcess

from gpu_check.models import TOLERANCES, model_file
from gpu_check.peer import Peer
from gpu_check.run import Run, infer, save_inputs

ROUNDS = 3
# Takes a number of requests, and returns their mean seconds.
Timer = Callable[[int], float]


def pytorch_timers(run: Run, name: str, precision: str, images: Array) -> list[Timer]:
    """Eager, and replayed as a CUDA graph."""
    peer = Peer(run.rehearsal)
    peer.allow_tf32(precision != "float32")
    dtype = torch.float16 if precision == "float16" else torch.float32
    convert = {"dtype": dtype, "memory_format": torch.channels_last}
    model = torchvision.models.get_model(name).eval().to(peer.device, **convert)
    on_host = torch.from_numpy(images)
    resident = on_host.to(peer.device, copy=True)

    def forward() -> torch.Tensor:
        return model(resident.to(**convert)).float()

    def request(compute: Callable[[], torch.Tensor]) -> None:
        resident.copy_(on_host)
        compute().cpu()

    return [
        partial(peer.mean_seconds, partial(request, compute))
        for compute in (forward, peer.capture(forward))
    ]


def engine_seconds(daemon: DaemonProcess, files: list[Path], count: int) -> float:
    spent = partial(daemon.metric, "nv_inference_compute_infer_duration_us", 'model="gpu"')
    before = spent()
    daemon.query("infer", "gpu", *files, "--repeat", count)
    return (spent() - before) / count / 1e6


def compare(run: Run, precision: str, batch: int) -> str:
    name = "squeezenet1_1" if run.rehearsal else "resnet50"
    file, images = model_file(run, name), normal(batch, 3, 224, 224)
    files = save_inputs(file.parent, [images])
    first_sample = save_inputs(file.parent / "first", [images[:1]])
    budget, count = ("0s", 1) if run.rehearsal else ("30s", 100 if batch == 1 else 10)
    with run.daemon() as daemon:
        daemon.query("load", file, "--name", "cpu", "--tuning", "heuristic")
        options = ["--device", "cuda", "--fallback", "false", "--precision", precision]
        options += ["--shape", f"image={batch},3,224,224", "--tuning-budget", budget]
        daemon.query("load", file, "--name", "gpu", *options)
        error = relative_error(infer(daemon, "gpu", files)[:1], infer(daemon, "cpu", first_sample))
        if not error <= TOLERANCES[precision]:
            raise ValueError(f"it differs from the CPU by {error:.1e}")
        run.note(daemon.run("plan", "gpu").stdout + daemon.run("cache", "list").stdout)
        records = daemon.query("cache", "list")["records"]
        untuned = sum("budget ran out" in str(record) for record in records)
        timers: list[Timer] = [
            partial(engine_seconds, daemon, files),
            *pytorch_timers(run, name, precision, images),
        ]
        rounds = [[timer(count) for timer in timers] for _ in range(1 if run.rehearsal else ROUNDS)]
    own, eager, replayed = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    return run.figures(
        f"{own:.3f} ms; PyTorch eager {eager:.3f} ms ({eager / own:.2f}x, target "
        f"{2 if batch == 1 else 1}x), replayed {replayed:.3f} ms "
        f"({replayed / own:.2f}x, target 1x); "
        f"error {error:.1e}; the budget cut off {untuned} of {len(records)} problems"
    )


def measure(run: Run) -> None:
    cases = [(precision, batch) for precision in TOLERANCES for batch in (1, 64)]
    for precision, batch in [("float32", 1), ("float16", 2)] if run.rehearsal else cases:
        run.step(f"ResNet-50, {precision}, batch {batch}", partial(compare, run, precision, batch))
