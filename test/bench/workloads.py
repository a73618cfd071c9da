"""What the engines are timed on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from harness import zoo
from harness.field import FIELD_MODELS, FLOAT16_TOLERANCE, FieldModel, Kind, tokens
from harness.graphs import Array, Arrays, Builder, normal
from harness.oracle import expected_outputs
from harness.quantizers import quantized_classifier
from harness.voices import SPECTROGRAM_TOLERANCE, coarse_spectrogram

from bench.timing import TOLERANCE

# A rounding that falls the other way is a whole step, so even exact 8-bit engines drift apart.
QUANTIZED_TOLERANCE = 2e-2


@dataclass
class Work:
    """One request to one model."""

    file: Path
    inputs: Arrays
    # The output by which the engines' answers are compared.
    output: str = "logits"
    # Set if the peers need the same computation in another form.
    peer_file: Path | None = None
    peer_inputs: Arrays | None = None
    quantized: bool = False
    # Whether Quern is told the request's shapes at load.
    declare_shapes: bool = True
    # The peers compute these too, as Quern does.
    other_outputs: Sequence[str] = ()
    tolerance: float = TOLERANCE
    # Set where int8 magnifies one rounding. Errors are then measured from this, and bounded
    # by ONNX Runtime's.
    float_answer: Array | None = None
    # What is compared of each answer.
    summarize: Callable[[Array], Array] = np.ravel


@dataclass
class Workload:
    name: str
    group: str
    # Takes the batch size, and a folder for any file that it writes.
    prepare: Callable[[int, Path], Work]
    # Set if the batch size is part of the workload.
    only_batch: int | None = None
    # Whether it is also timed in reduced precision, or if quantized against kernels that saturate.
    tries_fewer_bits: bool = False


def images(model: str, batch: int, _: Path, input_name: str = "image") -> Work:
    return Work(zoo.fetch(model) / "model.onnx", {input_name: normal(batch, 3, 224, 224)})


def minilm(batch: int, _: Path) -> Work:
    return Work(zoo.fetch(zoo.MINILM) / "model.onnx", tokens(batch, 128), "last_hidden_state")


def piper(_: int, __: Path) -> Work:
    return Work(
        zoo.fetch(zoo.PIPER) / "model.onnx",
        zoo.real_inputs(zoo.PIPER)[-1],
        "output",
        declare_shapes=False,
    )


def images_in_int8(model: str, batch: int, scratch: Path) -> Work:
    file = scratch / "int8.onnx"
    if not file.exists():
        file.write_bytes(quantized_classifier(model, "QDQ"))
    inputs = {"image": np.resize(zoo.resnet_photos(), (batch, 3, 224, 224))}
    work = Work(file, inputs, quantized=True, tolerance=QUANTIZED_TOLERANCE)
    if model != zoo.RESNET_50:
        # With random weights, ONNX Runtime differs from itself by more than that tolerance.
        original = str(zoo.fetch(model) / "model.onnx")
        work.float_answer = expected_outputs(original, inputs)["logits"]
    return work


def from_the_field(model: FieldModel, _: int, __: Path) -> Work:
    """It is loaded as people load it, with no shapes declared."""
    request = model.requests()[-1]
    float_answers = expected_outputs(str(model.original()), request)
    # A detector's near ties may change places, which leaves only its sorted scores as they were.
    reals = (name for name, answer in float_answers.items() if answer.dtype.kind == "f")
    output = "scores" if model.kind is Kind.DETECTOR else next(reals)
    tolerances = {Kind.FLOAT16: FLOAT16_TOLERANCE, Kind.VOICE: SPECTROGRAM_TOLERANCE}
    quantized = model.kind in (Kind.DYNAMIC_INT8, Kind.INT8_VOICE)
    return Work(
        model.file(),
        request,
        output,
        quantized=quantized,
        declare_shapes=False,
        other_outputs=[name for name in float_answers if name != output],
        tolerance=tolerances.get(model.kind, TOLERANCE),
        float_answer=float_answers[output] if quantized else None,
        summarize=coarse_spectrogram if model.kind in (Kind.VOICE, Kind.INT8_VOICE) else np.ravel,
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
    output = own.quern("BatchConvBias", *operands, pads=pads, name="y")
    (scratch / "own.onnx").write_bytes(own.model(output))
    stacked = {
        "x": inputs["x"].reshape(1, -1, side, side),
        "filters": inputs["filters"].reshape(-1, channels, taps, taps),
    }
    peer = Builder()
    operands = [peer.input(name, array.shape) for name, array in stacked.items()]
    grouped = peer.node("Conv", *operands, pads=pads, group=batch, name=output)
    (scratch / "peer.onnx").write_bytes(peer.model(grouped))
    return Work(scratch / "own.onnx", inputs, output, scratch / "peer.onnx", stacked)


CLASSIC, MORE, PER_SAMPLE, UNTUNED, FIELD = "classic", "more", "per-sample", "others", "field"

WORKLOADS = [
    *(
        Workload(name, CLASSIC, partial(images, model), tries_fewer_bits=True)
        for name, model in {
            "ResNet-18": "timm/resnet18.a1_in1k",
            "ResNet-50": zoo.RESNET_50,
            "VGG-16": "torchvision/vgg16",
            "SqueezeNet-1.1": "torchvision/squeezenet1_1",
            "MobileNetV2": zoo.MOBILENET_V2,
            "EfficientNet-B0": "torchvision/efficientnet_b0",
            "ConvNeXt-T": "torchvision/convnext_tiny",
        }.items()
    ),
    Workload(
        "ViT-B/16", MORE, partial(images, zoo.VIT, input_name="pixel_values"), tries_fewer_bits=True
    ),
    Workload("MiniLM-128", MORE, minilm, tries_fewer_bits=True),
    Workload("Piper", MORE, piper, only_batch=1),
    *(
        Workload(f"{name}-int8", MORE, partial(images_in_int8, model), tries_fewer_bits=True)
        for name, model in {"ResNet-50": zoo.RESNET_50, "MobileNetV2": zoo.MOBILENET_V2}.items()
    ),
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
    *(
        Workload(
            model.name,
            FIELD,
            partial(from_the_field, model),
            only_batch=1,
            tries_fewer_bits=model.name.startswith("SmolLM2-"),
        )
        for model in FIELD_MODELS
    ),
]
