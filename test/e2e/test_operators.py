"""Each lowering, through the daemon, against ONNX Runtime or a result worked out by hand."""

import numpy as np
import pytest
from checks import assert_matches_onnx_runtime
from harness.graphs import Builder, normal

IMAGE = (2, 6, 9, 11)


def ints(*values):
    return np.array(values, np.int64)


# Tuples are the shapes of inputs, and arrays are constants.
CASES = [
    ("Conv", [IMAGE, normal(8, 6, 3, 3), normal(8)], {"pads": [1, 0, 2, 1]}),
    ("Conv", [IMAGE, normal(8, 3, 3, 2)], {"group": 2, "strides": [2, 1], "dilations": [1, 2]}),
    (
        "Conv",
        [IMAGE, normal(12, 1, 3, 3)],
        {"group": 6, "auto_pad": "SAME_LOWER", "strides": [2, 2]},
    ),
    ("Conv", [IMAGE, normal(6, 1, 5, 4)], {"group": 6, "auto_pad": "SAME_UPPER"}),
    ("Conv", [IMAGE, (4, 6, 3, 3), (4,)], {"auto_pad": "VALID", "kernel_shape": [3, 3]}),
    ("Conv", [(2, 5, 40), normal(7, 5, 4)], {"strides": [3], "pads": [2, 1]}),
    ("ConvTranspose", [IMAGE, normal(6, 4, 4, 4), normal(4)], {"strides": [2, 2], "pads": [1] * 4}),
    ("ConvTranspose", [IMAGE, (6, 2, 3, 2)], {"group": 3, "dilations": [2, 1]}),
    ("ConvTranspose", [IMAGE, normal(6, 2, 3, 3)], {"strides": [3, 2], "output_padding": [2, 1]}),
    ("ConvTranspose", [IMAGE, normal(6, 2, 3, 3)], {"strides": [2, 2], "output_shape": [18, 20]}),
    ("ConvTranspose", [IMAGE, normal(6, 2, 3, 3)], {"strides": [2, 2], "output_shape": [20, 24]}),
    ("ConvTranspose", [(1, 8, 30), normal(8, 4, 16)], {"strides": [8], "pads": [4, 4]}),
    ("MaxPool", [IMAGE], {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("MaxPool", [IMAGE], {"kernel_shape": [2, 3], "dilations": [2, 1], "pads": [1, 1, 0, 1]}),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "pads": [1] * 4}),
    ("AveragePool", [IMAGE], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    ("GlobalAveragePool", [IMAGE], {}),
    ("GlobalMaxPool", [IMAGE], {}),
    ("ReduceMean", [IMAGE, ints(-1, 1)], {"keepdims": 0}),
    ("ReduceSum", [IMAGE], {}),
    ("ReduceMax", [IMAGE, ints(0)], {}),
    ("Gemm", [(5, 7), normal(7, 9), normal(9)], {}),
    ("Gemm", [(7, 5), (9, 7), (5, 1)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}),
    ("MatMul", [(2, 1, 5, 7), (3, 7, 4)], {}),
    ("MatMul", [(7,), (3, 7, 4)], {}),
    ("MatMul", [(7,), (7,)], {}),
    ("BatchNormalization", [IMAGE, normal(6), normal(6), normal(6), abs(normal(6))], {}),
    ("BatchNormalization", [(4, 6), (6,), (6,), (6,), abs(normal(6))], {"epsilon": 0.1}),
    ("Clip", [IMAGE, np.float32(-0.5), np.float32(1)], {}),
    ("Clip", [IMAGE, None, ()], {}),
    ("Clip", [IMAGE], {"opset": 10, "min": 0.0, "max": 0.5}),
    ("Softmax", [IMAGE], {"axis": 1}),
    ("Softmax", [IMAGE], {"opset": 11, "axis": 2}),
    ("Dropout", [IMAGE], {"opset": 10, "ratio": 0.5}),
    *((op, [IMAGE], {}) for op in ["Relu", "Sigmoid", "HardSwish", "Identity", "Transpose"]),
    *((op, [IMAGE, (6, 1, 11)], {}) for op in ["Add", "Sub", "Mul", "Div"]),
    ("Concat", [IMAGE, (2, 1, 9, 11), normal(2, 3, 9, 11)], {"axis": -3}),
    ("Flatten", [IMAGE], {"axis": -1}),
    ("Reshape", [IMAGE, ints(0, -1, 11)], {}),
    ("Squeeze", [(1, 3, 1)], {}),
    ("Unsqueeze", [(3, 2), ints(-1, 0)], {}),
    ("Shape", [IMAGE], {"start": 1, "end": -1}),
    ("Gather", [IMAGE, ints(-1, 0, 3)], {"axis": 2}),
    ("Slice", [IMAGE, ints(1, -2), ints(2**63 - 1, -(2**63)), ints(1, -1), ints(2, -3)], {}),
    ("Slice", [IMAGE, ints(0, 5), ints(1, 2), None, ints(1, 1)], {}),
    ("Slice", [IMAGE], {"opset": 9, "starts": [1], "ends": [-1], "axes": [2]}),
    ("Expand", [(6, 1, 11), ints(2, 1, 9, 1)], {}),
    ("Cast", [IMAGE], {"to": 10}),
    ("NonZero", [(3, 2)], {}),
    ("Pow", [IMAGE, np.float32(3)], {}),
    ("Pow", [abs(normal(11)), IMAGE], {}),
    ("Mod", [IMAGE, (11,)], {"fmod": 1}),
    ("Mod", [ints(-7, 7), ints(2, -2)], {}),
    ("Div", [ints(-7, 7), ints(2, -2)], {}),
    ("BitShift", [np.uint8([3, 200]), np.uint8([1, 2])], {"direction": "LEFT"}),
    ("Not", [np.array([True, False])], {}),
    *(
        (op, [np.array([[True], [False]]), np.array([True, False])], {})
        for op in ["And", "Or", "Xor"]
    ),
    *((op, [IMAGE], {}) for op in ["Abs", "Ceil", "Cos", "Erf", "Exp", "Floor", "Gelu", "Neg"]),
    *((op, [IMAGE], {}) for op in ["Round", "Sin", "Tanh"]),
    *((op, [np.float32([0.25, 0.5])], {}) for op in ["Acos", "Asin", "Log", "Sqrt"]),
    *(
        (op, [(3, 1), normal(3, seed=0)], {})
        for op in ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]
    ),
    *((op, [IMAGE, (11,), (9, 1)], {}) for op in ["Max", "Min", "Sum"]),
    *((op, [IMAGE, ints(2)], {}) for op in ["ReduceMin", "ReduceProd", "ReduceSumSquare"]),
    ("Resize", [IMAGE, np.float32([1, 1, 0.6, 2.5])], {"opset": 10}),
    ("Pow", [ints(-3, 2, 7), ints(3, 40, 0)], {}),
    ("Reshape", [(0,), ints(0, 4)], {}),
    (
        "Resize",
        [IMAGE, None, np.float32([2, 0.6])],
        {"axes": [3, 2], "mode": "linear", "antialias": 1},
    ),
    ("Resize", [IMAGE, None, None, ints(2, 6, 4, 20)], {"mode": "cubic", "antialias": 1}),
    (
        "Resize",
        [IMAGE, None, None, ints(2, 6, 20, 5)],
        {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    ),
    *(
        ("Resize", [IMAGE, None, np.float32([1, 1, 2, 0.5])], {"nearest_mode": rounding})
        for rounding in ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    ),
    *(
        ("Resize", [IMAGE, None, *target], {"mode": mode, "coordinate_transformation_mode": rule})
        for mode, target in [
            ("linear", [None, ints(2, 6, 1, 17)]),
            ("cubic", [np.float32([1, 1, 3, 2])]),
        ]
        for rule in [
            "half_pixel",
            "half_pixel_symmetric",
            "pytorch_half_pixel",
            "align_corners",
            "asymmetric",
        ]
    ),
]


def one_node(op, operands, attributes):
    attributes = dict(attributes)
    graph = Builder(attributes.pop("opset", 22))
    names, inputs = [], {}
    for i, operand in enumerate(operands):
        if isinstance(operand, tuple):
            names.append(graph.input(f"x{i}", operand))
            inputs[f"x{i}"] = normal(*operand, seed=i)
        else:
            names.append("" if operand is None else graph.constant(operand, operand.dtype))
    return graph.model(graph.node(op, *names, name="y", **attributes)), inputs


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_operator(daemon, op, operands, attributes):
    assert_matches_onnx_runtime(daemon, *one_node(op, operands, attributes))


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
    daemon.load("trap", model)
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
