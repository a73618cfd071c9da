"""What the engines are timed on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import zoo
from harness.graphs import Arrays, Builder, normal
from harness.quantizers import quantized_resnet


@dataclass
class Work:
    """One request to one model."""

    file: Path
    inputs: Arrays
    # The name of the first.
    output: str = "logits"
    # Set if the peers need the same computation in another form.
    peer_file: Path | None = None
    peer_inputs: Arrays | None = None
    quantized: bool = False
    # Some of its shapes depend on data.
    staged: bool = False


@dataclass
class Workload:
    name: str
    group: str
    # Takes the batch size, and a folder for any file that it writes.
    prepare: Callable[[int, Path], Work]
    # Set if the batch size is part of the workload.
    only_batch: int | None = None


def images(model: str, batch: int, _: Path, input_name: str = "image") -> Work:
    return Work(zoo.fetch(model) / "model.onnx", {input_name: normal(batch, 3, 224, 224)})


def tokens(batch: int, length: int) -> Arrays:
    ids = np.random.default_rng(0).integers(1000, 30_000, (batch, length))
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def minilm(batch: int, _: Path) -> Work:
    return Work(zoo.fetch(zoo.MINILM) / "model.onnx", tokens(batch, 128), "last_hidden_state")


def piper(_: int, __: Path) -> Work:
    return Work(
        zoo.fetch(zoo.PIPER) / "model.onnx", zoo.real_inputs(zoo.PIPER)[-1], "output", staged=True
    )


def resnet_int8(batch: int, scratch: Path) -> Work:
    file = scratch / "int8.onnx"
    if not file.exists():
        file.write_bytes(quantized_resnet("QDQ"))
    return Work(
        file, {"image": np.resize(zoo.resnet_photos(), (batch, 3, 224, 224))}, quantized=True
    )


def per_sample_filters(channels: int, side: int, taps: int, batch: int, scratch: Path) -> Work:
    """BatchConvBias. The peers take the batch as one image, with a group for each sample."""
    pads = [taps // 2] * 4
    inputs = {
        "x": normal(batch, channels, side, side),
        "filters": normal(batch, channels, channels, taps, taps, seed=1),
    }
    own = Builder()
    operands = [own.input(name, array.shape) for name, array in inputs.items()]
    (scratch / "own.onnx").write_bytes(own.model(own.quern("BatchConvBias", *operands, pads=pads)))
    stacked = {
        "x": inputs["x"].reshape(1, -1, side, side),
        "filters": inputs["filters"].reshape(-1, channels, taps, taps),
    }
    peer = Builder()
    operands = [peer.input(name, array.shape) for name, array in stacked.items()]
    grouped = peer.node("Conv", *operands, pads=pads, group=batch)
    (scratch / "peer.onnx").write_bytes(peer.model(grouped))
    return Work(scratch / "own.onnx", inputs, grouped, scratch / "peer.onnx", stacked)


CLASSIC, MORE, PER_SAMPLE, UNTUNED = "classic", "more", "per-sample", "others"

WORKLOADS = [
    *(
        Workload(name, CLASSIC, partial(images, model))
        for name, model in {
            "ResNet-18": "timm/resnet18.a1_in1k",
            "ResNet-50": zoo.RESNET_50,
            "VGG-16": "torchvision/vgg16",
            "SqueezeNet-1.1": "torchvision/squeezenet1_1",
            "MobileNetV2": "torchvision/mobilenet_v2",
            "EfficientNet-B0": "torchvision/efficientnet_b0",
            "ConvNeXt-T": "torchvision/convnext_tiny",
        }.items()
    ),
    Workload("ViT-B/16", MORE, partial(images, zoo.VIT, input_name="pixel_values")),
    Workload("MiniLM-128", MORE, minilm),
    Workload("Piper", MORE, piper, only_batch=1),
    Workload("ResNet-50-int8", MORE, resnet_int8),
    *(
        Workload(
            f"BatchConvBias-{channels}x{side}x{side}-{taps}x{taps}",
            PER_SAMPLE,
            partial(per_sample_filters, channels, side, taps),
            only_batch=32,
        )
        for channels, side in [(64, 56), (256, 14)]
        for taps in (1, 3)
    ),
    *(
        Workload(name, UNTUNED, partial(images, f"torchvision/{model}"))
        for name, model in {
            "DenseNet-121": "densenet121",
            "GoogLeNet": "googlenet",
            "MobileNetV3-L": "mobilenet_v3_large",
            "RegNetY-800MF": "regnet_y_800mf",
            "ResNeXt-50": "resnext50_32x4d",
            "ShuffleNetV2": "shufflenet_v2_x1_0",
        }.items()
    ),
]
