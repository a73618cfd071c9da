"""./dev models --gpu: what can be checked of real models on a machine that has no GPU."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from bench.timing import Table
from bench.workloads import WORKLOADS, Work, images, images_in_int8
from harness import generation, zoo
from harness.field import FIELD_MODELS
from harness.gpu import WITH_REAL_CUDNN, GpuDaemon
from harness.graphs import Arrays, relative_error

MEMORY = ("--device-memory-limit=8GiB",)
PRECISIONS = ["float32", "tf32", "float16"]


def _shapes(inputs: Arrays) -> str:
    return " ".join(
        f"{name}={','.join(map(str, x.shape))}" for name, x in inputs.items() if x.shape
    )


def plan_with_the_real_cudnn(scratch: Path) -> None:
    """The first stage of each model, since later ones would have to be run."""
    table = Table(
        "Problems that the real cuDNN has planned for an H100", "Model", "Batch", *PRECISIONS
    )
    with GpuDaemon(scratch, *MEMORY, plugin=WITH_REAL_CUDNN) as daemon:
        for workload in WORKLOADS:
            for batch in [workload.only_batch] if workload.only_batch else [1, 64]:
                work = workload.prepare(batch, scratch)
                shapes = f"--shape={_shapes(work.inputs)}"
                counts = (
                    daemon.plan_with_cudnn(work.file, own, shapes).total() for own in PRECISIONS
                )
                table.row(workload.name, batch, *counts)


def _whole_models(scratch: Path) -> Iterator[tuple[str, Work]]:
    for model in FIELD_MODELS:
        if model.name in ("MiniLM-9-tokens", "MiniLM-4-bit", "Whisper-encoder", "SmolLM2"):
            yield model.name, Work(model.file(), model.requests()[-1])
    yield (
        "BERT reranker",
        Work(zoo.fetch(zoo.RERANKER) / "model.onnx", zoo.real_inputs(zoo.RERANKER)[0]),
    )
    yield "ViT-B/16", Work(zoo.fetch(zoo.VIT) / "model.onnx", zoo.real_inputs(zoo.VIT)[0])
    for name in ("convnext_tiny", "efficientnet_b0"):
        yield name, images(f"torchvision/{name}", 1, scratch)
    yield "ResNet-50-int8", images_in_int8(zoo.RESNET_50, 1, scratch)


def _load_on_both(daemon: GpuDaemon, file: Path, *options: str) -> None:
    for device in ("cpu", "cuda"):
        daemon.query(
            "load", file, f"--name={device}", f"--device={device}", "--fallback=false", *options
        )


def run_on_the_emulation(scratch: Path) -> bool:
    table = Table(
        "On the emulated GPU, with no fallback", "Model", "From the CPU", "Replays", "Verdict"
    )
    verdicts = []
    with GpuDaemon(scratch, *MEMORY, real_bytes=8 << 30) as daemon:
        for name, work in _whole_models(scratch):
            _load_on_both(daemon, work.file, f"--shape={_shapes(work.inputs)}")
            daemon.take_lines()
            actual, kinds = daemon.infer("cuda", work.inputs), daemon.take_kinds()
            expected = daemon.infer("cpu", work.inputs)
            error = max(relative_error(actual[output], expected[output]) for output in expected)
            verdicts.append(error <= 1e-4 and (kinds["replay"], kinds["kernel"]) == (1, 0))
            table.row(name, f"{error:.1e}", kinds["replay"], "ok" if verdicts[-1] else "FAILED")
        _load_on_both(daemon, zoo.fetch(zoo.SMOLLM2) / "model.onnx", f"--state={generation.CACHES}")
        prompt = np.load(zoo.fetch(zoo.SMOLLM2) / "prompt.npy")
        texts = [
            list(
                itertools.islice(
                    generation.continuation(generation.daemon_sequence(daemon, name), prompt), 5
                )
            )
            for name in ("cpu", "cuda")
        ]
        crossed = sum(int(step.get("transfer_bytes", 0)) for step in daemon.steps("cuda", "--last"))
        # The logits are 192 KiB, and the caches a megabyte.
        verdicts.append(texts[0] == texts[1] and crossed < 200 << 10)
        table.row(
            "SmolLM2 as a sequence",
            f"the same tokens: {texts[0] == texts[1]}",
            "",
            "ok" if verdicts[-1] else "FAILED",
        )
    return all(verdicts)


def check() -> bool:
    with tempfile.TemporaryDirectory() as planning, tempfile.TemporaryDirectory() as running:
        plan_with_the_real_cudnn(Path(planning))
        return run_on_the_emulation(Path(running))
