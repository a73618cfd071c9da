"""One large request over each of the daemon's transports."""

import contextlib
import http.client
import json
import queue
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from harness.daemon import Daemon, tensors
from harness.graphs import Array, Builder

JSON_BYTES = "Inference-Header-Content-Length"
STATUSES = {"503": "UNAVAILABLE", "413": "RESOURCE_EXHAUSTED"}


def negation() -> bytes:
    """The model that they all call, by the name `m`."""
    graph = Builder()
    return graph.model(graph.node("Neg", graph.input("x", ["n"]), name="y"))


def status_of(error: InferenceServerException) -> str:
    """By gRPC's name for it."""
    status = str(error.status())
    return STATUSES.get(status, status.removeprefix("StatusCode."))


def over_grpc(daemon: Daemon, x: Array) -> Array:
    # Or all clients would share one connection.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
    with triton.InferenceServerClient(daemon.address, channel_args=options) as client:
        return np.asarray(client.infer("m", tensors({"x": x})).as_numpy("y"))


def over_a_stream(daemon: Daemon, x: Array) -> Array:
    answers: queue.Queue[triton.InferResult | InferenceServerException] = queue.Queue()
    with triton.InferenceServerClient(daemon.address) as client:
        client.start_stream(
            lambda result, error: answers.put(error or result),
            headers={"triton_grpc_error": "true"},
        )
        # If the daemon has ended the stream already, the callback has the reason.
        with contextlib.suppress(InferenceServerException):
            client.async_stream_infer("m", tensors({"x": x}))
        answer = answers.get(timeout=120)
    if isinstance(answer, InferenceServerException):
        raise answer
    return np.asarray(answer.as_numpy("y"))


def over_http(daemon: Daemon, x: Array) -> Array:
    size = {"binary_data_size": x.nbytes}
    given = {"name": "x", "datatype": "FP32", "shape": x.shape, "parameters": size}
    head = json.dumps({"inputs": [given], "parameters": {"binary_data_output": True}}).encode()
    with contextlib.closing(http.client.HTTPConnection(daemon.http_address)) as connection:
        connection.request(
            "POST", "/v2/models/m/infer", head + x.tobytes(), {JSON_BYTES: len(head)}
        )
        response = connection.getresponse()
        body = response.read()
    if response.status != 200:
        raise InferenceServerException(json.loads(body)["error"], str(response.status))
    return np.frombuffer(body, x.dtype, offset=int(response.headers[JSON_BYTES]))


def over_shared_memory(daemon: Daemon, x: Array) -> Array:
    """The answer replaces the input."""
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
        x.tofile(file.name)
        name = Path(file.name).name
        daemon.client.register_system_shared_memory(name, f"/{name}", x.nbytes)
        given, wanted = triton.InferInput("x", x.shape, "FP32"), triton.InferRequestedOutput("y")
        given.set_shared_memory(name, x.nbytes)
        wanted.set_shared_memory(name, x.nbytes)
        try:
            daemon.client.infer("m", [given], outputs=[wanted])
        finally:
            daemon.client.unregister_system_shared_memory(name)
        return np.fromfile(file.name, x.dtype)


TRANSPORTS: dict[str, Callable[[Daemon, Array], Array]] = {
    "gRPC": over_grpc,
    "A gRPC stream": over_a_stream,
    "HTTP": over_http,
    "Shared memory": over_shared_memory,
}
