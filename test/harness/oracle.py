"""Runs ONNX Runtime, which Quern is held to."""

from typing import Any

import onnxruntime

from harness.graphs import Array, Arrays


def onnx_runtime(model: bytes | str, threads: int = 1, optimize: bool = True) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def expected_outputs(model: bytes | str, inputs: Arrays) -> dict[str, Array]:
    # Its optimizations bring in integer kernels that can saturate.
    session = onnx_runtime(model, optimize=False)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))
