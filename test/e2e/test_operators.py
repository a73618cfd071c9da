"""Each lowering, through the daemon, against ONNX Runtime or a result worked out by hand."""

import numpy as np
import onnx
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused, run_onnx_node
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from operator_cases import CASES, IMAGE, ints, one_node


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_operator(daemon, op, operands, attributes):
    assert_matches_onnx_runtime(daemon, *one_node(op, operands, attributes))


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_operator_with_open_extents(daemon, op, operands, attributes):
    model, inputs = one_node(op, operands, attributes)
    opened = onnx.load_from_string(model)
    # The data comes first. Filters and the like must keep their shapes.
    for data in opened.graph.input[: op != "Squeeze"]:
        for dimension in data.type.tensor_type.shape.dim:
            # [0] to [0, 4] fits no other extent, and is rightly refused at load if that is open.
            if dimension.dim_value > 0:
                dimension.ClearField("dim_value")
    daemon.load("open", opened.SerializeToString(), poison="true")
    assert_close(daemon.infer("open", inputs), expected_outputs(model, inputs))


def row(*values):
    return np.array([[values]], np.float32)


TRAPS = [
    (
        "ConvTranspose",
        [row([2, 3], [4, 5]), row([2, 3, 4], [5, 6, 7], [8, 9, 10])],
        {"auto_pad": "SAME_UPPER"},
        row([49, 63], [91, 105]),
    ),
    (
        "ConvTranspose",
        [row(1, 2), row(1, 1, 1)],
        {"strides": [2], "auto_pad": "SAME_UPPER"},
        row(1, 1, 3, 2),
    ),
    (
        "ConvTranspose",
        [row(1, 2), row(1, 1, 1)],
        {"strides": [2], "auto_pad": "SAME_LOWER"},
        row(1, 3, 2, 2),
    ),
    (
        "Conv",
        [row(1, 2, 3, 4, 5), row(1, 1, 1)],
        {"dilations": [2], "auto_pad": "SAME_UPPER"},
        row(4, 6, 9, 6, 8),
    ),
    (
        "AveragePool",
        [row(*range(1, 10))],
        {
            "kernel_shape": [7],
            "strides": [3],
            "pads": [3, 3],
            "ceil_mode": 1,
            "count_include_pad": 1,
        },
        row(10 / 7, 4, 39 / 7, 4),
    ),
    (
        "MaxPool",
        [row(1, 2, 3, 4, 5)],
        {"kernel_shape": [3], "strides": [3], "pads": [1, 1], "ceil_mode": 1},
        row(2, 5),
    ),
    (
        "Resize",
        [row(*range(20)), None, None, ints(1, 1, 6)],
        {"nearest_mode": "round_prefer_ceil"},
        row(1, 5, 8, 11, 15, 18),
    ),
    ("MatMul", [normal(16, 0), normal(0, 16)], {}, np.zeros((16, 16))),
    ("Gemm", [normal(2, 0), normal(0, 3), row(1, 2, 3)[0]], {}, [[1, 2, 3], [1, 2, 3]]),
    ("Relu", [row(np.nan, -np.inf, np.inf)], {}, row(np.nan, 0, np.inf)),
]


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"), TRAPS, ids=[t[0] for t in TRAPS]
)
def test_result_that_other_engines_got_wrong(daemon, op, operands, attributes, expected):
    model, _ = one_node(op, [operands[0].shape, *operands[1:]], attributes)
    daemon.load("trap", model, poison="true")
    result = daemon.infer("trap", {"x0": operands[0]})["y"]
    np.testing.assert_allclose(result, np.asarray(expected, np.float32), rtol=1e-6, strict=True)


def test_a_small_network_in_float16(daemon):
    graph = Builder()

    def half(*shape):
        return graph.constant(abs(normal(*shape)) / 8, np.float16)

    x = graph.node("Conv", graph.input("x", IMAGE, np.float16), half(4, 6, 3, 3), half(4))
    x = graph.node(
        "BatchNormalization",
        graph.node("Relu", x),
        half(4),
        half(4),
        *[graph.constant([1, 2, 3, 4])] * 2,
    )
    x = graph.node("Flatten", graph.node("AveragePool", x, kernel_shape=[7, 9]))
    model = graph.model(graph.node("Softmax", graph.node("Gemm", x, half(4, 5), alpha=2.0)))
    assert_matches_onnx_runtime(daemon, model, {"x": np.float16(normal(*IMAGE))}, tolerance=2e-3)


def test_a_broadcasting_add_is_no_bias(daemon):
    graph = Builder()
    product = graph.node("MatMul", graph.input("x", [3, 3]), graph.weights(3, 1))
    model = graph.model(graph.node("Add", product, graph.weights(1, 4)))
    assert_matches_onnx_runtime(daemon, model, {"x": normal(3, 3)})


def test_any_intermediate_may_be_an_output(daemon):
    graph = Builder()
    x = graph.input("x", IMAGE)
    first = graph.conv(x, 6, 6)
    total = graph.node("Add", graph.conv(first, 6, 6), first)
    joined = graph.node("Concat", graph.node("Relu", total), first, first, axis=1)
    pooled = graph.node("MaxPool", joined, kernel_shape=[2, 2])
    for node in graph.graph.node[:-1]:
        assert_matches_onnx_runtime(daemon, graph.model(pooled, node.name), {x: normal(*IMAGE)})


def test_open_dimensions_with_shape_arithmetic_and_empty_batches(daemon):
    graph = Builder()
    features = graph.conv(graph.input("x", ["n", 3, "h", "w"]), 3, 4, strides=[2, 2])
    batch = graph.node("Gather", graph.node("Shape", features), graph.constant(0, np.int64))
    batch = graph.node("Unsqueeze", batch, graph.constant([0], np.int64))
    target = graph.node("Concat", batch, graph.constant([4, -1], np.int64), axis=0)
    model = graph.model(graph.node("Reshape", features, target, name="y"))
    shapes = [(1, 3, 8, 8), (5, 3, 7, 12), (1, 3, 1, 1)]
    assert_matches_onnx_runtime(daemon, model, *({"x": normal(*shape)} for shape in shapes))
    assert daemon.infer("checked", {"x": normal(0, 3, 8, 8)})["y"].shape == (0, 4, 16)


def test_quantizing_saturates_and_rounds_ties_to_even(daemon):
    x, scale, zero = (
        np.float32([-129, -128, 127, 128, 0.5, 1.5, -2.5, 1e30]),
        np.float32(1),
        np.int8(0),
    )
    expected = np.int8([-128, -128, 127, 127, 0, 2, -2, 127])
    np.testing.assert_array_equal(
        run_onnx_node(daemon, "QuantizeLinear", x, np.array(scale), np.array(zero)),
        expected,
        strict=True,
    )
    daemon.load("constant", one_node("QuantizeLinear", [x.shape, scale, zero], {})[0])
    np.testing.assert_array_equal(daemon.infer("constant", {"x0": x})["y"], expected, strict=True)


def test_an_integer_dot_product_does_not_saturate(daemon):
    assert (
        run_onnx_node(daemon, "MatMulInteger", np.uint8([210, 198, 234]), np.int8([-81, -80, 127]))
        == -3132
    )


def test_a_zero_pad_does_not_fold_into_a_pool(daemon):
    graph = Builder()
    padded = graph.node(
        "Pad", graph.input("x", [1, 1, 3]), graph.constant([0, 0, 1, 0, 0, 1], np.int64)
    )
    daemon.load("model", graph.model(graph.node("MaxPool", padded, kernel_shape=[3], name="y")))
    np.testing.assert_array_equal(daemon.infer("model", {"x": row(-1, -2, -3)})["y"], row(0, -1, 0))


@pytest.mark.parametrize(
    "op",
    [
        "Relu",
        "Softmax",
        "LogSoftmax",
        "Hardmax",
        "ReduceSum",
        "ReduceL2",
        "Trilu",
        "NonZero",
        "Size",
        "Transpose",
    ],
)
def test_empty_inputs_are_ordinary(daemon, op):
    assert_matches_onnx_runtime(daemon, *one_node(op, [(1, 0)], {}))


def test_normalizing_survives_a_large_mean(daemon):
    x = normal(3, 64) + 1000
    centred = np.float64(x) - np.float64(x).mean(-1, keepdims=True)
    actual = run_onnx_node(daemon, "LayerNormalization", x, np.ones(64, np.float32), epsilon=0.0)
    np.testing.assert_allclose(actual, centred / centred.std(-1, keepdims=True), atol=1e-4)


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("GatherElements", [normal(2, 3), ints([0, 2, 0])]),
        ("GatherND", [normal(2, 3), ints([0, 3])]),
        ("ScatterElements", [normal(2, 3), ints([-3]), normal(1, 1)]),
        ("ScatterND", [normal(2, 3), ints([0, 3]), normal(1)]),
    ],
)
def test_an_index_out_of_range_fails_the_request(daemon, op, operands):
    with refused("INVALID_ARGUMENT", "out of range"):
        run_onnx_node(daemon, op, *operands)


COUNT = 100_000


@pytest.mark.parametrize(
    ("op", "x", "attributes", "mean", "variance"),
    [
        ("RandomNormalLike", normal(COUNT), {"mean": 3.0, "scale": 2.0}, 3, 4),
        ("RandomUniformLike", normal(COUNT), {"low": 1.0, "high": 7.0}, 4, 3),
        ("Bernoulli", np.full(COUNT, 0.2), {}, 0.2, 0.16),
        ("Multinomial", np.log([[0.5, 0.3, 0.2]]), {"sample_size": COUNT}, 0.7, 0.61),
    ],
)
def test_random_operators_have_their_distributions(daemon, op, x, attributes, mean, variance):
    def draw(**seed):
        return run_onnx_node(daemon, op, x, **attributes, **seed)

    seeded = draw(seed=1.0)
    assert seeded.mean() == pytest.approx(mean, abs=5 * np.sqrt(variance / COUNT))
    assert seeded.var() == pytest.approx(variance, rel=0.03)
    assert np.array_equal(seeded, draw(seed=1.0))
    assert not np.array_equal(draw(), daemon.infer("node", {"x0": x})["y"])


def test_an_exponent_is_not_rounded_to_the_type_of_its_base(daemon):
    assert run_onnx_node(daemon, "Pow", np.float16([-1]), ints(2049)) == -1


def test_an_absurd_box_is_refused_instead_of_sampled(daemon):
    box = np.float32([[0, 0, 1e5, 1e5]])
    with refused("INVALID_ARGUMENT", "box 0", "samples"):
        run_onnx_node(
            daemon, "RoiAlign", normal(1, 1, 2, 2), box, ints(0), output_height=64, output_width=64
        )
