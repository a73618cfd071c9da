"""Answers a message with SmolLM2, a piece of text at a time. The daemon keeps the cache."""

import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
CONTEXT_TOKENS, DEFAULT_MAX_TOKENS = 8192, 256


class Conversation:
    """One sequence of the language model."""

    def __init__(self) -> None:
        self.id, self.length = uuid.uuid4().hex, 0

    def next_token(self, tokens: list[int], flags: int = 0) -> int:
        total = self.length + len(tokens)
        inputs = [
            pb.Tensor("input_ids", np.array([tokens])),
            pb.Tensor("attention_mask", np.ones((1, total), np.int64)),
            pb.Tensor("position_ids", np.arange(self.length, total)[None]),
        ]
        flags |= pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START * (self.length == 0)
        response = pb.InferenceRequest(
            model_name="smollm2", inputs=inputs, correlation_id=self.id, flags=flags
        ).exec()
        if response.has_error():
            raise pb.TritonModelException(response.error().message())
        self.length = total
        return int(response.output_tensors()[0].as_numpy()[0, -1].argmax())


class TritonPythonModel:
    def initialize(self, _: dict[str, str]) -> None:
        self.tokenizer = Tokenizer.from_file(str(Path(pb.get_model_dir(), "tokenizer.json")))
        # A message that spells out a control token stays text.
        self.tokenizer.encode_special_tokens = True
        self.start, self.end = map(self.tokenizer.token_to_id, ("<|im_start|>", "<|im_end|>"))

    def execute(self, requests: list[pb.InferenceRequest]) -> None:
        for request in requests:
            threading.Thread(target=self.answer, args=(request,)).start()

    def prompt(self, message: str) -> list[int]:
        def encode(text: str) -> list[int]:
            return list(self.tokenizer.encode(text).ids)

        tokens: list[int] = []
        for turn in (f"system\n{SYSTEM}", f"user\n{message}"):
            tokens += [self.start, *encode(turn), self.end, *encode("\n")]
        return [*tokens, self.start, *encode("assistant\n")]

    def pieces(self, request: pb.InferenceRequest) -> Iterator[str]:
        given: dict[str, Any] = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
        tokens = self.prompt(given["text_input"].decode())
        if len(tokens) >= CONTEXT_TOKENS:
            raise ValueError(
                f"the message has {len(tokens)} tokens, and the model reads {CONTEXT_TOKENS}"
            )
        conversation, decoder = Conversation(), DecodeStream(skip_special_tokens=True)
        for _ in range(
            min(given.get("max_tokens", DEFAULT_MAX_TOKENS), CONTEXT_TOKENS - len(tokens))
        ):
            tokens = [conversation.next_token(tokens)]
            if tokens[0] == self.end or request.is_cancelled():
                break
            # One character may take several tokens.
            if piece := decoder.step(self.tokenizer, tokens[0]):
                yield piece
        conversation.next_token(tokens[-1:], pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END)

    def answer(self, request: pb.InferenceRequest) -> None:
        sender = request.get_response_sender()
        try:
            for piece in self.pieces(request):
                sender.send(pb.InferenceResponse([pb.Tensor("text_output", np.array([piece]))]))
        except Exception as error:
            sender.send(pb.InferenceResponse(error=pb.TritonError(error)))
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
