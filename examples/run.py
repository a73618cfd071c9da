"""./dev example: fetches an example's models, serves them, and prints one answer as it comes."""

import argparse
import os
import queue
import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import samples
from harness import DIST, ROOT, zoo
from harness.daemon import Daemon, tensors
from harness.graphs import Arrays

# For each example, the files that its repository lacks: where each goes, and which model has it.
FETCHED = {
    "chat": {
        "smollm2/1/model.onnx": (zoo.SMOLLM2, "model.onnx"),
        "chat/1/tokenizer.json": (zoo.SMOLLM2, "tokenizer.json"),
    },
    "transcribe": {
        "silero/1/model.onnx": (zoo.SILERO_VAD, "model.onnx"),
        "spectrogram/1/mel_filters.npy": (zoo.WHISPER, "mel_filters.npy"),
        "whisper_encoder/1/model.onnx": (zoo.WHISPER, "model.onnx"),
        "whisper_decoder/1/model.onnx": (zoo.WHISPER, "decoder.onnx"),
        "write_down/1/tokenizer.json": (zoo.WHISPER, "tokenizer.json"),
        "write_down/1/generation_config.json": (zoo.WHISPER, "generation_config.json"),
    },
    "ocr": {
        "detect/1/model.onnx": (zoo.OCR_DETECTION, "model.onnx"),
        "recognize/1/model.onnx": (zoo.OCR_RECOGNITION, "model.onnx"),
    },
}


def lay_out(name: str) -> list[str]:
    """Makes the example's repository in the cache folder. Returns the flags that serve it."""
    folder = Path(os.environ["QUERN_CACHE"], "examples", name)
    models = folder / "models"
    shutil.rmtree(models, ignore_errors=True)
    shutil.copytree(ROOT / "examples" / name, models)
    for path, (source, file) in FETCHED[name].items():
        (models / path).parent.mkdir(parents=True, exist_ok=True)
        (models / path).symlink_to(zoo.fetch(source) / file)
    if name == "ocr":
        properties = onnx.load(models / "recognize/1/model.onnx").metadata_props
        characters = next(entry.value for entry in properties if entry.key == "character")
        (models / "spell/1/characters.txt").write_text(characters, encoding="utf-8")
    python = os.environ["QUERN_EXAMPLES_PYTHON"]
    return [f"--model-repository={models}", f"--data-dir={folder / 'data'}", f"--python={python}"]


def serve(flags: list[str]) -> Daemon:
    """The first start tunes the models."""
    daemon = Daemon(*flags, wait=False)
    daemon.wait_for_log("started, ", timeout=600)
    return daemon


def ask(daemon: Daemon, name: str, given: str | bytes) -> Iterator[str]:
    """Takes a message or a file's content, and gives the pieces of the answer."""
    inputs: Arrays = (
        {"text_input": np.array([given], object)}
        if isinstance(given, str)
        else {"file": np.frombuffer(given, np.uint8)}
    )
    answers: queue.SimpleQueue[Any] = queue.SimpleQueue()
    daemon.client.start_stream(lambda result, error: answers.put(error or result))
    try:
        daemon.client.async_stream_infer(name, tensors(inputs), enable_empty_final_response=True)
        while True:
            answer = answers.get()
            if isinstance(answer, Exception):
                raise SystemExit(str(answer))
            if (text := answer.as_numpy("text_output")) is not None:
                yield text[0].decode()
            if answer.get_response().parameters["triton_final_response"].bool_param:
                return
    finally:
        daemon.client.stop_stream(cancel_requests=True)


def main() -> None:
    parser = argparse.ArgumentParser("./dev example", description=__doc__)
    parser.add_argument("name", choices=FETCHED)
    parser.add_argument(
        "input", nargs="?", help="a message, a sound file or a picture; by default a sample"
    )
    arguments = parser.parse_args()
    name = arguments.name
    given: str | bytes
    if name == "chat":
        given = arguments.input or samples.QUESTION
    elif arguments.input:
        try:
            given = Path(os.environ["QUERN_CALLED_FROM"], arguments.input).read_bytes()
        except OSError as error:
            parser.error(str(error))
    else:
        given = samples.photograph() if name == "ocr" else samples.recording()
    flags = lay_out(name)
    print(f"$ {shlex.join([str(DIST / 'bin/quernd'), *flags])}\n", file=sys.stderr, flush=True)
    with serve(flags) as daemon:
        for piece in ask(daemon, name, given):
            print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
