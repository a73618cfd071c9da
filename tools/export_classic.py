"""Trains a model with scikit-learn. Runs in the classic environment; see test/harness/zoo.py.

Usage: export_classic.py NAME FOLDER

FOLDER receives model.onnx, and inputs0.npz and onwards with rows that it was not trained on.
"""

import sys
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

HELD_OUT = 256
MODELS = {"classic/random-forest": RandomForestClassifier(n_estimators=100, random_state=0)}


def main() -> None:
    name, folder = sys.argv[1], Path(sys.argv[2])
    pixels, digits = load_digits(return_X_y=True)
    rows = pixels.astype(np.float32)
    pipeline = make_pipeline(StandardScaler(), MODELS[name]).fit(rows[HELD_OUT:], digits[HELD_OUT:])
    model = to_onnx(pipeline, rows[:1], options={"zipmap": False}, target_opset=18)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    for i, count in enumerate([1, HELD_OUT]):
        np.savez(folder / f"inputs{i}.npz", X=rows[:count])


if __name__ == "__main__":
    main()
