"""Quantizes models with ONNX Runtime's own tools, as users do."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference
from onnxruntime import quantization
from onnxruntime.capi._pybind_state import quantize_matmul_4bits

from harness import zoo
from harness.graphs import Arrays


class Samples:
    def __init__(self, samples: Sequence[Arrays]) -> None:
        self._samples = iter(samples)

    def get_next(self) -> Arrays | None:
        return next(self._samples, None)


def quantize(model: bytes, samples: Sequence[Arrays] | None, **options: Any) -> bytes:
    """Statically by the samples, or with none dynamically."""
    logging.getLogger().setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(shape_inference.infer_shapes(model), source)
        if samples is None:
            quantization.quantize_dynamic(source, target, **options)
        else:
            quantization.quantize_static(source, target, Samples(samples), **options)
        return target.read_bytes()


def quantize_in_blocks(model: bytes, accuracy_level: int = 0, block: int = 32) -> bytes:
    """Gives each MatMul's constant weights 4 bits and zero points, as MatMulNBitsQuantizer does.

    That class needs a further package, so this calls the routine that does its arithmetic.
    """
    parsed = onnx.load_from_string(model)
    constants = {tensor.name: tensor for tensor in parsed.graph.initializer}
    for node in parsed.graph.node:
        stored = constants.get(node.input[1]) if node.op_type == "MatMul" else None
        if stored is None or len(stored.dims) != 2:
            continue
        depth, columns = stored.dims
        blocks = -(-depth // block)
        weights = np.pad(numpy_helper.to_array(stored), [(0, -depth % block), (0, 0)])
        packed = np.zeros((columns, blocks, block // 2), np.uint8)
        scales = np.zeros((columns, blocks), np.float32)
        zeros = np.zeros((columns, (blocks + 1) // 2), np.uint8)
        quantize_matmul_4bits(packed, weights, scales, zeros, block, columns, depth, False)
        node.op_type, node.domain = "MatMulNBits", "com.microsoft"
        del node.input[1]
        for part, array in {"packed": packed, "scales": scales, "zeros": zeros}.items():
            node.input.append(f"{stored.name}_{part}")
            constants[node.input[-1]] = numpy_helper.from_array(array, node.input[-1])
        sizes = {"K": depth, "N": columns, "bits": 4, "block_size": block}
        for name, value in (sizes | {"accuracy_level": accuracy_level}).items():
            node.attribute.append(helper.make_attribute(name, value))
    read = {name for node in parsed.graph.node for name in node.input}
    del parsed.graph.initializer[:]
    parsed.graph.initializer.extend(tensor for name, tensor in constants.items() if name in read)
    parsed.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return bytes(parsed.SerializeToString())


def quantized_classifier(name: str, form: str) -> bytes:
    """In the form `QDQ` or `QOperator`, with a scale for each channel of a filter."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as folded:
        # The quantizer expects normalizations to have been folded.
        source = zoo.fetch(name) / "model.onnx"
        quantization.quant_pre_process(source, folded.name, skip_symbolic_shape=True)
        model = Path(folded.name).read_bytes()
    samples = [{"image": zoo.resnet_photos()}]
    return quantize(model, samples, quant_format=quantization.QuantFormat[form], per_channel=True)
