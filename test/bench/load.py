"""The daemon with many clients, with too many, and with none."""

import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc
from harness import networks
from harness.daemon import Daemon
from harness.graphs import normal
from tritonclient.grpc import service_pb2

from bench.timing import Table, ms

WIDTH, CLIENTS, SECONDS, ROUNDS = 4096, 16, 2, 3
DEADLINE_SECONDS = 0.25


@contextmanager
def connected(daemon: Daemon) -> Iterator[Any]:
    """Requests and replies stay bytes, which keeps the clients' own time small."""
    with grpc.insecure_channel(daemon.address) as channel:
        yield channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")


def request_for(model: str) -> bytes:
    request = service_pb2.ModelInferRequest(
        model_name=model, raw_input_contents=[normal(WIDTH).tobytes()]
    )
    request.inputs.add(name="x", datatype="FP32", shape=(1, WIDTH))
    return bytes(request.SerializeToString())


def closed_loop(method: Any, request: bytes) -> float:
    """Answers a second, with each client waiting for its last."""
    start = time.monotonic()

    def client(_: int) -> int:
        count = 0
        while time.monotonic() < start + SECONDS:
            method(request)
            count += 1
        return count

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(client, range(CLIENTS))) / (time.monotonic() - start)


def open_loop(method: Any, request: bytes, rate: float) -> tuple[float, list[float]]:
    """Answers a second that came in time, and how long each refusal took."""
    answered, refusals = [], []

    def note(sent: float, call: Any) -> None:
        if call.code() == grpc.StatusCode.OK:
            answered.append(sent)
        elif call.code() == grpc.StatusCode.UNAVAILABLE:
            refusals.append(time.monotonic() - sent)

    start, calls = time.monotonic(), []
    for i in range(int(rate * 2 * SECONDS)):
        time.sleep(max(0, start + i / rate - time.monotonic()))
        noted = partial(note, time.monotonic())
        calls.append(method.future(request, timeout=DEADLINE_SECONDS))
        calls[-1].add_done_callback(noted)
    for call in calls:
        call.code()
    return len(answered) / (time.monotonic() - start), refusals


def processor_seconds(daemon: Daemon) -> float:
    fields = Path(f"/proc/{daemon.process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def under_load() -> None:
    table = Table("Three layers of 4096 by 4096", "Measure", "Figure")
    model = networks.perceptron(WIDTH, 3)
    with Daemon() as daemon, connected(daemon) as method:
        daemon.load("plain", model)
        daemon.load("batched", model, config={"max_batch_size": CLIENTS, "dynamic_batching": {}})
        rounds, refusals = [], []
        for _ in range(ROUNDS):
            batched, plain = (closed_loop(method, request_for(n)) for n in ("batched", "plain"))
            useful, refused = open_loop(method, request_for("plain"), 2 * plain)
            rounds.append((plain, batched, useful))
            refusals += refused
        plain, batched, useful = map(statistics.median, zip(*rounds, strict=True))
        table.row(f"{CLIENTS} clients", f"{plain:.0f} a second")
        table.row(
            "The same with dynamic batching", f"{batched:.0f} a second, {batched / plain:.1f}x"
        )
        table.row(
            f"Answered in time, at twice that first rate with deadlines of {DEADLINE_SECONDS} s",
            f"{useful:.0f} a second, {useful / plain:.0%}",
        )
        table.row("The median refusal", ms(statistics.median(refusals)))
        # New batch sizes are tuned first.
        trials = -1.0
        while trials != (trials := daemon.metric("quern_tuning_trials_total")):
            time.sleep(3)
        before = processor_seconds(daemon)
        time.sleep(10)
        table.row(
            "Idle, with a client connected",
            f"{(processor_seconds(daemon) - before) / 10:.1%} of a core",
        )
