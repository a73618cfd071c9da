"""Strings and pictures."""

import io

import numpy as np
from harness.graphs import Arrays, parse

from bench.operator_models import Case, Sent, node

VOCABULARY = [f"Word{i}" for i in range(2000)]
_DRAWN = np.random.default_rng(0).choice(VOCABULARY, (256, 20))
WORDS = Sent(_DRAWN.ravel().astype(object))
SENTENCES = Sent(np.array([" ".join(row) for row in _DRAWN], object))


def _jpeg() -> tuple[bytes, Arrays]:
    from PIL import Image

    file = io.BytesIO()
    Image.effect_mandelbrot((640, 480), (-2, -1, 1, 1), 50).convert("RGB").save(file, "JPEG")
    model = parse("g (uint8[n] x) => (uint8[h, w, 3] y) { y = ImageDecoder(x) }")
    return model, {"x": np.frombuffer(file.getvalue(), np.uint8)}


CASES = [
    node("StringConcat", WORDS, WORDS),
    node("StringSplit", SENTENCES, outputs=2),
    node("StringNormalizer", WORDS, case_change_action="LOWER", stopwords=VOCABULARY[:50]),
    node("RegexFullMatch", WORDS, pattern=r"\w+1\d"),
    node(
        "com.microsoft.Tokenizer", SENTENCES, tokenexp=r"\w+", mark=0, mincharnum=1, pad_value="#"
    ),
    node(
        "ai.onnx.ml.CategoryMapper",
        WORDS,
        cats_strings=VOCABULARY,
        cats_int64s=range(len(VOCABULARY)),
    ),
    Case("ImageDecoder", "a JPEG of 640x480", _jpeg),
]
