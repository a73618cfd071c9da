"""One large request over each of the daemon's transports, as Triton's clients send it."""

import queue
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
import tritonclient.http
from tritonclient.utils import InferenceServerException

from harness.daemon import Daemon, tensors
from harness.graphs import Array, Builder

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
        client.async_stream_infer("m", tensors({"x": x}))
        answer = answers.get(timeout=120)
    if isinstance(answer, InferenceServerException):
        raise answer
    return np.asarray(answer.as_numpy("y"))


def over_http(daemon: Daemon, x: Array) -> Array:
    with tritonclient.http.InferenceServerClient(daemon.http_address) as client:
        return np.asarray(client.infer("m", tensors({"x": x}, tritonclient.http)).as_numpy("y"))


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
