"""`--memory-limit` counts requests from their first byte to the last of their replies."""

import contextlib
import http.client
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from checks import until
from gated import GatedDaemon
from harness.daemon import Daemon
from harness.transports import TRANSPORTS, negation, over_grpc, status_of
from tritonclient.utils import InferenceServerException

FLAGS = "--memory-limit=64MiB", "--allow-client-shm"
each_transport = pytest.mark.parametrize("send", TRANSPORTS.values(), ids=TRANSPORTS)


def mebibytes(count):
    return np.arange(count << 18, dtype=np.float32)


def refusal(send, daemon, x):
    with pytest.raises(InferenceServerException) as raised:
        send(daemon, x)
    return status_of(raised.value), raised.value.message()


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
        until(lambda: daemon.metric("quern_memory_used_bytes") < 1 << 20)
        np.testing.assert_array_equal(send(daemon, x), -x)


@each_transport
def test_a_crowd_that_retries_is_all_answered(small, send):
    x = mebibytes(10)

    def is_answered():
        try:
            np.testing.assert_array_equal(send(small, x), -x)
        except InferenceServerException as error:
            if status_of(error) != "UNAVAILABLE":
                raise
            return False
        return True

    with ThreadPoolExecutor(10) as pool:
        list(pool.map(until, [is_answered] * 10))
    until(lambda: small.metric("quern_memory_used_bytes") < 1 << 20)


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
        np.testing.assert_array_equal(TRANSPORTS["HTTP"](daemon, x), -x)
        np.testing.assert_array_equal(TRANSPORTS["A gRPC stream"](daemon, x), -x)
