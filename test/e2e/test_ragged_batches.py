"""Batches of unequal lengths: Triton's `allow_ragged_batch`, `batch_input` and `batch_output`."""

import numpy as np
import pytest
from checks import assert_close, refused, rest
from harness.graphs import Builder, normal, parse
from harness.networks import scaler

# The sum of each request's elements, from where each starts and ends.
SUMS = parse("""
    sums (float[n] x, int32[m] bounds) => (float[k, 1] total, float[n] twice) {
        zero = Constant<value = int64[1] {0}>()
        one = Constant<value = int64[1] {1}>()
        last = Constant<value = int64[1] {-1}>()
        end = Constant<value = int64[1] {1000000}>()
        axis = Constant<value = int64 {0}>()
        nothing = Constant<value = float[1] {0}>()
        padded = Concat<axis = 0>(nothing, x)
        running = CumSum(padded, axis)
        marks = Gather(running, bounds)
        after = Slice(marks, one, end)
        before = Slice(marks, zero, last)
        flat = Sub(after, before)
        total = Unsqueeze(flat, one)
        twice = Add(x, x)
    }""")


def made(kind, target, data_type="TYPE_INT32", source=("x",)):
    return {"kind": kind, "target_name": [target], "data_type": data_type, "source_input": source}


def ragged(dims=(-1,), **more):
    x = {"name": "x", "data_type": "TYPE_FP32", "dims": dims, "allow_ragged_batch": True}
    return {"max_batch_size": 8, "dynamic_batching": {}, "input": [x], **more}


SCATTER = {
    "kind": "BATCH_SCATTER_WITH_INPUT_SHAPE",
    "target_name": ["twice"],
    "source_input": ["x"],
}
BOUNDS = made("BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", "bounds")
CONFIG = ragged(batch_input=[BOUNDS], batch_output=[SCATTER])


def sums_of(x):
    return {"total": x.sum(keepdims=True), "twice": 2 * x}


def together(gated, arrays):
    with gated.busy():
        futures = [gated.enqueue("m", {"x": x}) for x in arrays]
    return [future.result() for future in futures]


def test_requests_of_unequal_lengths_run_as_one_and_get_their_own_answers(gated):
    gated.load("m", SUMS, config=CONFIG)
    arrays = [np.arange(i, i + length, dtype="f4")[None] for i, length in enumerate([3, 4, 0, 50])]
    for answer, x in zip(together(gated, arrays), arrays, strict=True):
        assert_close(answer, sums_of(x), 0)
    assert gated.batches("m") == {4: 1}


def test_a_lone_request_gets_the_same_and_clients_never_see_a_batch_input(daemon):
    daemon.load("m", SUMS, config=CONFIG)
    x = np.float32([[1, 2, 4]])
    assert_close(daemon.infer("m", {"x": x}), sums_of(x), 0)
    inputs = rest(daemon, "/v2/models/m")[1]["inputs"]
    assert inputs == [{"name": "x", "datatype": "FP32", "shape": [-1, -1]}]
    with refused("INVALID_ARGUMENT", "'bounds'"):
        daemon.infer("m", {"x": x, "bounds": np.int32([[0, 3]])})
    assert daemon.query("profile", "m")["nodes"]


@pytest.mark.parametrize(("data_type", "dtype"), [("TYPE_INT32", "i4"), ("TYPE_FP32", "f4")])
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("BATCH_ELEMENT_COUNT", [6, 8, 5]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT", [6, 14, 19]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", [0, 6, 14, 19]),
        ("BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", [0] * 8),
        ("BATCH_ITEM_SHAPE", [[2, 3], [4, 1], [4, 1], [1, 5]]),
        ("BATCH_ITEM_SHAPE_FLATTEN", [2, 3, 4, 1, 4, 1, 1, 5]),
    ],
)
def test_each_kind_of_batch_input(gated, kind, expected, data_type, dtype):
    """The graph repeats it for each sample."""
    expected, graph = np.array(expected, dtype), Builder()
    graph.input("x", ["n"])
    samples = graph.node("Shape", graph.input("items", ["samples", 2], np.int32), end=1)
    ones = graph.constant([1] * expected.ndim, np.int64)
    given = graph.input("given", ["rows", "columns"][: expected.ndim], dtype)
    seen = graph.node("Expand", given, graph.node("Concat", samples, ones, axis=0), name="seen")
    inputs = [made("BATCH_ITEM_SHAPE", "items"), made(kind, "given", data_type)]
    gated.load("m", graph.model(seen), config=ragged([-1, -1], batch_input=inputs))
    arrays = [normal(1, 2, 3), normal(2, 4, 1), normal(1, 1, 5)]
    for answer, x in zip(together(gated, arrays), arrays, strict=True):
        assert_close(answer, {"seen": np.stack([expected] * len(x))}, 0)


def test_without_it_unequal_lengths_are_never_padded_into_a_batch(gated):
    graph = Builder()
    y = graph.node("Softmax", graph.input("x", ["batch", "length"]), name="y")
    gated.load("m", graph.model(y), config={"max_batch_size": 8, "dynamic_batching": {}})
    for answer, length in zip(
        together(gated, [np.zeros((1, n), "f4") for n in (2, 4)]), (2, 4), strict=True
    ):
        assert answer["y"].tolist() == [[1 / length] * length]
    assert gated.batches("m") == {1: 2}


def test_a_ragged_model_warms_up_on_samples_as_clients_send_them(daemon):
    x = {"data_type": "TYPE_FP32", "dims": [5], "random_data": True}
    sample = {"name": "five", "batch_size": 1, "inputs": {"x": x}}
    daemon.load("m", SUMS, config=CONFIG | {"model_warmup": [sample]})
    x = np.ones((1, 7), "f4")
    assert_close(daemon.infer("m", {"x": x}), sums_of(x), 0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"max_batch_size": 0}, "needs max_batch_size"),
        ({"batch_input": [BOUNDS | {"target_name": ["absent"]}]}, "'absent'"),
        ({"batch_input": [BOUNDS | {"source_input": ["absent"]}]}, "'absent'"),
        ({"batch_input": [BOUNDS | {"source_input": []}]}, "expected one source_input, got 0"),
        ({"batch_input": [BOUNDS | {"data_type": "TYPE_INT64"}]}, "TYPE_INT32 or TYPE_FP32"),
        ({"batch_input": [BOUNDS | {"data_type": "TYPE_FP32"}]}, "but the graph takes"),
        ({"batch_input": [BOUNDS | {"kind": "BATCH_ITEM_SHAPE"}]}, "but the graph takes"),
        ({"batch_input": [BOUNDS, BOUNDS]}, "'bounds'"),
        ({"batch_output": [SCATTER | {"target_name": ["absent"]}]}, "'absent'"),
    ],
)
def test_a_configuration_that_does_not_fit_the_graph_is_refused(daemon, change, cause):
    with pytest.raises(Exception, match=cause) as raised:
        daemon.load("m", SUMS, config=CONFIG | change)
    assert raised.value.status() in ("StatusCode.INVALID_ARGUMENT", "StatusCode.NOT_FOUND")


def test_a_ragged_input_must_be_flat_in_the_graph(daemon):
    with refused("INVALID_ARGUMENT", "allow_ragged_batch", "one axis"):
        daemon.load("m", scaler(2), config=ragged())


def test_a_flat_output_with_no_batch_output_fails_even_a_lone_request(daemon):
    daemon.load("m", SUMS, config=ragged(batch_input=[BOUNDS]))
    with refused("INVALID_ARGUMENT", "'twice' must have a row for each of 1 samples"):
        daemon.infer("m", {"x": normal(1, 2)})


def test_an_output_that_cannot_be_scattered_fails_the_request(daemon):
    daemon.load("m", SUMS, config=CONFIG | {"batch_output": [SCATTER | {"target_name": ["total"]}]})
    with refused("INVALID_ARGUMENT", "'total' has 1 elements", "batch_output has 3"):
        daemon.infer("m", {"x": normal(1, 3)})
