"""The tuned element-wise loops and reductions, on each instruction set, against NumPy."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from checks import assert_matches_onnx_runtime
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from onnx import helper
from test_types import FLOATS, INTEGERS, REAL_MODES, erf, erfc

TYPES = [bool, *INTEGERS, *FLOATS, ml_dtypes.bfloat16]


@pytest.fixture(scope="module", params=["", "AVX2", "SSE2"])
def tuned(request):
    with Daemon(
        "--threads=3", env={"QUERN_CPU_ISA": request.param} if request.param else {}
    ) as own:
        yield own


def run(daemon, graph, inputs, outputs, naive=False):
    """Without `naive`, no step may run on a reference kernel."""
    options = {"require" if naive else "forbid": "NAIVE"}
    daemon.load("loops", graph.model(*outputs), poison="true", **options)
    return daemon.infer("loops", inputs)


def awkward(dtype, count=1003, seed=0):
    """Numbers of every size, with the type's extremes among them."""
    random = np.random.default_rng(seed)
    if dtype is bool:
        return random.random(count) < 0.5
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        values = random.integers(info.min, info.max, count, dtype, endpoint=True)
        values >>= random.integers(0, info.bits, count, dtype)
        edges = np.array([info.min, info.max, 0, 1, info.max - 1, -1 if info.min else 2], dtype)
    else:
        sizes = 2.0 ** random.choice([*range(-8, 9), -140, -30, -20, 15, 16, 31, 32, 63, 64], count)
        # The last are just beside the ties of the 16-bit floats.
        edges = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, 2.5, 65520, 2**31, 2**63, 2**64]
        edges += [1 + 2**-11, 1 + 2**-11 + 2**-40, 1 + 2**-8, 1 + 2**-8 + 2**-40, 2**-25 + 2**-60]
        values = random.standard_normal(count) * sizes
    values[random.choice(count, 8 * len(edges), replace=False)] = np.tile(edges, 8)
    with np.errstate(over="ignore"):
        return values.astype(dtype)


def assert_same(actual, expected, message):
    assert actual.dtype == expected.dtype, message
    is_bfloat16 = actual.dtype == ml_dtypes.bfloat16
    pair = (np.float32(x) if is_bfloat16 else x for x in (actual, expected))
    np.testing.assert_array_equal(*pair, message)


@pytest.mark.parametrize("source", TYPES, ids=lambda dtype: dtype.__name__)
def test_every_cast_gives_the_references_bits(tuned, source):
    """test_types.py holds the conversions themselves to Python's numbers."""
    graph, inputs = Builder(), {"x": awkward(source)}
    graph.input("x", [1003], source)
    codes = [helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in TYPES]
    outputs = [graph.node("Cast", "x", to=code, name=f"to{code}") for code in codes]
    actual = run(tuned, graph, inputs, outputs)
    for name, expected in run(tuned, graph, inputs, outputs, naive=True).items():
        assert_same(actual[name], expected, name)


def test_every_float16_widens_exactly_and_comes_back(tuned):
    graph, x = Builder(), np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide = graph.quern("TypeCvt", graph.input("x", x.shape, x.dtype), to="float32")
    narrow = graph.quern("TypeCvt", wide, to="float16")
    results = run(tuned, graph, {"x": x}, [wide, narrow])
    assert_same(results[wide], np.float32(x), "widened")
    assert_same(results[narrow], x, "narrowed")


@pytest.mark.parametrize("dtype", INTEGERS, ids=lambda dtype: dtype.__name__)
def test_integer_loops_give_the_references_bits(tuned, dtype):
    graph = Builder()
    inputs = {"x": awkward(dtype), "y": awkward(dtype, seed=1), "z": awkward(dtype)[:7, None]}
    for name, array in inputs.items():
        graph.input(name, array.shape, dtype)
    modes = "ADD SUB MUL MAX MIN LT LEQ EQ FLOOR_DIV TRUNC_DIV FLOOR_MOD MOD POW SHL SHR AND OR XOR"
    pairs = itertools.product(modes.split(), ["xy", "xz", "zx"])
    outputs = [graph.quern("Elemwise", *pair, mode=mode, name=mode + pair) for mode, pair in pairs]
    actual = run(tuned, graph, inputs, outputs)
    for name, expected in run(tuned, graph, inputs, outputs, naive=True).items():
        assert_same(actual[name], expected, name)


TRANSCENDENTALS = {
    1: "SIN COS TAN ASIN ACOS SINH COSH ASINH ACOSH ATANH EXPM1 LOG1P EXP LOG TANH SIGMOID",
    2: "ATAN2 POW LOG_SUM_EXP",
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("arity", TRANSCENDENTALS)
def test_functions_are_accurate_over_their_whole_range(tuned, dtype, arity):
    graph, modes = Builder(), TRANSCENDENTALS[arity].split()
    inputs = {f"x{i}": awkward(dtype, 20_011, seed=i) for i in range(arity)}
    if arity == 2:
        inputs["x1"][::3] = np.round(inputs["x1"][::3])
    for name in inputs:
        graph.input(name, [20_011], dtype)
    outputs = [graph.quern("Elemwise", *inputs, mode=mode, name=mode) for mode in modes]
    info = np.finfo(dtype)
    for mode, actual in run(tuned, graph, inputs, outputs).items():
        with np.errstate(all="ignore"):
            expected = dtype(REAL_MODES[arity][mode](*map(np.longdouble, inputs.values())))
        # That sum cancels where its result is near zero.
        floor = 4 * info.eps if mode == "LOG_SUM_EXP" else 2 * info.smallest_subnormal
        np.testing.assert_allclose(actual, expected, 8 * info.eps, floor, err_msg=mode)


def test_error_functions_and_their_inverses(tuned):
    graph = Builder()
    inputs = {"x": np.linspace(-4, 10, 5001, dtype="f4"), "u": np.linspace(-1, 1, 5001, dtype="f4")}
    inputs["c"] = inputs["u"] + 1
    modes = {"x": "ERFC", "u": "ERFINV", "c": "ERFCINV"}
    outputs = [
        graph.quern("Elemwise", graph.input(n, [5001]), mode=m, name=m) for n, m in modes.items()
    ]
    results = run(tuned, graph, inputs, outputs)
    np.testing.assert_allclose(results["ERFC"], erfc(np.float64(inputs["x"])), 5e-6, 3e-45)
    np.testing.assert_allclose(erf(np.float64(results["ERFINV"])), inputs["u"], 5e-7)
    np.testing.assert_allclose(erfc(np.float64(results["ERFCINV"])), inputs["c"], 5e-6)


def test_a_chain_of_mixed_types_is_one_pass(tuned):
    graph = Builder()
    inputs = {
        "ids": np.arange(-20, 1180).reshape(8, 150),
        "x": awkward(np.float16, 1200).reshape(8, 150),
    }
    ids, x = (graph.input(name, array.shape, array.dtype) for name, array in inputs.items())
    rest = graph.node("Mod", ids, graph.constant(7, np.int64))
    chosen = graph.node(
        "Where",
        graph.node("Less", rest, graph.constant(3, np.int64)),
        x,
        graph.constant(-1, np.float16),
    )
    y = graph.node("Mul", graph.node("Cast", chosen, to=11), graph.constant(0.1, np.float64))
    expected = np.float64(np.where(inputs["ids"] % 7 < 3, inputs["x"], -1)) * 0.1
    assert_same(run(tuned, graph, inputs, [y])[y], expected, "the chain")
    assert len(tuned.query("plan", "loops")["steps"]) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, np.uint16, np.int32, np.int64])
@pytest.mark.parametrize(
    "shape", [(3, 70, 131), (1, 150_001, 1), (2, 40_001, 3), (1500, 2, 5), (4, 0, 3)]
)
def test_reductions_along_any_axes(tuned, dtype, shape):
    graph, is_float = Builder(), dtype in FLOATS
    x = np.random.default_rng(0).integers(-120, 120, shape).astype(dtype)
    if is_float and x.size:
        x[0, -1, 0] = np.nan
    graph.input("x", shape, dtype)
    wide = np.float64(x) if is_float else x
    lowest, highest = (
        (-math.inf, math.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    expected = {}
    for axes in [(0,), (1,), (2,), (0, 2), (0, 1, 2)]:
        over = {"axis": axes, "keepdims": True}
        totals = {"SUM": wide.sum(**over), "SUM_SQR": (wide * wide).sum(**over)}
        totals |= {"MAX": x.max(initial=lowest, **over), "MIN": x.min(initial=highest, **over)}
        for mode, total in totals.items():
            expected[graph.quern("Reduce", "x", mode=mode, axes=axes)] = total.astype(dtype)
    tuned.load("loops", graph.model(*expected), poison="true")
    for name, actual in tuned.infer("loops", {"x": x}).items():
        assert_same(actual, expected[name], name)
    if x.size:
        assert "cpu/naive" not in {
            step["algorithm"] for step in tuned.query("plan", "loops")["steps"]
        }


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 63, 31), (7, 65, 33), (241, 600, 9), (6, 0, 4)])
@pytest.mark.parametrize("transposed", [False, True])
def test_float64_products(tuned, shape, transposed):
    (rows, depth, columns), graph, random = shape, Builder(), np.random.default_rng(0)
    a, b = random.standard_normal((2, rows, depth)), random.standard_normal((depth, columns))
    inputs = {"a": a.swapaxes(1, 2).copy(), "b": b.T.copy()} if transposed else {"a": a, "b": b}
    left, right = (graph.input(name, array.shape, array.dtype) for name, array in inputs.items())
    if transposed:
        left, right = graph.node("Transpose", left, perm=[0, 2, 1]), graph.node("Transpose", right)
    y = graph.node("MatMul", left, right)
    np.testing.assert_allclose(run(tuned, graph, inputs, [y])[y], a @ b, 1e-12, 1e-12)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
def test_transposing_and_repeating_elements_of_each_size(tuned, dtype):
    graph, x = Builder(), np.random.default_rng(0).integers(0, 200, (70, 1500, 3)).astype(dtype)
    graph.input("x", x.shape, dtype)
    orders = itertools.permutations(range(3))
    expected = {graph.node("Transpose", "x", perm=order): x.transpose(order) for order in orders}
    column = graph.node("Slice", "x", *(graph.constant(v, np.int64) for v in ([0] * 3, [70, 1, 1])))
    expected[graph.node("Expand", column, graph.constant([5003], np.int64))] = x[:, :1, :1].repeat(
        5003, 2
    )
    for name, actual in run(tuned, graph, {"x": x}, expected).items():
        assert_same(actual, expected[name], name)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("naive", [False, True])
def test_log_softmax_is_one_step_that_keeps_what_softmax_would_lose(tuned, axis, naive):
    graph, x = Builder(), np.float32(np.random.default_rng(0).normal(0, 80, (3, 21, 603)))
    x[0, 0, 0], x[1, 1, 1], x[2, 2, 602] = -np.inf, np.nan, np.inf
    y = graph.node("LogSoftmax", graph.input("x", x.shape), axis=axis)
    with np.errstate(invalid="ignore"):
        shifted = np.float64(x) - x.max(axis, keepdims=True)
    expected = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    np.testing.assert_allclose(run(tuned, graph, {"x": x}, [y], naive)[y], expected, 1e-6, 1e-6)
    assert [step["operators"] for step in tuned.query("plan", "loops")["steps"]] == [["LogSoftmax"]]


@pytest.mark.parametrize(("extreme", "summed"), [("ReduceMin", 1), ("ReduceMax", 0)])
def test_what_only_looks_like_log_softmax_is_left_alone(daemon, extreme, summed):
    graph = Builder()
    x, axes = graph.input("x", [9, 9]), [graph.constant([axis], np.int64) for axis in (1, summed)]
    shifted = graph.node("Sub", x, graph.node(extreme, x, axes[0]))
    total = graph.node("ReduceSum", graph.node("Exp", shifted), axes[1])
    model = graph.model(graph.node("Sub", shifted, graph.node("Log", total)))
    assert_matches_onnx_runtime(daemon, model, {x: normal(9, 9)})
    assert ["LogSoftmax"] not in [s["operators"] for s in daemon.query("plan", "checked")["steps"]]
