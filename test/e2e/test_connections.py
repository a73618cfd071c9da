"""Clients that are slow, idle or connected for long."""

import contextlib
import http.client
import json
import socket
import socketserver
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import http2
import numpy as np
import pytest
import tritonclient.grpc as triton
from checks import assert_close, rest, until
from gated import GatedDaemon, X, open_stream
from harness.daemon import Daemon, tensors
from harness.graphs import Builder
from harness.networks import scaler

# More than the kernel's buffers hold, so that the daemon has to wait for the reader.
REPLY_BYTES = 16 << 20
BODY = json.dumps(
    {
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [7]}],
        "parameters": {"binary_data_output": True},
    }
)
REQUEST = (
    f"POST /v2/models/wide/infer HTTP/1.1\r\nContent-Length: {len(BODY)}\r\n\r\n{BODY}".encode()
)
# In the request line, the headers and the body, and then before reading the reply.
PAUSES = [10, 45, len(REQUEST) - 10, len(REQUEST)]


def load_wide(daemon):
    graph = Builder()
    shape = graph.constant([REPLY_BYTES // 4], np.int64)
    daemon.load("wide", graph.model(graph.node("Expand", graph.input("x", [1]), shape)))


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def test_an_http_client_may_pause_while_it_sends_or_reads(daemon):
    load_wide(daemon)

    def ask(pause):
        with connect(daemon.http_address) as connection:
            connection.sendall(REQUEST[:pause])
            # The kernel takes a little more after one timeout, so a reader has to outlast two.
            time.sleep(11 if pause == len(REQUEST) else 6)
            connection.sendall(REQUEST[pause:])
            with http.client.HTTPResponse(connection) as reply:
                reply.begin()
                return reply.status, reply.read()[-REPLY_BYTES:]

    with ThreadPoolExecutor(len(PAUSES)) as pool:
        for status, data in pool.map(ask, PAUSES):
            assert status == 200
            np.testing.assert_array_equal(np.frombuffer(data, "f4"), [7] * (REPLY_BYTES // 4))
    daemon.client.unload_model("wide")


def test_a_stalled_client_holds_up_a_stop_for_only_the_drain_time(tmp_path):
    with (
        Daemon("--drain-time=100ms", f"--http-socket={tmp_path}/http") as daemon,
        contextlib.ExitStack() as held,
    ):
        load_wide(daemon)
        for pause in PAUSES:
            held.enter_context(connect(daemon.http_address)).sendall(REQUEST[:pause])
        held.enter_context(connect(daemon.metrics_address)).sendall(b"GET /met")
        local = held.enter_context(socket.socket(socket.AF_UNIX))
        local.connect(f"{tmp_path}/http")
        local.sendall(REQUEST[:10])
        until(lambda: daemon.statistics("wide").success.count == 1)
        daemon.process.terminate()
        assert daemon.process.wait(timeout=20) == 0


def test_idle_connections_hold_up_no_scrape_and_no_request(daemon):
    with contextlib.ExitStack() as held:
        for address in (daemon.metrics_address, daemon.http_address):
            for sent in [b"", b"GET /"] * 32:
                held.enter_context(connect(address)).sendall(sent)
        # Behind any of them, these would wait until they time out.
        assert daemon.metric("quern_memory_limit_bytes") > 0
        assert rest(daemon, "/v2/health/live")[0] == 200


@contextlib.contextmanager
def running(server_class, handler):
    with server_class(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def name_server(hosts):
    """Gives its address. It answers every question for IPv4 addresses with what `hosts` holds."""

    class Answer(socketserver.BaseRequestHandler):
        def handle(self):
            query, connection = self.request
            question = query[12 : query.index(0, 12) + 5]
            found = list(hosts) if question.endswith(b"\0\1\0\1") else []
            header = query[:2] + struct.pack(">5H", 0x8180, 1, len(found), 0, 0)
            record = struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4)
            records = b"".join(record + socket.inet_aton(host) for host in found)
            connection.sendto(header + question + records, self.client_address)

    return running(socketserver.UDPServer, Answer)


def test_a_replica_added_behind_dns_gets_calls_and_no_call_fails():
    hosts = ["127.0.0.1"]
    options = [
        ("grpc.lb_policy_name", "round_robin"),
        ("grpc.dns_min_time_between_resolutions_ms", 10),
    ]
    with Daemon("--grpc-max-connection-age=200") as first, name_server(hosts) as dns:
        port = first.address.split(":")[1]
        with (
            Daemon("--host=127.0.0.2", f"--grpc-port={port}") as added,
            triton.InferenceServerClient(
                f"dns://{dns}/quern.test.:{port}", channel_args=options
            ) as client,
        ):
            for replica in (first, added):
                replica.load("m", scaler(2))

            def has_served(replica):
                assert (client.infer("m", tensors(X)).as_numpy("y") == 2 * X["x"]).all()
                return replica.statistics("m").success.count > 0

            assert has_served(first)
            hosts.append("127.0.0.2")
            until(lambda: has_served(added))


def test_a_stream_outlives_its_connections_age_unless_the_grace_ends():
    age = "--grpc-max-connection-age=100ms"
    with Daemon(age) as patient, Daemon(age, "--grpc-max-connection-age-grace=500") as hasty:
        patient.load("m", scaler(2))
        kept, kept_answer = open_stream(patient)
        cut, cut_answer = open_stream(hasty)
        with kept, cut:
            assert cut_answer().status() == "StatusCode.UNAVAILABLE"
            kept.async_stream_infer("m", tensors(X))
            assert (kept_answer().as_numpy("y") == 2 * X["x"]).all()


def slow_link(address):
    """Gives the address of a relay to that one. Replies cross it at about 16 MB a second."""

    def pass_on(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(32 << 10):
                sink.sendall(data)
                time.sleep(0.002)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            host, port = address.split(":")
            with socket.socket() as upstream, ThreadPoolExecutor(1) as pool:
                # So that most of a reply waits in the daemon's kernel.
                upstream.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
                upstream.connect((host, int(port)))
                pool.submit(pass_on, self.request, upstream)
                pass_on(upstream, self.request)

    return running(socketserver.ThreadingTCPServer, Relay)


@pytest.mark.parametrize("cause", ["stop", "age"])
def test_the_last_reply_on_a_retired_connection_crosses_a_slow_link_whole(plugin_folder, cause):
    graph, shape = Builder(), [1 << 16, 4]
    gate = graph.node("Softmax", graph.input("x", [1, 4]), name="gate")
    wide = graph.model(graph.node("Expand", gate, graph.constant(shape, np.int64), name="y"))
    flags = ["--grpc-max-connection-age=300ms"] if cause == "age" else []
    with (
        GatedDaemon(plugin_folder("libfaulty.so"), *flags) as daemon,
        slow_link(daemon.address) as address,
        triton.InferenceServerClient(address) as client,
    ):
        daemon.load("wide", wide, **{"pin.gate": "faulty/waiting"})
        expected = daemon.infer("wide", X)
        with daemon.closed():
            reply = daemon.pool.submit(client.infer, "wide", tensors(X))
            until(lambda: daemon.arrivals() == 1)
            if cause == "stop":
                daemon.process.terminate()
            # The client is told to leave meanwhile.
            time.sleep(0.6)
        assert_close({"y": reply.result().as_numpy("y")}, expected)


def test_a_client_that_stays_after_its_connection_has_failed_is_cut_off(daemon):
    with connect(daemon.address) as connection, connection.makefile("rb") as reader:
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
        # It returns at the end of the connection, with the daemon's opening SETTINGS frame.
        assert reader.read()[3] == http2.SETTINGS
