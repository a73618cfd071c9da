"""Single nodes that ONNX Runtime can run too."""

import numpy as np
from harness.graphs import Builder, normal

IMAGE = (2, 6, 9, 11)
VOLUME = (2, 4, 7, 6, 5)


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
    ("Upsample", [IMAGE], {"opset": 7, "scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}),
    (
        "Resize",
        [IMAGE, None, None, ints(5, 20)],
        {"axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"},
    ),
    (
        "Resize",
        [IMAGE, np.float32([0, 0, 0.2, 0.5, 1, 1, 0.7, 1.3]), None, ints(2, 6, 4, 5)],
        {
            "mode": "linear",
            "coordinate_transformation_mode": "tf_crop_and_resize",
            "extrapolation_value": 3.0,
        },
    ),
    (
        "Conv",
        [VOLUME, normal(6, 2, 3, 2, 3), normal(6)],
        {"group": 2, "strides": [2, 1, 2], "pads": [1, 0, 1, 2, 1, 0]},
    ),
    ("Conv", [VOLUME, normal(3, 4, 2, 2, 2)], {"auto_pad": "SAME_LOWER", "strides": [2, 2, 1]}),
    ("Conv", [VOLUME, (3, 4, 2, 1, 1)], {"dilations": [3, 1, 1]}),
    (
        "ConvTranspose",
        [VOLUME, normal(4, 3, 3, 2, 2), normal(6)],
        {"group": 2, "strides": [2, 1, 2], "pads": [1, 0, 0, 0, 1, 0], "output_padding": [1, 0, 1]},
    ),
    (
        "DeformConv",
        [(2, 4, 5, 6), normal(6, 2, 2, 3), (2, 24, 3, 4), normal(6), (2, 12, 3, 4)],
        {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 0]},
    ),
    ("MaxPool", [VOLUME], {"kernel_shape": [2, 3, 2], "strides": [2, 2, 3], "ceil_mode": 1}),
    ("AveragePool", [VOLUME], {"kernel_shape": [3, 3, 3], "pads": [1] * 6}),
    ("LpPool", [IMAGE], {"kernel_shape": [2, 3], "p": 3, "pads": [1] * 4}),
    ("GlobalLpPool", [IMAGE], {"opset": 21}),
    ("LRN", [IMAGE], {"size": 3, "alpha": 0.5}),
    ("InstanceNormalization", [IMAGE, normal(6), normal(6)], {}),
    ("GroupNormalization", [IMAGE, normal(6), normal(6)], {"num_groups": 3}),
    ("LayerNormalization", [IMAGE, normal(9, 11), normal(9, 11)], {"axis": 2}),
    ("RMSNormalization", [IMAGE, normal(11)], {"opset": 23}),
    ("LpNormalization", [IMAGE], {"axis": 1, "p": 1}),
    *(
        ("Pad", [IMAGE, ints(0, 1, -2, 3, 0, 0, 2, -1)], {"mode": mode})
        for mode in ["constant", "edge", "reflect", "wrap"]
    ),
    ("Pad", [IMAGE], {"opset": 10, "pads": [0, 0, 1, 2, 0, 0, 3, 0], "value": 1.5}),
    ("Pad", [(3, 4), ints(0, -5, 0, 3)], {}),
    ("Tile", [(2, 3), ints(2, 3)], {}),
    ("Split", [IMAGE, ints(6)], {"axis": 1}),
    ("Trilu", [IMAGE, np.int64(-1)], {}),
    ("CumSum", [IMAGE, np.int64(-2)], {"exclusive": 1, "reverse": 1}),
    ("Range", [np.int64(10), np.int64(-1), np.int64(-3)], {}),
    ("OneHot", [ints(0, -1, 7), np.int64(4), (2,)], {"axis": 0}),
    ("GatherElements", [(3, 4), ints([2, -1], [0, 3])], {"axis": 1}),
    ("GatherND", [IMAGE, ints([[5, 0]], [[-1, 8]])], {"batch_dims": 1}),
    ("ScatterElements", [(3, 4), ints([2, 0], [2, -1]), (2, 2)], {"reduction": "add"}),
    ("ScatterND", [(3, 4, 2), ints([2, 0], [0, -1]), (2, 2)], {}),
    ("Compress", [IMAGE, np.array([True, False, True])], {"axis": 1}),
    ("ReverseSequence", [(4, 2, 3), ints(3, 1)], {}),
    ("DepthToSpace", [(1, 8, 2, 3)], {"blocksize": 2, "mode": "CRD"}),
    ("SpaceToDepth", [(1, 2, 4, 6)], {"blocksize": 2}),
    ("ArgMax", [IMAGE], {"axis": 2, "keepdims": 0}),
    ("Hardmax", [IMAGE], {"opset": 11, "axis": 2}),
    ("LogSoftmax", [IMAGE], {"opset": 11, "axis": 1}),
    ("PRelu", [IMAGE, (6, 1, 1)], {}),
    ("Gelu", [IMAGE], {"approximate": "tanh"}),
    ("Softplus", [np.float32([-200, -1, 0, 200])], {}),
    ("ReduceLogSumExp", [np.float32([1000, 999, -np.inf])], {}),
    *(
        (op, [np.float32([-30, -1e-9, 0, 0.5, 80])], {})
        for op in ["Asinh", "Atan", "Cosh", "Sinh", "Sign"]
    ),
    ("MatMul", [ints([1, 2], [3, 2**40]), ints(5, 6)], {}),
    *(
        ("Einsum", shapes, {"equation": equation})
        for equation, shapes in [
            ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
            ("...ij,...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
            ("ii,ij,jk->ki", [(3, 3), (3, 4), (4, 2)]),
            ("ij,k->j", [(3, 4), (5,)]),
        ]
    ),
    *(
        (
            "GridSample",
            [IMAGE, (2, 3, 4, 2)],
            {"mode": mode, "padding_mode": outside, "align_corners": align},
        )
        for mode, outside, align in [
            ("linear", "zeros", 0),
            ("nearest", "border", 1),
            ("cubic", "reflection", 0),
        ]
    ),
    *(
        (
            "RoiAlign",
            [IMAGE, np.float32([[1, 2, 8, 7.5], [-1, 0, 3, 12]]), ints(1, 0)],
            {"opset": 16, "output_height": 2, "output_width": 3, "mode": mode},
        )
        for mode in ["avg", "max"]
    ),
    (
        "NonMaxSuppression",
        [(2, 30, 4), (2, 3, 30), ints(5), np.float32([0.2]), np.float32([0.1])],
        {},
    ),
    (
        "LSTM",
        [
            (5, 3, 4),
            normal(2, 8, 4),
            normal(2, 8, 2),
            normal(2, 16),
            np.int32([5, 2, 4]),
            (2, 3, 2),
            (2, 3, 2),
            normal(2, 6),
        ],
        {"hidden_size": 2, "direction": "bidirectional"},
    ),
    *(
        (
            "GRU",
            [(5, 3, 4), normal(1, 18, 4), normal(1, 18, 6), normal(1, 36)],
            {"hidden_size": 6, "direction": "reverse", "linear_before_reset": linear},
        )
        for linear in (0, 1)
    ),
    (
        "RNN",
        [(5, 3, 4), normal(1, 2, 4), normal(1, 2, 2)],
        {"hidden_size": 2, "activations": ["Relu"], "clip": 2.0},
    ),
    ("Attention", [(2, 4, 5, 8), (2, 2, 5, 8), (2, 2, 5, 3)], {"opset": 23, "is_causal": 1}),
    ("QuantizeLinear", [IMAGE, abs(normal(6)), np.int8([-3, 0, 1, 2, 127, -128])], {}),
    (
        "DequantizeLinear",
        [np.int8([[1, -128], [127, 5]]), np.float32([2, 3]), np.int8([1, -9])],
        {"axis": 0},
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
