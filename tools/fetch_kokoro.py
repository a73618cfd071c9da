"""Fetches the Kokoro voice. Runs in the hub environment; see test/harness/zoo.py.

Usage: fetch_kokoro.py kokoro/ID FOLDER

FOLDER receives model.onnx and model_quantized.onnx, and inputs0.npz and onwards with requests.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

# The ids of the phonemes of "Hello" and of "Hello, world!", between two of padding.
PHRASES = [
    [0, 50, 83, 54, 156, 57, 135, 0],
    [0, 50, 83, 54, 156, 57, 135, 3, 16, 65, 156, 87, 54, 46, 5, 0],
]


def main() -> None:
    name, folder = sys.argv[1].removeprefix("kokoro/"), Path(sys.argv[2])
    for file in ("model.onnx", "model_quantized.onnx"):
        shutil.copy(hf_hub_download(name, f"onnx/{file}"), folder / file)
    # Not every mirror has the voices' files, so the style is drawn at random.
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    for i, ids in enumerate(PHRASES):
        np.savez(folder / f"inputs{i}.npz", input_ids=[ids], style=style, speed=np.ones(1, "f4"))


if __name__ == "__main__":
    main()
