"""Exports a PyTorch model with seeded random weights. Runs in the export environment.

Usage: export_untrained.py NAME FOLDER

FOLDER receives model.onnx, and inputs0.npz and onwards with requests for it.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import skimage
import torch
from torch.nn.utils import rnn
from torchvision.models import detection

Inputs = Iterator[dict[str, Any]]
SIDE = 320


def export(
    model: Any,
    folder: Path,
    example: Mapping[str, Any],
    outputs: Sequence[str],
    axes: Mapping[str, Mapping[int, str]],
) -> None:
    torch.onnx.export(
        model.eval(),
        tuple(map(torch.from_numpy, example.values())),
        folder / "model.onnx",
        input_names=list(example),
        output_names=list(outputs),
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def photos() -> Any:
    """Eight of scikit-image's samples, all CC0 or in the public domain, with values from 0 to 1."""
    names = "coffee", "chelsea", "astronaut", "rocket", "camera", "coins", "brick", "clock"
    originals = (np.atleast_3d(getattr(skimage.data, name)()) for name in names)
    pixels = np.stack([skimage.transform.resize(photo, (SIDE, SIDE, 3)) for photo in originals])
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def detector(model: Any, folder: Path, *outputs: str) -> Inputs:
    images = photos()
    # Fresh normalizations let the activations vanish or explode, and then all the scores tie.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.3, 0.9)
            torch.nn.init.uniform_(layer.bias, 0.1, 0.6)
            layer.momentum = None
    with torch.no_grad():
        model.backbone.train()(model.transform.normalize(torch.from_numpy(images[:4])))
        # Spreads the class scores, so that some pass the threshold and few are nearly equal.
        classifier, spreads = model.roi_heads.box_predictor.cls_score, []
        with classifier.register_forward_hook(lambda _, __, logits: spreads.append(logits.std())):
            model.eval()(torch.from_numpy(images[:1]))
        classifier.weight /= spreads[0]
    axes = {name: {0: "detections"} for name in outputs}
    export(model, folder, {"image": images[:1]}, outputs, axes)
    yield from ({"image": image[None]} for image in images)


def faster_r_cnn(folder: Path) -> Inputs:
    model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None)
    return detector(model, folder, "boxes", "labels", "scores")


def mask_r_cnn(folder: Path) -> Inputs:
    model = detection.maskrcnn_resnet50_fpn(
        weights_backbone=None,
        min_size=SIDE,
        max_size=SIDE,
        rpn_post_nms_top_n_test=50,
        box_detections_per_img=10,
    )
    return detector(model, folder, "boxes", "labels", "scores", "masks")


class Tagger(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, words: int) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(words, 128)
        self.lstm = torch.nn.LSTM(128, 256, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = torch.nn.Linear(512, 17)

    def forward(self, ids: Any, lengths: Any) -> Any:
        packed = rnn.pack_padded_sequence(self.embedding(ids), lengths, batch_first=True)
        return self.tags(rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])


def lstm_tagger(folder: Path) -> Inputs:
    words, random = 10_000, np.random.default_rng(0)
    requests = [
        {"ids": random.integers(words, size=(len(lengths), lengths[0])), "lengths": lengths}
        for lengths in map(np.array, ([1], [9, 9, 2], range(64, 32, -2)))
    ]
    sequence = {0: "batch", 1: "length"}
    axes = {"ids": sequence, "lengths": {0: "batch"}, "tags": sequence}
    export(Tagger(words), folder, requests[1], ["tags"], axes)
    yield from requests


class TextClassifier(torch.nn.Module):  # type: ignore[misc]
    """With offsets, its EmbeddingBag is exported as a Loop with one trip for each bag."""

    def __init__(self, words: int) -> None:
        super().__init__()
        self.bags = torch.nn.EmbeddingBag(words, 64)
        self.classes = torch.nn.Linear(64, 4)

    def forward(self, ids: Any, offsets: Any) -> Any:
        return self.classes(self.bags(ids, offsets))


def embedding_bag(folder: Path) -> Inputs:
    words, random = 10_000, np.random.default_rng(0)
    requests = [
        {"ids": random.integers(words, size=sum(sizes)), "offsets": np.cumsum([0, *sizes[:-1]])}
        for sizes in ([5], [3, 1, 7], random.integers(1, 40, 64).tolist())
    ]
    axes = {"ids": {0: "words"}, "offsets": {0: "bags"}, "logits": {0: "bags"}}
    export(TextClassifier(words), folder, requests[1], ["logits"], axes)
    yield from requests


MODELS: dict[str, Callable[[Path], Inputs]] = {
    "untrained/faster-r-cnn": faster_r_cnn,
    "untrained/mask-r-cnn": mask_r_cnn,
    "untrained/lstm-tagger": lstm_tagger,
    "untrained/embedding-bag": embedding_bag,
}


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    for i, inputs in enumerate(MODELS[name](folder)):
        np.savez(folder / f"inputs{i}.npz", **inputs)


if __name__ == "__main__":
    main()
