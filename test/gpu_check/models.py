"""Whole models through the daemon, on the GPU alone, against the CPU."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROOT, networks
from harness.graphs import Array, normal, relative_error

from gpu_check.run import Run, Steps, infer, save_inputs

# Relative L2. Ten-bit errors add up over the layers of a network with random weights.
TOLERANCES = {"float16": 2e-2, "tf32": 2e-2, "float32": 1e-4}
TOKENS = 128


def encoder_size(run: Run) -> tuple[int, int, int]:
    """The width, the heads and the depth of BERT-base."""
    return (64, 2, 1) if run.rehearsal else (768, 12, 12)


def model_file(run: Run, name: str) -> Path:
    file = run.scratch / name / "model.onnx"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        if name == "u-net":
            file.write_bytes(networks.u_net(16, 8, 2) if run.rehearsal else networks.u_net())
        elif name.endswith("encoder"):
            file.write_bytes(
                networks.encoder(*encoder_size(run), is_masked=name == "masked-encoder")
            )
        else:
            exporter = ROOT / "tools/export_model.py"
            run.command([sys.executable, exporter, f"torchvision/{name}", file.parent])
    return file


def request(run: Run, name: str, batch: int) -> dict[str, Array]:
    if name.endswith("encoder"):
        ids = np.random.default_rng(batch).integers(0, 100, (batch, TOKENS))
        return {"ids": ids, "mask": (np.arange(TOKENS) < TOKENS - np.arange(batch)[:, None]) * 1}
    size = 224 if name != "u-net" else 16 if run.rehearsal else 256
    return {"image": normal(batch, 3, size, size, seed=batch)}


def compare(run: Run, name: str) -> str:
    file = model_file(run, name)
    inputs = save_inputs(file.parent, list(request(run, name, 1 if run.rehearsal else 2).values()))
    errors = {}
    with run.daemon() as daemon:
        daemon.query("load", file, "--name", "cpu", "--tuning", "heuristic")
        expected = infer(daemon, "cpu", inputs)
        # The heuristic's choices are those that no trial has checked.
        on_gpu = ["--device", "cuda", "--fallback", "false", "--tuning", "heuristic"]
        for precision in TOLERANCES:
            daemon.query("load", file, "--name", "gpu", *on_gpu, "--precision", precision)
            errors[precision] = relative_error(infer(daemon, "gpu", inputs), expected)
            run.note(f"{name} in {precision}: {errors[precision]:.1e}")
            plan = daemon.run("plan", "gpu", "--last").stdout
            if "cudnn:" not in plan and "cublaslt:" not in plan:
                raise RuntimeError(f"no step uses a library\n{plan}")
        if "cannot record" in daemon.log or "trying the next algorithm" in daemon.log:
            raise RuntimeError(daemon.log)
    summary = ", ".join(f"{precision} {error:.1e}" for precision, error in errors.items())
    if not all(errors[precision] <= most for precision, most in TOLERANCES.items()):
        raise ValueError(summary)
    return summary


def steps(run: Run) -> Steps:
    names = ["masked-encoder", "mobilenet_v2", "u-net"]
    if not run.rehearsal:
        names = ["resnet50", *names, "convnext_tiny", "efficientnet_b0"]
    return {f"{name} against the CPU": partial(compare, run, name) for name in names}
