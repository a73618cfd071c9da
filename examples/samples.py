"""What the examples take when they are given nothing. It is all made here."""

import io
import wave

import numpy as np
from harness.field import SAMPLE_RATE, speech
from PIL import Image, ImageDraw, ImageFont

QUESTION = "What is flour made from?"
LINES = [
    "A quern grinds grain between two stones.",
    "The upper one is turned by hand.",
    "Flour, 2 kg",
]


def recording() -> bytes:
    """A WAV file in which Piper says "The mill grinds slowly, but fine" twice, with a pause."""
    sound = np.tile(np.pad(speech(), SAMPLE_RATE), 2)
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        writer.writeframes((np.clip(sound, -1, 1) * 32767).astype("<i2").tobytes())
    return file.getvalue()


def photograph() -> bytes:
    """A JPEG file of LINES, a little askew."""
    page = Image.new("RGB", (800, 300), "ivory")
    ImageDraw.Draw(page).multiline_text(
        (50, 60), "\n".join(LINES), "navy", ImageFont.load_default(36), spacing=24
    )
    file = io.BytesIO()
    page.rotate(2, Image.Resampling.BICUBIC, fillcolor="ivory").save(file, "JPEG")
    return file.getvalue()
