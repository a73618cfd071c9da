"""Fetches a pretrained model. Runs in the hub environment; see test/harness/zoo.py.

Usage: fetch_model.py ID FOLDER

FOLDER receives model.onnx, and inputs0.npz and onwards with real inputs for it.
"""

import json
import shutil
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import skimage
import torch
import transformers
from huggingface_hub import hf_hub_download

Inputs = Iterator[dict[str, Any]]


def photos(height: int, width: int, mean: Any, deviation: Any) -> Any:
    """Coffee by Rachel Michetti, a cat by Stefan van der Walt (CC0), and NASA's astronaut."""
    originals = skimage.data.coffee(), skimage.data.chelsea(), skimage.data.astronaut()
    pixels = np.stack([skimage.transform.resize(photo, (height, width)) for photo in originals])
    return ((pixels - mean) / deviation).astype(np.float32).transpose(0, 3, 1, 2)


def export(model: Any, folder: Path, example: Any, axes: dict[int, str], *outputs: str) -> None:
    warnings.simplefilter("ignore")
    torch.onnx.export(
        model.eval(),
        (torch.from_numpy(example),),
        folder / "model.onnx",
        input_names=["pixel_values"],
        output_names=list(outputs),
        dynamic_axes={"pixel_values": axes},
        opset_version=17,
        dynamo=False,
    )


def vit(name: str, folder: Path) -> Inputs:
    images = photos(224, 224, 0.5, 0.5)
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    export(model, folder, images[:2], {0: "batch"}, "logits")
    yield from ({"pixel_values": batch} for batch in (images[:1], images))


def detr(name: str, folder: Path) -> Inputs:
    def images(height: int, width: int) -> Any:
        return photos(height, width, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    model = transformers.AutoModelForObjectDetection.from_pretrained(name)
    axes = {0: "batch", 2: "height", 3: "width"}
    export(model, folder, images(256, 320)[:2], axes, "logits", "pred_boxes")
    batches = images(800, 1200)[:1], images(300, 451)[1:2], images(333, 250)
    yield from ({"pixel_values": batch} for batch in batches)


def minilm(name: str, folder: Path) -> Inputs:
    for file in ("model.onnx", "model_quantized.onnx"):
        shutil.copy(hf_hub_download(name, f"onnx/{file}"), folder / file)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=hf_hub_download(name, "tokenizer.json"), pad_token="[PAD]"
    )
    sentence = "A quern grinds grain between two stones, of which the upper one is turned by hand. "
    for texts in (["Flour."], [sentence, "Mills came later."], [sentence * 12]):
        yield dict(tokenizer(texts, padding=True, return_token_type_ids=True, return_tensors="np"))


def piper(name: str, folder: Path) -> Inputs:
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    shutil.copy(hf_hub_download(name, voice), folder / "model.onnx")
    symbols = json.loads(Path(hf_hub_download(name, f"{voice}.json")).read_bytes())
    for phonemes, slowness in [("həlˈoʊ.", 1), ("ðə mˈɪl ɡɹˈaɪndz slˈoʊli, bˌʌt fˈaɪn.", 1.3)]:  # noqa: RUF001
        ids = [symbols["phoneme_id_map"][symbol][0] for symbol in "_".join(f"^{phonemes}$")]
        # The first and last scales are those of the noise.
        scales = np.array([0, slowness, 0], np.float32)
        yield {"input": [ids], "input_lengths": [len(ids)], "scales": scales}


MODELS: dict[str, Callable[[str, Path], Inputs]] = {
    "google/vit-base-patch16-224": vit,
    "facebook/detr-resnet-50": detr,
    "Xenova/all-MiniLM-L6-v2": minilm,
    "rhasspy/piper-voices": piper,
}


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    for i, inputs in enumerate(MODELS[name](name, folder)):
        np.savez(folder / f"inputs{i}.npz", **inputs)


if __name__ == "__main__":
    main()
