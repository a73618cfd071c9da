"""How Kokoro is judged.

Its vocoder takes the phase of a signal that is nearly silent in places, so rounding decides the
waveform, and ONNX Runtime differs from itself by half with its optimizations on and off.
"""

from pathlib import Path

import numpy as np
import onnx

from harness.graphs import Array

SPECTROGRAM_TOLERANCE = 0.1
# All that the vocoder reads of the phonemes: their pitch and their features.
VOCODER_INPUTS = ["/encoder/F0_proj/Conv_output_0", "/decoder/decoder/decode.3/Div_4_output_0"]


def coarse_spectrogram(audio: Array) -> Array:
    """The loudness of 16 bands of frequency in 24 equal parts of the time, whatever its length."""
    frames = np.lib.stride_tricks.sliding_window_view(audio.ravel(), 1024)[::128]
    power = np.abs(np.fft.rfft(frames * np.hanning(1024))) ** 2
    bands = np.add.reduceat(power, np.geomspace(4, 400, 16).astype(int), axis=1)
    return np.sqrt([part.mean(0) for part in np.array_split(bands, 24)])


def without_vocoder(original: Path, target: Path) -> None:
    model = onnx.load(original)
    graph = model.graph
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in VOCODER_INPUTS)
    needed = set(VOCODER_INPUTS)
    for i in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[i].output):
            del graph.node[i]
        else:
            needed.update(graph.node[i].input)
    for i in reversed(range(len(graph.initializer))):
        if graph.initializer[i].name not in needed:
            del graph.initializer[i]
    onnx.save(model, target)
