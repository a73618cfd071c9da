"""`precision` on the CPU, beside float64 and beside a product whose factors are rounded to TF32."""

from pathlib import Path

import numpy as np
import pytest
from checks import nodes_by_name, refused
from harness.graphs import Builder, normal, relative_error

HAS_BFLOAT16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()


def product_model(weights):
    graph = Builder()
    x = graph.input("x", [24, len(weights)])
    return graph.model(graph.node("MatMul", x, graph.constant(weights), name="y"))


def load_rounding(daemon, model, rounding="int16", precision="tf32"):
    """Pins node y to the first of its candidates that rounds in this way."""
    daemon.load("m", model, tuning="heuristic")
    names = [candidate["name"] for candidate in nodes_by_name(daemon, "m")["y"]["candidates"]]
    pin = next(name for name in names if f"_{rounding}" in name)
    daemon.load("m", model, precision=precision, tuning="heuristic", **{"pin.y": pin})


def in_tf32(x):
    return np.float64(((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32))


def spread(count, decades):
    return np.float32(10 ** np.random.default_rng(2).uniform(-decades, decades, count))


def with_outlier(x):
    x[:, 7] *= 1e5
    return x


def two_blocks(weights):
    weights[:128, 32:] = weights[128:, :32] = 0
    return weights


# Each gives rows and weights.
PRODUCTS = {
    "normal": lambda x, w: (x, w),
    "after a ReLU": lambda x, w: (np.maximum(x - 1, 0), w),
    "rows of any size": lambda x, w: (x * spread(24, 20)[:, None], w),
    "columns of any size": lambda x, w: (x, w * spread(64, 20)),
    "raw features": lambda x, w: (x * spread(256, 6), w / spread(256, 6)[:, None]),
    "an outlier": lambda x, w: (with_outlier(x), w),
    "an outlier that is ignored": lambda x, w: (
        with_outlier(x),
        w * (np.arange(256) != 7)[:, None],
    ),
    "a selection": lambda x, w: (x * spread(256, 3), np.eye(256, 64, dtype=np.float32)),
    "blocks": lambda x, w: (x * np.float32(np.where(np.arange(256) < 128, 1e4, 1)), two_blocks(w)),
}


@pytest.mark.parametrize("kind", PRODUCTS)
def test_int16_errs_no_more_than_tf32(daemon, kind):
    x, weights = PRODUCTS[kind](normal(24, 256), normal(256, 64, seed=1))
    load_rounding(daemon, product_model(weights))
    exact, sizes = np.float64(x) @ weights, np.abs(np.float64(x)) @ np.abs(weights)
    # Each output is held to its own terms, so that large ones cannot hide the errors of the rest.
    errors = np.abs(daemon.infer("m", {"x": x})["y"] - exact) / sizes
    tf32_errors = np.abs(in_tf32(x) @ in_tf32(weights) - exact) / sizes
    assert errors.mean() <= tf32_errors.mean()
    assert errors.max() <= tf32_errors.max()


def test_only_a_precision_allows_rounding_and_the_profile_shows_it(daemon):
    x, weights = normal(24, 256), normal(256, 64, seed=1)
    model, exact = product_model(weights), np.float64(x) @ weights
    daemon.load("m", model)
    assert nodes_by_name(daemon, "m")["y"]["precision"] == "float32"
    assert relative_error(daemon.infer("m", {"x": x})["y"], exact) < 1e-6
    with refused("FAILED_PRECONDITION", "forbidden REDUCED_PRECISION"):
        load_rounding(daemon, model, precision="float32")
    for precision in ("tf32", "float16", "bfloat16"):
        load_rounding(daemon, model, precision=precision)
        assert nodes_by_name(daemon, "m")["y"]["precision"] == "tf32"
        assert 1e-5 < relative_error(daemon.infer("m", {"x": x})["y"], exact) < 2e-4
    assert "tf32" in daemon.run("profile", "m").stdout


@pytest.mark.skipif(not HAS_BFLOAT16, reason="the processor has no bfloat16 instructions")
def test_bfloat16_needs_its_own_precision(daemon):
    x, weights = normal(24, 256), normal(256, 64, seed=1)
    with refused("FAILED_PRECONDITION", "forbidden BFLOAT16"):
        load_rounding(daemon, product_model(weights), "bfloat16", "tf32")
    load_rounding(daemon, product_model(weights), "bfloat16", "bfloat16")
    assert nodes_by_name(daemon, "m")["y"]["precision"] == "bfloat16"
    assert 1e-3 < relative_error(daemon.infer("m", {"x": x})["y"], np.float64(x) @ weights) < 4e-3


def test_a_row_that_is_not_finite_spoils_no_other(daemon):
    x, weights = normal(24, 256), normal(256, 64, seed=1)
    load_rounding(daemon, product_model(weights))
    clean = daemon.infer("m", {"x": x})["y"]
    x[3, 5], x[4, 6], x[5] = np.nan, np.inf, 0
    y = daemon.infer("m", {"x": x})["y"]
    assert np.isnan(y[3]).all()
    np.testing.assert_array_equal(y[4], np.inf * np.sign(weights[6]))
    np.testing.assert_array_equal(y[5], 0)
    np.testing.assert_array_equal(np.delete(y, [3, 4, 5], 0), np.delete(clean, [3, 4, 5], 0))


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_constants_are_folded_in_float32(daemon, precision):
    left, right = normal(64, 256), normal(256, 256, seed=1)
    graph = Builder()
    folded = graph.node("MatMul", graph.constant(left), graph.constant(right))
    model = graph.model(graph.node("Add", folded, graph.input("x", [1]), name="y"))
    daemon.load("m", model, precision=precision)
    y = daemon.infer("m", {"x": np.zeros(1, np.float32)})["y"]
    assert relative_error(y, np.float64(left) @ right) < 1e-6
