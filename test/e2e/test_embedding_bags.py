"""The Loop that PyTorch writes for an EmbeddingBag, and loops that only look like it."""

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused
from harness.graphs import normal, parse
from harness.oracle import expected_outputs

PARTS = {
    "bags": "B",
    "first": "true",
    "start": "Gather(starts, trip)",
    "step": "one",
    "rows": "Gather(table, own)",
    "reduced": "ReduceMean<keepdims = 0>(rows, zero)",
    "next": "Identity(true)",
}


def bags(**changes):
    return parse(
        """
        bags (float[50, W] table, int64[N] ids, int64[{bags}] starts, int64[{bags}] ends) => (y)
        <int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64 nought = {{0}},
         bool true = {{1}}, bool false = {{0}}> {{
          count = Size(starts)
          stack = Loop(count, {first}) <body = body (int64 trip, bool on) => (next, reduced) {{
            start = {start}
            end = Gather(ends, trip)
            from = Unsqueeze(start, zero)
            to = Unsqueeze(end, zero)
            own = Slice(ids, from, to, zero, {step})
            rows = {rows}
            reduced = {reduced}
            next = {next}
          }}>
          y = Neg(stack)
        }}""".format(**PARTS | changes)
    )


def request(width=300):
    """Its bags overlap, count from the end, and reach beyond it."""
    return {
        "table": normal(50, width),
        "ids": np.random.default_rng(0).integers(-50, 50, 100),
        "starts": np.array([0, 1, 3, -5, -(2**63)]),
        "ends": np.array([1, 70, 36, 2**63 - 1, -90]),
    }


def operators(daemon):
    nodes = daemon.query("profile", "checked", "--last")["nodes"]
    return {op for node in nodes for op in node["operators"]}


@pytest.mark.parametrize("options", [{}, {"require": "NAIVE"}], ids=str)
@pytest.mark.parametrize(("mode", "count"), [("Sum", "B"), ("Mean", 5), ("Max", "B")])
def test_the_loop_becomes_one_step(daemon, mode, count, options):
    model = bags(reduced=f"Reduce{mode}<keepdims = 0>(rows, zero)", bags=count)
    assert_matches_onnx_runtime(daemon, model, request(), request(3), poison="true", **options)
    assert "ReduceBags" in operators(daemon)


@pytest.mark.parametrize(
    "change",
    [
        {"start": "Gather(starts, nought)"},
        {"step": "two"},
        {"reduced": "ReduceMin<keepdims = 0>(rows, zero)"},
        {"reduced": "ReduceMean(rows, zero)"},
        {"rows": "Gather<axis = 1>(table, own)", "reduced": "ReduceSum<keepdims = 0>(rows, one)"},
        {"next": "Identity(false)"},
    ],
    ids=str,
)
def test_a_near_miss_stays_a_loop(daemon, change):
    assert_matches_onnx_runtime(daemon, bags(**change), request())
    assert "ReduceBags" not in operators(daemon)


def test_a_loop_that_never_starts_gives_nothing(daemon):
    daemon.load("checked", bags(first="false"))
    assert len(daemon.infer("checked", request())["y"]) == 0


@pytest.mark.parametrize("mode", ["Sum", "Mean", "Max"])
def test_an_empty_bag_gives_what_the_loop_gives(daemon, mode):
    model = bags(reduced=f"Reduce{mode}<keepdims = 0>(rows, zero)")
    inputs = request(3) | {"starts": np.array([4, 9]), "ends": np.array([4, 2])}
    daemon.load("loop", model, disable_passes="recognize-bags")
    daemon.load("checked", model)
    np.testing.assert_array_equal(
        daemon.infer("checked", inputs)["y"], daemon.infer("loop", inputs)["y"], strict=True
    )


def test_only_an_index_in_a_bag_must_be_in_range(daemon):
    inputs, model = request(), bags()
    inputs["ids"][80] = 50
    daemon.load("checked", model)
    assert_close(daemon.infer("checked", inputs), expected_outputs(model, inputs))
    inputs["ids"][40] = 50
    with refused("INVALID_ARGUMENT", "index 50 is out of range"):
        daemon.infer("checked", inputs)
