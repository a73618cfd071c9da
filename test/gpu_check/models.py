"""Whole models through the daemon, on the GPU alone, against the CPU."""

import sys
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

from harness import ROOT, networks
from harness.graphs import normal, relative_error

from gpu_check.run import Run, infer, save_inputs

# Relative L2. Ten-bit errors add up over the layers of a network with random weights.
TOLERANCES = {"float32": 1e-4, "tf32": 2e-2, "float16": 2e-2}


def model_file(run: Run, name: str) -> Path:
    file = run.scratch / name / "model.onnx"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        if name == "u-net":
            file.write_bytes(networks.u_net(16, 8, 2) if run.rehearsal else networks.u_net())
        else:
            exporter = ROOT / "tools/export_model.py"
            run.command([sys.executable, exporter, f"torchvision/{name}", file.parent])
    return file


def compare(run: Run, name: str, size: int) -> str:
    file = model_file(run, name)
    inputs = save_inputs(file.parent, [normal(1 if run.rehearsal else 2, 3, size, size)])
    errors = {}
    with run.daemon() as daemon:
        daemon.query("load", file, "--name", "cpu", "--tuning", "heuristic")
        expected = infer(daemon, "cpu", inputs)
        # The heuristic's choices are those that no trial has checked.
        on_gpu = ["--device", "cuda", "--fallback", "false", "--tuning", "heuristic"]
        for precision in TOLERANCES:
            daemon.query("load", file, "--name", "gpu", *on_gpu, "--precision", precision)
            errors[precision] = relative_error(infer(daemon, "gpu", inputs), expected)
            if "cudnn:" not in (plan := daemon.run("plan", "gpu").stdout):
                raise RuntimeError(f"no step uses cuDNN\n{plan}")
        if "cannot record" in daemon.log:
            raise RuntimeError(daemon.log)
    summary = ", ".join(f"{precision} {error:.1e}" for precision, error in errors.items())
    if not all(errors[precision] <= most for precision, most in TOLERANCES.items()):
        raise ValueError(summary)
    return summary


def check(run: Run, pool: Executor) -> None:
    sizes = {"resnet50": 224, "mobilenet_v2": 224, "u-net": 16 if run.rehearsal else 256}
    if run.rehearsal:
        del sizes["resnet50"]
    for name, size in sizes.items():
        pool.submit(run.step, f"{name} against the CPU", partial(compare, run, name, size))
