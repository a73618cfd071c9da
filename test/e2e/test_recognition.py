"""What exporters spell out runs as one kernel, and what only looks like it keeps its meaning."""

import numpy as np
import pytest
from checks import assert_close
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs

END = 2**63 - 1


class Spelling(Builder):
    """Unless told otherwise, it leaves the first axis of each input open, as most exports do."""

    def __init__(self):
        super().__init__()
        self.inputs = {}

    def given(self, values, open_axes=(0,)):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = values
        shape = [None if axis in open_axes else n for axis, n in enumerate(values.shape)]
        return self.input(name, shape, values.dtype)

    def random_input(self, *shape, **settings):
        return self.given(normal(*shape, seed=len(self.inputs)), **settings)

    def ints(self, *values):
        return self.constant(values, np.int64)

    def cut(self, x, start, end, axis=-1, step=1):
        return self.node("Slice", x, *map(self.ints, (start, end, axis, step)))

    def steps(self, daemon, y):
        """Checks the answer, and gives the operators of each step."""
        model = self.model(y)
        daemon.load("spelled", model, poison="true", tuning="heuristic")
        actual, expected = (
            daemon.infer("spelled", self.inputs),
            expected_outputs(model, self.inputs),
        )
        np.testing.assert_array_equal(np.isnan(actual[y]), np.isnan(expected[y]))
        assert_close(*({y: np.nan_to_num(answer[y])} for answer in (actual, expected)))
        shapes = [f"--shape={n}={','.join(map(str, x.shape))}" for n, x in self.inputs.items()]
        return [step["operators"] for step in daemon.query("plan", "spelled", *shapes)["steps"]]


def rms_normalization(daemon, form="inverse", axis=-1, power=2, count=None, other=False):
    g = Spelling()
    x = g.node("Cast", g.random_input(2, 8, 8), to=1)
    square = g.node("Pow", g.random_input(2, 8, 8) if other else x, g.constant(power))
    mean = g.node("ReduceSum" if count else "ReduceMean", square, g.ints(axis))
    padded = g.node(
        "Add", g.node("Div", mean, g.constant(count)) if count else mean, g.constant(0.1)
    )
    root = g.node("Sqrt", padded)
    y = {
        "inverse": g.node("Mul", x, g.node("Div", g.constant(1), root)),
        "reciprocal": g.node("Mul", g.node("Reciprocal", root), x),
        "quotient": g.node("Div", x, root),
        "power": g.node("Mul", x, g.node("Pow", padded, g.constant(-0.5))),
        "twice": g.node("Mul", x, g.node("Div", g.constant(2), root)),
        "upside down": g.node("Div", root, x),
        "other power": g.node("Mul", x, g.node("Pow", padded, g.constant(0.5))),
    }[form]
    return g.steps(daemon, g.node("Mul", g.weights(8), g.node("Cast", y, to=1)))


@pytest.mark.parametrize(
    "how", [{}, {"form": "reciprocal"}, {"form": "quotient"}, {"form": "power"}, {"count": 8}]
)
def test_rms_normalization_is_found(daemon, how):
    assert rms_normalization(daemon, **how) == [["LayerNormalization"]]


@pytest.mark.parametrize(
    "how",
    [
        *({"form": form} for form in ("twice", "upside down", "other power")),
        *({"axis": 1}, {"power": 4}, {"count": 7}, {"other": True}),
    ],
)
def test_near_misses_of_rms_normalization(daemon, how):
    assert ["LayerNormalization"] not in rms_normalization(daemon, **how)


def rotary(daemon, joined=False, neighbours=False, miss=None):
    g = Spelling()
    x, z = g.random_input(2, 3, 8, 8), g.random_input(2, 3, 8, 8)
    width = 1 if miss == "broadcast factors" else 4 if joined else 8
    cosines, sines = g.random_input(2, 1, 8, width), g.random_input(2, 1, 8, width)
    axis, split = 2 if miss == "axis" else -1, 2 if miss == "uneven" else 4
    cuts = (
        [(0, END, -1, 2), (1, END, -1, 2)] if neighbours else [(0, split, axis), (split, END, axis)]
    )
    a, b = g.cut(x, *cuts[0]), g.cut(z if miss == "two sources" else x, *cuts[1])
    if miss == "swapped":
        a, b = b, a

    def join(*members):
        if neighbours == (miss == "other joining"):
            return g.node("Concat", *members, axis=axis)
        stacked = g.node("Concat", *(g.node("Unsqueeze", m, g.ints(-1)) for m in members), axis=-1)
        return g.node("Reshape", stacked, g.ints(0, 3, 8, 8))

    if joined:
        products = g.node("Mul", a, cosines), g.node("Mul", sines, b)
        first = g.node("Add" if miss == "sign" else "Sub", *products)
        last = cosines if miss == "other factors" else sines
        y = join(first, g.node("Add", g.node("Mul", a, last), g.node("Mul", b, cosines)))
    else:
        turned = join(b, g.node("Neg", a)) if miss == "sign" else join(g.node("Neg", b), a)
        straight = g.node("Mul", z if miss == "other factors" else x, cosines)
        y = g.node("Add", straight, g.node("Mul", turned, sines))
    return g.steps(daemon, y)


@pytest.mark.parametrize("joined", [False, True])
@pytest.mark.parametrize("neighbours", [False, True])
def test_a_rotary_embedding_is_found_and_its_near_misses_are_not(daemon, joined, neighbours):
    assert rotary(daemon, joined, neighbours) == [["Rotation"]]
    misses = ["two sources", "swapped", "sign", "other factors", "other joining"]
    misses += ["broadcast factors"] + ([] if joined or neighbours else ["axis", "uneven"])
    for miss in misses:
        assert ["Rotation"] not in rotary(daemon, joined, neighbours, miss), miss


def decoder_attention(daemon, repeat="expand", guard=None, rows=5, mask_heads=1, query_heads=6):
    g = Spelling()

    def repeated(how):
        x = g.random_input(2, 2, 7, 8, open_axes=(0, 2))
        extents = g.node("Shape", x)
        batch, rest = (
            g.cut(extents, 0, 1),
            g.node("Concat", g.cut(extents, 2, 3), g.ints(8), axis=0),
        )
        if how == "tile":
            wide = g.node("Tile", g.node("Unsqueeze", x, g.ints(2)), g.ints(1, 1, 3, 1, 1))
        else:
            axis, heads = (1, (3, 2)) if how == "whole" else (2, (2, 3))
            shape = g.node("Concat", batch, g.ints(*heads), rest, axis=0)
            wide = g.node("Expand", g.node("Unsqueeze", x, g.ints(axis)), shape)
        return g.node("Reshape", wide, g.node("Concat", batch, g.ints(6), rest, axis=0))

    queries = g.random_input(2, query_heads, rows, 8, open_axes=(0, 1, 2))
    keys = g.node(
        "Transpose", repeated("expand" if repeat == "keys" else repeat), perm=[0, 1, 3, 2]
    )
    values = g.random_input(2, 6, 7, 8) if repeat == "keys" else repeated(repeat)
    mask = normal(2, mask_heads, rows, 7)
    mask[1, :, 0] = -np.inf
    scaled = (g.node("Mul", x, g.constant(0.6)) for x in (queries, keys))
    scores = g.node("Add", g.node("MatMul", *scaled), g.given(mask, open_axes=(0, 1, 2, 3)))
    weights = g.node("Softmax", scores)
    if guard:
        tested = g.node("IsNaN", scores if guard == "scores" else weights)
        choices = [g.constant([0.1 if guard == "not zero" else 0]), weights]
        weights = g.node("Where", tested, *choices[:: -1 if guard == "reversed" else 1])
    return g.steps(daemon, g.node("MatMul", weights, values))


@pytest.mark.parametrize(
    "how",
    [{}, {"repeat": "tile"}, {"guard": "zero"}, {"rows": 1}, {"mask_heads": 6}, {"query_heads": 1}],
)
def test_shared_heads_are_never_copied(daemon, how):
    assert decoder_attention(daemon, **how) == [["Attention"]]


@pytest.mark.parametrize("repeat", ["whole", "keys"])
def test_near_misses_of_shared_heads(daemon, repeat):
    steps = decoder_attention(daemon, repeat)
    assert ["Copy"] in steps
    assert steps[-1] == ["Attention"]


@pytest.mark.parametrize("guard", ["scores", "not zero", "reversed"])
def test_near_misses_of_the_guard_against_nan(daemon, guard):
    assert ["Attention"] not in decoder_attention(daemon, guard=guard)


@pytest.mark.parametrize("miss", [None, "MIN", "other mask", "other bound", "other filling"])
def test_wholly_masked_rows_need_no_step_of_their_own(daemon, miss):
    g = Spelling()
    queries, mask = normal(2, 3, 4), normal(2, 3, 5)
    queries[:, 0], mask[0, :2], mask[1, 1, 0] = np.nan, -np.inf, -np.inf
    tested = given = g.given(mask)
    if miss == "other mask":
        tested = g.given(mask[::-1].copy())
    scores = g.node("Add", g.node("MatMul", g.given(queries), g.random_input(2, 4, 5)), given)
    mixed = g.node("MatMul", g.node("Softmax", scores), g.random_input(2, 5, 4))
    extreme = g.node("ReduceMin" if miss == "MIN" else "ReduceMax", tested, g.ints(-1))
    is_masked = g.node("Equal", extreme, g.constant(0 if miss == "other bound" else -np.inf))
    y = g.node("Where", is_masked, g.constant(miss == "other filling"), mixed)
    assert (g.steps(daemon, y) == [["Attention"]]) == (miss is None)


def one_hot_product(daemon, form="equal", classes=range(5), weight=1.0, last_axis=1):
    g = Spelling()
    dtype = np.int32 if form == "equal" else np.int64
    extremes = np.iinfo(dtype).min, np.iinfo(dtype).max
    indices = np.resize(dtype([0, 4, 2, 5, -1, -5, -6, *extremes, 1]), (2, 5, last_axis))
    if form == "equal":
        equal = g.node("Equal", g.given(indices), g.constant([[list(classes)]], dtype))
        hot = g.node("Cast", equal, to=1)
    else:
        values = g.constant([0.5, 1] if form == "smoothed" else [0, 1], np.float32)
        hot = g.node("OneHot", g.given(indices[..., 0].copy()), g.ints(5), values)
    table = normal(5, 20)
    table[3, 7] = weight
    return {op for step in g.steps(daemon, g.node("MatMul", hot, g.constant(table))) for op in step}


@pytest.mark.parametrize("form", ["equal", "OneHot"])
def test_a_one_hot_product_is_a_lookup(daemon, form):
    assert one_hot_product(daemon, form) & {"Gather", "MatMul"} == {"Gather"}


@pytest.mark.parametrize(
    "how",
    [
        *({"weight": np.inf}, {"weight": np.nan}, {"form": "smoothed"}, {"last_axis": 5}),
        *({"classes": classes} for classes in (range(1, 6), [0, 1, 2, 2, 4])),
    ],
)
def test_near_misses_of_a_lookup(daemon, how):
    assert "MatMul" in one_hot_product(daemon, **how)


@pytest.mark.parametrize("miss", [None, "across samples", "other shape"])
def test_pytorchs_group_normalization_stays_channels_last(daemon, miss):
    g = Spelling()
    x = g.conv(g.random_input(2, 3, 6, 6), 3, 12)
    grouped = g.node("Reshape", x, g.ints(1 if miss == "across samples" else 0, 4, -1))
    instances = g.node("InstanceNormalization", grouped, g.weights(4), g.weights(4))
    shape = g.ints(-1, 12, 6, 3) if miss == "other shape" else g.node("Shape", x)
    steps = g.steps(daemon, g.conv(g.node("Reshape", instances, shape), 12, 8))
    middle = steps.index(["GroupNormalization"])
    assert (steps[middle - 1] == steps[middle + 1] == ["Convolution"]) == (miss is None)


@pytest.mark.parametrize("miss", [None, "sum is read", "activation is read", "magnified"])
def test_a_subnormal_bias_is_dropped_only_before_a_product(daemon, miss):
    graph, bias = Builder(), np.float32([1e-40, 1, 0, 0])
    product = graph.node("MatMul", graph.input("x", [2, 4]), graph.weights(4, 4))
    total = graph.node("Add", product, graph.constant(bias))
    active = graph.node("Relu", total)
    operand = graph.node("Mul", active, graph.constant(1e38)) if miss == "magnified" else active
    y = graph.node("MatMul", operand, graph.constant(np.eye(4)))
    shown = {"sum is read": [total], "activation is read": [active]}.get(miss, [])
    daemon.load("biased", graph.model(y, *shown))
    answer = daemon.infer("biased", {"x": np.zeros((2, 4), np.float32)})
    expected = bias * np.float32(1e38 if miss == "magnified" else 1)
    np.testing.assert_allclose(answer[y][0], expected, 1e-6, 1e-39)
    for name in shown:
        np.testing.assert_array_equal(answer[name][0], bias)
    first = daemon.query("plan", "biased")["steps"][0]["operators"]
    assert (first == ["MatMul", "ADD", "RELU"]) == (miss is None)
