"""Many clients at once, each of whose answers is checked against NumPy."""

import queue
import statistics
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tritonclient.grpc
import tritonclient.http
from harness.daemon import Daemon, tensors
from harness.graphs import Array, Builder, normal, relative_error
from tritonclient.utils import InferenceServerException

TABLE = normal(50, 64)
# Each version has weights of its own, and a reply says which version gave it.
WEIGHTS = {version: normal(64, 200, seed=version) for version in (1, 2)}
MODELS = {
    "batched": '{"max_batch_size": 16, "dynamic_batching": {"priority_levels": 2}}',
    "plain": "{}",
}
PATIENCE_SECONDS = 60
MAX_GROWTH_BYTES = 8 << 20


def load(client: Any, name: str, version: int) -> None:
    graph = Builder()
    rows = graph.node("Gather", graph.constant(TABLE), graph.input("ids", ["n", "t"], np.int64))
    product = graph.node("MatMul", rows, graph.constant(WEIGHTS[version]))
    files = {f"file:{version}/model.onnx": graph.model(graph.node("Relu", product, name="y"))}
    client.load_model(name, config=MODELS[name], files=files)


def check(ids: Array, version: str, answer: Array) -> None:
    expected = np.maximum(TABLE[ids].astype(np.float64) @ WEIGHTS[int(version)], 0)
    if answer.shape != expected.shape or not relative_error(answer, expected) < 1e-5:
        raise SystemExit(f"a wrong answer for ids of shape {ids.shape}")


class Client:
    def __init__(self, daemon: Daemon, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.grpc = tritonclient.grpc.InferenceServerClient(daemon.address)
        self.http = tritonclient.http.InferenceServerClient(daemon.http_address)
        self.streamed: queue.Queue[Any] = queue.Queue()
        self.grpc.start_stream(lambda result, error: self.streamed.put(error or result))

    def ids(self) -> Array:
        """A few are long enough for a team of several cores, and for others to overtake."""
        shape = (4, 1000) if self.random.random() < 0.01 else self.random.integers(1, [5, 13])
        return self.random.integers(0, len(TABLE), shape)

    def unary(self, name: str, timeout: float = PATIENCE_SECONDS) -> None:
        ids, priority = self.ids(), int(self.random.integers(3))
        result = self.grpc.infer(
            name, tensors({"ids": ids}), priority=priority, client_timeout=timeout
        )
        check(ids, result.get_response().model_version, result.as_numpy("y"))

    def rest(self, name: str) -> None:
        ids, binary = self.ids(), bool(self.random.integers(2))
        result = self.http.infer(name, tensors({"ids": ids}, tritonclient.http, binary_data=binary))
        check(ids, result.get_response()["model_version"], result.as_numpy("y"))

    def stream(self, name: str) -> None:
        requests = [self.ids() for _ in range(4)]
        for ids in requests:
            self.grpc.async_stream_infer(name, tensors({"ids": ids}))
        for ids in requests:
            result = self.streamed.get(timeout=PATIENCE_SECONDS)
            check(ids, result.get_response().model_version, result.as_numpy("y"))

    def bad(self, name: str) -> None:
        try:
            self.grpc.infer(name, tensors({"ids": self.ids() + len(TABLE)}))
        except InferenceServerException as error:
            if "out of range" in error.message():
                return
            raise
        raise SystemExit("a bad request was answered")

    def hasty(self, name: str) -> None:
        try:
            self.unary(name, timeout=self.random.uniform(0, 0.01))
        except InferenceServerException as error:
            if "DEADLINE_EXCEEDED" not in error.status() and "overloaded" not in error.message():
                raise

    def cancelled(self, name: str) -> None:
        self.grpc.async_infer(
            name, tensors({"ids": self.ids()}), lambda result, error: None
        ).cancel()

    def reload(self, name: str) -> None:
        load(self.grpc, name, int(self.random.choice(list(WEIGHTS))))


def act_until(daemon: Daemon, seed: int, deadline: float) -> Counter[str]:
    client, counts = Client(daemon, seed), Counter[str]()
    odds = {
        "unary": 400,
        "rest": 200,
        "stream": 200,
        "bad": 70,
        "hasty": 64,
        "cancelled": 64,
        "reload": 2,
    }
    with client.grpc, client.http:
        while time.monotonic() < deadline:
            action = str(client.random.choice(list(odds), p=np.array([*odds.values()]) / 1000))
            getattr(client, action)(str(client.random.choice(list(MODELS))))
            counts[action] += 1
    return counts


def drive(seconds: float, clients: int) -> tuple[Counter[str], list[int]]:
    """Returns how often each action was taken, and the daemon's resident bytes over time."""
    with tempfile.TemporaryDirectory() as data, Daemon(f"--data-dir={data}") as daemon:
        for name in MODELS:
            load(daemon.client, name, 1)
        deadline, resident = time.monotonic() + seconds, []
        with ThreadPoolExecutor(clients) as pool:
            running = [pool.submit(act_until, daemon, seed, deadline) for seed in range(clients)]
            while time.monotonic() < deadline:
                resident.append(daemon.resident_bytes())
                time.sleep(seconds / 100)
            return sum((future.result() for future in running), Counter[str]()), resident


def check_memory_is_level(resident: list[int]) -> None:
    fifths = [statistics.median(part) for part in np.array_split(resident, 5)]
    print("Resident MiB in each fifth:", *(f"{size / 2**20:.0f}" for size in fifths))
    if fifths[-1] > fifths[1] + MAX_GROWTH_BYTES:
        raise SystemExit("memory is not level")


def run(seconds: float, clients: int) -> None:
    counts, resident = drive(seconds, clients)
    print(f"No wrong or lost answer in {dict(counts)}.")
    check_memory_is_level(resident)
