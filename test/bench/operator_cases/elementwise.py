"""Arithmetic, logic, conversions and reductions."""

from typing import Any

import numpy as np
from onnx import TensorProto

from bench.operator_models import Random, ints, node, weights

SHAPE = (4, 128, 1536)
FLOATS = (np.float32, np.float16, np.float64)
NUMBERS = (*FLOATS, np.int32, np.int64)


def values(dtype: Any = np.float32, low: float | None = None, high: float = 0) -> Random:
    size = 1000 if np.issubdtype(dtype, np.integer) else 2
    return Random(SHAPE, dtype, -size if low is None else low, high or size)


X, FLAGS, BYTES = values(), Random(SHAPE, bool), Random(SHAPE, np.uint8, 0, 256)
ACTIVATIONS = """Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Relu Selu Shrink Sigmoid
    Softplus Softsign Swish Tanh ThresholdedRelu"""
FUNCTIONS = "Abs Asinh Atan Ceil Cos Cosh Erf Exp Floor IsInf IsNaN Neg Round Sign Sin Sinh"
REDUCTIONS = "L1 L2 LogSumExp Max Mean Min Sum SumSquare"
CASTS = [
    (np.float32, "FLOAT16"),
    (np.float16, "FLOAT"),
    (np.float32, "DOUBLE"),
    (np.float32, "INT64"),
    (np.float32, "BOOL"),
    (np.int64, "FLOAT"),
    (np.int64, "INT32"),
    (np.int32, "INT64"),
]

CASES = [
    *(node(op, X) for op in (ACTIVATIONS + " " + FUNCTIONS).split()),
    *(node(op, values(low=-0.99, high=0.99)) for op in ["Acos", "Asin", "Atanh", "Tan"]),
    *(node(op, values(low=1, high=9)) for op in ["Acosh", "Log", "Reciprocal", "Sqrt"]),
    *(node(op, values(t, low=1)) for op in ["Exp", "Sin", "Sqrt", "Tanh"] for t in FLOATS[1:]),
    *(node(op, values(np.int64)) for op in ["Abs", "Neg"]),
    node("Gelu", X, approximate="tanh", note="tanh"),
    node("PRelu", X, weights(SHAPE[-1])),
    node("Dropout", X),
    node("Clip", X, np.float32(0), np.float32(1)),
    node("Clip", values(np.int64), np.int64(0), np.int64(99)),
    *(
        node(op, values(dtype), values(dtype, low=1))
        for op in ["Add", "Div", "Equal", "Less", "Mul"]
        for dtype in NUMBERS
    ),
    *(
        node(op, values(dtype), values(dtype))
        for op in ["Greater", "GreaterOrEqual", "LessOrEqual", "Max", "Min", "Sub"]
        for dtype in (np.float32, np.int64)
    ),
    node("Add", X, weights(SHAPE[-1]), note="and a row"),
    node("Mul", X, Random((*SHAPE[:2], 1)), note="and a column"),
    node("Mul", Random((480, 640, 3)), weights(3), note="and a colour"),
    *(node(op, X, X, X) for op in ["Mean", "Sum"]),
    node("Mod", values(np.int64), np.int64(7)),
    node("Mod", X, np.float32(0.3), fmod=1),
    *(node("Pow", values(low=0), np.float32(power), note=f"to {power}") for power in (2, 0.3)),
    node("Pow", values(low=0.1), X, note="to a tensor"),
    node("Pow", values(np.float16), np.float16(2)),
    *(node(op, FLAGS, FLAGS) for op in ["And", "Or", "Xor"]),
    node("Not", FLAGS),
    *(node(f"Bitwise{op}", values(np.int32), values(np.int32)) for op in ["And", "Or", "Xor"]),
    node("BitwiseNot", values(np.int32)),
    node("BitShift", BYTES, np.uint8(4), direction="RIGHT"),
    *(node("Where", FLAGS, values(t), values(t), note=t.__name__) for t in (np.float32, np.int64)),
    node("Where", FLAGS, np.float32(-1e9), X, note="masking"),
    *(node("Cast", values(t), to=getattr(TensorProto, to), note=f"to {to}") for t, to in CASTS),
    *(node("Cast", x, to=TensorProto.FLOAT, note="to FLOAT") for x in (FLAGS, BYTES)),
    node("CastLike", X, np.int32(0)),
    node("QuantizeLinear", X, np.float32(0.02), np.uint8(128)),
    node("DequantizeLinear", BYTES, np.float32(0.02), np.uint8(128)),
    node("DynamicQuantizeLinear", X, outputs=3),
    *(node(f"Reduce{op}", X, ints(-1), note="rows") for op in REDUCTIONS.split()),
    *(node(f"Reduce{op}", X, ints(1), note="columns") for op in ["Max", "Mean", "Sum"]),
    *(node(f"Reduce{op}", X, note="whole", tolerance=1e-3) for op in ["Max", "Sum"]),
    *(node(f"Reduce{op}", values(t), ints(-1)) for op in ["Max", "Sum"] for t in NUMBERS[2:]),
    node("ReduceMax", Random((200_000, 4)), ints(-1)),
    node("ReduceLogSum", values(low=0), ints(-1)),
    node("ReduceProd", values(low=0.99, high=1.01), ints(-1)),
    *(node(op, X) for op in ["Hardmax", "LogSoftmax", "Softmax"]),
    *(node(op, Random((1, 21, 192, 192)), axis=1) for op in ["LogSoftmax", "Softmax"]),
    *(node(op, X, axis=-1) for op in ["ArgMax", "ArgMin"]),
    node("ArgMax", Random((1, 21, 192, 192)), axis=1),
    node("TopK", Random((16, 50_000)), ints(50), outputs=2),
    *(node("CumSum", values(t), np.int64(-1), tolerance=1e-3) for t in (np.float32, np.int64)),
    node("CumProd", values(low=0.99, high=1.01), np.int64(1), opset=26),
    *(
        node(op, Random((512, 1000)), Random((512,), np.int64, 0, 1000), tolerance=1e-3)
        for op in ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]
    ),
]
