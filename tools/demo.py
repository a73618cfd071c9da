"""Starts the daemon, uploads a pretrained ResNet-18 and classifies a photograph."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import ROOT, zoo
from harness.daemon import Daemon

MODEL = "timm/resnet18.a1_in1k"


def show(daemon: Daemon, folder: Path, *arguments: object) -> None:
    print(f"\n$ quern {shlex.join(map(str, arguments))}", flush=True)
    subprocess.run(daemon.command(*arguments), cwd=folder, check=True)


def classify_photograph(daemon: Daemon, folder: Path) -> None:
    preprocessing = json.loads((folder / "preprocessing.json").read_text())
    mean, std = (",".join(map(str, preprocessing[key])) for key in ("mean", "std"))
    infer = ["infer", "resnet18", "photo.png", f"--resize={preprocessing['resize']}"]
    infer += [f"--mean={mean}", f"--std={std}", "--labels=labels.txt", "--softmax", "--repeat=20"]
    show(daemon, folder, "load", "model.onnx", "--name=resnet18")
    show(daemon, folder, *infer)
    print(f"\nThe photograph is a cup of espresso (Rachel Michetti, CC0):\n{folder / 'photo.png'}")


def score_edges(daemon: Daemon) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        image = np.zeros((1, 1, 8, 8), np.float32)
        image[..., 4:] = 1
        np.save(folder / "image.npy", image)
        (folder / "labels.txt").write_text("horizontal edge\nvertical edge\n")
        show(daemon, ROOT, "load", "docs/examples/edges.txtpb")
        show(daemon, folder, "infer", "edges", "image.npy", "--labels=labels.txt", "--softmax")


def main() -> None:
    print(f"Fetching {MODEL} from Hugging Face", flush=True)
    try:
        folder = zoo.fetch(MODEL)
    except zoo.HubUnreachableError:
        print("Hugging Face is out of reach, so this runs a small example graph.", file=sys.stderr)
        folder = None
    with Daemon() as daemon:
        show(daemon, ROOT, "devices")
        if folder:
            classify_photograph(daemon, folder)
        else:
            score_edges(daemon)


if __name__ == "__main__":
    main()
