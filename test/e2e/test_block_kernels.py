"""The kernels for normalizing, rotating, decoding and enlarging, against NumPy in float64."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from checks import assert_matches_onnx_runtime, refused, run_quern_node
from harness.daemon import Daemon
from harness.graphs import Builder, normal

WIDTHS = [2, 6, 16, 18, 34, 64, 130]


@pytest.fixture(
    scope="module", params=[("naive", 2), ("best", 3), ("AVX2", 2), ("SSE2", 1)], ids=str
)
def check(request):
    """Gives a function that holds one node to its expected result, on one kind of kernel."""
    kind, threads = request.param
    env = {"QUERN_CPU_ISA": kind} if kind.isupper() else {}
    if env and kind.lower() not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"the processor lacks {kind}")
    options = {"require": "NAIVE"} if kind == "naive" else {"forbid": "NAIVE"}
    with Daemon(f"--threads={threads}", env=env) as daemon:

        def check_node(op, arrays, expected, view="dense", tolerance=2e-6, **attributes):
            graph, inputs = Builder(), {f"x{i}": np.float32(x) for i, x in enumerate(arrays)}
            if view == "channels last":
                inputs["x0"] = np.moveaxis(inputs["x0"], 1, -1).copy()
            if view == "gaps":
                inputs["x0"] = np.concatenate([inputs["x0"], np.nan * inputs["x0"]], -1)
            x, *others = (graph.input(name, x.shape) for name, x in inputs.items())
            rank = arrays[0].ndim
            if view == "channels last":
                x = graph.node("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
            if view == "gaps":
                bounds = 0, arrays[0].shape[-1], -1
                x = graph.node("Slice", x, *(graph.constant([n], np.int64) for n in bounds))
            if op == "Attention":
                others[0] = graph.node("Transpose", others[0], perm=[0, 2, 1])
            model = graph.model(graph.quern(op, x, *others, name="y", **attributes))
            daemon.load("node", model, poison="true", tuning="heuristic", **options)
            largest = abs(expected[np.isfinite(expected)]).max(initial=0)
            actual = np.float64(daemon.infer("node", inputs)["y"])
            np.testing.assert_allclose(actual, expected, 0, tolerance * largest, strict=True)

        yield check_node


def divided(x, mode, epsilon):
    x = np.float64(x)
    powers = abs(x) if mode == "L1" else x * x
    total = (powers.mean if mode == "RMS" else powers.sum)(-1, keepdims=True) + epsilon
    with np.errstate(invalid="ignore"):
        return x / np.where(total == 0, 1, total if mode == "L1" else np.sqrt(total))


@pytest.mark.parametrize("mode", ["RMS", "L1", "L2"])
def test_layer_normalization_without_centring(check, mode):
    for width, view in zip([1, 15, 16, 17, 1100], itertools.cycle(["dense", "gaps"])):
        x, scale, bias = normal(3, 7, width), normal(width, seed=1), normal(width, seed=2)
        expected = divided(x, mode, 0.25) * scale + bias
        check("LayerNormalization", [x, scale, bias], expected, view, mode=mode, epsilon=0.25)
    x = normal(6, 19) * np.float32([[1e37], [1e-25], [1e-40], [mode == "RMS"], [1], [1]])
    x[4:, 3] = np.nan, np.inf
    check("LayerNormalization", [x], divided(x, mode, 0), mode=mode, epsilon=0.0)
    check("LayerNormalization", [x[:0]], np.zeros((0, 19)), mode=mode)


def group_normalized(x, scale, bias, groups):
    count = groups or x.shape[1]
    grouped = np.float64(x).reshape(len(x), count, -1)
    with np.errstate(invalid="ignore"):
        centred = grouped - grouped.mean(2, keepdims=True)
        standard = centred / np.sqrt(grouped.var(2, keepdims=True) + 1e-5)
    scale, bias = (np.repeat(v, x.shape[1] // len(v))[:, None] for v in (scale, bias))
    return (standard.reshape(*x.shape[:2], -1) * scale + bias).reshape(x.shape)


@pytest.mark.parametrize("view", ["dense", "channels last"])
def test_group_normalization(check, view):
    for shape, groups, listed, mean, deviation in [
        ((2, 6, 1), 2, 6, 0, 1),
        ((3, 1, 9), 0, 1, 0, 1),
        ((2, 15, 3, 5), 3, 3, 0, 1),
        ((1, 17, 137), 0, 17, 1e4, 1),
        ((2, 48, 37, 31), 4, 48, -1e3, 1),
        ((1, 16, 2, 3, 25), 1, 16, 0, 1e30),
    ]:
        x = normal(*shape) * np.float32(deviation) + np.float32(mean)
        operands = [x, normal(listed, seed=1), normal(listed, seed=2)]
        expected = group_normalized(*operands, groups)
        check("GroupNormalization", operands, expected, view, groups=groups)
    x, ones = normal(1, 5, 4000), np.ones(5)
    # The first pixel is a poor guess at the mean of the last three channels.
    x[0, :, 0] = np.nan, np.inf, 1e3, -1e6, 30
    check("GroupNormalization", [x, ones, ones], group_normalized(x, ones, ones, 0), view)
    check("GroupNormalization", [x[..., :0], ones, ones], np.zeros((1, 5, 0)), view)


@pytest.mark.parametrize("pairs", ["HALVES", "NEIGHBOURS"])
@pytest.mark.parametrize("shared", [False, True])
def test_rotation(check, pairs, shared):
    for width, view in zip(WIDTHS, itertools.cycle(["dense", "gaps", "channels last"])):
        x, half = normal(2, 3, 25, width), width // 2
        first, second = (
            (np.s_[..., :half], np.s_[..., half:])
            if pairs == "HALVES"
            else (np.s_[..., ::2], np.s_[..., 1::2])
        )
        count = half if shared else width
        cosines, sines = normal(2, 1, 25, count, seed=1), normal(25, count, seed=2)
        expected = np.zeros(x.shape)
        for own, other, sign in ((first, second, -1), (second, first, 1)):
            cosine, sine = (np.float64(f if shared else f[own]) for f in (cosines, sines))
            expected[own] = x[own] * cosine + sign * x[other] * sine
        check("Rotation", [x, cosines, sines], expected, view, pairs=pairs)


@pytest.mark.parametrize("rows", [1, 4, 29])
def test_attention_with_wholly_masked_rows(check, rows):
    for positions, depth, width in [(1, 1, 1), (3, 17, 63), (19, 64, 64), (130, 15, 81)]:
        queries, keys = normal(3, rows, depth), normal(1, positions, depth, seed=1)
        values, mask = normal(3, positions, width, seed=2), normal(3, rows, positions, seed=3)
        mask[:, :, 1::3] = mask[0, -1] = -np.inf
        values[0, 0, 0] = queries[1, 0, 0] = np.nan
        scores = np.float64(queries) @ keys.swapaxes(1, 2) / 4 + mask
        with np.errstate(invalid="ignore"):
            expected = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True) @ values
        expected[0, -1] = 0
        check("Attention", [queries, keys, values, mask], expected, scale=0.25, masked_rows="ZERO")


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int64])
@pytest.mark.parametrize("channels_last", [False, True])
def test_nearest_resize(daemon, dtype, channels_last):
    for shape, scales in [((2, 3, 5, 70), (1, 1, 3, 2)), ((1, 24, 30, 1), (2, 1, 8, 4))]:
        graph, x = Builder(), dtype(abs(normal(*shape)) * 50)
        orders = ([0, 3, 1, 2], [0, 2, 3, 1]) if channels_last else ([0, 1, 2, 3],) * 2
        given = x.transpose(orders[1]).copy()
        image = graph.node("Transpose", graph.input("x", given.shape, dtype), perm=orders[0])
        y = graph.node("Resize", image, "", graph.constant(scales))
        model = graph.model(graph.node("Transpose", y, perm=orders[1], name="y"))
        daemon.load("nearest", model, poison="true", tuning="heuristic")
        for axis, scale in enumerate(scales):
            x = x.repeat(scale, axis)
        actual = daemon.infer("nearest", {"x": given})["y"]
        np.testing.assert_array_equal(actual, x.transpose(orders[1]), strict=True)
        assert "cpu/nearest" in [s["algorithm"] for s in daemon.query("plan", "nearest")["steps"]]


@pytest.mark.parametrize("size", [1, 3, 5, 9, 11])
def test_lrn_of_any_size(daemon, size):
    graph = Builder()
    x = graph.conv(graph.input("x", [2, 3, 5, 4]), 3, 7)
    model = graph.model(graph.node("LRN", x, size=size, alpha=0.7, bias=2.0))
    assert_matches_onnx_runtime(daemon, model, {"x": normal(2, 3, 5, 4)})


@pytest.mark.parametrize(
    ("op", "shapes", "attributes"),
    [
        ("GroupNormalization", [(2, 6, 5), (6,), (6,)], {"groups": 0}),
        ("GroupNormalization", [(2, 6, 5, 2), (3,), (6,)], {"groups": 3}),
        ("Rotation", [(2, 3, 8), (3, 4), (2, 1, 8)], {"pairs": "HALVES"}),
        ("Rotation", [(2, 3, 8), (3, 8), (2, 1, 4)], {"pairs": "NEIGHBOURS"}),
    ],
)
def test_where_there_is_no_tuned_kernel_a_formula_does_the_same(daemon, op, shapes, attributes):
    arrays = [normal(*shape, seed=i) for i, shape in enumerate(shapes)]
    expected = run_quern_node(daemon, op, *arrays, **attributes)
    actual = run_quern_node(daemon, op, *map(np.float64, arrays), **attributes)
    np.testing.assert_allclose(actual, expected, atol=2e-6)
    assert [op] not in [step["operators"] for step in daemon.query("plan", "node")["steps"]]


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("GroupNormalization", [(6,), (6,), (6,)], {}, "[N, C, ...]"),
        ("GroupNormalization", [(2, 6), (6,), (6,)], {"groups": 4}, "multiple"),
        ("GroupNormalization", [(2, 6), (2,), (6,)], {"groups": 3}, "channels or the groups"),
        ("Rotation", [(2, 7), (7,), (7,)], {}, "even"),
        ("Rotation", [(2, 8), (8,), (1,)], {}, "each element or pair"),
        ("Rotation", [(2, 8), (3, 8), (8,)], {}, "broadcast"),
    ],
)
def test_operands_that_do_not_fit_are_refused(daemon, op, shapes, attributes, message):
    with refused("INVALID_ARGUMENT", message):
        run_quern_node(daemon, op, *(normal(*shape) for shape in shapes), **attributes)
