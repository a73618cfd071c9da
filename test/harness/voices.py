"""How Kokoro is judged.

Its vocoder reads the phases of a source signal, also in bins that are nearly silent. So rounding
decides the waveform, and ONNX Runtime differs from itself by half with its optimizations on and
off. The parts before and after those phases are held closely, and the whole only coarsely.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from harness.graphs import Array

SPECTROGRAM_TOLERANCE = 0.15
# The pitch and the features of the phonemes.
VOCODER_INPUTS = ["/encoder/F0_proj/Conv_output_0", "/decoder/decoder/decode.3/Div_4_output_0"]
SOURCE_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"


def coarse_spectrogram(audio: Array) -> Array:
    """Decibels above silence, for 16 bands in 24 equal parts of the time, whatever its length."""
    frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), 1024)[::128]
    power = np.abs(np.fft.rfft(frames * np.hanning(1024))) ** 2
    bands = np.add.reduceat(power, np.geomspace(4, 400, 16).astype(int), axis=1)
    levels = 10 * np.log10(1 + 1000 * bands)
    return np.array([part.mean(0) for part in np.array_split(levels, 24)])


def _save_part(model: onnx.ModelProto, outputs: list[str], target: Path) -> None:
    graph = model.graph
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    needed, given = set(outputs), {value.name for value in graph.input}
    for i in reversed(range(len(graph.node))):
        if needed.isdisjoint(set(graph.node[i].output) - given):
            del graph.node[i]
        else:
            needed.update(graph.node[i].input)
    for i in reversed(range(len(graph.initializer))):
        if graph.initializer[i].name not in needed:
            del graph.initializer[i]
    onnx.save(model, target)


def without_vocoder(original: Path, target: Path) -> None:
    _save_part(onnx.load(original), VOCODER_INPUTS, target)


def only_source(original: Path, target: Path) -> None:
    _save_part(onnx.load(original), [SOURCE_SPECTRUM], target)


def without_source(original: Path, target: Path) -> None:
    """The spectrum of the source signal becomes an input."""
    model = onnx.load(original)
    spectrum = helper.make_tensor_value_info(SOURCE_SPECTRUM, onnx.TensorProto.FLOAT, [1, 22, None])
    model.graph.input.append(spectrum)
    _save_part(model, [output.name for output in model.graph.output], target)
