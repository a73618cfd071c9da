"""Shapes that requests, and then data, decide."""

import numpy as np
import pytest
from checks import assert_matches_onnx_runtime, refused
from harness.daemon import Daemon
from harness.graphs import Builder, normal


def test_whatever_follows_a_search_even_an_empty_one(daemon):
    graph = Builder()
    x = graph.input("x", ["n", "m"])
    found = graph.node("NonZero", graph.node("Greater", x, graph.constant(1)))
    rows = graph.node("Gather", x, graph.node("Gather", found, graph.constant(0, np.int64)))
    again = graph.node("Neg", graph.node("NonZero", graph.node("Relu", rows)))
    total = graph.node("ReduceSum", rows, graph.constant([0], np.int64))
    arrays = [normal(9, 7), normal(9, 7, seed=1), np.zeros((3, 4), np.float32), normal(0, 4)]
    assert_matches_onnx_runtime(
        daemon, graph.model(found, again, total), *({x: array} for array in arrays)
    )
    assert daemon.query("plan", "checked", "--shape=x=2,2")["later_stages"] == 2
    profile = daemon.query("profile", "checked", "--shape=x=2,2")
    assert (profile["later_stages"], profile["nodes"][0]["stage"]) == (0, 0)
    assert profile["nodes"][-1]["stage"] > 0


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("EQ", [1, 4]),
        ("NEQ", [0, 2, 3, 5]),
        ("LT", [0, 3]),
        ("LEQ", [0, 1, 3]),
        ("GT", [2, 4]),
        ("GEQ", [1, 2, 4]),
    ],
)
def test_cond_take(daemon, mode, expected):
    graph = Builder()
    data, mask = graph.input("data", ["n", "m"], np.int16), graph.input("mask", ["n", "m"])
    values = graph.quern("CondTake", data, mask, mode=mode, value=0.1)
    graph.graph.node[-1].output.append("indices")
    daemon.load("take", graph.model(values, "indices"))
    inputs = {
        data: np.int16([[0, 10, 20], [30, 40, 50]]),
        mask: np.float32([[0, 0.1, 2], [-1, 0.1000005, np.nan]]),
    }
    results = daemon.infer("take", inputs)
    np.testing.assert_array_equal(results["indices"], np.int32(expected), strict=True)
    np.testing.assert_array_equal(results[values], np.int16(expected) * 10, strict=True)
    with refused("INVALID_ARGUMENT", "expected 2, got 3"):
        daemon.infer("take", {**inputs, mask: inputs[mask].T})


def test_the_data_of_an_input_or_a_kernel_may_decide_a_shape(daemon):
    graph = Builder()
    x, ends = graph.input("x", [4, 6]), graph.input("ends", [2], np.int64)
    starts = graph.constant([0, 0], np.int64)
    given = graph.node("Slice", x, starts, graph.node("Add", ends, graph.constant(1, np.int64)))
    longest = graph.node("Expand", graph.node("ReduceMax", ends), graph.constant([2], np.int64))
    computed = graph.node("Relu", graph.node("Slice", x, starts, longest))
    requests = [
        {x: normal(4, 6), ends: np.array(pair)} for pair in [(1, 2), (3, 0), (1, 2), (-1, 9)]
    ]
    assert_matches_onnx_runtime(daemon, graph.model(given, computed), *requests)
    assert "depends on the data of an input" in daemon.run("plan", "checked").stderr


def test_a_search_cannot_exceed_the_memory_limit():
    graph = Builder()
    wide = graph.node("Expand", graph.input("x", [1]), graph.constant([1500, 1500], np.int64))
    with Daemon("--memory-limit=16MiB") as daemon:
        daemon.load("search", graph.model(graph.node("NonZero", wide, name="found")))
        with refused("RESOURCE_EXHAUSTED", "tensor 'found'", "34.3 MiB"):
            daemon.infer("search", {"x": np.float32([1])})
        assert daemon.infer("search", {"x": np.float32([0])})["found"].shape == (2, 0)


def test_plans_are_bounded_and_idle_ones_give_their_memory_back():
    graph = Builder()
    # Each length has resampling tables of its own, of about 32 KiB.
    resized = graph.node("Resize", graph.input("x", [1, 8, "n"]), "", graph.constant([1, 1, 2]))
    with Daemon("--log-level=debug") as daemon:

        def used_after(lengths):
            for length in lengths:
                daemon.infer("model", {"x": normal(1, 8, length)})
            return daemon.metric("quern_memory_used_bytes")

        daemon.load("model", graph.model(resized), tuning="heuristic")
        full = used_after(range(1100, 1060, -1))
        assert full > 1 << 20
        assert used_after(range(1060, 1000, -1)) <= full

        daemon.load("model", graph.model(resized), tuning="heuristic", plan_idle_time="50ms")
        used_after([1000])
        daemon.wait_for_log("dropped idle plans")
        assert daemon.metric("quern_memory_used_bytes") < 1 << 10
