"""What Quern adds to a bare gRPC call."""

import socket
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial

from harness import ROOT
from harness.daemon import Daemon
from harness.graphs import Builder, normal

from bench.calls import connected, request_bytes
from bench.timing import Table, engine_seconds, wall_seconds

ROUNDS = 60
# Each with its shape, and the calls of one turn.
PAYLOADS = {
    "16 bytes": ((4,), 25),
    "A 602 KB image": ((1, 3, 224, 224), 25),
    "32 of those": ((32, 3, 224, 224), 3),
}


def overhead() -> None:
    table = Table(
        "Round trips on loopback",
        "Payload, each way",
        "Bare echo",
        "Quern",
        "Of that, engine",
        "Serving adds",
        "Ratio",
    )
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon())
        echo = stack.enter_context(
            subprocess.Popen(
                ROOT / "bazel-bin/test/bench/echo_server", stdout=subprocess.PIPE, text=True
            )
        )
        stack.callback(echo.kill)
        assert echo.stdout is not None
        methods = [
            stack.enter_context(connected(address))
            for address in (f"127.0.0.1:{int(echo.stdout.readline())}", daemon.address)
        ]
        for name, (shape, turn) in PAYLOADS.items():
            graph, model = Builder(), f"identity{shape[0]}"
            daemon.load(model, graph.model(graph.node("Identity", graph.input("x", shape))))
            request = request_bytes(model, {"x": normal(*shape)})
            samples: list[list[float]] = [[], []]
            for _ in range(ROUNDS):
                for method, own in zip(methods, samples, strict=True):
                    own.extend(wall_seconds(partial(method, request)) for _ in range(turn))
            bare, served = map(statistics.median, samples)
            engine = engine_seconds(daemon, model) / (ROUNDS * turn)
            times = bare, served, engine, served - engine - bare
            table.row(name, *(f"{each * 1e3:.3f} ms" for each in times), f"{served / bare:.2f}x")


def tracing_overhead() -> None:
    table = Table("Round trips of 16 bytes", "Tracing", "Median", "99th percentile", "It adds")
    graph = Builder()
    model = graph.model(graph.node("Identity", graph.input("x", [4])))
    request = request_bytes("model", {"x": normal(4)})
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        on, url = "level=TIMESTAMPS", f"opentelemetry,url=http://127.0.0.1:{port}"
        settings = {
            "Off": [],
            "One request in 1,000, to a file": [on, f"triton,file={folder}/some"],
            "Every request, to a file": [on, "rate=1", f"triton,file={folder}/all"],
            "Every request, to a collector that hangs": [on, "rate=1", "mode=opentelemetry", url],
        }
        calls = {}
        for name, config in settings.items():
            daemon = stack.enter_context(Daemon(*(f"--trace-config={each}" for each in config)))
            daemon.load("model", model)
            calls[name] = partial(stack.enter_context(connected(daemon.address)), request)
        samples: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(ROUNDS):
            for name, call in calls.items():
                samples[name].extend(wall_seconds(call) for _ in range(100))
    for name, own in samples.items():
        median = statistics.median(own)
        slow, added = (
            statistics.quantiles(own, n=100)[-1],
            median - statistics.median(samples["Off"]),
        )
        table.row(name, *(f"{each * 1e3:.3f} ms" for each in (median, slow, added)))
