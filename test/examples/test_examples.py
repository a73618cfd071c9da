"""The examples' results, with their real models. `./dev test-examples` runs these."""

import io
import itertools
import os
import re
import subprocess
import sys
import wave

import numpy as np
import pytest
import run
import samples
from harness import ROOT, generation, zoo
from harness.oracle import onnx_runtime
from PIL import Image


def command(*arguments):
    return subprocess.check_output(
        [sys.executable, ROOT / "examples/run.py", *arguments], text=True
    )


def words(text):
    return re.findall(r"\w+", text.lower())


def with_tokenizer(expression):
    """The tests' own interpreter has no tokenizer."""
    file = str(zoo.fetch(zoo.SMOLLM2) / "tokenizer.json")
    program = (
        f"import tokenizers; t = tokenizers.Tokenizer.from_file({file!r}); print({expression})"
    )
    return subprocess.check_output([os.environ["QUERN_EXAMPLES_PYTHON"], "-c", program], text=True)


def test_chat_streams_onnx_runtimes_answer():
    prompt = (
        "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, "
        "trained by Hugging Face<|im_end|>\n"
        f"<|im_start|>user\n{samples.QUESTION}<|im_end|>\n<|im_start|>assistant\n"
    )
    ids = list(map(int, with_tokenizer(f"*t.encode({prompt!r}).ids").split()))
    step = generation.peer_sequence(onnx_runtime(str(zoo.fetch(zoo.SMOLLM2) / "model.onnx"), 2))
    end = 2
    tokens = itertools.takewhile(
        end.__ne__, itertools.islice(generation.continuation(step, ids), 256)
    )
    expected = with_tokenizer(f"t.decode({list(tokens)})")
    assert "flour" in words(expected)
    assert command("chat") == expected
    with run.serve(run.lay_out("chat")) as daemon:
        assert len(list(run.ask(daemon, "chat", samples.QUESTION))) > 10
        assert daemon.metric("quern_live_sequences") == 0


def test_transcribe_writes_a_line_for_each_stretch_of_speech():
    sentence = words("The mill grinds slowly, but fine")
    assert [words(line) for line in command("transcribe").strip().splitlines()] == [sentence] * 2
    with wave.open(io.BytesIO(samples.recording())) as reader:
        mono = np.frombuffer(reader.readframes(-1), "<i2")

    def as_stereo_at_48_khz(sound):
        file = io.BytesIO()
        with wave.open(file, "wb") as writer:
            writer.setparams((2, 2, 48_000, 0, "NONE", ""))
            writer.writeframes(np.repeat(sound, 6).tobytes())
        return file.getvalue()

    with run.serve(run.lay_out("transcribe")) as daemon:
        assert [
            words(line) for line in run.ask(daemon, "transcribe", as_stereo_at_48_khz(mono))
        ] == [sentence] * 2
        for silence in (mono * 0, mono[:0]):
            assert not list(run.ask(daemon, "transcribe", as_stereo_at_48_khz(silence)))
        with pytest.raises(SystemExit, match="expected a WAV"):
            list(run.ask(daemon, "transcribe", b"no sound"))


def test_ocr_reads_the_lines_in_order():
    assert command("ocr").strip().splitlines() == samples.LINES
    # A telephone that is held upright stores its picture on its side.
    exif, turned, blank = Image.Exif(), io.BytesIO(), io.BytesIO()
    exif[0x112] = 6
    Image.open(io.BytesIO(samples.photograph())).transpose(Image.Transpose.ROTATE_90).save(
        turned, "JPEG", exif=exif
    )
    Image.new("L", (5, 5), 255).save(blank, "PNG")
    with run.serve(run.lay_out("ocr")) as daemon:
        assert "".join(run.ask(daemon, "ocr", turned.getvalue())).splitlines() == samples.LINES
        assert not list(run.ask(daemon, "ocr", blank.getvalue()))
