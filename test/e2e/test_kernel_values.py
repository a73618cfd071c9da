"""The kernels on NaN, subnormals, 64-bit integers and the edges of float32, against NumPy."""

import numpy as np
import pytest
from checks import assert_close, refused, run_quern_node
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs

TINY = np.float32(1e-38)
ALGORITHMS = pytest.mark.parametrize("options", [{}, {"require": "NAIVE"}], ids=["tuned", "naive"])


def run(daemon, graph, output, inputs, **options):
    daemon.load("values", graph.model(output), **options)
    return daemon.infer("values", inputs)[output]


@ALGORITHMS
def test_entropy_of_a_zero_probability_is_zero(daemon, options):
    graph = Builder()
    x = graph.input("x", [3])
    y = graph.node("Mul", x, graph.node("Log", graph.node("Max", x, graph.constant(TINY))))
    actual = run(daemon, graph, y, {x: np.float32([0, 1, 0.5])}, **options)
    np.testing.assert_allclose(actual, [0, 0, 0.5 * np.log(0.5)], rtol=1e-6)


@pytest.mark.parametrize("guard", ["Max", "Add", "Clip"])
@pytest.mark.parametrize("product", ["Conv", "Depthwise", "MatMul"])
@pytest.mark.parametrize("channels", [1, 32])
def test_a_subnormal_survives_beside_a_product(daemon, product, guard, channels):
    graph = Builder()
    shape = [1, channels, 12, channels]
    x = graph.input("x", shape)
    groups = channels if product == "Depthwise" else 1
    if product == "MatMul":
        sums = graph.node("MatMul", x, graph.weights(channels, channels))
    else:
        weights = graph.weights(channels, channels // groups, 3, 3)
        sums = graph.node("Conv", x, weights, pads=[1] * 4, group=groups)
    least = graph.constant(np.full(channels if guard == "Add" else (), TINY))
    y = graph.node("Log", graph.node(guard, sums, least))
    actual = run(daemon, graph, y, {x: np.zeros(shape, np.float32)})
    np.testing.assert_allclose(actual, np.log(TINY), rtol=1e-6)


@ALGORITHMS
@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ("Exp", np.exp),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Softmax", lambda x: np.exp(x) / np.exp(x).sum()),
    ],
)
def test_exponentials_reach_the_subnormals(daemon, op, formula, options):
    graph = Builder()
    x = np.float32([0, -80, -87.5, -90, -95, -100, -103, -120, -np.inf])
    actual = run(daemon, graph, graph.node(op, graph.input("x", x.shape)), {"x": x}, **options)
    np.testing.assert_allclose(actual, formula(x.astype(np.float64)), rtol=1e-6, atol=1.5e-45)


@ALGORITHMS
@pytest.mark.parametrize(("taps", "stride"), [(2, 2), (3, 1), (3, 2)])
def test_max_pooling_keeps_nan_wherever_it_lies(daemon, taps, stride, options):
    graph = Builder()
    x = normal(1, 19, 9, 30)
    x[normal(*x.shape, seed=1) > 1.5] = np.nan
    x[0, 0, :taps, :taps] = np.nan
    y = graph.node(
        "MaxPool", graph.input("x", x.shape), kernel_shape=[taps] * 2, strides=[stride] * 2
    )
    windows = np.lib.stride_tricks.sliding_window_view(x, (taps, taps), (2, 3))
    expected = windows[:, :, ::stride, ::stride].max(axis=(4, 5))
    np.testing.assert_array_equal(run(daemon, graph, y, {"x": x}, **options), expected)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_a_region_sees_nan_only_within_itself(daemon, mode):
    graph = Builder()
    x = np.ones((1, 1, 8, 8), np.float32)
    x[0, 0, 0, 0] = np.nan
    boxes, samples = graph.constant([[0, 0, 2, 2], [6, 6, 14, 14]]), graph.constant([0, 0], "int64")
    y = graph.node("RoiAlign", graph.input("x", x.shape), boxes, samples, mode=mode)
    assert np.isnan(run(daemon, graph, y, {"x": x})).ravel().tolist() == [True, False]


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
def test_a_clipped_recurrence_keeps_nan(daemon, activation):
    graph = Builder()
    x = np.float32([1, np.nan, 1]).reshape(3, 1, 1)
    one = graph.constant([[[1]]])
    y = graph.node(
        "RNN",
        graph.input("x", x.shape),
        one,
        one,
        hidden_size=1,
        activations=[activation],
        clip=2.0,
    )
    assert np.isnan(run(daemon, graph, y, {"x": x})).ravel().tolist() == [False, True, True]


def test_sampling_at_nan_gives_nan(daemon):
    graph = Builder()
    grid = np.float32([[[[0, 0], [np.nan, 0]]]])
    y = graph.node(
        "GridSample", graph.constant(np.ones((1, 1, 3, 3))), graph.input("g", grid.shape)
    )
    np.testing.assert_array_equal(run(daemon, graph, y, {"g": grid}).ravel(), [1, np.nan])


@pytest.mark.parametrize("shape", [[], [1], [9, 1], [3, 1, 1], [2, 1, 9, 1], [2, 1, 1, 11], [11]])
def test_attention_takes_any_broadcast_of_its_mask(daemon, shape):
    graph = Builder()
    inputs = {
        graph.input("q", [2, 3, 9, 8]): normal(2, 3, 9, 8),
        graph.input("k", [2, 3, 8, 11]): normal(2, 3, 8, 11, seed=1),
        graph.input("v", [2, 3, 11, 5]): normal(2, 3, 11, 5, seed=2),
        graph.input("mask", shape): np.where(normal(*shape) > 0, -1e9, 0).astype(np.float32),
    }
    scores = graph.node("Add", graph.node("MatMul", "q", "k"), "mask")
    model = graph.model(graph.node("MatMul", graph.node("Softmax", scores), "v"))
    for options, algorithm in [({}, "cpu/blocked"), ({"require": "NAIVE"}, "cpu/naive")]:
        daemon.load("masked", model, **options)
        assert_close(daemon.infer("masked", inputs), expected_outputs(model, inputs))
        steps = daemon.query("plan", "masked")["steps"]
        assert [(s["operators"], s["algorithm"]) for s in steps] == [(["Attention"], algorithm)]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("mode", "whole"), [("FLOOR_DIV", np.floor), ("TRUNC_DIV", np.trunc)])
def test_a_whole_quotient_is_divided_in_its_own_type(daemon, mode, whole, dtype):
    x, y = np.arange(-30, 31, dtype=dtype) / 10, np.array([[0.1], [0.3], [-0.7]], dtype)
    actual = run_quern_node(daemon, "Elemwise", x, y, mode=mode)
    np.testing.assert_array_equal(actual, whole(x / y))
    assert actual[0, x == 0.5] == 5


@ALGORITHMS
def test_layer_normalization_survives_squares_beyond_float32(daemon, options):
    graph = Builder()
    x = np.float32([[-4e30, 1e30, 3e30, 0]])
    y = graph.quern("LayerNormalization", graph.input("x", x.shape))
    actual = run(daemon, graph, y, {"x": x}, **options)
    np.testing.assert_allclose(actual, x / x.astype(np.float64).std(), atol=1e-6)


def test_a_subnormal_bfloat16_is_rounded_to_nearest(daemon):
    graph = Builder()
    step = np.float32(2.0**-133)
    narrow = graph.node("Cast", graph.input("x", [4]), to=16)
    y = graph.node("Cast", narrow, to=1)
    actual = run(daemon, graph, y, {"x": np.float32([0.75, 1.25, 1.75, 2.5]) * step})
    np.testing.assert_array_equal(actual, np.float32([1, 1, 2, 2]) * step)


def test_large_integers_are_compared_exactly(daemon):
    x = np.int64([2**53, 2**53 + 1])
    found = run_quern_node(daemon, "FindWhere", x, mode="EQ", value=float(2**53))
    assert found.tolist() == [0]
    with refused("INVALID_ARGUMENT", "over the tolerance"):
        run_quern_node(daemon, "AssertEqual", x, x[::-1].copy(), tolerance=0.0)
