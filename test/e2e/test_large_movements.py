"""Paths that the kernels which only move data take for long rows or many elements."""

import numpy as np
import pytest
from checks import refused, run_onnx_node
from harness.graphs import normal


@pytest.mark.parametrize(("width", "enlarged"), [(9, 18), (17, 51), (40, 41), (33, 100)])
def test_a_nearest_enlargement_repeats_each_pixel(daemon, width, enlarged):
    x, sizes = normal(1, 2, 3, width), np.array([1, 2, 6, enlarged])
    mode = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = run_onnx_node(daemon, "Resize", x, None, None, sizes, **mode)
    columns = np.int64(np.arange(enlarged, dtype="f4") / (np.float32(enlarged) / np.float32(width)))
    np.testing.assert_array_equal(y, x.repeat(2, axis=2)[..., columns])


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("order", ["any", "ascending", "ascending halves"])
def test_one_long_scatter_keeps_the_order_of_its_updates(daemon, reduction, order):
    data, updates = normal(1001), normal(40_000, seed=1)
    indices = np.random.default_rng(0).integers(-1001, 1001, updates.shape)
    if order == "ascending":
        indices = np.sort(indices % 1001)
    elif order == "ascending halves":
        indices = indices % 500 + np.repeat([0, 500], 20_000)
    expected = data.copy()
    for index, update in zip(indices, updates, strict=True):
        expected[index] = update + expected[index] * (reduction == "add")
    y = run_onnx_node(daemon, "ScatterElements", data, indices, updates, reduction=reduction)
    np.testing.assert_array_equal(y, expected)
    indices[-1] = 1001
    with refused("INVALID_ARGUMENT", "out of range"):
        run_onnx_node(daemon, "ScatterElements", data, indices, updates, reduction=reduction)


@pytest.mark.parametrize("repeats", [(2, 1, 3), (1, 1, 1), (2, 0, 2), (2,) * 6])
def test_a_tiling_along_any_axes(daemon, repeats):
    x = normal(*(2, 3, 2, 2, 1, 3)[: len(repeats)])
    y = run_onnx_node(daemon, "Tile", x, np.array(repeats))
    np.testing.assert_array_equal(y, np.tile(x, repeats), strict=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize("shape", [(4, 5), (16, 16), (37, 70)])
def test_a_transposition_of_any_width(daemon, dtype, shape):
    x = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)
    np.testing.assert_array_equal(run_onnx_node(daemon, "Transpose", x), x.T, strict=True)
