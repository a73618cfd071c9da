"""Cuts a sound file into stretches of speech, with a response for each."""

import io
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np
import soundfile
import soxr
import triton_python_backend_utils as pb

RATE = 16_000
# Silero hears this many new samples at a time, after the last few that it has heard.
CHUNK, OVERLAP = 512, 64
# These count chunks. Whisper takes 30 seconds at most.
PAUSE, MARGIN, LONGEST = 31, 6, 900


def read(file: Any) -> Any:
    sound, rate = soundfile.read(io.BytesIO(file), dtype="float32", always_2d=True)
    return soxr.resample(sound.mean(axis=1), rate, RATE)


def is_speech(sound: Any) -> Iterator[bool]:
    """For each chunk in turn. They are one sequence, whose state the daemon keeps."""
    count, sequence = -(-len(sound) // CHUNK), uuid.uuid4().hex
    padded = np.pad(sound, (OVERLAP, CHUNK))
    for i in range(count):
        inputs = [pb.Tensor("input", padded[None, i * CHUNK : (i + 1) * CHUNK + OVERLAP])]
        inputs += [pb.Tensor("sr", np.array(RATE))] * (i == 0)
        flags = pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START * (i == 0)
        flags |= pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END * (i == count - 1)
        response = pb.InferenceRequest(
            model_name="silero", inputs=inputs, correlation_id=sequence, flags=flags
        ).exec()
        if response.has_error():
            raise pb.TritonModelException(response.error().message())
        yield response.output_tensors()[0].as_numpy().item() > 0.5


def stretches(sound: Any) -> Iterator[Any]:
    first, last, done = None, 0, 0
    for i, speaks in enumerate(is_speech(sound)):
        if speaks:
            first, last = max(i - MARGIN, done) if first is None else first, i
        if first is not None and (i - last >= PAUSE or i - first >= LONGEST):
            done = min(last + MARGIN, i) + 1
            yield sound[first * CHUNK : done * CHUNK]
            first = None
    if first is not None:
        yield sound[first * CHUNK : (last + MARGIN + 1) * CHUNK]


class TritonPythonModel:
    def execute(self, requests: list[pb.InferenceRequest]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            try:
                for speech in stretches(read(request.inputs()[0].as_numpy())):
                    if request.is_cancelled():
                        break
                    sender.send(pb.InferenceResponse([pb.Tensor("speech", speech)]))
            except soundfile.LibsndfileError as error:
                refusal = f"expected a WAV, FLAC, Ogg or MP3 file: {error.error_string}"
                sender.send(
                    pb.InferenceResponse(error=pb.TritonError(refusal, pb.TritonError.INVALID_ARG))
                )
            sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
