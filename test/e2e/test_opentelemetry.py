"""Spans as a receiver on loopback gets them, read with OpenTelemetry's own protos."""

import contextlib
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import tritonclient.http as triton_http
from checks import refused, rest, until
from harness.daemon import tensors
from harness.repositories import chain, python_model
from jobs import serving, unary
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

X = {"x": np.float32([1, 2])}
NEG = unary("neg", "Neg")
TRACE, CALLER = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CONTEXT = {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": "vendor=value"}


class Receiver(ThreadingHTTPServer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                self.server.resource = attributes(batch.resource)
                self.server.spans += [span for scope in batch.scope_spans for span in scope.spans]
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.spans, self.resource = [], {}


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def attributes(message):
    return {pair.key: pair.value.ListFields()[0][1] for pair in message.attributes}


def exporting(folder, port, *settings, models=(NEG,), scheme="http://"):
    url = f"opentelemetry,url={scheme}127.0.0.1:{port}/v1/traces"
    settings = ["mode=opentelemetry", "level=TIMESTAMPS", url, *settings]
    return serving(folder, *models, flags=[f"--trace-config={s}" for s in settings])


def tree(spans, parent):
    children = [span for span in spans if span.parent_span_id == parent]
    return {span.name: tree(spans, span.span_id) for span in children}


@pytest.mark.parametrize("transport", ["GRPC", "HTTP"])
def test_an_ensemble_hangs_under_the_callers_span(tmp_path, receiver, transport):
    models = [NEG, unary("exp", "Exp"), chain("inner", "exp"), chain("outer", "neg", "inner")]
    start = time.time_ns()
    with exporting(tmp_path, receiver.server_port, "rate=0", models=models) as daemon:
        daemon.infer("outer", X)
        daemon.infer("outer", X, headers={"traceparent": "nonsense"})
        if transport == "GRPC":
            daemon.infer("outer", X, request_id="7", headers=CONTEXT)
        else:
            client = triton_http.InferenceServerClient(daemon.http_address)
            client.infer("outer", tensors(X, triton_http), request_id="7", headers={**CONTEXT})
    spans, leaf = receiver.spans, {"compute": {}}
    assert len(spans) == 7
    assert tree(spans, bytes.fromhex(CALLER)) == {
        "InferRequest": {"outer": {"neg": leaf, "inner": {"exp": leaf}}}
    }
    assert {(span.trace_id.hex(), span.trace_state) for span in spans} == {(TRACE, "vendor=value")}
    times = {s.span_id: (s.start_time_unix_nano, s.end_time_unix_nano) for s in spans}
    for span in spans:
        first, last = times.get(span.parent_span_id, (start, time.time_ns()))
        events = [event.time_unix_nano for event in span.events]
        moments = [first, span.start_time_unix_nano, *events, span.end_time_unix_nano, last]
        assert moments == sorted(moments), span.name
    named = {span.name: span for span in spans}
    assert named["InferRequest"].events[-1].name == f"{transport}_SEND_END"
    assert attributes(named["neg"]) == {
        "triton.model_name": "neg",
        "triton.model_version": 1,
        "triton.request_id": "7",
        "triton.trace_id": attributes(named["outer"])["triton.trace_id"] + 1,
        "triton.trace_parent_id": attributes(named["outer"])["triton.trace_id"],
    }
    assert receiver.resource["service.name"] == "triton-inference-server"


def test_the_url_needs_no_scheme(tmp_path, receiver):
    with exporting(tmp_path, receiver.server_port, "rate=1", scheme="") as daemon:
        daemon.infer("neg", X)
    assert tree(receiver.spans, b"") == {"InferRequest": {"neg": {"compute": {}}}}


def test_rate_resource_and_failures(tmp_path, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.name=mine,zone=a")
    broken = python_model("broken", "def execute(self, requests): raise ValueError('no luck')")
    settings = ["rate=2", "opentelemetry,resource=zone=b", "opentelemetry,bsp_schedule_delay=10"]
    with exporting(tmp_path, receiver.server_port, *settings, models=[NEG, broken]) as daemon:
        for _ in range(5):
            daemon.infer("neg", X)
        with refused("INTERNAL"):
            daemon.infer("broken", X)
        until(lambda: len(receiver.spans) == 8)
        _, answer = rest(daemon, "/v2/trace/setting", {"trace_level": ["OFF"]})
        assert (answer["trace_mode"], "trace_file" in answer) == ("opentelemetry", False)
        daemon.infer("neg", X, headers=CONTEXT)
    assert (len(receiver.spans), len({span.trace_id for span in receiver.spans})) == (8, 3)
    failed = [span for span in receiver.spans if span.status.code == Status.STATUS_CODE_ERROR]
    assert sorted(span.name for span in failed) == ["InferRequest", "broken"]
    assert "no luck" in failed[0].status.message
    assert (receiver.resource["service.name"], receiver.resource["zone"]) == ("mine", "b")


@pytest.mark.parametrize("listens", [False, True], ids=["down", "hanging"])
def test_a_collector_that_never_answers_holds_up_nothing(tmp_path, monkeypatch, listens):
    # Whatever waited for it, be that a request or the daemon's exit, would wait an hour.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600s")
    small = ["opentelemetry,bsp_max_queue_size=8", "opentelemetry,bsp_max_export_batch_size=2"]
    with contextlib.closing(socket.socket()) as collector:
        collector.bind(("127.0.0.1", 0))
        if listens:
            collector.listen()
        with exporting(tmp_path, collector.getsockname()[1], "rate=1", *small) as daemon:
            for _ in range(200):
                assert list(daemon.infer("neg", X, client_timeout=30)["y"]) == [-1, -2]
            daemon.wait_for_log("OpenTelemetry: ")
            assert daemon.log.count("OpenTelemetry: ") == 1
