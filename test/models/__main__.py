import argparse
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from bench.timing import Table
from harness import zoo
from harness.daemon import Daemon
from harness.field import FIELD_MODELS, FieldModel, Kind
from harness.graphs import Arrays, Builder, normal
from harness.oracle import expected_outputs
from harness.quantizers import quantized_classifier
from harness.voices import only_source, without_source, without_vocoder
from onnx.external_data_helper import set_external_data

from models import on_gpu
from models.float64 import float64_outputs
from models.judges import (
    Judge,
    Review,
    aligned,
    beside_float_model,
    close,
    close_in_float16,
    each_output,
    same_class,
    same_detections,
    same_sound,
    sound_beside_float_model,
)


@dataclass
class Case:
    name: str
    file: Path
    requests: Sequence[Arrays]
    review: Review


def resnet(scratch: Path) -> Iterator[Case]:
    photos = zoo.resnet_photos()
    requests = [{"image": batch} for batch in (photos[:1], photos)]
    yield Case("ResNet-50", zoo.fetch(zoo.RESNET_50) / "model.onnx", requests, each_output())
    for form in ("QDQ", "QOperator"):
        file = scratch / "int8.onnx"
        file.write_bytes(quantized_classifier(zoo.RESNET_50, form))
        yield Case(f"ResNet-50, int8, {form}", file, requests, each_output(same_class))


def published(
    name: str, file: str = "model.onnx", judge: Judge = close
) -> Callable[[Path], list[Case]]:
    return lambda _: [
        Case(f"{name}, {file}", zoo.fetch(name) / file, zoo.real_inputs(name), each_output(judge))
    ]


def piper(_: Path) -> Iterator[Case]:
    """Its vocoder magnifies rounding, so that ONNX Runtime's own can take half of the bound."""
    file, requests = zoo.fetch(zoo.PIPER) / "model.onnx", zoo.real_inputs(zoo.PIPER)
    yield Case(f"{zoo.PIPER}, beside float64", file, requests, each_output(oracle=float64_outputs))


def huge(scratch: Path) -> Iterator[Case]:
    """An embedding table of 2.25 GiB, of which the rows that are asked for lie at both ends."""
    rows, width = 9 << 16, 1024
    table = np.memmap(scratch / "table", np.float32, "w+", shape=(rows, width))
    table[:2], table[-2:] = normal(2, width), normal(2, width, seed=1)
    table.flush()
    graph = Builder()
    stored = graph.graph.initializer.add(
        name="table", data_type=onnx.TensorProto.FLOAT, dims=table.shape, raw_data=b""
    )
    set_external_data(stored, "table")
    stored.ClearField("raw_data")
    file = scratch / "huge.onnx"
    file.write_bytes(
        graph.model(graph.node("Gather", "table", graph.input("ids", ["n"], np.int64)))
    )
    requests = [{"ids": np.array([1, rows - 1, -2])}]
    yield Case("2.25 GiB of external data", file, requests, each_output())


def parts_of_voice(model: FieldModel) -> Iterator[Case]:
    requests, source = model.requests(), str(model.part(only_source))
    yield Case(
        f"{model.name}, before its vocoder", model.part(without_vocoder), requests, each_output()
    )
    given = [{**request, **expected_outputs(source, request)} for request in requests]
    yield Case(f"{model.name}, given its source", model.part(without_source), given, each_output())


def from_the_field(model: FieldModel, _: Path) -> Iterator[Case]:
    reviews: dict[Kind, Review] = {
        Kind.FLOAT32: each_output(),
        Kind.FLOAT16: each_output(close_in_float16),
        Kind.DYNAMIC_INT8: beside_float_model(model.original()),
        Kind.DETECTOR: same_detections,
        Kind.VOICE: same_sound,
        Kind.INT8_VOICE: sound_beside_float_model(model.original()),
    }
    if model.kind is Kind.VOICE:
        yield from parts_of_voice(model)
    yield Case(model.name, model.file(), model.requests(), reviews[model.kind])


MODELS: dict[str, Callable[[Path], Iterable[Case]]] = {
    "resnet": resnet,
    "vit": published(zoo.VIT),
    "detr": published(zoo.DETR),
    "minilm": published(zoo.MINILM),
    "minilm-int8-cosine": published(zoo.MINILM, "model_quantized.onnx", aligned),
    "piper": piper,
    "huge": huge,
    **{model.name.lower(): partial(from_the_field, model) for model in FIELD_MODELS},
}


def check(daemon: Daemon, case: Case, table: Table) -> bool:
    loaded = daemon.run("load", case.file, "--name=model")
    if loaded.returncode != 0:
        table.row(case.name, "", "", " ".join(loaded.stderr.split()), "REFUSED")
        return False
    agreed = True
    for request in case.requests:
        shape = list(next(iter(request.values())).shape)
        for output, figure, good in case.review(case.file, request, daemon.infer("model", request)):
            table.row(case.name, shape, output, figure, "ok" if good else "FAILED")
            agreed &= good
    daemon.client.unload_model("model")
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(
        "./dev models", description="Checks pretrained models against ONNX Runtime."
    )
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument(
        "--gpu", action="store_true", help="on the emulated GPU, and with the real cuDNN's planning"
    )
    arguments = parser.parse_args()
    if arguments.gpu:
        sys.exit(
            0
            if on_gpu.check()
            else "Some models left the GPU's one replay, or their answers differ."
        )
    names = arguments.only
    table = Table("Beside ONNX Runtime", "Model", "Input", "Output", "Agreement", "Verdict")
    with Daemon() as daemon, tempfile.TemporaryDirectory() as scratch:
        cases = (case for name in names for case in MODELS[name](Path(scratch)))
        verdicts = [check(daemon, case, table) for case in cases]
    sys.exit(0 if all(verdicts) else "Some models were refused, or their answers differ.")


main()
