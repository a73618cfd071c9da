"""Whole jobs at the client, through Python's tritonclient, beside ONNX Runtime in process."""

import itertools
import queue
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from harness import generation, zoo
from harness.daemon import Daemon, tensors
from harness.field import FIELD_MODELS, SAMPLE_RATE, spectrogram, speech
from harness.graphs import Array, Arrays
from harness.oracle import onnx_runtime
from harness.repositories import chain, python_model, write_files
from harness.transports import negation

from bench.timing import Table, interleave, ms, wait_until_tuned, wall_seconds

ROUNDS, TOKENS_IN_A_TURN = 5, 12
STREAMS, CHUNK_SAMPLES, STREAM_SECONDS = 100, 512, 10


def _tokens(
    daemon: Daemon, file: Path, prompt_length: int, threads: int, is_exact: bool
) -> list[float]:
    """The seconds for a token, of ONNX Runtime and of Quern. Every step has a new length."""
    prompt = np.resize(np.load(zoo.fetch(zoo.SMOLLM2) / "prompt.npy"), prompt_length)
    session = onnx_runtime(str(file), threads)
    daemon.query(
        "load", file, "--name=decoder", "--state", generation.CACHES, "--sequence-idle-time=10m"
    )
    # A daemon that has served such requests before has tuned them.
    list(
        itertools.islice(
            generation.continuation(generation.daemon_sequence(daemon, "decoder"), prompt), 3
        )
    )
    wait_until_tuned(daemon)
    steps = generation.peer_sequence(session), generation.daemon_sequence(daemon, "decoder")
    texts: list[list[int]] = [[], []]

    def runner(tokens: Iterator[int], text: list[int]) -> float:
        return wall_seconds(lambda: text.append(next(tokens)))

    runners = [
        partial(runner, generation.continuation(step, prompt), text)
        for step, text in zip(steps, texts, strict=True)
    ]
    seconds = interleave(runners, ROUNDS, TOKENS_IN_A_TURN)
    if is_exact and texts[0] != texts[1]:
        raise SystemExit(f"the tokens differ from ONNX Runtime's: {texts}")
    daemon.client.unload_model("decoder")
    return seconds


def _transcripts(daemon: Daemon, threads: int) -> list[float]:
    features = spectrogram(np.resize(speech(), 6 * SAMPLE_RATE))
    files = generation.whisper_file("model.onnx"), generation.whisper_file("decoder.onnx")
    encoder, decoder = (onnx_runtime(str(file), threads) for file in files)
    daemon.query("load", files[0], "--name=encoder", "--shape=input_features=1,80,3000")
    daemon.query("load", files[1], "--state", generation.CACHES, "--state", "encoder_hidden_states")

    def peer() -> list[int]:
        return generation.transcription(
            generation.peer_sequence(decoder), encoder.run(None, features)[0]
        )

    def own() -> list[int]:
        encoded = daemon.infer("encoder", features)["last_hidden_state"]
        return generation.transcription(generation.daemon_sequence(daemon, "decoder"), encoded)

    if own() != peer():
        raise SystemExit("the transcript differs from ONNX Runtime's")
    wait_until_tuned(daemon)
    return interleave([partial(wall_seconds, peer), partial(wall_seconds, own)], ROUNDS, 2)


def generating(threads: int) -> None:
    table = Table(
        f"Whole jobs at the client, {threads} threads",
        "Job",
        "ONNX Runtime",
        "Quern",
        "Speed-up",
        "Target",
    )
    files = {model.name: model for model in FIELD_MODELS}

    def row(job: str, target: float, seconds: list[float]) -> None:
        table.row(job, *map(ms, seconds), f"{seconds[0] / seconds[1]:.2f}x", f"{target}x")

    with Daemon(f"--threads={threads}") as daemon:
        exact, narrow = files["SmolLM2"].file(), files["SmolLM2-4-bit"].file()
        row("SmolLM2 in float32, a token", 1.1, _tokens(daemon, exact, 18, threads, True))
        row("The same in 4 bits", 1.5, _tokens(daemon, narrow, 18, threads, False))
        row("float32, after 1,000 tokens", 1.5, _tokens(daemon, exact, 1000, threads, True))
        row("Whisper tiny on 6 s of speech", 1.0, _transcripts(daemon, threads))


def _listen(daemon: Daemon, chunks: Array, streams: int) -> tuple[list[float], Array]:
    """Sends each stream's chunks when a microphone would. Returns their delays, and the answers."""
    answers: queue.SimpleQueue[tuple[float, Any]] = queue.SimpleQueue()
    due: list[float] = []
    with triton.InferenceServerClient(daemon.address) as client:
        client.start_stream(
            lambda result, error: answers.put((time.perf_counter(), error or result))
        )
        rate, start = tensors({"sr": np.array(SAMPLE_RATE)}), time.perf_counter()
        for index, stream in itertools.product(range(len(chunks)), range(streams)):
            due.append(start + (index + stream / streams) * CHUNK_SAMPLES / SAMPLE_RATE)
            # Sleeping for less would take longer than it saves.
            if (early := due[-1] - time.perf_counter()) > 0:
                time.sleep(max(early, 0.002))
            inputs = tensors({"input": chunks[(index + stream) % len(chunks)][None]}) + rate * (
                index == 0
            )
            flags = {"sequence_start": index == 0, "sequence_end": index == len(chunks) - 1}
            client.async_stream_infer("silero", inputs, sequence_id=stream + 1, **flags)
        arrived = [answers.get(timeout=120) for _ in due]
    chances = np.reshape(
        [result.as_numpy("output") for _, result in arrived], (len(chunks), streams)
    )
    return [at - sent for (at, _), sent in zip(arrived, due, strict=True)], chances


def _heard_by_peer(file: Path, chunks: Array) -> list[float]:
    session, state, chances = onnx_runtime(str(file)), np.zeros((2, 1, 128), np.float32), []
    for chunk in chunks:
        chance, state = session.run(
            None, {"input": chunk[None], "state": state, "sr": np.array(SAMPLE_RATE)}
        )
        chances.append(chance.item())
    return chances


def listening(threads: int) -> None:
    table = Table(
        f"Silero streams in real time for {STREAM_SECONDS} s, each with its own state",
        *("Streams", "Median delay", "99th percentile", "In the last second", "The daemon's cores"),
    )
    file, audio = (
        zoo.fetch(zoo.SILERO_VAD) / "model.onnx",
        np.resize(speech(), STREAM_SECONDS * SAMPLE_RATE),
    )
    chunks = np.lib.stride_tricks.sliding_window_view(audio, CHUNK_SAMPLES + 64)[
        ::CHUNK_SAMPLES
    ].copy()
    with Daemon(f"--threads={threads}") as daemon:
        daemon.query("load", file, "--name=silero", "--state=state=stateN", "--state=sr")
        _listen(daemon, chunks[:3], 1)
        wait_until_tuned(daemon)
        for streams in (STREAMS, STREAMS * 5 // 4):
            before = daemon.processor_seconds()
            delays, chances = _listen(daemon, chunks, streams)
            cores = (daemon.processor_seconds() - before) / STREAM_SECONDS
            last = streams - 1
            if not np.allclose(
                chances[:, last], _heard_by_peer(file, np.roll(chunks, -last, 0)), atol=1e-3
            ):
                raise SystemExit("a stream's answers differ from ONNX Runtime's")
            late = statistics.median(delays[-len(delays) // STREAM_SECONDS :])
            table.row(streams, *map(ms, [*np.percentile(delays, [50, 99]), late]), f"{cores:.2f}")


ECHO = "def execute(self, requests): return [y(x(request)) for request in requests]"


def python_step(threads: int) -> None:
    table = Table(
        "A Python step that hands its tensor on, at the client",
        "Tensor",
        "Ensemble without it",
        "With it",
        "It adds",
    )
    files = python_model("echo", ECHO) | chain("without", "m") | chain("with", "echo", "m")
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), {**files, "m/1/model.onnx": negation()})
        with Daemon(
            f"--model-repository={folder}", f"--python={sys.executable}", f"--threads={threads}"
        ) as daemon:
            for label, elements in [("64 bytes", 16), ("588 KiB, a picture", 3 * 224 * 224)]:
                inputs: Arrays = {"x": np.ones(elements, np.float32)}
                calls = [
                    partial(wall_seconds, partial(daemon.infer, name, inputs))
                    for name in ("without", "with")
                ]
                alone, both = interleave(calls, ROUNDS, 200)
                table.row(label, ms(alone), ms(both), ms(both - alone))
