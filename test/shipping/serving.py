"""For daemons that something other than the harness starts."""

import contextlib
import socket
import time

import tritonclient.grpc as triton
from harness.daemon import tensors
from harness.graphs import normal, relative_error
from harness.oracle import expected_outputs
from tritonclient.utils import InferenceServerException

INPUTS = {"x": normal(1, 3, 32, 32)}


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def loopback_variables():
    names = (f"QUERN_{name}_PORT" for name in ("GRPC", "HTTP", "METRICS"))
    return {"QUERN_HOST": "127.0.0.1", **dict(zip(names, map(str, free_ports(3)), strict=True))}


def expected_answer(repository):
    return expected_outputs((repository / "net/1/model.onnx").read_bytes(), INPUTS)["y"]


def assert_right(client, expected):
    answer = client.infer("net", tensors(INPUTS), client_timeout=60).as_numpy("y")
    assert relative_error(answer, expected) < 1e-5


def connect_when_ready(port, process):
    deadline = time.monotonic() + 120
    while True:
        assert process.poll() is None
        assert time.monotonic() < deadline
        client = triton.InferenceServerClient(f"127.0.0.1:{port}")
        with contextlib.suppress(InferenceServerException):
            if client.is_server_ready():
                return client
        client.close()
        time.sleep(0.02)


@contextlib.contextmanager
def stopped_afterwards(process):
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)
