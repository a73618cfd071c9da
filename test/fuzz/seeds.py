"""Sound inputs for the fuzzers to start from, in the forms that targets.h describes."""

import io
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import onnx
from google.protobuf import descriptor_pool, message_factory, text_format
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness import ROOT, networks
from harness.daemon import Daemon
from harness.graphs import Builder
from onnx import parser
from PIL import Image
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

MAX_BYTES = 8192
GOLDEN = ROOT / "test/e2e/golden/format1"
CONFIG = """name: "configured" platform: "onnxruntime_onnx" max_batch_size: 8
input [{ name: "x" data_type: TYPE_FP32 dims: [2, 2] reshape { shape: [4] } }]
output [{ name: "y" data_type: TYPE_FP32 dims: [4] label_filename: "labels.txt" }]
version_policy { specific { versions: [1, 3] } }
dynamic_batching { preferred_batch_size: [2] priority_levels: 2 default_priority_level: 1
  default_queue_policy { default_timeout_microseconds: 1000000 allow_timeout_override: true } }
parameters { key: "quern.shapes" value { string_value: "x=2,4" } }
instance_group [{ count: 2 }]
"""
# The node tests call no function of their own.
NESTED_FUNCTIONS = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
g (float[N,3] x) => (float[N,3] y, float[N,3] z) {
    top = Constant<value_float = 0.5>()
    y, same = local.Outer<slope = 0.25>(x, top)
    z, unused = local.Outer(same)
}
<domain: "local", opset_import: ["": 18, "local": 1]>
Outer <slope: float = 2.0> (x, top) => (y, same) {
    z = local.Inner<alpha: float = @slope>(x)
    y = Clip(z, , top)
    same = Identity(x)
}
<domain: "local", opset_import: ["": 18]>
Inner <alpha> (z) => (x) { x = LeakyRelu<alpha: float = @alpha>(z) }
"""
BRANCHES_AS_ATTRIBUTES = """<ir_version: 10, opset_import: ["": 18, "local": 1]>
g (float[N,3] x, bool c) => (float[N,3] y, float[N,3] z) {
    y = local.Choose(x, c)
    always = Constant<value = bool {1}>()
    z = local.Choose<branch = given () => (float[N,3] given) { given = Neg(y) }>(x, always)
}
<domain: "local", opset_import: ["": 18]>
Choose <branch: graph = usual () => (float[N,3] usual) { usual = Relu(x) }> (x, c) => (y) {
    y = If(c) <then_branch: graph = @branch, else_branch = e () => (float[N,3] e) { e = Abs(x) }>
}
"""


def write_repository(folder: Path) -> None:
    """The models that requests go to."""
    typed = Builder()
    types = ["bool", "int8", "uint16", "int64", "uint64", "float16", "float64"]
    copies = [typed.node("Identity", typed.input(t, ["n"], t), name=f"{t}_copy") for t in types]
    shaped = Builder()
    x, shape = shaped.input("x", ["n", 4]), shaped.input("shape", [2], np.int64)
    found = shaped.node("NonZero", shaped.node("Expand", x, shape), name="y")
    for name, graph in {
        "configured": networks.scaler(2),
        "shaped": shaped.model(found),
        "typed": typed.model(*copies),
    }.items():
        for version in ("1", "3"):
            (folder / name / version).mkdir(parents=True)
            (folder / name / version / "model.onnx").write_bytes(graph)
    (folder / "configured/config.pbtxt").write_text(CONFIG)
    (folder / "configured/labels.txt").write_text("a\nb\n")


def fused_layers() -> Iterator[bytes]:
    """The node tests hold no chains, and no layer wide enough for the fast kernels."""
    for size, groups in [(1, 1), (3, 1), (3, 16)]:
        graph = Builder()
        x = graph.input("x", ["n", 16, 9, 9])
        weights = graph.constant(np.ones((16, 16 // groups, size, size)), np.int8)
        weights = graph.node("Cast", weights, to=onnx.TensorProto.FLOAT)
        y = graph.node("Conv", x, weights, group=groups, pads=[size // 2] * 4, strides=[1, 1])
        y = graph.conv(graph.node("Relu", graph.node("Add", y, x)), 16, 4, 1)
        yield graph.model(graph.node("MaxPool", y, kernel_shape=[3, 3], strides=[2, 2]))


def onnx_models() -> Iterator[bytes]:
    """ONNX's node tests, with their later inputs as constants, and without their outputs' types."""
    yield from fused_layers()
    for text in (NESTED_FUNCTIONS, BRANCHES_AS_ATTRIBUTES):
        yield parser.parse_model(text).SerializeToString()
    for folder in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        model = onnx.load(folder / "model.onnx")
        if not all(given.type.HasField("tensor_type") for given in model.graph.input):
            continue
        for index in range(1, len(model.graph.input)):
            tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb")
            model.graph.initializer.append(tensor)
        del model.graph.input[1:]
        for output in model.graph.output:
            output.ClearField("type")
        if model.ByteSize() <= MAX_BYTES and "expanded" not in folder.name:
            yield model.SerializeToString()


def mge_files() -> Iterator[bytes]:
    files = sorted((ROOT / "test/e2e/golden/mge").glob("*.mge"))
    return (file.read_bytes() for file in files if file.stat().st_size <= MAX_BYTES)


@cache
def lowered() -> tuple[list[Any], Any]:
    """Those models as Graph messages, and the class of ProfileOperatorRequest."""
    with Daemon() as daemon, grpc.insecure_channel(daemon.address) as channel:
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        graph_type, request_type = (
            message_factory.GetMessageClass(pool.FindMessageTypeByName(f"quern.v1.{name}"))
            for name in ("Graph", "ProfileOperatorRequest")
        )
        graphs = [text_format.Parse((GOLDEN / "graph.txtpb").read_text(), graph_type())]
        with tempfile.NamedTemporaryFile(suffix=".quern") as file:
            for model in onnx_models():
                try:
                    daemon.load("seed", model, tuning="heuristic")
                except InferenceServerException:
                    continue
                daemon.run("export", "seed", file.name).check_returncode()
                graphs.append(graph_type.FromString(Path(file.name).read_bytes()))
    return graphs, request_type


def operator_requests() -> Iterator[bytes]:
    graphs, request_type = lowered()
    for graph in graphs:
        known = {tensor.name: tensor for tensor in [*graph.inputs, *graph.constants]}
        for node in (node for node in graph.nodes if set(node.inputs) <= set(known)):
            request = request_type(op=node.op, attributes=node.attributes)
            for index, tensor in enumerate(known[name] for name in node.inputs):
                shape = map(abs, tensor.shape)
                request.inputs.add(data_type=tensor.data_type, shape=shape, constant=index > 0)
            yield request.SerializeToString()


def requests() -> Iterator[tuple[str, list[dict[str, Any]]]]:
    def tensor(name: str, datatype: str, shape: list[int], data: list[Any]) -> dict[str, Any]:
        return {"name": name, "datatype": datatype, "shape": shape, "data": data}

    x = tensor("x", "FP32", [1, 2, 2], [1, 0, 2.5, -1])
    yield "configured", [x]
    yield "shaped", [{**x, "shape": [1, 4]}, tensor("shape", "INT64", [2], [3, 4])]
    names = {"bool": "BOOL", "float16": "FP16", "float64": "FP64"}
    names |= {name: name.upper() for name in ("int8", "uint16", "int64", "uint64")}
    yield (
        "typed",
        [tensor(name, datatype, [1], [name == "bool" or 1]) for name, datatype in names.items()],
    )


def raw(tensor: dict[str, Any]) -> bytes:
    return np.array(tensor["data"], tensor["datatype"].lower().replace("fp", "float")).tobytes()


def grpc_requests() -> Iterator[bytes]:
    for model, tensors in requests():
        request = service_pb2.ModelInferRequest(model_name=model, model_version="3", id="id")
        for name in ("priority", "timeout"):
            request.parameters[name].uint64_param = 0
        for tensor in tensors:
            request.inputs.add(**{key: tensor[key] for key in ("name", "datatype", "shape")})
        request.raw_input_contents.extend(map(raw, tensors))
        yield request.SerializeToString()
        request.ClearField("raw_input_contents")
        request.inputs[0].contents.fp32_contents.extend([1, 2, 3, 4])
        request.outputs.add(name="y").parameters["classification"].int64_param = 2
        yield request.SerializeToString()
        request.inputs[0].parameters["shared_memory_region"].string_param = "region"
        yield request.SerializeToString()


def rest_requests() -> Iterator[bytes]:
    def post(path: str, body: object, binary: bytes = b"") -> bytes:
        text = json.dumps(body)
        return f"POST\n/v2/{path}\n\n{len(text) if binary else ''}\n{text}".encode() + binary

    for model, tensors in requests():
        path = f"models/{model}/versions/1/infer"
        yield post(path, {"id": "id", "inputs": tensors, "parameters": {"priority": 1}})
        outputs = [{"name": "y", "parameters": {"classification": 2, "binary_data": True}}]
        binary = raw(tensors[0])
        tensors[0] = {key: tensors[0][key] for key in ("name", "datatype", "shape")}
        tensors[0]["parameters"] = {"binary_data_size": len(binary)}
        yield post(path, {"inputs": tensors, "outputs": outputs}, binary)
    parameters = {"config": '{"max_batch_size": 2}', "file:1/model.onnx": "CAo="}
    yield post("repository/models/configured/load", {"parameters": parameters})
    yield post("repository/index", {"ready": True})
    yield post("systemsharedmemory/region/a/register", {"key": "/a", "byte_size": 4})
    yield post("models/configured/trace/setting", {"trace_level": ["OFF"], "trace_rate": "2"})
    for path in ("", "/stats", "/config"):
        yield f"GET\n/v2/models/configured{path}\n\n\n".encode()
    yield b"GET\n/quern/v1/models/configured/plan\nx=3,4\n\n"


def numbered(*parsers: Iterable[str | bytes]) -> list[bytes]:
    return [
        bytes([number]) + (content.encode() if isinstance(content, str) else content)
        for number, contents in enumerate(parsers)
        for content in contents
    ]


def daemon_texts() -> list[bytes]:
    output = {"name": "y", "data_type": "TYPE_FP32", "dims": [4], "label_filename": "labels.txt"}
    options = ["tuning_budget=1.5s", "workspace_limit=8MiB", "require=NAIVE,REPRODUCIBLE"]
    return numbered(
        [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")],
        [json.dumps({"max_batch_size": 2, "output": [output], "version_policy": {"all": {}}})],
        [(GOLDEN / "graph.txtpb").read_bytes()],
        ["x=1,4", "x=2,4; x=3,4"],
        [*options, "pin.a=cpu/b", "reproducible=true", "precision=tf32", "device=cuda:1"],
        ["[::1]:8000", "localhost:8000", "Bearer token"],
    )


def stored_files() -> list[bytes]:
    # The envelope is 11 bytes of version and checksum, then the payload's tag and length.
    def payload(file: bytes) -> bytes:
        return file[13 if file[12] < 128 else 14 :]

    records, state, model = (
        (GOLDEN / name).read_bytes()
        for name in ("data/algorithms/cpu.cache", "data/state/golden/variables", "uploads/scaler")
    )
    return numbered([records], [payload(records)], [state], [payload(state)], [model], [model])


def client_files() -> list[bytes]:
    def saved(save: Callable[..., None], *arguments: Any, **options: Any) -> bytes:
        file = io.BytesIO()
        save(file, *arguments, **options)
        return file.getvalue()

    arrays = [np.ones((2, 3), dtype, "F") for dtype in ("<f4", ">i8", "f2", "bool")]
    picture = Image.radial_gradient("L").resize((9, 6))
    sideways = Image.Exif()
    sideways[0x112] = 6
    return numbered(
        [saved(np.lib.format.write_array, a, (v, 0)) for a in arrays for v in (1, 2, 3)],
        [saved(picture.convert(mode).save, "PNG") for mode in ("L", "P", "RGBA", "I;16")]
        + [saved(picture.convert(mode).save, "JPEG", exif=sideways) for mode in ("L", "RGB")],
        ["\ufeffcat\r\ndog\n"],
        [saved(save, x=arrays[0], y=arrays[1]) for save in (np.savez, np.savez_compressed)],
    )


BY_TARGET: dict[str, Callable[[], Iterable[bytes]]] = {
    "onnx": onnx_models,
    "mge": mge_files,
    "graph": lambda: (graph.SerializeToString() for graph in lowered()[0]),
    "operators": operator_requests,
    "grpc": grpc_requests,
    "rest": rest_requests,
    "texts": daemon_texts,
    "stored": stored_files,
    "client": client_files,
}
