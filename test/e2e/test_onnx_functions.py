"""The operators that ONNX defines as functions, where its bodies of release 1.22 fall short."""

import numpy as np
import pytest
from checks import run_onnx_node
from harness.graphs import Builder, normal
from onnx import TensorProto

WINDOWS = {
    "HannWindow": np.hanning,
    "BlackmanWindow": np.blackman,
    "HammingWindow": lambda size: np.hanning(size) * 42 / 46 + 4 / 46,
}


@pytest.mark.parametrize("op", WINDOWS)
@pytest.mark.parametrize("periodic", [0, 1])
def test_a_float64_window_has_all_its_bits(daemon, op, periodic):
    actual = run_onnx_node(
        daemon, op, np.array(400), periodic=periodic, output_datatype=TensorProto.DOUBLE
    )
    np.testing.assert_allclose(actual, WINDOWS[op](400 + periodic)[:400], 0, 1e-14, strict=True)


@pytest.mark.parametrize("op", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_a_float16_loss_is_summed_in_float32(daemon, op):
    scores = np.tile(np.float16([0, -40]), (3000, 1))
    operands = scores, np.ones(3000, np.int64), np.float16([1, 30])
    assert run_onnx_node(daemon, op, *operands) == 40


@pytest.mark.parametrize(
    ("reduction", "expected"), [("none", [2, 0, 12]), ("sum", 14), ("mean", 14 / 5)]
)
def test_an_ignored_target_hides_what_is_not_finite(daemon, reduction, expected):
    scores = np.float32([[0, -1, 0], [np.nan, -np.inf, 0], [0, 0, -4]])
    operands = scores, np.int32([1, -100, 2]), np.float32([np.inf, 2, 3])
    actual = run_onnx_node(
        daemon, "NegativeLogLikelihoodLoss", *operands, ignore_index=-100, reduction=reduction
    )
    np.testing.assert_array_equal(actual, np.float32(expected), strict=True)


def test_a_float16_rotation_is_rounded_once(daemon):
    x, angles = np.float16(normal(1, 2, 5, 8) * 100), normal(1, 5, 4)
    cosine, sine = np.float16(np.cos(angles)), np.float16(np.sin(angles))
    turned = (np.float64(x[..., :4]) + 1j * np.float64(x[..., 4:])) * (
        cosine + 1j * np.float64(sine)
    )
    actual = run_onnx_node(daemon, "RotaryEmbedding", x, cosine, sine, opset=23)
    np.testing.assert_allclose(actual, np.concatenate([turned.real, turned.imag], 3), 2**-11, 1e-5)


@pytest.mark.parametrize("open_axes", [False, True])
@pytest.mark.parametrize("length", [0, 1, 5])
def test_a_causal_convolution_takes_any_number_of_positions(daemon, length, open_axes):
    inputs, filters = {"x": normal(2, 3, length), "past": normal(2, 3, 3, seed=1)}, normal(3, 1, 4)
    graph = Builder(27)
    x, past = (graph.input(n, [None] * 3 if open_axes else a.shape) for n, a in inputs.items())
    graph.node("CausalConvWithState", x, graph.constant(filters), "", past, name="y")
    graph.graph.node[0].output.append("present")
    daemon.load("causal", graph.model("y", "present"), poison="true")
    actual, whole = daemon.infer("causal", inputs), np.concatenate([inputs["past"], inputs["x"]], 2)
    expected = sum(whole[..., tap : tap + length] * filters[..., tap] for tap in range(4))
    np.testing.assert_allclose(actual["y"], expected, 0, 1e-5, strict=True)
    np.testing.assert_array_equal(actual["present"], whole[..., length:])
