"""Windows of three axes, which are lowered onto those of one and two."""

import itertools

import pytest
from harness.graphs import normal
from tuned_kernels import Nodes, cpu_fixture

any_cpu = cpu_fixture()
WINDOWS = [{"pads": [1, 0, 1, 2, 1, 0]}, {"strides": [2, 1, 3], "dilations": [2, 2, 1]}]


@pytest.mark.parametrize("order", [None, (0, 2, 3, 4, 1)], ids=str)
def test_convolutions_and_pooling(any_cpu, order):
    graph = Nodes()
    x = graph.given(normal(2, 18, 6, 5, 19), order)
    for window, groups in itertools.product(WINDOWS, [1, 3, 18]):
        bias = graph.weights(18)
        for op in ("Conv", "ConvTranspose"):
            graph.add(op, x, graph.weights(18, 18 // groups, 3, 2, 3), bias, group=groups, **window)
    for window, ceil in itertools.product(WINDOWS, [0, 1]):
        for op in ("MaxPool", "AveragePool"):
            graph.add(op, x, kernel_shape=[3, 2, 3], ceil_mode=ceil, **window)
    graph.check(any_cpu, tolerance=1e-4)
