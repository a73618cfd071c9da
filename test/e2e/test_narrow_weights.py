"""Weights that fit fewer than 32 bits are read in those, and give the same answers."""

import numpy as np
import pytest
from checks import nodes_by_name, refused, run_quern_node
from harness.graphs import Builder, normal, relative_error


def as_float16(weights):
    return np.float32(np.float16(weights))


def as_bfloat16(weights):
    return (weights.view(np.uint32) & 0xFFFF0000).view(np.float32)


def linear(weights, transposed=False):
    graph = Builder()
    x, stored = (
        graph.input("x", ["rows", 300]),
        graph.constant(weights.T if transposed else weights),
    )
    return graph.model(graph.node("Gemm", x, stored, transB=int(transposed), name="y"))


def operators(daemon):
    return [op for step in daemon.query("plan", "m")["steps"] for op in step["operators"]]


@pytest.mark.parametrize("narrowed", [as_float16, as_bfloat16])
@pytest.mark.parametrize("transposed", [False, True])
def test_the_answer_keeps_its_bits(daemon, narrowed, transposed):
    # Some are subnormal in float16.
    weights = narrowed(normal(300, 250) * np.float32(10.0 ** -(np.arange(250) % 7)))
    requests = [{"x": normal(rows, 300)} for rows in (1, 3, 50)]
    daemon.load(
        "m", linear(weights, transposed), tuning="heuristic", disable_passes="narrow-weights"
    )
    wide = [daemon.infer("m", request)["y"] for request in requests]
    wide_bytes = daemon.query("plan", "m")["packed_weight_bytes"]
    daemon.load("m", linear(weights, transposed), tuning="heuristic")
    assert operators(daemon) == ["MixedMatMul"]
    assert daemon.query("plan", "m")["packed_weight_bytes"] < 0.55 * wide_bytes
    for request, expected in zip(requests, wide, strict=True):
        np.testing.assert_array_equal(daemon.infer("m", request)["y"], expected)
        assert relative_error(expected, np.float64(request["x"]) @ weights) < 1e-6


@pytest.mark.parametrize("stray", [1 + 2.0**-11, 2.0**-25, 65536.0, 3 * 2.0**-25, np.nan])
def test_one_weight_that_needs_more_bits_keeps_them_all(daemon, stray):
    weights = as_float16(normal(300, 250))
    weights[-1, -1] = stray
    daemon.load("m", linear(weights), tuning="heuristic")
    assert operators(daemon) == ["MatMul"]


def test_every_candidate_can_be_pinned(daemon):
    model = linear(as_float16(normal(300, 250)))
    daemon.load("m", model)
    listed = [f"cpu/{own['name']}" for own in nodes_by_name(daemon, "m")["y"]["candidates"]]
    assert any("narrow" in name for name in listed)
    for name in [*listed, "onednn/matmul"]:
        daemon.load("m", model, precision="bfloat16", **{"pin.y": name})
        assert nodes_by_name(daemon, "m")["y"]["algorithm"] == name


def test_a_matrix_that_many_products_share_is_narrowed_once(daemon):
    graph = Builder()
    x, shared = graph.input("x", [1, 300]), graph.constant(as_float16(normal(300, 300)))
    for _ in range(20):
        x = graph.node("MatMul", x, shared)
    daemon.load("m", graph.model(x), tuning="heuristic")
    assert daemon.query("plan", "m")["weight_bytes"] == 300 * 300 * 2


def test_a_float16_model_keeps_its_weights_small(daemon):
    weights, x = np.float16(normal(300, 250)), np.float16(normal(1, 300))
    graph = Builder()
    operands = graph.input("x", x.shape, np.float16), graph.constant(weights, np.float16)
    daemon.load("m", graph.model(graph.node("MatMul", *operands, name="y")), tuning="heuristic")
    assert "MixedMatMul" in operators(daemon)
    assert relative_error(daemon.infer("m", {"x": x})["y"], np.float64(x) @ weights) < 4e-4


def test_int8_weights_with_a_scale_for_each_column_stay_bytes(daemon):
    stored = np.random.default_rng(0).integers(-128, 128, (300, 250))
    scales, x = np.abs(normal(250)) + 0.1, normal(2, 300)
    graph = Builder()
    weights = graph.node(
        "DequantizeLinear", graph.constant(stored, np.int8), graph.constant(scales), axis=1
    )
    daemon.load(
        "m", graph.model(graph.node("MatMul", graph.input("x", x.shape), weights, name="y"))
    )
    assert daemon.query("plan", "m")["packed_weight_bytes"] < 1.2 * stored.size
    assert (
        relative_error(daemon.infer("m", {"x": x})["y"], x @ (stored * np.float64(scales))) < 1e-6
    )


def test_the_mixed_product_names_the_types_that_it_takes(daemon):
    with refused("INVALID_ARGUMENT", "expected float32 times float16 or bfloat16"):
        run_quern_node(daemon, "MixedMatMul", normal(2, 3), normal(3, 4))
