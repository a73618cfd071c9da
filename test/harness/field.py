"""Models as people have them, with real requests, for both `./dev models` and `./dev bench`."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from harness import zoo
from harness.graphs import Array, Arrays
from harness.oracle import expected_outputs
from harness.quantizers import quantize, quantize_in_blocks

SAMPLE_RATE = 16_000
# ONNX Runtime keeps float32 between most operators, where Quern may round each result to 11 bits.
FLOAT16_TOLERANCE = 5e-3
# A dynamic int8 answer may be this many times as far from the float model's as ONNX Runtime's is.
INT8_SPREADS = 2


class Kind(Enum):
    """Decides how a model's answers are judged."""

    FLOAT32 = auto()
    FLOAT16 = auto()
    DYNAMIC_INT8 = auto()
    DETECTOR = auto()
    VOICE = auto()
    # Its publisher quantized it.
    INT8_VOICE = auto()


@dataclass
class FieldModel:
    name: str
    # The name that zoo.fetch takes.
    source: str
    # The last request is the one that is timed.
    make_requests: Callable[[str], list[Arrays]] = zoo.real_inputs
    kind: Kind = Kind.FLOAT32
    # Makes the model's file of the original, in place of the conversion that its kind has.
    convert: Callable[[Path, Path], None] | None = None

    def original(self) -> Path:
        """The float32 model, which the other kinds are converted from."""
        return zoo.fetch(self.source) / "model.onnx"

    def file(self) -> Path:
        if self.kind is Kind.INT8_VOICE:
            return self.original().with_name("model_quantized.onnx")
        conversions = {Kind.FLOAT16: _to_float16, Kind.DYNAMIC_INT8: _to_int8}
        convert = self.convert or conversions.get(self.kind)
        return _converted(self.original(), convert) if convert else self.original()

    def part(self, cut: Callable[[Path, Path], None]) -> Path:
        return _converted(self.original(), cut)

    def requests(self) -> list[Arrays]:
        return self.make_requests(self.source)


def _converted(original: Path, convert: Callable[[Path, Path], None]) -> Path:
    """Keeps the result beside the original, until ONNX Runtime and its converters change."""
    file = original.with_name(f"model{convert.__name__}-{version('onnxruntime')}.onnx")
    if not file.exists():
        draft = file.with_suffix(".draft.onnx")
        convert(original, draft)
        draft.rename(file)
    return file


def _to_float16(original: Path, target: Path) -> None:
    from onnxruntime.transformers import float16

    with warnings.catch_warnings(action="ignore"):
        model = float16.convert_float_to_float16(onnx.load(original), keep_io_types=True)
    onnx.save(model, target)


def _to_int8(original: Path, target: Path) -> None:
    target.write_bytes(quantize(original.read_bytes(), None))


def _to_fused_operators(original: Path, target: Path) -> None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_model

    # Shape inference would need SymPy and a higher level PyTorch.
    options = FusionOptions("bert")
    options.enable_shape_inference = False
    model = optimize_model(str(original), "bert", optimization_options=options, opt_level=0)
    model.save_model_to_file(str(target))


def _to_published_int8(original: Path, target: Path) -> None:
    target.write_bytes(original.with_name("model_quantized.onnx").read_bytes())


def _to_4_bits(original: Path, target: Path) -> None:
    target.write_bytes(quantize_in_blocks(original.read_bytes()))


def _to_4_bits_with_int8_rows(original: Path, target: Path) -> None:
    target.write_bytes(quantize_in_blocks(original.read_bytes(), accuracy_level=4))


def tokens(batch: int, length: int) -> Arrays:
    """A request to MiniLM."""
    ids = np.random.default_rng(0).integers(1000, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _sentences(source: str) -> list[Arrays]:
    return [*zoo.real_inputs(source), tokens(1, 128)]


def _photographs(source: str) -> list[Arrays]:
    """Three are enough to judge by. The rest are for timing the planning of a new photograph."""
    return zoo.real_inputs(source)[:3]


def speech() -> Array:
    """A sentence of about three seconds, as Piper speaks it at 22,050 Hz, at SAMPLE_RATE."""
    piper = str(zoo.fetch(zoo.PIPER) / "model.onnx")
    audio = expected_outputs(piper, zoo.real_inputs(zoo.PIPER)[-1])["output"].ravel()
    count = len(audio) * SAMPLE_RATE // 22_050
    return np.asarray(np.fft.irfft(np.fft.rfft(audio), count) * count / len(audio), np.float32)


def _speech_chunks(source: str) -> list[Arrays]:
    """One chunk at each of Silero's rates, then eight chunks with the states that it gave them."""
    file, audio = str(zoo.fetch(source) / "model.onnx"), speech()

    def request(chunks: Array, rate: int = SAMPLE_RATE) -> Arrays:
        state = np.zeros((2, len(chunks), 128), np.float32)
        return {"input": np.ascontiguousarray(chunks), "state": state, "sr": np.array(rate)}

    # A chunk has 512 new samples, after the last 64 of the chunk before it.
    chunks = np.lib.stride_tricks.sliding_window_view(audio, 576)[::512]
    state = expected_outputs(file, request(chunks[0:64:8]))["stateN"]
    return [
        request(chunks[20:21]),
        request(chunks[20:21, ::2], SAMPLE_RATE // 2),
        {**request(chunks[1:65:8]), "state": state},
    ]


def spectrogram(sound: Array) -> Arrays:
    """Whisper takes the log-mel spectrogram of 30 seconds."""
    audio = np.pad(np.pad(sound, (0, 30 * SAMPLE_RATE - len(sound))), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(audio, 400)[:-1:160]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    mel = np.log10(np.maximum(power @ np.load(zoo.fetch(zoo.WHISPER) / "mel_filters.npy"), 1e-10))
    features = (np.maximum(mel, mel.max() - 8) + 4) / 4
    return {"input_features": np.ascontiguousarray(features.T[None], np.float32)}


def _spectrograms(_: str) -> list[Arrays]:
    return [spectrogram(np.resize(speech(), 30 * SAMPLE_RATE))]


def smollm2_request(start: int, length: int, previous: Arrays | None = None) -> Arrays:
    """Feeds the prompt's tokens from `start` up to `length`.

    The cache comes from `previous`, the answer that ended at `start`. Without one it holds zeros.
    """
    prompt = np.load(zoo.fetch(zoo.SMOLLM2) / "prompt.npy")
    zeros = np.zeros((1, 3, start, 64), np.float32)
    names = [f"{layer}.{part}" for layer in range(30) for part in ("key", "value")]
    return {
        "input_ids": prompt[None, start:length],
        "attention_mask": np.ones((1, length), np.int64),
        "position_ids": np.arange(start, length)[None],
        **{f"past_key_values.{n}": previous[f"present.{n}"] if previous else zeros for n in names},
    }


def _prompt_and_step(source: str) -> list[Arrays]:
    prompt = smollm2_request(0, 18)
    answer = expected_outputs(str(zoo.fetch(source) / "model.onnx"), prompt)
    return [prompt, smollm2_request(18, 19, answer)]


def _nine_tokens(_: str) -> list[Arrays]:
    return [tokens(1, 9)]


FIELD_MODELS = [
    FieldModel("MiniLM-9-tokens", zoo.MINILM, _nine_tokens),
    FieldModel("MiniLM-float16", zoo.MINILM, _sentences, Kind.FLOAT16),
    FieldModel("MiniLM-optimized", zoo.MINILM, _sentences, convert=_to_fused_operators),
    FieldModel("MiniLM-int8", zoo.MINILM, _sentences, Kind.DYNAMIC_INT8, _to_published_int8),
    FieldModel("MiniLM-4-bit", zoo.MINILM, _sentences, convert=_to_4_bits),
    FieldModel("PP-OCR-detection", zoo.OCR_DETECTION),
    FieldModel("PP-OCR-recognition", zoo.OCR_RECOGNITION),
    FieldModel("Magika", zoo.MAGIKA),
    FieldModel("Silero-VAD", zoo.SILERO_VAD, _speech_chunks),
    FieldModel("Kokoro", zoo.KOKORO, kind=Kind.VOICE),
    FieldModel("Kokoro-int8", zoo.KOKORO, kind=Kind.INT8_VOICE),
    FieldModel("Whisper-encoder", zoo.WHISPER, _spectrograms),
    FieldModel("SmolLM2", zoo.SMOLLM2, _prompt_and_step),
    FieldModel("SmolLM2-int8", zoo.SMOLLM2, _prompt_and_step, Kind.DYNAMIC_INT8),
    FieldModel(
        "SmolLM2-4-bit", zoo.SMOLLM2, _prompt_and_step, Kind.DYNAMIC_INT8, _to_4_bits_with_int8_rows
    ),
    FieldModel("LSTM-tagger", zoo.LSTM_TAGGER),
    FieldModel("Faster-R-CNN", zoo.FASTER_R_CNN, _photographs, Kind.DETECTOR),
    FieldModel("Mask-R-CNN", zoo.MASK_R_CNN, _photographs, Kind.DETECTOR),
    FieldModel("Random-forest", zoo.RANDOM_FOREST),
    FieldModel("EmbeddingBag", zoo.EMBEDDING_BAG),
]
