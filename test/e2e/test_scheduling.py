"""Queues, batches and the daemon's life cycle. A plugin that waits for a file holds the device."""

import contextlib
import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from checks import assert_close, refused, rest, until, write_files
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness.daemon import Daemon, tensors
from harness.graphs import Builder, normal
from harness.networks import scaler

X = {"x": normal(1, 4)}


def softmax():
    graph = Builder()
    return graph.model(graph.node("Softmax", graph.input("x", [1, 4]), name="gate"))


class GatedDaemon(Daemon):
    def __init__(self, plugins, *flags, **options):
        self.gate = plugins / "gate"
        self.pool = ThreadPoolExecutor(20)
        super().__init__(
            f"--plugin-dir={plugins}",
            "--tuning=heuristic",
            *flags,
            env={"GATE": str(self.gate)},
            **options,
        )

    @contextlib.contextmanager
    def busy(self):
        self.load("long", softmax(), **{"pin.gate": "faulty/waiting"})
        self.gate.touch()
        self.long_request = self.pool.submit(self.infer, "long", X)
        try:
            until(self.gate.read_bytes)
            yield
        finally:
            self.gate.unlink()
        self.long_request.result()

    def pending(self):
        return self.metric("nv_inference_pending_request_count")

    def enqueue(self, name, inputs, **options):
        before = self.pending()
        future = self.pool.submit(self.infer, name, inputs, **options)
        until(lambda: self.pending() > before)
        return future

    def batches(self, name):
        statistics = self.client.get_inference_statistics(name).model_stats[0]
        return {batch.batch_size: batch.compute_infer.count for batch in statistics.batch_stats}


@pytest.fixture
def gated(plugin_folder):
    with GatedDaemon(plugin_folder("libfaulty.so"), "--max-queue-size=6") as daemon:
        yield daemon


def batching(**settings):
    return {"max_batch_size": 8, "dynamic_batching": settings}


def counter():
    """Answers with how many requests it has run."""
    graph = Builder()
    total = graph.quern("Variable", graph.constant([0]), name="total")
    graph.input("x", [1, 4])
    return graph.model(graph.quern("AddUpdate", total, graph.constant([1]), name="y"))


def test_waiting_requests_of_one_shape_run_together_and_get_their_own_answers(gated):
    gated.load("m", scaler(2, ["batch", "width"]), config=batching())
    gated.load("plain", scaler(2), config={"max_batch_size": 8})
    requests = [("m", shape) for shape in [(1, 4), (2, 5), (3, 4), (0, 4), (4, 4), (2, 4)]]
    requests += [("plain", (1, 4))] * 2
    with gated.busy():
        futures = [
            gated.enqueue(name, {"x": normal(*shape, seed=i)})
            for i, (name, shape) in enumerate(requests)
        ]
    for i, (future, (_, shape)) in enumerate(zip(futures, requests, strict=True)):
        assert_close(future.result(), {"y": 2 * normal(*shape, seed=i)})
    assert (gated.batches("m"), gated.batches("plain")) == ({8: 1, 2: 2}, {1: 2})
    assert gated.pending() == 0


def test_one_bad_request_does_not_fail_its_batch(gated):
    graph = Builder()
    picked = graph.node(
        "Gather", graph.constant([5, 6, 7]), graph.input("i", ["batch"], np.int64), name="y"
    )
    gated.load("m", graph.model(picked), config=batching())
    with gated.busy():
        first, bad, last = (gated.enqueue("m", {"i": np.array([i])}) for i in (0, 3, 2))
    assert (first.result()["y"], last.result()["y"]) == (5, 7)
    with refused("INVALID_ARGUMENT", "index 3 is out of range"):
        bad.result()
    assert gated.metric("nv_inference_request_failure", 'reason="BACKEND"') == 1


def test_a_delay_ends_with_a_preferred_size(gated):
    gated.load(
        "m",
        scaler(2),
        config=batching(preferred_batch_size=[2], max_queue_delay_microseconds=600_000_000),
    )
    first = gated.enqueue("m", X)
    assert_close(gated.infer("m", X), first.result())
    assert gated.batches("m") == {2: 1}
    gated.load("m", scaler(2), config=batching(max_queue_delay_microseconds=50_000))
    gated.infer("m", X)
    assert gated.statistics("m").queue.ns >= 50_000_000


def test_priorities_and_a_full_queue(gated):
    gated.load(
        "m",
        counter(),
        config={"dynamic_batching": {"priority_levels": 3, "default_priority_level": 2}},
    )
    with gated.busy():
        futures = [gated.enqueue("m", X, priority=priority) for priority in (3, 0, 1, 2, 1, 3)]
        with refused("UNAVAILABLE", "model 'm': the queue is full", "6 requests"):
            gated.infer("m", X)
    assert [future.result()["y"] for future in futures] == [5, 3, 1, 4, 2, 6]


def test_what_lapses_behind_a_long_request_is_refused_then_and_never_run(gated):
    policy = {"default_timeout_microseconds": 600_000_000, "allow_timeout_override": True}
    gated.load("m", counter(), config={"dynamic_batching": {"default_queue_policy": policy}})
    with gated.busy():
        with refused("DEADLINE_EXCEEDED"):
            gated.infer("m", X, client_timeout=1)
        with refused("UNAVAILABLE", "queue timeout of 20ms"):
            gated.infer("m", X, timeout=20_000)
        call = gated.client.async_infer("m", tensors(X), lambda result, error: None)
        until(lambda: gated.statistics("m").fail.count == 2 and gated.pending() == 1)
        call.cancel()
        until(lambda: gated.pending() == 0)
    assert gated.infer("m", X)["y"] == 1


def test_a_replaced_or_unloaded_model_answers_what_it_has_queued(gated):
    gated.load("m", scaler(2))
    with gated.busy():
        queued = gated.enqueue("m", X)
        unloading = gated.pool.submit(gated.client.unload_model, "m")
        until(lambda: not gated.client.is_model_ready("m"))
    unloading.result()
    assert_close(queued.result(), {"y": 2 * X["x"]})


def open_stream(daemon, **options):
    answers = queue.Queue()
    client = triton.InferenceServerClient(daemon.address)
    client.start_stream(lambda result, error: answers.put(error or result), **options)
    return client, lambda: answers.get(timeout=60)


def test_a_stream_batches_answers_in_order_and_survives_errors(gated):
    gated.load("m", scaler(2), config=batching())
    client, answer = open_stream(gated)
    with client:
        with gated.busy():
            for i, name in enumerate(["m", "absent", "m", "m"]):
                client.async_stream_infer(
                    name, tensors({"x": normal(1, 4, seed=i)}), request_id=str(i)
                )
            until(lambda: gated.pending() == 3)
        first, error, *rest_of_them = (answer() for _ in range(4))
    assert "no model named 'absent'" in error.message()
    for i, result in zip((0, 2, 3), (first, *rest_of_them), strict=True):
        assert result.get_response().id == str(i)
        assert result.get_response().parameters["triton_final_response"].bool_param
        np.testing.assert_array_equal(result.as_numpy("y"), 2 * normal(1, 4, seed=i))
    assert gated.batches("m") == {3: 1}


def test_a_long_stream_keeps_a_stateful_model_in_order_and_may_end_on_an_error(daemon):
    daemon.load("ordered", counter())
    client, answer = open_stream(daemon, headers={"triton_grpc_error": "true"})
    with client:
        for _ in range(500):
            client.async_stream_infer("ordered", tensors(X))
        client.async_stream_infer("absent", tensors(X))
        assert [answer().as_numpy("y").item() for _ in range(500)] == list(range(1, 501))
        assert answer().status() == "StatusCode.NOT_FOUND"


def test_sigterm_answers_what_is_under_way_and_then_exits(gated):
    gated.load("m", scaler(2))
    idle, closing = open_stream(gated)
    streaming, answer = open_stream(gated)
    with idle, streaming:
        with gated.busy():
            queued = gated.enqueue("m", X)
            streaming.async_stream_infer("m", tensors(X))
            body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [1] * 4}]}
            over_http = gated.pool.submit(rest, gated, "/v2/models/m/infer", body)
            until(lambda: gated.pending() == 3)
            gated.process.terminate()
            assert closing().status() == "StatusCode.UNAVAILABLE"
        assert_close(queued.result(), {"y": answer().as_numpy("y")})
        assert over_http.result()[1]["outputs"][0]["data"] == [2] * 4
        assert gated.process.wait(timeout=20) == 0


def test_it_is_ready_only_once_every_model_has_loaded(plugin_folder, tmp_path):
    plugins = plugin_folder("libfaulty.so")
    pin = 'parameters { key: "quern.pin.gate" value { string_value: "faulty/waiting" } }'
    files = {
        "long/1/model.onnx": softmax(),
        "long/config.pbtxt": pin,
        "next/1/model.onnx": scaler(2),
    }
    write_files(tmp_path / "repository", files)
    (plugins / "gate").touch()
    with (
        GatedDaemon(plugins, f"--model-repository={tmp_path}/repository", wait=False) as daemon,
        grpc.insecure_channel(daemon.address) as channel,
    ):

        def readiness():
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            return [
                daemon.client.is_server_ready(),
                rest(daemon, "/v2/health/ready")[0] == 200,
                health.status == health.SERVING,
            ]

        until(daemon.gate.read_bytes)
        assert (daemon.client.is_server_live(), readiness()) == (True, [False] * 3)
        with refused("UNAVAILABLE", "still loading"):
            daemon.infer("next", X)
        daemon.gate.unlink()
        daemon.wait_for_log("started, and ready")
        assert (daemon.client.is_model_ready("next"), readiness()) == (True, [True] * 3)
