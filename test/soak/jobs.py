"""Sequences, ensembles and Python models under many clients, while their workers are killed."""

import contextlib
import itertools
import os
import queue
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from harness.daemon import Daemon, tensors
from harness.graphs import Array, normal, parse
from harness.repositories import DECOUPLED, X_TO_Y, ensemble, python_model, write_files
from tritonclient.utils import InferenceServerException

from soak.traffic import PATIENCE_SECONDS, check_memory_is_level

WIDTH = 64
ROWS = X_TO_Y.replace("-1", f"-1, {WIDTH}")
# The sum of all the rows that its sequence has sent. NaN makes the Python step after it fail.
CACHE = parse(f"""g (float[b, 2, t, {WIDTH // 2}] past, float[b, {WIDTH}] x)
        => (float[b, {WIDTH}] y, float[b, 2, u, {WIDTH // 2}] present) {{
    halves = Constant<value = int64[4] {{0, 2, 1, -1}}>() new = Reshape(x, halves)
    present = Concat<axis = 2>(past, new)
    axes = Constant<value = int64[1] {{2}}>() sums = ReduceSum(present, axes) y = Flatten(sums)
}}""")
CHECKS = """
def execute(self, requests):
    assert not any(np.isnan(x(request)).any() for request in requests), "it is NaN"
    return [y(x(request)) for request in requests]
"""
COUNTS = """
def execute(self, requests):
    for request in requests:
        for row in x(request):
            call = pb.InferenceRequest(model_name="negate", inputs=[pb.Tensor("x", row[None])])
            request.get_response_sender().send(call.exec())
        request.get_response_sender().send(flags=FINAL)
"""
REPOSITORY: dict[str, str | bytes] = {
    "cache/1/model.onnx": CACHE,
    "cache/config.pbtxt": "max_batch_size: 8 "
    'parameters { key: "quern.state" value { string_value: "past=present" } }',
    "negate/1/model.onnx": parse(
        f"g (float[b, {WIDTH}] x) => (float[b, {WIDTH}] y) {{ y = Neg(x) }}"
    ),
    **python_model("checks", CHECKS, ROWS + "instance_group { count: 2 }"),
    **python_model("spreads", COUNTS, ROWS + DECOUPLED),
    **ensemble(
        "summing", ROWS, ("cache", {"x": "x"}, {"y": "sum"}), ("checks", {"x": "sum"}, {"y": "y"})
    ),
    **ensemble(
        "streaming",
        ROWS,
        ("spreads", {"x": "x"}, {"y": "row"}),
        ("negate", {"x": "row"}, {"y": "y"}),
    ),
}
SEQUENCE_IDS = itertools.count(1)


def was_killed(error: InferenceServerException) -> bool:
    return "killed by signal 9" in error.message()


def check(actual: Array, expected: Array) -> None:
    if actual.shape != expected.shape or not np.allclose(actual, expected, atol=1e-3):
        raise SystemExit("a wrong answer")


class Client:
    def __init__(self, daemon: Daemon, seed: int) -> None:
        self.random, self.counts = np.random.default_rng(seed), Counter[str]()
        self.grpc = triton.InferenceServerClient(daemon.address)
        self.streamed: queue.Queue[Any] = queue.Queue()
        self.grpc.start_stream(lambda result, error: self.streamed.put(error or result))

    def rows(self, most: int) -> Array:
        return normal(
            int(self.random.integers(1, most)), WIDTH, seed=int(self.random.integers(2**31))
        )

    def sequence(self) -> None:
        """A step that fails must leave no trace, so it is simply sent again."""
        rows, sequence = self.rows(12), next(SEQUENCE_IDS)
        # Some are left to expire.
        ends = self.random.random() < 0.9
        for i, total in enumerate(rows.cumsum(axis=0)):
            flags = {"sequence_start": i == 0, "sequence_end": ends and i == len(rows) - 1}
            while True:
                row = rows[i : i + 1] * np.float32(np.nan if self.random.random() < 0.01 else 1)
                try:
                    result = self.grpc.infer(
                        "summing", tensors({"x": row}), sequence_id=sequence, **flags
                    )
                    break
                except InferenceServerException as error:
                    if not was_killed(error) and not np.isnan(row).any():
                        raise
                    self.counts["steps sent again"] += 1
            check(result.as_numpy("y")[0], total)

    def steps_at_once(self) -> None:
        # A few are long enough for their cache to be mapped.
        rows, sequence = self.rows(600 if self.random.random() < 0.01 else 20), next(SEQUENCE_IDS)
        for i, row in enumerate(rows):
            flags = {"sequence_start": i == 0, "sequence_end": i == len(rows) - 1}
            self.grpc.async_stream_infer(
                "cache", tensors({"x": row[None]}), sequence_id=sequence, **flags
            )
        for total in rows.cumsum(axis=0):
            check(self.streamed.get(timeout=PATIENCE_SECONDS).as_numpy("y")[0], total)

    def responses(self) -> None:
        rows = self.rows(8)
        self.grpc.async_stream_infer(
            "streaming", tensors({"x": rows}), enable_empty_final_response=True
        )
        for i in itertools.count():
            answer = self.streamed.get(timeout=PATIENCE_SECONDS)
            if isinstance(answer, InferenceServerException):
                if not was_killed(answer):
                    raise answer
                self.counts["streams cut short"] += 1
                return
            if answer.get_response().parameters["triton_final_response"].bool_param:
                if i != len(rows):
                    raise SystemExit("a response was lost")
                return
            check(answer.as_numpy("y")[0], rows[i])

    def cancelled(self) -> None:
        inputs, sequence = tensors({"x": self.rows(2)}), next(SEQUENCE_IDS)
        call = self.grpc.async_infer(
            "summing", inputs, lambda result, error: None, sequence_id=sequence, sequence_start=True
        )
        time.sleep(self.random.uniform(0, 0.005))
        call.cancel()

    def reload(self) -> None:
        # A worker that is killed while it loads fails that load, and the old one serves on.
        try:
            self.grpc.load_model(
                str(self.random.choice(["checks", "spreads", "negate", "summing"]))
            )
        except InferenceServerException as error:
            if not was_killed(error):
                raise


def act_until(daemon: Daemon, seed: int, deadline: float) -> Counter[str]:
    client = Client(daemon, seed)
    odds = {"sequence": 400, "steps_at_once": 200, "responses": 300, "cancelled": 98, "reload": 2}
    with client.grpc:
        while time.monotonic() < deadline:
            action = str(client.random.choice(list(odds), p=np.array([*odds.values()]) / 1000))
            getattr(client, action)()
            client.counts[action] += 1
    return client.counts


def workers_of(daemon: Daemon) -> list[int]:
    workers: list[int] = []
    for thread in Path(f"/proc/{daemon.process.pid}/task").iterdir():
        with contextlib.suppress(OSError):
            workers += map(int, (thread / "children").read_text().split())
    return workers


def drive(seconds: float, clients: int) -> tuple[Counter[str], list[int]]:
    """Returns how often each thing happened, and the daemon's resident bytes over time."""
    random, kills, resident = np.random.default_rng(0), 0, []
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), REPOSITORY)
        flags = (
            f"--model-repository={folder}",
            f"--python={sys.executable}",
            "--sequence-idle-time=20s",
        )
        with (
            Daemon(*flags, "--max-queue-size=100000") as daemon,
            ThreadPoolExecutor(clients) as pool,
        ):
            deadline = time.monotonic() + seconds
            running = [pool.submit(act_until, daemon, seed, deadline) for seed in range(clients)]
            while time.monotonic() < deadline:
                time.sleep(min(seconds / 3, 2))
                resident.append(daemon.resident_bytes())
                with contextlib.suppress(ProcessLookupError):
                    os.kill(random.choice(workers_of(daemon)), signal.SIGKILL)
                    kills += 1
            return sum((future.result() for future in running), Counter(kills=kills)), resident


def run(seconds: float, clients: int) -> None:
    counts, resident = drive(seconds, clients)
    print(f"No wrong answer, and no state lost or changed by a failure, in {dict(counts)}.")
    check_memory_is_level(resident)
