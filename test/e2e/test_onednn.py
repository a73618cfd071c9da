"""Products too large for the conformance suite, which oneDNN cuts into more pieces than workers."""

import pytest
from checks import assert_matches_onnx_runtime
from harness.daemon import Daemon
from harness.graphs import Builder, normal


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize(("depth", "columns"), [(1031, 2039), (30011, 70)])
def test_few_rows_against_large_weights(threads, depth, columns):
    graph = Builder()
    weights = graph.constant(normal(depth, columns))
    product = graph.node("MatMul", graph.input("x", ["n", depth]), weights)
    biased = graph.node("Add", product, graph.constant(normal(columns)))
    y = graph.node("Relu", graph.node("Add", biased, graph.input("residual", ["n", columns])))
    requests = [{"x": normal(n, depth, seed=1), "residual": normal(n, columns)} for n in (1, 5, 16)]
    options = {"poison": "true", f"pin.{product}": "onednn/matmul"}
    with Daemon("--threads", threads) as daemon:
        assert_matches_onnx_runtime(daemon, graph.model(y), *requests, **options)
        assert "onednn/matmul" in daemon.run("plan", "checked").stdout
