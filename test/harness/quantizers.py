"""Quantizes models with ONNX Runtime's own tools, as users do."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import shape_inference
from onnxruntime import quantization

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
