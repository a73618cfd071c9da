"""Runs a float32 model in float64, for when ONNX Runtime's own rounding is too near the bound."""

import math
from typing import Any

import numpy as np
import onnx
from harness.graphs import Array, Arrays
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun


class Erf(OpRun):
    """ONNX's own rounds to float32."""

    def _run(self, *inputs: Any, **_: Any) -> tuple[Array]:
        return (np.vectorize(math.erf)(inputs[0]),)


class GatherElements(OpRun):
    """ONNX's own refuses a negative axis."""

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Array]:
        return (np.take_along_axis(inputs[0], inputs[1], attributes["axis"]),)


def widened(array: Array) -> Array:
    return array.astype(np.float64) if array.dtype == np.float32 else array


def float64_outputs(file: str, inputs: Arrays) -> dict[str, Array]:
    model = onnx.load(file)
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *(a.t for a in attributes if a.HasField("t"))]:
        tensor.CopyFrom(
            numpy_helper.from_array(widened(numpy_helper.to_array(tensor)), tensor.name)
        )
    for attribute in attributes:
        if attribute.name in ("to", "dtype") and attribute.i == TensorProto.FLOAT:
            attribute.i = TensorProto.DOUBLE
    evaluator = ReferenceEvaluator(model, new_ops=[Erf, GatherElements])
    outputs = evaluator.run(None, {name: widened(array) for name, array in inputs.items()})
    return dict(zip(evaluator.output_names, outputs, strict=True))
