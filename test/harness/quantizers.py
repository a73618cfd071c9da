"""Quantizes models with ONNX Runtime's own tools, as users do."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import shape_inference
from onnxruntime import quantization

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


def quantized_resnet(form: str) -> bytes:
    """In the form `QDQ` or `QOperator`, with a scale for each channel of a filter."""
    with tempfile.NamedTemporaryFile(suffix=".onnx") as folded:
        # The quantizer expects normalizations to have been folded.
        source = zoo.fetch(zoo.RESNET_50) / "model.onnx"
        quantization.quant_pre_process(source, folded.name, skip_symbolic_shape=True)
        model = Path(folded.name).read_bytes()
    samples = [{"image": zoo.resnet_photos()}]
    return quantize(model, samples, quant_format=quantization.QuantFormat[form], per_channel=True)
