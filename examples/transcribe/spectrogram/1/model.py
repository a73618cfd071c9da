"""Makes what Whisper's encoder takes: the log-mel spectrogram of 30 seconds."""

from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

SAMPLES, WINDOW, HOP = 30 * 16_000, 400, 160


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        self.filters = np.load(Path(pb.get_model_dir(), "mel_filters.npy"))

    def features(self, speech: Any) -> Any:
        sound = np.pad(np.pad(speech, (0, SAMPLES - len(speech))), WINDOW // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(sound, WINDOW)[:-1:HOP]
        power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
        mel = np.log10(np.maximum(power @ self.filters, 1e-10))
        return ((np.maximum(mel, mel.max() - 8) + 4) / 4).T[None].astype(np.float32)

    def execute(self, requests: list[pb.InferenceRequest]) -> list[pb.InferenceResponse]:
        each = (self.features(request.inputs()[0].as_numpy()) for request in requests)
        return [pb.InferenceResponse([pb.Tensor("features", features)]) for features in each]
