"""Exports a cross-encoder of Hugging Face. Runs in the hub environment; see test/harness/zoo.py.

Usage: export_reranker.py reranker/ID FOLDER
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
import transformers

QUESTION = "What turns the upper stone of a quern?"
PASSAGES = ["A quern's upper stone is turned by hand.", "Rain fell."]


def main() -> None:
    name, folder = sys.argv[1].partition("/")[2], Path(sys.argv[2])
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    pairs = tokenizer([QUESTION] * len(PASSAGES), PASSAGES, padding=True, return_tensors="pt")
    inputs = {key: pairs[key] for key in ("input_ids", "attention_mask", "token_type_ids")}
    warnings.simplefilter("ignore")
    torch.onnx.export(
        transformers.AutoModelForSequenceClassification.from_pretrained(name).eval(),
        tuple(inputs.values()),
        folder / "model.onnx",
        input_names=list(inputs),
        output_names=["logits"],
        dynamic_axes={key: {0: "batch", 1: "length"} for key in inputs},
        opset_version=17,
        dynamo=False,
    )
    np.savez(folder / "inputs0.npz", **inputs)


if __name__ == "__main__":
    main()
