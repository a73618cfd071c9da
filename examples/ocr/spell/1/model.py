"""Turns the recognizer's scores for one line into its text."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        listed = Path(pb.get_model_dir(), "characters.txt").read_text(encoding="utf-8")
        # The first class is a gap, which parts two equal characters.
        self.characters = ["", *listed.removesuffix("\n").split("\n"), " "]

    def text(self, scores: Any) -> str:
        best = (index for index, _ in itertools.groupby(scores[0].argmax(axis=1)))
        return "".join(self.characters[index] for index in best).strip() + "\n"

    def execute(self, requests: list[pb.InferenceRequest]) -> list[pb.InferenceResponse]:
        texts = (self.text(request.inputs()[0].as_numpy()) for request in requests)
        return [pb.InferenceResponse([pb.Tensor("text", np.array([text]))]) for text in texts]
