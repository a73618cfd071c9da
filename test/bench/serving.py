"""What Quern adds to a bare gRPC call."""

import statistics
import subprocess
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
