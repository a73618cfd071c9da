"""The other engines, each at its best float32 settings for one fixed shape."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness.graphs import Array, Arrays

from bench.workloads import Work

# Computes every output, and returns the one that is compared, in the model's layout.
Inference = Callable[[], Array]

ONNX_RUNTIME, OPENVINO, MNN = "ONNX Runtime", "OpenVINO", "MNN"
# The same at their default settings, with which 8-bit products saturate on AVX2, and float32 is
# computed in bfloat16 where the processor has that.
ONNX_RUNTIME_DEFAULT, OPENVINO_DEFAULT = "ONNX Runtime's default", "OpenVINO's default"
PACKAGES = {ONNX_RUNTIME: "onnxruntime", OPENVINO: "openvino", MNN: "MNN"}


def _request(work: Work) -> tuple[str, Arrays]:
    return str(work.peer_file or work.file), dict(work.peer_inputs or work.inputs)


def onnx_runtime(work: Work, threads: int, _: Path, is_exact: bool = True) -> Inference:
    import onnxruntime

    file, inputs = _request(work)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Without this, its 8-bit products saturate.
    options.add_session_config_entry(
        "session.x64quantprecision", str(int(work.quantized and is_exact))
    )
    options.add_free_dimension_override_by_name("batch", len(next(iter(inputs.values()))))
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    outputs = [work.output, *work.other_outputs]
    return lambda: session.run(outputs, inputs)[0]


def openvino(
    work: Work, threads: int, _: Path, is_exact: bool = True, streams: int = 1
) -> Inference:
    os.environ["CI"] = "true"  # Turns its telemetry off.
    import openvino

    file, inputs = _request(work)
    core = openvino.Core()
    model = core.read_model(file)
    model.reshape({name: list(array.shape) for name, array in inputs.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY" if streams == 1 else "THROUGHPUT",
        "NUM_STREAMS": streams,
        "INFERENCE_NUM_THREADS": threads,
        **({"INFERENCE_PRECISION_HINT": "f32"} if is_exact else {}),
    }
    compiled = core.compile_model(model, "CPU", settings)
    idle = [compiled.create_infer_request() for _ in range(streams)]

    def infer() -> Array:
        request = idle.pop()
        if streams == 1:
            request.infer(inputs, share_inputs=True, share_outputs=True)
        else:
            request.start_async(inputs, share_inputs=True)
            request.wait()
        idle.append(request)
        answer: Array = request.get_tensor(work.output).data
        return answer

    return infer


def convert_for_mnn(work: Work, scratch: Path) -> None:
    # The converter itself. The package's command around it sends telemetry.
    import _tools

    model, target = str(Path(_request(work)[0]).resolve()), str(scratch / "model.mnn")
    # It leaves a file in the working folder.
    with contextlib.chdir(scratch):
        _tools.mnnconvert(["", "-f", "ONNX", "--modelFile", model, "--MNNModel", target])


def mnn(work: Work, threads: int, scratch: Path) -> Inference:
    from MNN import expr, nn

    inputs = _request(work)[1]
    manager = nn.create_runtime_manager(
        ({"backend": 0, "numThread": threads, "precision": "high"},)
    )
    module = nn.load_module_from_file(
        str(scratch / "model.mnn"),
        list(inputs),
        [work.output, *work.other_outputs],
        runtime_manager=manager,
    )
    variables = [
        expr.const(array.astype(kind), list(array.shape), expr.NCHW, element)
        for array in inputs.values()
        for kind, element in [("f4", expr.float) if array.dtype.kind == "f" else ("i4", expr.int)]
    ]
    return lambda: expr.convert(module.forward(variables)[0], expr.NCHW).read().copy()


Start = Callable[[Work, int, Path], Inference]
PEERS: dict[str, Start] = {ONNX_RUNTIME: onnx_runtime, OPENVINO: openvino, MNN: mnn}
DEFAULT_PEERS: dict[str, Start] = {
    ONNX_RUNTIME_DEFAULT: partial(onnx_runtime, is_exact=False),
    OPENVINO_DEFAULT: partial(openvino, is_exact=False),
}


def onnx_runtime_side_by_side(work: Work, _: int, scratch: Path) -> Inference:
    return onnx_runtime(work, 1, scratch)


def openvino_side_by_side(work: Work, threads: int, scratch: Path) -> Inference:
    return openvino(work, threads, scratch, streams=threads)


# As many callers as there are threads share one copy of the model, and each gets one core.
SIDE_BY_SIDE_PEERS: dict[str, Start] = {
    f"{ONNX_RUNTIME}, side by side": onnx_runtime_side_by_side,
    f"{OPENVINO}, side by side": openvino_side_by_side,
}
