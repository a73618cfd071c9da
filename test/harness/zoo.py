"""Real models as ONNX files, exported once into the user's cache folder."""

import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from harness import ROOT
from harness.graphs import Array, Arrays

RESNET_50 = "timm/resnet50.a1_in1k"
VIT = "google/vit-base-patch16-224"
DETR = "facebook/detr-resnet-50"
MINILM = "Xenova/all-MiniLM-L6-v2"
PIPER = "rhasspy/piper-voices"
HUB_UNREACHABLE = 3


class HubUnreachableError(Exception):
    pass


def fetch(name: str) -> Path:
    """Returns the folder that tools/export_model.py or tools/fetch_model.py fills for this name."""
    exported = name.startswith(("timm/", "torchvision/"))
    script = ROOT / "tools" / ("export_model.py" if exported else "fetch_model.py")
    version = hashlib.sha256(script.read_bytes()).hexdigest()[:12]
    folder = Path(os.environ["QUERN_CACHE"], "models", version, name)
    if folder.exists():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        python = os.environ["QUERN_EXPORT_PYTHON" if exported else "QUERN_HUB_PYTHON"]
        result = subprocess.run([python, script, name, draft])
        if result.returncode == HUB_UNREACHABLE:
            raise HubUnreachableError(name)
        result.check_returncode()
        draft.rename(folder)
    return folder


def real_inputs(name: str) -> list[Arrays]:
    return [dict(np.load(file)) for file in sorted(fetch(name).glob("inputs*.npz"))]


def resnet_photos() -> Array:
    """Three photographs, prepared as RESNET_50 expects them."""
    settings = json.loads((fetch(RESNET_50) / "preprocessing.json").read_text())
    mean, deviation = (np.array(settings[key], "f4")[:, None, None] for key in ("mean", "std"))
    photos: Array = real_inputs(VIT)[-1]["pixel_values"] / 2 + 0.5
    return np.asarray((photos - mean) / deviation)
