"""The daemon with many clients, with too many, and with none."""

import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

import grpc
from harness import networks
from harness.daemon import Daemon
from harness.graphs import normal

from bench.calls import connected, request_bytes
from bench.timing import Table, ms, wait_until_tuned

WIDTH, CLIENTS, SECONDS, ROUNDS = 4096, 16, 2, 3
DEADLINE_SECONDS, OVERLOAD_ROUNDS = 0.25, 7


def request_for(model: str) -> bytes:
    return request_bytes(model, {"x": normal(1, WIDTH)})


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


def pin_threads(cores: set[int]) -> None:
    """All of this process's, and so the processes that it starts."""
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def overload(table: Table, model: bytes, daemon_cores: set[int], client_cores: set[int]) -> None:
    everywhere = os.sched_getaffinity(0)
    pin_threads(daemon_cores)
    with Daemon() as daemon, connected(daemon.address) as method:
        pin_threads(client_cores)
        daemon.load("plain", model)
        request = request_for("plain")
        peaks, rounds, refusals = [closed_loop(method, request)], [], []
        for _ in range(OVERLOAD_ROUNDS):
            useful, refused = open_loop(method, request, 2 * peaks[-1])
            peaks.append(closed_loop(method, request))
            # The machine's speed drifts, so a round is held to the peaks on both sides of it.
            rounds.append((useful, useful / statistics.mean(peaks[-2:])))
            refusals += refused
    pin_threads(everywhere)
    useful, share = map(statistics.median, zip(*rounds, strict=True))
    table.row(
        "Share the daemon's cores" if client_cores & daemon_cores else "Have a core of their own",
        len(daemon_cores),
        *(f"{rate:.0f} a second" for rate in (statistics.median(peaks), useful)),
        f"{share:.0%}",
        ms(statistics.median(refusals)),
    )


def under_load() -> None:
    model, cores = networks.perceptron(WIDTH, 3), os.sched_getaffinity(0)
    table = Table(
        f"At twice the peak, with deadlines of {DEADLINE_SECONDS} s",
        *("The clients", "Daemon's cores", "Peak", "Answered in time", "Share", "A refusal"),
    )
    if len(cores) > 1:
        overload(table, model, cores - {max(cores)}, {max(cores)})
    overload(table, model, cores, cores)

    table = Table("Three layers of 4096 by 4096", "Measure", "Figure")
    with Daemon() as daemon, connected(daemon.address) as method:
        daemon.load("plain", model)
        daemon.load("batched", model, config={"max_batch_size": CLIENTS, "dynamic_batching": {}})
        rounds = [
            [closed_loop(method, request_for(name)) for name in ("batched", "plain")]
            for _ in range(ROUNDS)
        ]
        batched, plain = map(statistics.median, zip(*rounds, strict=True))
        table.row(f"{CLIENTS} clients", f"{plain:.0f} a second")
        table.row(
            "The same with dynamic batching", f"{batched:.0f} a second, {batched / plain:.1f}x"
        )
        # New batch sizes are tuned first.
        wait_until_tuned(daemon)
        before = daemon.processor_seconds()
        time.sleep(10)
        table.row(
            "Idle, with a client connected",
            f"{(daemon.processor_seconds() - before) / 10:.1%} of a core",
        )
