"""Writes a vision model as ONNX. Runs in the export environment; see test/harness/zoo.py.

Usage: export_model.py NAME FOLDER

NAME is `timm/ID` for pretrained weights from Hugging Face, or `torchvision/NAME` for seeded random
ones. FOLDER receives model.onnx, and for a pretrained model labels.txt, photo.png and
preprocessing.json too.
"""

import json
import shutil
import sys
import warnings
from pathlib import Path

import torch

HUB_UNREACHABLE = 3


def pretrained(name: str, folder: Path) -> torch.nn.Module:
    import skimage
    import timm

    try:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True)
    except (OSError, RuntimeError) as error:
        print(f"Cannot fetch {name}: {str(error).splitlines()[0]}", file=sys.stderr)
        sys.exit(HUB_UNREACHABLE)
    classes = timm.data.ImageNetInfo()
    labels = [classes.index_to_description(i) for i in range(classes.num_classes())]
    (folder / "labels.txt").write_text("\n".join(labels) + "\n", encoding="utf-8")
    config = timm.data.resolve_model_data_config(model)
    resize = int(config["input_size"][-1] / config["crop_pct"])
    preprocessing = {"resize": resize, "mean": config["mean"], "std": config["std"]}
    (folder / "preprocessing.json").write_text(json.dumps(preprocessing))
    # A cup of espresso, by Rachel Michetti, CC0.
    shutil.copy(Path(skimage.data_dir) / "coffee.png", folder / "photo.png")
    return model


def untrained(name: str) -> torch.nn.Module:
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    # Fresh normalizations do nothing, and would hide a mistake in folding them.
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.3, 0.9)
            torch.nn.init.uniform_(layer.bias, 0.1, 0.6)
            layer.momentum = None
    # ConvNeXt starts with its blocks scaled to nothing, which would hide any mistake in them.
    for key, parameter in model.named_parameters():
        if key.endswith("layer_scale"):
            torch.nn.init.uniform_(parameter, 0.3, 0.9)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, 224, 224))
    return model


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    source, _, short_name = name.partition("/")
    model = pretrained(name, folder) if source == "timm" else untrained(short_name)
    warnings.simplefilter("ignore", DeprecationWarning)
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 224, 224),),
        folder / "model.onnx",
        input_names=["image"],
        output_names=["logits"],
        dynamic_axes={"image": {0: "batch"}, "logits": {0: "batch"}},
        opset_version=17,
        # Keeps the normalizations in the graph, for each engine to fold.
        do_constant_folding=False,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
