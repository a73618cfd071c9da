"""What Quern adds to a bare gRPC call."""

import statistics
import subprocess
from contextlib import ExitStack
from functools import partial

import grpc
from harness import ROOT
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from tritonclient.grpc import service_pb2

from bench.timing import Table, engine_seconds, wall_seconds

ROUNDS, CALLS = 60, 25


def overhead() -> None:
    table = Table(
        "Round trips on loopback",
        "Payload, each way",
        "Bare echo",
        "Quern",
        "Of that, engine",
        "Serving adds",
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
        # Requests and replies stay bytes, which keeps the client's own time small.
        methods = [
            stack.enter_context(grpc.insecure_channel(address)).unary_unary(
                "/inference.GRPCInferenceService/ModelInfer"
            )
            for address in (f"127.0.0.1:{int(echo.stdout.readline())}", daemon.address)
        ]
        for name, shape in {"16 bytes": (4,), "A 602 KB image": (1, 3, 224, 224)}.items():
            graph, model = Builder(), f"identity{len(shape)}"
            daemon.load(model, graph.model(graph.node("Identity", graph.input("x", shape))))
            request = service_pb2.ModelInferRequest(
                model_name=model, raw_input_contents=[normal(*shape).tobytes()]
            )
            request.inputs.add(name="x", datatype="FP32", shape=shape)
            calls = [partial(method, request.SerializeToString()) for method in methods]
            samples: list[list[float]] = [[], []]
            for _ in range(ROUNDS):
                for call, own in zip(calls, samples, strict=True):
                    own.extend(wall_seconds(call) for _ in range(CALLS))
            bare, served = map(statistics.median, samples)
            engine = engine_seconds(daemon, model) / (ROUNDS * CALLS)
            table.row(
                name,
                *(
                    f"{seconds * 1e3:.3f} ms"
                    for seconds in (bare, served, engine, served - engine - bare)
                ),
            )
