"""Gathering, scattering, ranking, searching and accumulating, at the edges of vectors and tasks."""

import itertools

import numpy as np
import pytest
from checks import refused, run_onnx_node
from harness.graphs import Builder
from tuned_kernels import Nodes, cpu_fixture

any_cpu = cpu_fixture()

WIDTHS = [np.uint8, np.float16, np.float32, np.int64]
NUMBERS = [np.float32, np.float64, np.int32, np.int64]
ALL_NUMBERS = [*NUMBERS, np.float16, np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64]


def small(random, shape, dtype=np.float32):
    return random.integers(0, 100, shape).astype(dtype)


def awkward(random, shape, dtype):
    """Has many ties, and the ends of its type's range."""
    if np.issubdtype(dtype, np.integer):
        ends = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1, 0]
    else:
        ends = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, np.finfo(dtype).smallest_subnormal]
    values = random.integers(-100, 100, shape).astype(dtype)
    rare = random.random(shape) < 2 / max(*shape, 8)
    return np.where(rare, random.choice(np.array(ends, dtype), shape), values)


def test_gathers(any_cpu):
    graph, expected = Nodes(), {}
    random = graph.random
    cases = [((50, 7), 0, (300,)), ((9, 8200), 0, (3,)), ((40, 300), 1, (3, 111))]
    cases += [((70, 5, 3), 1, (2,)), ((5,), 0, ()), ((3, 4, 65), 1, (0,)), ((2, 6, 9, 8), 2, (7,))]
    for (shape, axis, listed), dtype in itertools.product(cases, WIDTHS):
        data, extent = small(random, shape, dtype), shape[axis]
        indices = np.array(random.integers(-extent, extent, listed), random.choice(["i4", "i8"]))
        source = graph.given(data, random.permutation(len(shape)))
        (name,) = graph.add("Gather", source, indices, axis=axis)
        expected[name] = np.asarray(np.take(data, indices, axis))
        # These indices stop short of the data on the other axes.
        part = [slice(None if i == axis else max(n - 1, 1)) for i, n in enumerate(shape)]
        cut = data[tuple(part)]
        indices = random.integers(-extent, extent, np.repeat(cut, 2, axis).shape)
        (name,) = graph.add("GatherElements", source, indices, axis=axis)
        expected[name] = np.take_along_axis(cut, indices, axis)
    graph.check(any_cpu, expected)


def test_scatters_keep_the_order_of_repeated_indices(any_cpu):
    graph, expected = Nodes(), {}
    random = graph.random
    combine = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
    modes = [*itertools.product(["none"], WIDTHS), *itertools.product(combine, NUMBERS)]
    for mode, dtype in modes:

        def scattered(data, places, updates, mode=mode):
            result = data.copy()
            if mode == "none":
                result[places] = updates
            else:
                combine[mode].at(result, places, updates)
            return result

        for shape, axis in [((33, 700), 0), ((700, 33), 1), ((5, 9, 3), 1), ((40,), 0)]:
            data = small(random, shape, dtype)
            updates = small(random, [max(n - 1, 1) for n in shape], dtype) % 5
            places = list(np.indices(updates.shape))
            places[axis] = random.integers(-shape[axis], shape[axis], updates.shape)
            # Copied data that nothing else reads is updated in place.
            source = graph.given(data, random.permutation(len(shape)))
            settings = {"axis": axis, "reduction": mode}
            (name,) = graph.add("ScatterElements", source, places[axis], updates, **settings)
            expected[name] = scattered(data, tuple(places), updates)
        for shape, depth in [((9, 1030), 1), ((4, 5, 17), 2), ((6, 3), 1)]:
            data, tuples = small(random, shape, dtype), random.integers(-4, 4, (20, depth))
            updates = small(random, (20, *shape[depth:]), dtype) % 3
            (name,) = graph.add("ScatterND", data, tuples, updates, reduction=mode)
            expected[name] = scattered(data, tuple(tuples.T), updates)
    graph.check(any_cpu, expected)


def ranks(values):
    """Equal values have equal ranks, and NaN the highest."""
    return np.unique(values, return_inverse=True, equal_nan=True)[1].reshape(values.shape)


@pytest.mark.parametrize("dtype", ALL_NUMBERS)
def test_ranking(any_cpu, dtype):
    graph, expected = Nodes(), {}
    cases = [((9, 15), 1), ((5, 17), 1), ((3, 1025), 1), ((7, 530), 0), ((130, 3), 0), ((1,), 0)]
    for shape, axis in cases:
        x = awkward(graph.random, shape, dtype)
        source, extent = graph.given(x), shape[axis]
        for op, last in itertools.product(["ArgMax", "ArgMin"], [0, 1]):
            (name,) = graph.add(op, source, axis=axis, select_last_index=last)
            found = getattr(np, op.lower())(np.flip(x, axis) if last else x, axis, keepdims=True)
            expected[name] = extent - 1 - found if last else found
        for count, largest in itertools.product({min(2, extent), extent // 9, extent}, [0, 1]):
            k = graph.constant([count], np.int64)
            values, indices = graph.add("TopK", source, k, outputs=2, axis=axis, largest=largest)
            order = np.argsort(-ranks(x) if largest else ranks(x), axis, kind="stable")
            expected[indices] = order.take(np.arange(count), axis)
            expected[values] = np.take_along_axis(x, expected[indices], axis)
    graph.check(any_cpu, expected)


def test_searches(any_cpu):
    graph, expected = Nodes(), {}
    random = graph.random
    for shape, dtype in itertools.product([(63,), (5, 13, 1), (3, 0)], [bool, *ALL_NUMBERS]):
        x = awkward(random, shape, np.int8 if dtype is bool else dtype).astype(dtype)
        x[random.random(shape) < 0.5] = 0
        (name,) = graph.add("NonZero", x)
        expected[name] = np.array(np.nonzero(x))
    sparse = random.random((37, 301, 3)) < 0.01
    expected[graph.add("NonZero", sparse)[0]] = np.array(np.nonzero(sparse))
    for dtype, value in itertools.product(ALL_NUMBERS, [7.0, -2.5]):
        x = awkward(random, (577,), dtype)
        source, excess = graph.given(x), x.astype(np.float64) - value
        near = abs(excess) < 1.5
        modes = {"EQ": near, "NEQ": ~near, "LT": excess < 0, "LEQ": excess <= 0}
        for mode, holds in {**modes, "GT": excess > 0, "GEQ": excess >= 0}.items():
            settings = {"domain": "quern", "mode": mode, "value": value, "tolerance": 1.5}
            (name,) = graph.add("FindWhere", source, **settings)
            expected[name] = np.flatnonzero(holds).astype(np.int32)
    graph.check(any_cpu, expected)


def test_accumulations_round_as_in_order(any_cpu):
    graph, expected = Nodes(26), {}
    random = graph.random
    cases = [((7, 600), 0), ((103, 9), 1), ((3, 5, 3), 1), ((1,), 0)]
    for (shape, axis), dtype in itertools.product(cases, NUMBERS):
        whole = np.issubdtype(dtype, np.integer)
        x = awkward(random, shape, dtype) if whole else random.normal(size=shape).astype(dtype)
        source = graph.given(x, random.permutation(len(shape)) if whole else None)
        for op, exclusive, reverse in itertools.product(["CumSum", "CumProd"], [0, 1], [0, 1]):
            terms = np.moveaxis(x, axis, 0)[:: 1 - 2 * reverse]
            if exclusive:
                terms = np.concatenate([np.full_like(terms[:1], op == "CumProd"), terms[:-1]])
            totals = getattr(np, op.lower())(terms, 0, dtype)[:: 1 - 2 * reverse]
            along = graph.constant(axis, np.int64)
            (name,) = graph.add(op, source, along, exclusive=exclusive, reverse=reverse)
            expected[name] = np.moveaxis(totals, 0, axis)
    graph.check(any_cpu, expected)


def test_padding_triangles_and_long_ranges(any_cpu):
    graph, expected = Nodes(), {}
    x = small(graph.random, (2, 9, 5, 11))
    for mode, order in itertools.product(["edge", "reflect", "wrap"], [None, (0, 2, 3, 1)]):
        pads = np.array([[0, 1], [0, 0], [3, 4], [1, 2]])
        listed = graph.constant(pads.T.ravel(), np.int64)
        (name,) = graph.add("Pad", graph.given(x, order), listed, mode=mode)
        expected[name] = np.pad(x, pads, mode)
    for k, upper in itertools.product([-(2**63), -5, -1, 0, 10, 11, 2**63 - 1], [0, 1]):
        (name,) = graph.add("Trilu", x, np.array(k), upper=upper)
        expected[name] = (np.triu if upper else np.tril)(x, max(-99, min(k, 99)))
    (name,) = graph.add("Iota", graph.constant([200_001], np.int64), domain="quern")
    expected[name] = np.arange(200_001)
    graph.check(any_cpu, expected)


@pytest.mark.parametrize("op", ["Gather", "GatherElements", "ScatterElements"])
@pytest.mark.parametrize("index", [5, -6, 2**63 - 1, -(2**63)])
def test_one_stray_index_among_many_tasks_is_named(daemon, op, index):
    indices = np.zeros(40_000, np.int64)
    indices[-7] = index
    updates = [np.float32(indices)] * (op == "ScatterElements")
    with refused("INVALID_ARGUMENT", f"index {index} is out of range for an axis of 5"):
        run_onnx_node(daemon, op, np.zeros(5, np.float32), indices, *updates)


@pytest.mark.parametrize("op", ["RandomUniform", "RandomNormal"])
def test_a_seed_gives_the_same_independent_numbers_on_any_kernel(any_cpu, daemon, op):
    graph = Builder()
    model = graph.model(graph.node(op, shape=[20_001], seed=3.0, name="y"))
    daemon.load("random", model, require="NAIVE")
    any_cpu.load("random", model, poison="true")
    numbers = any_cpu.infer("random", {})["y"]
    np.testing.assert_array_equal(numbers, daemon.infer("random", {})["y"])
    for lag in (1, 2, 2048):
        assert abs(np.corrcoef(numbers[lag:], numbers[:-lag])[0, 1]) < 0.03
