"""Exports a model of Hugging Face with optimum-onnx, as users do. Runs in the hub environment.

Usage: export_with_optimum.py optimum/ID FOLDER

FOLDER receives model.onnx and tokenizer.json. A language model adds prompt.npy. For a speech model,
model.onnx is the encoder, and it adds decoder.onnx, generation_config.json and mel_filters.npy.
"""

import logging
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

# The exporter needs an older transformers than the one that the other models are exported with, so
# these are installed into a temporary folder that comes first on the path.
PACKAGES = [
    "optimum-onnx==0.1.0",
    "optimum==2.1.0",
    "transformers==4.57.6",
    "tokenizers==0.22.2",
    "huggingface-hub==0.36.0",
    "requests==2.32.5",
    "urllib3==2.5.0",
    "charset-normalizer==3.4.4",
    "onnxruntime==1.32.0",
]


def smollm2(name: str, folder: Path, scratch: Path) -> None:
    import numpy as np
    import transformers
    from optimum.exporters.onnx import main_export

    main_export(name, scratch, task="text-generation-with-past", do_validation=False)
    for file in [*scratch.glob("model.onnx*"), scratch / "tokenizer.json"]:
        file.rename(folder / file.name)
    text = "A quern grinds grain between two stones, of which the upper one is turned by hand. "
    np.save(
        folder / "prompt.npy", transformers.AutoTokenizer.from_pretrained(name).encode(text * 8)
    )


def whisper(name: str, folder: Path, scratch: Path) -> None:
    import numpy as np
    import transformers
    from optimum.exporters.onnx import main_export

    main_export(name, scratch, task="automatic-speech-recognition-with-past", do_validation=False)
    (scratch / "encoder_model.onnx").rename(folder / "model.onnx")
    (scratch / "decoder_model_merged.onnx").rename(folder / "decoder.onnx")
    for file in ("tokenizer.json", "generation_config.json"):
        (scratch / file).rename(folder / file)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    np.save(folder / "mel_filters.npy", extractor.mel_filters)


MODELS: dict[str, Callable[[str, Path, Path], None]] = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": smollm2,
    "openai/whisper-tiny": whisper,
}


def main() -> None:
    name, folder = sys.argv[1].removeprefix("optimum/"), Path(sys.argv[2])
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        packages = Path(scratch, "packages")
        options = "--quiet", "--no-deps", "--no-compile", f"--target={packages}"
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *PACKAGES], check=True)
        sys.path.insert(0, str(packages))
        MODELS[name](name, folder, Path(scratch, "export"))


if __name__ == "__main__":
    main()
