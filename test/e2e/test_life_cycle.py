"""Calls that meet a daemon as it starts or stops."""

import contextlib
import http.client
import json
import socket
from concurrent.futures import as_completed

import grpc
import http2
import numpy as np
import pytest
from checks import assert_close, refused, refuses_connections, rest, until
from gated import GatedDaemon, X, counter, open_stream, softmax
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness.daemon import Daemon, tensors
from harness.networks import scaler
from harness.repositories import write_files
from tritonclient.grpc import InferResult, service_pb2
from tritonclient.utils import InferenceServerException

INFER = "/v2/models/next/infer"
BODY = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]}


@pytest.fixture
def starting(plugin_folder, tmp_path):
    """Starts a daemon that stays in the load of `long` until its gate is removed."""

    @contextlib.contextmanager
    def start(*flags):
        plugins, repository = plugin_folder("libfaulty.so"), tmp_path / "repository"
        pin = 'parameters { key: "quern.pin.gate" value { string_value: "faulty/waiting" } }'
        files = {
            "early/1/model.onnx": scaler(3),
            "long/1/model.onnx": softmax(),
            "long/config.pbtxt": pin,
            "next/1/model.onnx": scaler(2),
            "ordered/1/model.onnx": counter(),
        }
        write_files(repository, files)
        (plugins / "gate").touch()
        with GatedDaemon(plugins, f"--model-repository={repository}", *flags, wait=False) as daemon:
            try:
                until(daemon.gate.read_bytes)
                yield daemon
            finally:
                daemon.gate.unlink(missing_ok=True)

    return start


def test_it_is_ready_only_once_every_model_has_loaded(starting):
    with starting() as daemon, grpc.insecure_channel(daemon.address) as channel:

        def readiness():
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            return [
                daemon.client.is_server_ready(),
                rest(daemon, "/v2/health/ready")[0] == 200,
                health.status == health.SERVING,
                daemon.client.is_model_ready("next"),
                rest(daemon, "/v2/models/next/ready")[0] == 200,
            ]

        assert (daemon.client.is_server_live(), readiness()) == (True, [False] * 5)
        assert daemon.client.get_model_metadata("early").name == "early"
        with refused("NOT_FOUND", "no model named 'absent'"):
            daemon.infer("absent", X)
        daemon.gate.unlink()
        daemon.wait_for_log("started, and ready")
        assert readiness() == [True] * 5


def over_http(daemon, path, body=None):
    status, answer = rest(daemon, path, body)
    if status != 200:
        raise InferenceServerException(answer["error"])


CALLS = {
    "infer": lambda daemon: assert_close(daemon.infer("next", X), {"y": 2 * X["x"]}),
    "metadata": lambda daemon: daemon.client.get_model_metadata("next"),
    "config": lambda daemon: daemon.client.get_model_config("next"),
    "statistics": lambda daemon: daemon.statistics("next"),
    "plan": lambda daemon: daemon.query("plan", "next"),
    "http infer": lambda daemon: over_http(daemon, INFER, BODY),
    "http metadata": lambda daemon: over_http(daemon, "/v2/models/next"),
}


def one_that_waits(daemon, call):
    """With room for one, the refusal of a second call shows that the first is waiting."""
    futures = {daemon.pool.submit(call, daemon) for _ in range(2)}
    extra = next(as_completed(futures, timeout=60))
    assert "'next' is still loading" in str(extra.exception())
    (waiting,) = futures - {extra}
    return waiting


@pytest.mark.parametrize("kind", CALLS)
def test_a_call_waits_for_its_model_to_load(starting, kind):
    with starting("--max-queue-size=1") as daemon:
        waiting = one_that_waits(daemon, CALLS[kind])
        daemon.gate.unlink()
        assert waiting.exception(timeout=60) is None


def test_a_waiting_body_takes_no_memory(starting):
    padded = {**BODY, "id": "x" * (4 << 20)}
    with starting("--max-queue-size=1") as daemon:
        waiting = one_that_waits(daemon, lambda _: over_http(daemon, INFER, padded))
        assert daemon.query("devices")["devices"][0]["memory_used_bytes"] < 4 << 20
        daemon.gate.unlink()
        assert waiting.exception(timeout=60) is None


def test_messages_that_wait_leave_the_memory_to_the_load(starting):
    with (
        starting("--memory-limit=16MiB") as daemon,
        refused("UNAVAILABLE", "'next' is still loading"),
    ):
        daemon.infer("next", {"x": X["x"].repeat(100_000, 0)}, client_timeout=30)


def test_a_call_that_waited_hears_why_the_model_failed(starting, tmp_path):
    with starting("--max-queue-size=1") as daemon:
        waiting = one_that_waits(daemon, CALLS["infer"])
        (tmp_path / "repository/next/1/model.onnx").write_text("no model")
        daemon.gate.unlink()
        assert "'next' failed to load" in str(waiting.exception(timeout=60))


def test_a_caller_that_gives_up_leaves_its_place_to_another(starting):
    with starting("--max-queue-size=1") as daemon:

        def times_out():
            with pytest.raises(InferenceServerException) as raised:
                daemon.infer("next", X, client_timeout=0.2)
            return raised.value.status() == "StatusCode.DEADLINE_EXCEEDED"

        assert times_out()
        until(times_out)


def test_a_stream_waits_for_its_model_and_stays_in_order(starting):
    with starting() as daemon:
        client, answer = open_stream(daemon)
        with client:
            client.async_stream_infer("absent", tensors(X))
            for _ in range(100):
                client.async_stream_infer("ordered", tensors(X))
            assert "no model named 'absent'" in answer().message()
            daemon.gate.unlink()
            assert [answer().as_numpy("y").item() for _ in range(100)] == list(range(1, 101))


def test_sigterm_ends_the_wait_for_a_model_and_closes_the_port_during_a_load(starting):
    with starting("--max-queue-size=1") as daemon:
        waiting = one_that_waits(daemon, CALLS["infer"])
        daemon.process.terminate()
        assert waiting.exception(timeout=60).status() == "StatusCode.UNAVAILABLE"
        until(lambda: refuses_connections(daemon))
        daemon.gate.unlink()
        assert daemon.process.wait(timeout=20) == 0


def test_sigterm_answers_what_is_under_way_and_then_exits(gated):
    gated.load("m", scaler(2))
    idle, closing = open_stream(gated)
    streaming, answer = open_stream(gated)
    with idle, streaming:
        with gated.busy():
            queued = gated.enqueue("m", X)
            streaming.async_stream_infer("m", tensors(X))
            by_http = gated.pool.submit(rest, gated, "/v2/models/m/infer", BODY)
            until(lambda: gated.pending() == 3)
            gated.process.terminate()
            assert closing().status() == "StatusCode.UNAVAILABLE"
        assert_close(queued.result(), {"y": answer().as_numpy("y")})
        assert by_http.result()[1]["outputs"][0]["data"] == [2] * 4
        assert gated.process.wait(timeout=20) == 0


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_grpc_call_that_crosses_the_notice_to_leave_is_answered(family, tmp_path):
    request = service_pb2.ModelInferRequest(
        model_name="m",
        inputs=[{"name": "x", "datatype": "FP32", "shape": [1, 4]}],
        raw_input_contents=[X["x"].tobytes()],
    )
    with Daemon(f"--grpc-socket={tmp_path}/grpc") as daemon, socket.socket(family) as link:
        daemon.load("m", scaler(2))
        host, port = daemon.address.split(":")
        link.settimeout(60)
        link.connect(f"{tmp_path}/grpc" if family == socket.AF_UNIX else (host, int(port)))
        with http2.Connection(link) as connection:
            daemon.process.terminate()
            connection.receive(http2.GOAWAY)
            until(lambda: refuses_connections(daemon))
            reply = connection.call(
                "/inference.GRPCInferenceService/ModelInfer", request.SerializeToString()
            )
        answer = InferResult(service_pb2.ModelInferResponse.FromString(reply))
        np.testing.assert_array_equal(answer.as_numpy("y"), 2 * X["x"])
        assert daemon.process.wait(timeout=20) == 0


def test_a_reply_over_http_says_that_its_connection_closes_once_the_daemon_stops(gated):
    gated.load("m", scaler(2))

    def ask():
        connection.request("POST", "/v2/models/m/infer", json.dumps(BODY))
        reply = connection.getresponse()
        assert json.load(reply)["outputs"][0]["data"] == [2] * 4
        return reply.headers["Connection"], reply.headers["Keep-Alive"]

    with contextlib.closing(http.client.HTTPConnection(gated.http_address)) as connection:
        assert ask()[0] is None
        with gated.busy():
            last = gated.pool.submit(ask)
            until(lambda: gated.pending() == 1)
            gated.process.terminate()
            until(lambda: refuses_connections(gated))
        assert last.result() == ("close", None)
    assert gated.process.wait(timeout=20) == 0
