"""Results that depend on the precision or the order in which a lowering or a pass works."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from checks import assert_close, run_onnx_node
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from onnx import TensorProto

OPTIMIZE = pytest.mark.parametrize("optimize", ["true", "false"])


def result(daemon, graph, output, inputs, **options):
    daemon.load("model", graph.model(output), poison="true", **options)
    return daemon.infer("model", inputs)[output]


def resized(daemon, length, scale, **attributes):
    x, scales = np.arange(length, dtype=np.float32)[None], np.float32([1, scale])
    return run_onnx_node(daemon, "Resize", x, None, scales, **attributes)[0].tolist()


def test_a_scale_divides_in_float32(daemon):
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    assert resized(daemon, 9, 1 / 3, **rule) == [0, 3, 6]


def test_corners_align_with_the_whole_length_of_the_output(daemon):
    rule = {"coordinate_transformation_mode": "align_corners", "mode": "linear"}
    assert resized(daemon, 5, 0.5, **rule) == [0, 4]


INEXACT_SCALES = [1 / 3, 0.6, 0.7, 0.9, 1.1, 1.2, 4 / 3, 5 / 3, 2.2]
COORDINATES = [
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_crop_and_resize",
]
RESIZINGS = [
    *({"nearest_mode": m} for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
]


def assert_resizes_like_onnx_runtime(daemon, graph, crops=False):
    model = graph.model(*(node.name for node in graph.graph.node))
    daemon.load("resize", model, tuning="heuristic")
    # A scale of 1.1 leaves the first image its size, and ONNX Runtime then forgets to crop it.
    for height, width in [(5, 6), (9, 21), (30, 14)][crops:]:
        inputs = {"x": normal(1, 2, height, width)}
        assert_close(daemon.infer("resize", inputs), expected_outputs(model, inputs))


@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resizing_picks_the_pixels_that_onnx_runtime_does(daemon, coordinates):
    graph = Builder()
    x, region = graph.input("x", [1, 2, "h", "w"]), graph.constant([0, 0, 0.1, 0.2, 1, 1, 0.9, 1])
    targets = [[graph.constant([1, 1, scale, scale])] for scale in INEXACT_SCALES]
    targets += [["", graph.constant([1, 2, size, size + 1], np.int64)] for size in (1, 7, 10, 33)]
    for target, settings in itertools.product(targets, RESIZINGS):
        graph.node(
            "Resize", x, region, *target, coordinate_transformation_mode=coordinates, **settings
        )
    assert_resizes_like_onnx_runtime(daemon, graph, crops="crop" in coordinates)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
def test_so_do_its_older_forms(daemon, op, opset):
    graph = Builder(opset)
    x = graph.input("x", [1, 2, "h", "w"])
    for scale, mode in itertools.product(INEXACT_SCALES, ["nearest", "linear"]):
        if scale > 1 or op == "Resize":
            graph.node(op, x, graph.constant([1, 1, scale, scale]), mode=mode)
    assert_resizes_like_onnx_runtime(daemon, graph)


@pytest.mark.parametrize("before", ["nothing", "convolution", "convolution with the mean as bias"])
@pytest.mark.parametrize(("mean", "variance"), [(2024, 0), (1, 0), (-3e6, 7), (0.5, 2)])
def test_a_batch_normalization_does_not_cancel(daemon, before, mean, variance):
    graph = Builder()
    x = graph.input("x", [1, 2, 1, 3])
    offsets = np.float32([[0, 1, -2], [0, 0.5, 4]]).reshape(1, 2, 1, 3)
    has_bias = before.endswith("bias")
    if before != "nothing":
        identity = graph.constant(np.eye(2)[..., None, None])
        x = graph.node("Conv", x, identity, graph.constant([mean * has_bias] * 2))
    statistics = [graph.constant([value] * 2) for value in (1.5, 0, mean, variance)]
    y = graph.node("BatchNormalization", x, *statistics)
    actual = result(daemon, graph, y, {"x": offsets + np.float32(0 if has_bias else mean)})
    np.testing.assert_allclose(actual, 1.5 * offsets / np.sqrt(variance + 1e-5), 1e-6, 1e-6)


@OPTIMIZE
def test_a_vector_is_a_batch_with_one_channel(daemon, optimize):
    graph = Builder()
    statistics = [graph.constant([value]) for value in (2, 1, 3, 4)]
    y = graph.node("BatchNormalization", graph.input("x", ["n"]), *statistics, epsilon=0.0)
    actual = result(daemon, graph, y, {"x": np.float32([3, 5, -1])}, optimize=optimize)
    assert actual.tolist() == [1, 3, -3]


def test_an_output_that_is_listed_twice_is_sent_once(daemon):
    graph = Builder()
    y = graph.node("Neg", graph.input("x", [2]), name="y")
    daemon.load("twice", graph.model(y, "x", y))
    outputs = daemon.client.get_model_metadata("twice").outputs
    assert sorted(output.name for output in outputs) == ["x", "y"]
    assert daemon.infer("twice", {"x": np.float32([1, -2])})["y"].tolist() == [-1, 2]


SQUARES = {
    "Mul": lambda graph, x, dtype: graph.node("Mul", x, x),
    "Pow": lambda graph, x, dtype: graph.node("Pow", x, graph.constant(2, dtype)),
    "Pow of int64": lambda graph, x, dtype: graph.node("Pow", x, graph.constant([2], np.int64)),
}


def standardized(graph, x, dtype, square="Mul"):
    centred = graph.node("Sub", x, graph.node("ReduceMean", x))
    variance = graph.node("ReduceMean", SQUARES[square](graph, centred, dtype))
    deviation = graph.node("Sqrt", graph.node("Add", variance, graph.constant(1e-5, dtype)))
    return graph.node("Div", centred, deviation)


@OPTIMIZE
@pytest.mark.parametrize("square", SQUARES)
@pytest.mark.parametrize("is_constant", [False, True])
def test_float16_passes_between_nodes_as_float32(daemon, optimize, square, is_constant):
    graph, x = Builder(), np.float16([-400, 100, 300, 0])
    given = graph.input("x", [4], np.float16)
    y = standardized(graph, graph.constant(x, x.dtype) if is_constant else given, x.dtype, square)
    actual = result(daemon, graph, y, {"x": x}, optimize=optimize)
    np.testing.assert_allclose(actual, np.float16([-1.569, 0.392, 1.177, 0]), 1e-3, strict=True)


def test_so_does_bfloat16(daemon):
    graph, x = Builder(), np.float32([1000, 1004, 1008, 1012])
    narrow = graph.node("Cast", graph.input("x", [4]), to=TensorProto.BFLOAT16)
    y = graph.node("Cast", standardized(graph, narrow, ml_dtypes.bfloat16), to=TensorProto.FLOAT)
    np.testing.assert_allclose(result(daemon, graph, y, {"x": x}), (x - 1006) / x.std(), 2**-8)


@OPTIMIZE
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *(("Cast", {"to": to}) for to in (TensorProto.FLOAT, TensorProto.INT32, TensorProto.BOOL)),
        *((op, {}) for op in ("ArgMax", "NonZero", "Sqrt", "LpNormalization", "LogSoftmax")),
        *((op, {}) for op in ("IsInf", "Floor", "Ceil", "Round", "Sign")),
    ],
)
def test_a_float16_product_is_rounded_where_onnx_runtime_rounds_it(
    daemon, optimize, op, attributes
):
    graph = Builder(21)
    inputs = {
        "a": np.float16([400, 0.1, 401, 1e-4, 0.3, 0.1]),
        "b": np.float16([400, 10, 400, 1e-4, 10, 25.02]),
    }
    product = graph.node("Mul", *(graph.input(name, [6], np.float16) for name in inputs))
    y = graph.node(op, product, **attributes)
    actual = result(daemon, graph, y, inputs, optimize=optimize)
    expected = expected_outputs(graph.model(y), inputs)[y]
    np.testing.assert_allclose(actual, expected, 1e-3, strict=True)


@OPTIMIZE
def test_a_cast_to_float16_rounds(daemon, optimize):
    graph = Builder()
    narrow = graph.node("Cast", graph.input("x", [3]), to=TensorProto.FLOAT16)
    y = graph.node("Cast", graph.node("Neg", narrow), to=TensorProto.FLOAT)
    actual = result(daemon, graph, y, {"x": np.float32([2049, 1e5, 1e-9])}, optimize=optimize)
    assert actual.tolist() == [-2048, -np.inf, 0]


@pytest.mark.parametrize(
    ("attributes", "expected"), [({}, 51), ({"precision": TensorProto.FLOAT16}, 52)]
)
def test_float16_is_quantized_in_float32_unless_the_node_says_otherwise(
    daemon, attributes, expected
):
    # The quotient is 51.497, which float16 makes a tie.
    x, scale = np.float16([5.15]), np.array(0.1, np.float16)
    assert run_onnx_node(daemon, "QuantizeLinear", x, scale, opset=23, **attributes) == expected


def test_a_float16_table_is_not_widened_to_be_gathered_from(daemon):
    graph = Builder()
    rows = graph.node(
        "Gather", graph.constant(normal(500, 8), np.float16), graph.input("i", [2], int)
    )
    daemon.load("table", graph.model(graph.node("Exp", graph.node("Neg", rows))))
    assert daemon.query("plan", "table")["steps"][0]["operators"] == ["Gather"]
    assert int(daemon.query("plan", "table")["weight_bytes"]) < 500 * 8 * 4


def test_arithmetic_on_constants_keeps_subnormal_numbers(daemon):
    graph = Builder()
    tiny = graph.node("Mul", graph.constant([1e-30]), graph.constant([1e-10]))
    y = graph.node("Div", graph.node("Add", tiny, tiny), graph.constant([1e-40]))
    graph.input("x", [1])
    np.testing.assert_allclose(result(daemon, graph, y, {"x": normal(1)}), [2], 1e-4)


LARGE = 2**60 + 1


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("Pow", [[100000001, -3], [2, 39]], {}, [10000000200000001, -(3**39)]),
        ("Pow", [[100000001, 9], np.float32([2, 0.5])], {}, [10000000200000001, 3]),
        ("Pow", [[1, -1, -1, 5], np.int32([-2, -3, -4, -1])], {}, [1, -1, 1, 0]),
        ("Gemm", [[[LARGE]], [[1]], [[LARGE]]], {"alpha": 3.0, "beta": -1.0}, [[2 * LARGE]]),
        ("Gemm", [[[3]], [[1]], [[1]]], {"alpha": 0.5, "beta": 0.5}, [[2]]),
        ("Shrink", [[LARGE, -LARGE]], {"bias": 2.0}, [LARGE - 2, 2 - LARGE]),
        ("Range", [-5 * LARGE, 5 * LARGE, 4 * LARGE], {}, [-5 * LARGE, -LARGE, 3 * LARGE]),
        ("Range", [2**63 - 1, -(2**63), 1], {}, []),
    ],
)
def test_integers_are_exact(daemon, op, operands, attributes, expected):
    assert run_onnx_node(daemon, op, *map(np.array, operands), **attributes).tolist() == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", [1e-8, 1.0000001, 1 / 3, 2**24 + 1])
def test_a_constant_exponent_is_taken_as_it_is(daemon, dtype, exponent):
    graph, x = Builder(), dtype([0, -1, 1, 0.9])
    y = graph.node("Pow", graph.input("x", [4], dtype), graph.constant(exponent, dtype))
    with np.errstate(all="ignore"):
        expected = x ** dtype(exponent)
    np.testing.assert_allclose(
        result(daemon, graph, y, {"x": x}), expected, 4 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("op", ["Acosh", "Asinh", "Cosh", "Sinh"])
def test_hyperbolic_functions_overflow_only_where_their_results_do(daemon, op):
    x = np.array(
        [0, 1e-300, -1e-9, 1, 1.5, -30, 2**30 + 1, -710.2, 710.2, 1.7e308, -np.inf, np.nan]
    )
    with np.errstate(all="ignore"):
        expected = getattr(np, op.lower().replace("a", "arc"))(x)
    np.testing.assert_allclose(run_onnx_node(daemon, op, x), expected, 1e-15)


@pytest.mark.parametrize(
    "unit", [*np.float32([1, 2**-140, 2**-80, 2**100]), *np.float64([2**-1060, 2.0**1000])]
)
def test_a_norm_survives_squares_that_leave_the_type(daemon, unit):
    x = np.array([5, -12], unit.dtype) * unit
    assert run_onnx_node(daemon, "ReduceL2", x) == 13 * unit
    np.testing.assert_allclose(
        run_onnx_node(daemon, "LpNormalization", x), [5 / 13, -12 / 13], 1e-7
    )


def test_a_slope_does_not_reach_positive_elements(daemon):
    x, slope = np.float32([2, 2, -2]), np.float32([np.inf, np.nan, np.inf])
    assert run_onnx_node(daemon, "PRelu", x, slope).tolist() == [2, 2, -np.inf]


@pytest.mark.parametrize("op", ["ArgMin", "ArgMax"])
@pytest.mark.parametrize(("last", "expected"), [(0, 1), (1, 3)])
def test_nan_is_both_extremes(daemon, op, last, expected):
    x = np.float32([-np.inf, np.nan, 0, np.nan, np.inf])
    assert run_onnx_node(daemon, op, x, select_last_index=last) == expected


def test_zeros_of_two_signs_are_not_merged(daemon):
    graph = Builder()
    x = graph.input("x", [1])
    y = graph.node(
        "Concat", *(graph.node("Div", x, graph.constant(z)) for z in (0.0, -0.0)), axis=0
    )
    assert result(daemon, graph, y, {"x": np.float32([1])}).tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (4, 1)])
def test_a_mask_may_broadcast_the_scores_of_a_written_out_attention(daemon, queries, keys):
    graph = Builder()
    shapes = {"q": (2, queries, 8), "k": (2, 8, keys), "mask": (4, 5), "v": (2, 5, 3)}
    inputs = {graph.input(n, shape): normal(*shape, seed=ord(n[0])) for n, shape in shapes.items()}
    scores = graph.node("Add", graph.node("MatMul", "q", "k"), "mask")
    y = graph.node("MatMul", graph.node("Softmax", scores), "v")
    assert_close({y: result(daemon, graph, y, inputs)}, expected_outputs(graph.model(y), inputs))
