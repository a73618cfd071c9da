"""`--memory-limit` counts requests from their first byte to the last of their replies."""

import contextlib
import http.client
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import numpy as np
import pytest
from checks import until
from gated import GatedDaemon
from harness.daemon import Daemon
from harness.transports import TRANSPORTS, negation, over_grpc, over_http, status_of
from test_life_cycle import refuses_connections
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

FLAGS = "--memory-limit=64MiB", "--allow-client-shm"
each_transport = pytest.mark.parametrize("send", TRANSPORTS.values(), ids=TRANSPORTS)


def mebibytes(count):
    return np.arange(count << 18, dtype=np.float32)


def refusal(send, daemon, x):
    with pytest.raises(InferenceServerException) as raised:
        send(daemon, x)
    return status_of(raised.value), raised.value.message()


def is_answered(send, daemon, x):
    """False if it is told to retry."""
    try:
        np.testing.assert_array_equal(send(daemon, x), -x)
    except InferenceServerException as error:
        if status_of(error) != "UNAVAILABLE":
            raise
        return False
    return True


@pytest.fixture(scope="module")
def small():
    with Daemon(*FLAGS, "--tuning=heuristic") as daemon:
        daemon.load("m", negation())
        yield daemon


@each_transport
@pytest.mark.parametrize("size", [40, 80], ids=["its answer", "itself"])
@pytest.mark.unsanitized
def test_what_can_never_fit_is_refused_with_the_figures(small, send, size):
    status, message = refusal(send, small, mebibytes(size))
    assert (status, "of the limit of 64.0 MiB" in message) == ("RESOURCE_EXHAUSTED", True)
    until(lambda: small.metric("quern_memory_used_bytes") < 1 << 20)


@each_transport
@pytest.mark.unsanitized
def test_what_fits_later_is_told_to_retry(plugin_folder, send):
    with GatedDaemon(plugin_folder("libfaulty.so"), *FLAGS) as daemon:
        daemon.load("m", negation())
        x = mebibytes(14)
        with daemon.busy():
            queued = [daemon.enqueue("m", {"x": x}) for _ in range(4)]
            status, message = refusal(send, daemon, x)
            assert (status, "try again" in message) == ("UNAVAILABLE", True)
        for request in queued:
            assert request.exception() is None or status_of(request.exception()) == "UNAVAILABLE"
        until(partial(is_answered, send, daemon, x))


@each_transport
def test_a_crowd_that_retries_is_all_answered(small, send):
    x = mebibytes(10)

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(until, [partial(is_answered, send, small, x)] * 10))
    until(lambda: small.metric("quern_memory_used_bytes") < 1 << 20)


def test_typed_contents_count_as_they_are_parsed_and_a_refusal_keeps_its_id(small):
    """Ten million bytes of small integers would take 80 MB."""
    request = service_pb2.ModelInferRequest(model_name="m", id="mine")
    request.inputs.add(name="x").contents.int64_contents.extend([1] * 10_000_000)
    with grpc.insecure_channel(small.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        (reply,) = stub.ModelStreamInfer(iter([request]))
    assert "no memory for the request" in reply.error_message
    assert reply.infer_response.id == "mine"


def test_a_large_reply_over_http_is_sent_whole_after_sigterm(gated):
    gated.load("m", negation())
    x = mebibytes(4)
    with gated.busy():
        answer = gated.pool.submit(over_http, gated, x)
        until(gated.pending)
        gated.process.terminate()
        until(lambda: refuses_connections(gated))
    np.testing.assert_array_equal(answer.result(), -x)
    assert gated.process.wait(timeout=20) == 0


def by_grpc(method):
    def send(daemon, body):
        with grpc.insecure_channel(daemon.address) as channel, contextlib.suppress(grpc.RpcError):
            list(channel.stream_stream(method)(iter([body])))

    return send


def by_http(verb, path, port="http_address"):
    def send(daemon, body):
        connection = http.client.HTTPConnection(getattr(daemon, port), timeout=60)
        with contextlib.closing(connection), contextlib.suppress(ConnectionError):
            connection.request(verb, path, body)
            connection.getresponse()

    return send


STRANGERS = {
    "infer": by_grpc("/inference.GRPCInferenceService/ModelInfer"),
    "stream": by_grpc("/inference.GRPCInferenceService/ModelStreamInfer"),
    "upload": by_grpc("/quern.v1.Quern/UploadModel"),
    "live": by_grpc("/inference.GRPCInferenceService/ServerLive"),
    "health": by_grpc("/grpc.health.v1.Health/Check"),
    "watch": by_grpc("/grpc.health.v1.Health/Watch"),
    "reflection": by_grpc("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"),
    "no method": by_grpc("/absent/Absent"),
    "http infer": by_http("POST", "/v2/models/m/infer"),
    "http live": by_http("GET", "/v2/health/live"),
    "http post live": by_http("POST", "/v2/health/live"),
    "metrics": by_http("GET", "/metrics", "metrics_address"),
    "post metrics": by_http("POST", "/metrics", "metrics_address"),
}


@pytest.mark.unsanitized
@pytest.mark.parametrize("stranger", STRANGERS)
def test_a_caller_with_no_token_cannot_make_it_hold_a_large_body(tmp_path, stranger):
    (tmp_path / "token").write_text("secret")
    body = bytes(512 << 20)
    with Daemon(f"--inference-token-file={tmp_path}/token") as daemon:
        before = daemon.peak_resident_bytes()
        STRANGERS[stranger](daemon, body)
        assert daemon.peak_resident_bytes() - before < len(body) / 4
        assert daemon.client.is_server_live()


def test_large_tensors_arrive_whole_at_any_alignment(daemon):
    daemon.load("m", negation())
    for count in (1 << 16) - 1, (1 << 16) + 1, 3_000_001, 9_000_003:
        x = np.arange(count, dtype=np.float32)
        np.testing.assert_array_equal(over_grpc(daemon, x), -x)
        np.testing.assert_array_equal(over_http(daemon, x), -x)
        np.testing.assert_array_equal(TRANSPORTS["A gRPC stream"](daemon, x), -x)
