"""Queues, batches and streams."""

import numpy as np
from checks import assert_close, refused, until
from gated import X, counter, open_stream
from harness.daemon import tensors
from harness.graphs import Builder, normal
from harness.networks import scaler


def batching(**settings):
    return {"max_batch_size": 8, "dynamic_batching": settings}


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
