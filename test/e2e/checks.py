import contextlib
import errno
import http.client
import json
import socket
import subprocess
import time

import numpy as np
import pytest
from harness import DIST
from harness.graphs import Builder, relative_error
from harness.oracle import expected_outputs
from tritonclient.utils import InferenceServerException


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if want.dtype.kind == "f":
            assert relative_error(got, want) <= tolerance, name
        else:
            np.testing.assert_array_equal(got, want, name)


def assert_matches_onnx_runtime(daemon, model, *requests, tolerance=1e-5, **options):
    daemon.load("checked", model, **options)
    for inputs in requests:
        assert_close(daemon.infer("checked", inputs), expected_outputs(model, inputs), tolerance)


@contextlib.contextmanager
def refused(code, *parts):
    with pytest.raises(InferenceServerException) as caught:
        yield
    message = caught.value.message()
    assert caught.value.status() == f"StatusCode.{code}", message
    for part in parts:
        assert part in message


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def refuses_connections(daemon):
    host, port = daemon.address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == errno.ECONNREFUSED


def rest(daemon, path, body=None, **headers):
    """A GET, or with a body a POST. Returns the status and the JSON."""
    connection = http.client.HTTPConnection(daemon.http_address, timeout=60)
    with contextlib.closing(connection):
        content = body if body is None or isinstance(body, bytes) else json.dumps(body)
        names = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, content, names)
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


def failure_to_start(*flags):
    """The one line that it gives as the reason."""
    ports = [f"--{name}-port" for name in ("grpc", "http", "metrics")]
    given = {str(flag).split("=")[0] for flag in flags}
    command = [DIST / "bin/quernd", "--log-level=error", *flags]
    command += [f"{flag}=0" for flag in ports if flag not in given]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    return line


def make_certificates(folder):
    """NAME.pem and NAME.key for three parties, each its own CA."""
    for name in ("server", "client", "stranger"):
        key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key"
        subject = f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1"
        command = f"openssl req -x509 {key} -out {name}.pem {subject}".split()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)


def small_network(channels=16, size=20, seed=0):
    """With an open batch, and large enough to be worth tuning."""
    graph = Builder(seed=seed)
    x = graph.input("x", ["batch", 3, size, size])
    stem = graph.node("Relu", graph.conv(x, 3, channels, name="stem"))
    body = graph.conv(stem, channels, channels, name="body")
    block = graph.node("Relu", graph.node("Add", body, stem))
    gated = graph.node("Mul", block, graph.node("Sigmoid", graph.node("GlobalMaxPool", block)))
    features = graph.node("Flatten", graph.node("GlobalAveragePool", gated))
    head = graph.weights(10, channels), graph.weights(10)
    return graph.model(graph.node("Gemm", features, *head, transB=1, name="y"))


def nodes_by_name(daemon, model, *arguments):
    return {node["name"]: node for node in daemon.query("profile", model, *arguments)["nodes"]}


def run_quern_node(daemon, op, *arrays, **attributes):
    graph = Builder()
    inputs = {graph.input(f"x{i}", x.shape, x.dtype): x for i, x in enumerate(arrays)}
    daemon.load("node", graph.model(graph.quern(op, *inputs, name="y", **attributes)))
    return daemon.infer("node", inputs)["y"]


def run_onnx_node(daemon, op, *arrays, opset=22, **attributes):
    """None stands for an input that is left out."""
    graph = Builder(opset)
    names = [
        "" if x is None else graph.input(f"x{i}", x.shape, x.dtype) for i, x in enumerate(arrays)
    ]
    daemon.load("node", graph.model(graph.node(op, *names, name="y", **attributes)))
    return daemon.infer("node", {n: x for n, x in zip(names, arrays, strict=True) if n})["y"]


def assert_plan_is_sound(plan):
    """Recomputes lifetimes from producers and last readers, and checks the arena against them."""
    buffers, steps = plan["buffers"], plan["steps"]
    first, last = {}, {}
    for index, step in enumerate(steps):
        for buffer in [*step["reads"], step["writes"]]:
            if (
                buffers[buffer]["storage"] == "ARENA"
                and buffers[buffer]["device"] == plan["device"]
                and buffers[buffer]["bytes"] > 0
            ):
                first.setdefault(buffer, index)
                last[buffer] = index

    most = 0
    for index, step in enumerate(steps):
        live = {buffer for buffer in first if first[buffer] <= index <= last[buffer]}
        written, own = buffers[step["writes"]], step["device"] == plan["device"]
        if own and "overwrites" in written:
            assert last[written["overwrites"]] == index
            assert buffers[written["overwrites"]]["offset"] == written["offset"]
            live.remove(written["overwrites"])
        blocks = [(buffers[buffer]["offset"], buffers[buffer]["bytes"]) for buffer in live]
        blocks += [(step["workspace_offset"], step["workspace_bytes"])] * (
            own and step["workspace_bytes"] > 0
        )
        end = 0
        for offset, size in sorted(blocks):
            assert offset >= end, f"live buffers overlap at step {index}"
            end = offset + size
        assert end <= plan["arena_bytes"]
        most = max(most, sum(-(-size // 64) * 64 for _, size in blocks))
    assert plan["lower_bound_bytes"] == most
