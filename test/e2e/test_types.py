"""Element-wise modes, reductions and conversions in every type, against NumPy and Python."""

import math
import operator

import ml_dtypes
import numpy as np
import pytest
from checks import refused, run_quern_node
from harness.graphs import Builder, normal

FLOATS = [np.float16, np.float32, np.float64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
erf, erfc = np.vectorize(math.erf), np.vectorize(math.erfc)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def h_swish(x):
    return x * np.clip(x + 3, 0, 6) / 6


REAL_MODES = {
    1: {
        "RELU": lambda x: np.maximum(x, 0),
        "NEGATE": np.negative,
        "ABS": np.abs,
        "ACOS": np.arccos,
        "ASIN": np.arcsin,
        "TAN": np.tan,
        "SINH": np.sinh,
        "COSH": np.cosh,
        "ASINH": np.arcsinh,
        "ACOSH": np.arccosh,
        "ATANH": np.arctanh,
        "CEIL": np.ceil,
        "COS": np.cos,
        "ERF": erf,
        "ERFC": erfc,
        "EXP": np.exp,
        "EXPM1": np.expm1,
        "FAST_TANH": lambda x: x * (27 + x * x) / (27 + 9 * x * x),
        "FLOOR": np.floor,
        "GELU": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
        "H_SWISH": h_swish,
        "LOG": np.log,
        "LOG1P": np.log1p,
        "ROUND": lambda x: np.sign(x) * np.floor(abs(x) + 0.5),
        "ROUND_EVEN": np.round,
        "SIGMOID": sigmoid,
        "SILU": lambda x: x * sigmoid(x),
        "SIN": np.sin,
        "SQRT": np.sqrt,
        "TANH": np.tanh,
    },
    2: {
        "ADD": np.add,
        "SUB": np.subtract,
        "MUL": np.multiply,
        "MAX": np.maximum,
        "MIN": np.minimum,
        "TRUE_DIV": np.divide,
        "FLOOR_DIV": lambda x, y: np.floor(x / y),
        "TRUNC_DIV": lambda x, y: np.trunc(x / y),
        "MOD": np.fmod,
        "FLOOR_MOD": np.mod,
        "SWITCH_GT0": lambda x, y: np.where(x > 0, y, 0),
        "LT": np.less,
        "LEQ": np.less_equal,
        "EQ": np.equal,
        "POW": np.power,
        "ATAN2": np.arctan2,
        "LOG_SUM_EXP": np.logaddexp,
        "FUSE_ADD_RELU": lambda x, y: np.maximum(x + y, 0),
        "FUSE_ADD_SIGMOID": lambda x, y: sigmoid(x + y),
        "FUSE_ADD_TANH": lambda x, y: np.tanh(x + y),
        "FUSE_ADD_H_SWISH": lambda x, y: h_swish(x + y),
    },
    3: {
        "COND_LEQ_MOV": lambda x, y, z: np.where(x <= y, z, 0),
        "FUSE_MUL_ADD3": lambda x, y, z: x * y + z,
    },
    4: {"FUSE_MUL_ADD4": lambda x, y, z, w: x * y + z * w},
}


def each_combination(values, count):
    """Operands that broadcast against each other."""
    return [values.reshape([-1] + [1] * axis) for axis in range(count)]


def run_modes(daemon, modes, operands):
    graph = Builder()
    inputs = {graph.input(f"x{i}", x.shape, x.dtype): x for i, x in enumerate(operands)}
    outputs = [graph.quern("Elemwise", *inputs, mode=mode, name=mode) for mode in modes]
    daemon.load("modes", graph.model(*outputs))
    return daemon.infer("modes", inputs)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("arity", REAL_MODES)
def test_real_modes(daemon, dtype, arity):
    values = np.array([-7.25, -2.5, -1, -0.375, 0, 0.001, 0.5, 1, 1.5, 4, np.nan], dtype)
    operands = each_combination(values, arity)
    results = run_modes(daemon, REAL_MODES[arity], operands)
    for mode, formula in REAL_MODES[arity].items():
        with np.errstate(all="ignore"):
            # The rounding of a quotient decides which whole number it falls to.
            divides = mode in ("FLOOR_DIV", "TRUNC_DIV") and dtype != np.float64
            expected = formula(*(x.astype(np.float32 if divides else np.float64) for x in operands))
            expected = expected if expected.dtype == bool else expected.astype(dtype)
        assert results[mode].dtype == expected.dtype, mode
        tolerance = 4 * np.finfo(dtype).eps
        np.testing.assert_allclose(results[mode], expected, tolerance, tolerance, err_msg=mode)


def test_inverse_error_functions(daemon):
    x = np.array([-5, -1.3, -0.2, 0, 1e-9, 0.47, 0.48, 2, 9, 25])
    np.testing.assert_allclose(
        run_modes(daemon, ["ERFINV"], [erf(x[1:8])])["ERFINV"], x[1:8], 1e-12
    )
    np.testing.assert_allclose(
        run_modes(daemon, ["ERFCINV"], [erfc(x[1:])])["ERFCINV"], x[1:], 1e-12, 1e-15
    )
    edges = run_modes(daemon, ["ERFINV"], [np.array([-1, 1, 1.5])])["ERFINV"]
    np.testing.assert_array_equal(edges, [-np.inf, np.inf, np.nan])


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("arity", [1, 2, 3, 4])
def test_integer_modes(daemon, dtype, arity):
    info = np.iinfo(dtype)
    fraction_bits = info.bits - (info.min < 0)

    def wrap(value):
        return (value - info.min) % 2**info.bits + info.min

    def truncate(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else 0

    def shift(count):
        return count if 0 <= count < info.bits else info.bits

    modes = {
        1: {"RELU": lambda x: max(x, 0), "NEGATE": operator.neg, "ABS": abs},
        2: {
            "ADD": operator.add,
            "SUB": operator.sub,
            "MUL": operator.mul,
            "MAX": max,
            "MIN": min,
            "LT": operator.lt,
            "LEQ": operator.le,
            "EQ": operator.eq,
            "FLOOR_DIV": lambda x, y: x // y if y else 0,
            "TRUNC_DIV": truncate,
            "FLOOR_MOD": lambda x, y: x % y if y else 0,
            "MOD": lambda x, y: x - truncate(x, y) * y if y else 0,
            "SWITCH_GT0": lambda x, y: y if x > 0 else 0,
            "FUSE_ADD_RELU": lambda x, y: max(wrap(x + y), 0),
            "SHL": lambda x, y: x << shift(y),
            "SHR": lambda x, y: x >> shift(y),
            "RMULH": lambda x, y: min(
                (x * y + 2 ** (fraction_bits - 1)) >> fraction_bits, info.max
            ),
        },
        3: {
            "COND_LEQ_MOV": lambda x, y, z: z if x <= y else 0,
            "FUSE_MUL_ADD3": lambda x, y, z: x * y + z,
        },
        4: {"FUSE_MUL_ADD4": lambda x, y, z, w: x * y + z * w},
    }[arity]
    values = np.array([wrap(v) for v in (info.min, -7, -1, 0, 1, 2, 7, info.max - 1)], dtype)
    operands = each_combination(values, arity)
    results = run_modes(daemon, modes, operands)
    for mode, formula in modes.items():
        expected = [wrap(formula(*map(int, each))) for each in np.broadcast(*operands)]
        assert results[mode].ravel().tolist() == expected, mode

    # The graph works small constants out by itself, and must agree with the kernels.
    if arity <= 2:
        graph = Builder()
        constants = [graph.constant(x, dtype) for x in operands]
        daemon.load(
            "folded",
            graph.model(*(graph.quern("Elemwise", *constants, mode=m, name=m) for m in modes)),
        )
        np.testing.assert_equal(daemon.infer("folded", {}), results)


def test_bool_modes(daemon):
    x, y = each_combination(np.array([False, True]), 2)
    expected = {"AND": x & y, "OR": x | y, "XOR": x ^ y, "LT": x < y, "LEQ": x <= y, "EQ": x == y}
    np.testing.assert_equal(run_modes(daemon, expected, [x, y]), expected)
    assert run_modes(daemon, ["NOT"], [x])["NOT"].tolist() == [True, False]


def test_types_are_never_promoted(daemon):
    with refused("INVALID_ARGUMENT", "'x0' is float32[2] and 'x1' is int32[2]"):
        run_modes(daemon, ["ADD"], [normal(2), np.int32([1, 2])])
    with refused("INVALID_ARGUMENT", "EXP does not take int32"):
        run_modes(daemon, ["EXP"], [np.int32([1, 2])])


@pytest.mark.parametrize("exponent", [0, 1, 2, -3, 7, 0.5, -1.5, 3.0000001, 1.00000012])
@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_power(daemon, dtype, exponent):
    x = np.array([-2, -0.5, 0, 0.75, 3], dtype)
    with np.errstate(all="ignore"):
        expected = x.astype(np.float64) ** round(exponent, 3)
    result = run_quern_node(daemon, "PowC", x, exponent=float(exponent))
    np.testing.assert_allclose(result, expected, 2 * np.finfo(dtype).eps)


REDUCTIONS = {
    "SUM": np.sum,
    "SUM_SQR": lambda x, **k: np.sum(x * x, **k),
    "PRODUCT": np.prod,
    "MIN": np.min,
    "MAX": np.max,
    "MEAN": np.mean,
}


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_reductions(daemon, dtype):
    x = (
        (normal(2, 3, 4) * (1 if dtype in FLOATS else 40))
        .astype(np.float64 if dtype in FLOATS else int)
        .astype(dtype)
    )
    for mode, formula in REDUCTIONS.items():
        result = run_quern_node(daemon, "Reduce", x, mode=mode, axes=[0, -1])
        if dtype in FLOATS:
            expected = formula(x.astype(np.float64), axis=(0, 2), keepdims=True)
            np.testing.assert_allclose(result, expected, 4 * np.finfo(dtype).eps)
        elif mode == "MEAN":
            totals = x.astype(object).sum(axis=(0, 2))
            assert result.ravel().tolist() == [abs(t) // 8 * (1 if t > 0 else -1) for t in totals]
        else:
            np.testing.assert_array_equal(
                result, formula(x, axis=(0, 2), keepdims=True).astype(dtype)
            )


def test_reducing_nothing_to_a_target_or_to_another_type(daemon):
    for dtype, expected in [
        (np.float32, [0, 0, 1, np.inf, -np.inf, np.nan]),
        (np.int8, [0, 0, 1, 127, -128, 0]),
    ]:
        empty = np.zeros((1, 0), dtype)
        results = [
            run_quern_node(daemon, "Reduce", empty, mode=mode, axes=[1]).item()
            for mode in REDUCTIONS
        ]
        np.testing.assert_array_equal(results, expected)

    x = normal(2, 3, 4)
    for target, expected in [([3, 1], x.sum((0, 2))[:, None]), ([1], [x.sum()]), ([2, 3, 4], x)]:
        result = run_quern_node(daemon, "Reduce", x, np.array(target))
        np.testing.assert_allclose(result, np.float32(expected), 1e-5, strict=True)

    halves = np.full(5000, 30, np.float16)
    assert run_quern_node(daemon, "Reduce", halves, axes=[0], result="FLOAT32").tolist() == [
        150_000
    ]
    assert run_quern_node(daemon, "Reduce", x, axes=[0], result="FLOAT16").dtype == np.float16


@pytest.mark.parametrize("source", [*FLOATS, *INTEGERS, np.bool_])
def test_conversions(daemon, source):
    if source in FLOATS:
        x = np.array([-np.inf, -70000.5, -129, -1.9, -0.0, 0.4, 2.5, 255.9, 2049, 1e19, np.nan])
    else:
        x = np.array([-(2**63), -129, -1, 0, 1, 200, 2**24 + 1, 2**62 + 2**38 + 1])
    with np.errstate(all="ignore"):
        x = x.astype(source)
        for target in [*FLOATS, *INTEGERS, np.bool_]:
            expected = x.astype(target)
            if source in FLOATS and target in INTEGERS:
                info = np.iinfo(target)
                saturated = [
                    0 if math.isnan(v) else int(min(max(v, info.min), info.max)) for v in x.tolist()
                ]
                expected = np.array(saturated, target)
            result = run_quern_node(daemon, "TypeCvt", x, to=np.dtype(target).name)
            np.testing.assert_array_equal(result, expected, strict=True)


def test_bfloat16(daemon):
    graph = Builder()
    narrow = graph.quern("TypeCvt", graph.input("x", [203]), to="bfloat16")
    squares = graph.quern("Elemwise", narrow, narrow, mode="MUL")
    daemon.load("brain", graph.model(graph.quern("TypeCvt", squares, to="float32", name="y")))
    x = np.float32([*normal(200) * 100, 257, 259, np.nan])
    narrowed = x.astype(ml_dtypes.bfloat16)
    np.testing.assert_array_equal(
        daemon.infer("brain", {"x": x})["y"], np.float32(narrowed * narrowed)
    )


@pytest.mark.parametrize("require", ["", "NAIVE"])
def test_quantized_types(daemon, require):
    graph = Builder()
    x = graph.input("x", [8])
    signed = graph.quern("TypeCvt", x, to="int8", scale=1.0)
    shifted = graph.quern("TypeCvt", x, to="uint8", scale=2.0, zero_point=10)
    expected = {
        signed: [-128, -128, -2, 0, 2, 2, 127, 127],
        shifted: [0, 0, 9, 10, 11, 11, 74, 74],
        graph.quern("TypeCvt", x, to="int32", scale=0.5): [-258, -256, -5, 1, 3, 5, 254, 256],
        graph.quern("TypeCvt", shifted, to="float32"): [-20, -20, -2, 0, 2, 2, 128, 128],
        graph.quern("Elemwise", shifted, shifted, mode="ADD"): [0, 0, 8, 10, 12, 12, 138, 138],
        graph.quern("Elemwise", shifted, mode="RELU"): [10, 10, 10, 10, 11, 11, 74, 74],
        graph.quern("Elemwise", signed, mode="NEGATE"): [127, 127, 2, 0, -2, -2, -127, -127],
        graph.quern("Reduce", signed, axes=[0], mode="SUM"): [0],
        graph.quern("Reduce", shifted, axes=[0], mode="MEAN"): [24],
        graph.quern("Reduce", shifted, axes=[0], mode="SUM", result="QUANTIZED_INT32"): [109],
    }
    daemon.load("quantized", graph.model(*expected), require=require)
    results = daemon.infer(
        "quantized", {x: np.float32([-129, -128, -2.5, 0.5, 1.5, 2.5, 127, 128])}
    )
    assert {name: result.tolist() for name, result in results.items()} == expected

    with refused("INVALID_ARGUMENT", "int8(scale=1)", "uint8(scale=2,zero_point=10)"):
        daemon.load("quantized", graph.model(graph.quern("Elemwise", signed, shifted)))


@pytest.mark.parametrize("options", [{}, {"require": "NAIVE"}], ids=["tuned", "naive"])
@pytest.mark.parametrize("rounding", ["TIES_TO_EVEN", "TIES_AWAY"])
def test_quantizing_rounds_ties_and_their_neighbours(daemon, rounding, options):
    halves = np.arange(-300, 301, dtype=np.float32) / 2
    below, above = (np.nextafter(halves, np.float32(end)) for end in (-np.inf, np.inf))
    x = np.concatenate([halves, below, above, np.nextafter(below, np.float32(-np.inf))])
    graph = Builder()
    attributes = {"to": "uint8", "scale": 1.0, "zero_point": 101, "rounding": rounding}
    y = graph.quern("TypeCvt", graph.input("x", x.shape), name="y", **attributes)
    daemon.load("rounded", graph.model(y), **options)
    exact = x.astype(np.float64)
    steps = np.round(exact) if rounding == "TIES_TO_EVEN" else np.trunc(exact + np.sign(exact) / 2)
    assert list(daemon.infer("rounded", {"x": x})["y"]) == list(np.clip(steps + 101, 0, 255))


def test_rounding_is_refused_where_nothing_is_quantized(daemon):
    with refused("INVALID_ARGUMENT", "rounding applies only to quantized types"):
        run_quern_node(daemon, "TypeCvt", normal(3), to="int32", rounding="TIES_AWAY")
