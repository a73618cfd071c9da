"""Runs Whisper's decoder on one stretch of speech. The daemon keeps its caches."""

import json
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb
from tokenizers import Tokenizer


def scores(sequence: str, token: int, encoded: Any = None, flags: int = 0) -> Any:
    """Of the next token. Only the first step sends the encoder's output."""
    inputs = [
        pb.Tensor("input_ids", np.array([[token]])),
        pb.Tensor("use_cache_branch", np.array([encoded is None])),
    ]
    if encoded is not None:
        inputs.append(pb.Tensor("encoder_hidden_states", encoded))
        flags |= pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
    response = pb.InferenceRequest(
        model_name="whisper_decoder", inputs=inputs, correlation_id=sequence, flags=flags
    ).exec()
    if response.has_error():
        raise pb.TritonModelException(response.error().message())
    return response.output_tensors()[0].as_numpy()[0, -1]


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        folder = Path(pb.get_model_dir())
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.settings = json.loads((folder / "generation_config.json").read_text())

    def text(self, encoded: Any) -> str:
        settings, sequence = self.settings, uuid.uuid4().hex
        first = scores(sequence, settings["decoder_start_token_id"], encoded)
        language = max(settings["lang_to_id"].values(), key=lambda token: first[token])
        for token in (language, settings["task_to_id"]["transcribe"]):
            scores(sequence, token)
        tokens, end = [settings["no_timestamps_token_id"]], settings["eos_token_id"]
        while tokens[-1] != end and len(tokens) < settings["max_length"] // 2:
            chances = scores(sequence, tokens[-1])
            chances[settings["suppress_tokens"]] = -np.inf
            # Control tokens and timestamps come after the end's.
            tokens.append(int(chances[: end + 1].argmax()))
        scores(sequence, end, flags=pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)
        return f"{self.tokenizer.decode(tokens).strip()}\n"

    def execute(self, requests: list[pb.InferenceRequest]) -> list[pb.InferenceResponse]:
        texts = (self.text(request.inputs()[0].as_numpy()) for request in requests)
        return [pb.InferenceResponse([pb.Tensor("text", np.array([text]))]) for text in texts]
