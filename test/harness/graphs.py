"""Builds small ONNX models."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx.parser
from onnx import helper, numpy_helper

Array = npt.NDArray[Any]
Arrays = Mapping[str, Array]


class Builder:
    """Each method returns the name of the tensor that it adds."""

    def __init__(self, opset: int = 22, seed: int = 0) -> None:
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.graph = onnx.GraphProto(name="graph")

    def input(self, name: str, shape: Sequence[int | str], dtype: Any = np.float32) -> str:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def constant(self, values: npt.ArrayLike, dtype: Any = np.float32) -> str:
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def weights(self, *shape: int) -> str:
        """Random, and scaled so that activations keep their size."""
        return self.constant(self.random.standard_normal(shape) / np.sqrt(np.prod(shape[1:])))

    def node(self, op: str, *inputs: str, name: str = "", **attributes: Any) -> str:
        name = name or f"{op.lower()}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def quern(self, op: str, *inputs: str, **attributes: Any) -> str:
        """One of Quern's own operators."""
        return self.node(op, *inputs, domain="quern", **attributes)

    def conv(self, x: str, inputs: int, outputs: int, size: int = 3, **attributes: Any) -> str:
        """With a bias, and padded to keep the image's size unless told otherwise."""
        attributes.setdefault("pads", [size // 2] * 4)
        weights = self.weights(outputs, inputs // attributes.get("group", 1), size, size)
        return self.node("Conv", x, weights, self.weights(outputs), **attributes)

    def model(self, *outputs: str) -> bytes:
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("quern", 1)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return bytes(model.SerializeToString())


def parse(text: str) -> bytes:
    """A model from a graph in ONNX's text syntax."""
    header = '<ir_version: 10, opset_import: ["" : 22, "quern" : 1]>'
    return bytes(onnx.parser.parse_model(header + text).SerializeToString())


def normal(*shape: int, seed: int = 0) -> Array:
    return np.asarray(np.random.default_rng(seed).standard_normal(shape), np.float32)


def relative_error(actual: Array, expected: Array) -> float:
    """In the L2 norm."""
    reference = expected.astype(np.float64)
    # np.linalg.norm wakes BLAS's spinning threads, which slow eight clients down thirtyfold.
    error, size = (
        float(np.sqrt(np.square(each).sum())) for each in (actual - reference, reference)
    )
    return error / max(size, 1e-30)
