import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from bench.timing import Table
from harness import zoo
from harness.daemon import Daemon
from harness.graphs import Array, Arrays, Builder, normal, relative_error
from harness.oracle import expected_outputs
from harness.quantizers import quantized_resnet
from onnx.external_data_helper import set_external_data

from models.float64 import float64_outputs

# Returns the figure to show, and whether it is good enough.
Judge = Callable[[Array, Array], tuple[str, bool]]


def close(actual: Array, expected: Array) -> tuple[str, bool]:
    error = relative_error(actual, expected)
    return f"error {error:.0e}", error <= 1e-4


def aligned(actual: Array, expected: Array) -> tuple[str, bool]:
    """A rounding that falls the other way is a whole step, so quantized models drift apart."""
    norms = np.linalg.norm(actual, axis=-1) * np.linalg.norm(expected, axis=-1)
    cosine = float(((actual * expected).sum(-1) / norms).min())
    return f"cosine {cosine:.4f}", cosine >= 0.99


def same_class(actual: Array, expected: Array) -> tuple[str, bool]:
    figure, good = aligned(actual, expected)
    classes = actual.argmax(-1).tolist()
    return f"{figure}, classes {classes}", good and classes == expected.argmax(-1).tolist()


@dataclass
class Case:
    name: str
    file: Path
    requests: Sequence[Arrays]
    judge: Judge = close
    oracle: Callable[[str, Arrays], dict[str, Array]] = expected_outputs


def resnet(scratch: Path) -> Iterator[Case]:
    photos = zoo.resnet_photos()
    requests = [{"image": batch} for batch in (photos[:1], photos)]
    yield Case("ResNet-50", zoo.fetch(zoo.RESNET_50) / "model.onnx", requests)
    for form in ("QDQ", "QOperator"):
        file = scratch / "int8.onnx"
        file.write_bytes(quantized_resnet(form))
        yield Case(f"ResNet-50, int8, {form}", file, requests, same_class)


def published(
    name: str, file: str = "model.onnx", judge: Judge = close
) -> Callable[[Path], list[Case]]:
    return lambda _: [Case(f"{name}, {file}", zoo.fetch(name) / file, zoo.real_inputs(name), judge)]


def piper(_: Path) -> Iterator[Case]:
    """Its vocoder magnifies rounding, so that ONNX Runtime's own can take half of the bound."""
    file, requests = zoo.fetch(zoo.PIPER) / "model.onnx", zoo.real_inputs(zoo.PIPER)
    yield Case(f"{zoo.PIPER}, beside float64", file, requests, oracle=float64_outputs)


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
    yield Case("2.25 GiB of external data", file, [{"ids": np.array([1, rows - 1, -2])}])


MODELS = {
    "resnet": resnet,
    "vit": published(zoo.VIT),
    "detr": published(zoo.DETR),
    "minilm": published(zoo.MINILM),
    "minilm-int8": published(zoo.MINILM, "model_quantized.onnx", aligned),
    "piper": piper,
    "huge": huge,
}


def check(daemon: Daemon, case: Case, table: Table) -> bool:
    daemon.query("load", case.file, "--name=model")
    agreed = True
    for request in case.requests:
        outputs = daemon.infer("model", request)
        for name, expected in case.oracle(str(case.file), request).items():
            actual = outputs[name]
            fits = actual.shape == expected.shape
            figure, good = (
                case.judge(actual, expected) if fits else (f"not {expected.shape}", False)
            )
            shape = list(next(iter(request.values())).shape)
            table.row(
                case.name, shape, f"{name} {list(actual.shape)}", figure, "ok" if good else "FAILED"
            )
            agreed &= good
    daemon.client.unload_model("model")
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(
        "./dev models", description="Checks pretrained models against ONNX Runtime."
    )
    parser.add_argument("--only", nargs="+", choices=MODELS, default=MODELS)
    names = parser.parse_args().only
    table = Table("Beside ONNX Runtime", "Model", "Input", "Output", "Agreement", "Verdict")
    with Daemon() as daemon, tempfile.TemporaryDirectory() as scratch:
        cases = (case for name in names for case in MODELS[name](Path(scratch)))
        verdicts = [check(daemon, case, table) for case in cases]
    sys.exit(0 if all(verdicts) else "Some answers differ.")


main()
