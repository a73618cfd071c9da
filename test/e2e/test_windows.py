"""An output of a convolution depends on its own window alone, whichever algorithm computes it."""

import numpy as np
import pytest
from checks import nodes_by_name, refused
from harness.graphs import Builder, normal
from numpy.lib.stride_tricks import sliding_window_view

SIDE = 24
LOWEST = np.finfo(np.float32).min


def layer(weights, groups=1):
    graph = Builder()
    x = graph.input("x", [1, groups * weights.shape[1], SIDE, SIDE])
    filters = graph.constant(weights)
    return graph.model(graph.node("Conv", x, filters, pads=[1] * 4, group=groups, name="y"))


def each_algorithm(daemon, model, node="y"):
    """Loads the model as "pinned" with each in turn."""
    daemon.load("pinned", model, tuning="heuristic")
    candidates = nodes_by_name(daemon, "pinned")[node]["candidates"]
    names = [f"{c['plugin']}/{c['name']}" for c in candidates if "seconds" in c]
    assert "cpu/winograd_f6_by_tiles" in names
    for name in names:
        daemon.load("pinned", model, **{f"pin.{node}": name})
        yield name


def assert_within_bound(actual, x, weights, message):
    groups = x.shape[1] // weights.shape[1]
    padded = np.pad(x[0].astype(np.float64), [(0, 0), (1, 1), (1, 1)])
    windows = sliding_window_view(padded, (3, 3), (1, 2)).reshape(groups, -1, SIDE, SIDE, 3, 3)
    filters = weights.astype(np.float64).reshape(groups, -1, *weights.shape[1:])
    with np.errstate(all="ignore"):
        exact = np.einsum("gcyxrs,gkcrs->gkyx", windows, filters)
        rounded = exact.astype(np.float32)
        largest = np.abs(windows).max(axis=(1, 4, 5))[:, None]
        bound = 1e-3 * np.abs(filters).sum(axis=(2, 3, 4))[..., None, None] * largest
    actual, finite = actual.reshape(exact.shape), np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite], message)
    assert np.all(np.abs(actual[finite] - exact[finite]) <= bound[finite]), message


def images(channels):
    """Each has windows that are far fainter than their neighbours."""
    hole = np.ones((1, channels, SIDE, SIDE), np.float32)
    hole[..., 7:17, 7:17] = 0
    yield hole
    for outlier in (1e6, LOWEST, np.nan, np.inf):
        noise = normal(1, channels, SIDE, SIDE)
        noise[0, 1, 11, 12] = outlier
        yield noise
    # Where all channels repeat one value, their rounding errors add up.
    signs = np.sign(normal(SIDE, SIDE)) * np.float32(0.9137)
    for contrast in (3, 15, 120, 1000, 1e5):
        yield signs * np.maximum(hole, np.float32(1 / contrast))
    yield normal(1, channels, SIDE, SIDE) * np.float32(np.exp(5 * normal(SIDE, SIDE, seed=1)))


def sobel(channels):
    edges = np.float32([[1, 0, -1], [2, 0, -2], [1, 0, -1]])
    return edges * normal(16, channels, 1, 1) / 16


@pytest.mark.parametrize(
    ("weights", "groups"),
    [
        (np.ones((16, 16, 3, 3), np.float32), 1),
        (np.full((16, 256, 3, 3), 0.7311, np.float32), 1),
        (normal(20, 40, 3, 3) / 19, 1),
        (sobel(8), 1),
        (normal(16, 2, 3, 3) / 5, 4),
    ],
    ids=["ones", "deep", "random", "zeros", "grouped"],
)
def test_every_algorithm_keeps_the_bound(daemon, weights, groups):
    for name in each_algorithm(daemon, layer(weights, groups)):
        for index, x in enumerate(images(groups * weights.shape[1])):
            actual = daemon.infer("pinned", {"x": x})["y"]
            assert_within_bound(actual, x, weights, f"{name} on image {index}")


def test_a_mask_keeps_its_hole(daemon):
    graph = Builder()
    x = graph.input("x", [1, 16, SIDE, SIDE])
    sums = graph.node("Conv", x, graph.constant(np.ones((16, 16, 3, 3))), pads=[1] * 4)
    daemon.load("mask", graph.model(graph.node("Greater", sums, graph.constant(0), name="y")))
    expected = np.ones((1, 16, SIDE, SIDE), bool)
    expected[..., 8:16, 8:16] = False
    np.testing.assert_array_equal(daemon.infer("mask", {x: next(images(16))})["y"], expected)


def test_a_fused_relu_keeps_nan_in_every_plugin(daemon):
    graph = Builder()
    x = graph.input("x", [1, 16, SIDE, SIDE])
    model = graph.model(graph.node("Relu", graph.conv(x, 16, 16, name="sums"), name="y"))
    image = normal(1, 16, SIDE, SIDE)
    image[0, 3, 5, 9] = np.nan
    expected = np.zeros(image.shape, bool)
    expected[..., 4:7, 8:11] = True
    for name in each_algorithm(daemon, model, "sums"):
        actual = daemon.infer("pinned", {x: image})["y"]
        np.testing.assert_array_equal(np.isnan(actual), expected, name)


def test_a_category_can_be_forbidden(daemon):
    model = layer(normal(64, 64, 3, 3))
    daemon.load("model", model, tuning="heuristic")
    assert "winograd" in nodes_by_name(daemon, "model")["y"]["algorithm"]
    daemon.load("model", model, forbid="winograd, IM2COL")
    node = nodes_by_name(daemon, "model")["y"]
    assert {c["category"] for c in node["candidates"] if "seconds" in c} <= {"DIRECT", "NAIVE"}
    assert "winograd" not in node["algorithm"]
    with refused("FAILED_PRECONDITION", "is of the forbidden category WINOGRAD"):
        daemon.load("model", model, forbid="WINOGRAD", **{"pin.y": "winograd_f4_by_tiles"})
    with refused("INVALID_ARGUMENT", "REPRODUCIBLE", "WINOGRAD", "got 'FFT'"):
        daemon.load("model", model, forbid="FFT")
