"""Quantized ONNX models run on integer kernels, and their sums are exact."""

import itertools

import numpy as np
import pytest
from checks import assert_close, small_network
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from harness.quantizers import quantize
from onnxruntime.quantization import QuantFormat, QuantType

BYTES = [np.uint8, np.int8]
SAMPLES = [{"x": normal(3, 3, 20, 20, seed=seed)} for seed in range(3)]


def product_types(daemon):
    """Of the first operands of the convolutions and matrix products that are left."""
    problems = [node["problem"] for node in daemon.query("profile", "model")["nodes"]]
    products = [problem for problem in problems if "Convolution" in problem or "MatMul" in problem]
    return ["float" if "%0: float" in problem else "integer" for problem in products]


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator, None], ids=str)
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("weights", [QuantType.QInt8, QuantType.QUInt8], ids=str)
def test_what_onnx_runtime_quantizes(daemon, form, per_channel, weights):
    static = {"quant_format": form, "activation_type": weights} if form else {}
    model = quantize(
        small_network(),
        SAMPLES if form else None,
        per_channel=per_channel,
        weight_type=weights,
        **static,
    )
    daemon.load("model", model)
    # One step of the output's 8 bits is 0.4% of its range.
    assert_close(daemon.infer("model", SAMPLES[0]), expected_outputs(model, SAMPLES[0]), 1e-2)
    types = product_types(daemon)
    assert len(types) >= 3
    assert set(types) == {"integer"}


def extremes(generator, dtype, shape):
    """Mostly the ends of the range, where 16-bit sums would saturate."""
    info = np.iinfo(dtype)
    return generator.choice([info.min, info.max, info.max, 3], shape).astype(dtype)


def run_integer(daemon, op, operands, constant, **attributes):
    graph = Builder()
    inputs = {f"x{i}": x for i, x in enumerate(operands) if i not in constant}
    names = [
        graph.constant(x, x.dtype) if i in constant else graph.input(f"x{i}", x.shape, x.dtype)
        for i, x in enumerate(operands)
    ]
    daemon.load("model", graph.model(graph.node(op, *names, name="y", **attributes)))
    return daemon.infer("model", inputs)["y"]


@pytest.mark.parametrize(("left", "right"), list(itertools.product(BYTES, BYTES)))
@pytest.mark.parametrize("constant", [(), (1, 3), (1, 2, 3)])
def test_integer_products_are_exact_for_any_zero_points(daemon, left, right, constant):
    generator = np.random.default_rng(0)
    a, b = extremes(generator, left, (2, 5, 701)), extremes(generator, right, (701, 19))
    for rows, columns in [((), ()), ((5,), (19,))]:
        zero_a, zero_b = extremes(generator, left, rows), extremes(generator, right, columns)
        expected = (np.int64(a) - zero_a[..., None]) @ (np.int64(b) - zero_b)
        actual = run_integer(daemon, "MatMulInteger", [a, b, zero_a, zero_b], constant)
        np.testing.assert_array_equal(actual, np.int32(expected), strict=True)

    x, w = extremes(generator, left, (2, 6, 7, 8)), extremes(generator, right, (4, 3, 3, 3))
    zero_x, zero_w = extremes(generator, left, ()), extremes(generator, right, (4,))
    padded = np.pad(np.int64(x) - zero_x, [(0, 0), (0, 0), (1, 1), (1, 1)]).reshape(2, 2, 3, 9, 10)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (3, 4))
    filters = (np.int64(w) - zero_w[:, None, None, None]).reshape(2, 2, 3, 3, 3)
    expected = np.einsum("ngchwrs,gkcrs->ngkhw", windows, filters).reshape(2, 4, 7, 8)
    actual = run_integer(
        daemon, "ConvInteger", [x, w, zero_x, zero_w], constant, group=2, pads=[1] * 4
    )
    np.testing.assert_array_equal(actual, np.int32(expected), strict=True)


def test_a_dequantized_product_too_deep_for_int32_stays_right(daemon):
    graph = Builder()
    x = graph.node("DequantizeLinear", graph.input("x", [1, "depth"], np.uint8), graph.constant(1))
    w = graph.node("DequantizeLinear", graph.input("w", ["depth", 1], np.uint8), graph.constant(1))
    daemon.load("model", graph.model(graph.node("MatMul", x, w, name="y")))
    for depth in (33_025, 40_000):
        full = np.full((1, depth), 255, np.uint8)
        assert_close(
            daemon.infer("model", {"x": full, "w": full.T}),
            {"y": np.float32([[255**2 * depth]])},
            1e-4,
        )


def test_dynamic_quantization_of_zeros_gives_no_nan(daemon):
    graph = Builder()
    model = quantize(
        graph.model(graph.node("MatMul", graph.input("x", [2, 8]), graph.weights(8, 3), name="y")),
        None,
    )
    daemon.load("model", model)
    np.testing.assert_array_equal(
        daemon.infer("model", {"x": np.zeros((2, 8), np.float32)})["y"], 0
    )
