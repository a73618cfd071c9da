"""Greedy decoding with a cache, through the daemon and in ONNX Runtime."""

import itertools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc import InferRequestedOutput

from harness import zoo
from harness.daemon import Daemon, tensors
from harness.graphs import Array, Arrays

# One step of one sequence. It takes the inputs that are no cache, and gives the logits.
Step = Callable[[Arrays], Array]
CACHES = "past_key_values.*=present.*"
_sequence_ids = itertools.count(1)


def daemon_sequence(daemon: Daemon, name: str) -> Step:
    sequence, counter, wanted = (
        next(_sequence_ids),
        itertools.count(),
        [InferRequestedOutput("logits")],
    )

    def step(inputs: Arrays) -> Array:
        starts = next(counter) == 0
        result = daemon.client.infer(
            name, tensors(inputs), outputs=wanted, sequence_id=sequence, sequence_start=starts
        )
        logits: Array = result.as_numpy("logits")
        return logits

    return step


def peer_sequence(session: Any) -> Step:
    """It feeds each result back, as people do with ONNX Runtime."""
    names = [output.name for output in session.get_outputs()]
    kept = {
        given.name: np.zeros((1, given.shape[1], 0, given.shape[3]), np.float32)
        for given in session.get_inputs()
        if given.name.startswith("past_key_values.")
    }

    def step(inputs: Arrays) -> Array:
        kept.update(inputs)
        results = dict(zip(names, session.run(names, kept), strict=True))
        logits: Array = results.pop("logits")
        kept.update(
            {name.replace("present", "past_key_values"): x for name, x in results.items() if x.size}
        )
        return logits

    return step


def continuation(step: Step, prompt: Array) -> Iterator[int]:
    """Of a language model, without end."""
    ids, past = np.asarray(prompt, np.int64), 0
    while True:
        total = past + len(ids)
        mask, positions = np.ones((1, total), np.int64), np.arange(past, total)[None]
        logits = step({"input_ids": ids[None], "attention_mask": mask, "position_ids": positions})
        ids, past = logits[0, -1:].argmax(-1), total
        yield int(ids[0])


def whisper_file(name: str) -> Path:
    return zoo.fetch(zoo.WHISPER) / name


def transcription(step: Step, encoded: Array) -> list[int]:
    """Of English speech, by Whisper's decoder."""
    settings = json.loads(whisper_file("generation_config.json").read_text())
    prompt = [
        settings["decoder_start_token_id"],
        settings["lang_to_id"]["<|en|>"],
        settings["task_to_id"]["transcribe"],
        settings["no_timestamps_token_id"],
    ]
    inputs = {
        "input_ids": np.array([prompt]),
        "use_cache_branch": np.array([False]),
        "encoder_hidden_states": encoded,
    }
    tokens: list[int] = []
    while len(tokens) < settings["max_length"] // 2 and settings["eos_token_id"] not in tokens:
        tokens.append(int(step(inputs)[0, -1].argmax()))
        inputs = {"input_ids": np.array([tokens[-1:]]), "use_cache_branch": np.array([True])}
    return tokens
