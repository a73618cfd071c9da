"""Pooling and resizing images whose channels lie in planes, as requests give them."""

import itertools

from harness.graphs import normal
from tuned_kernels import Nodes, cpu_fixture

any_cpu = cpu_fixture()


def assert_runs_planar(daemon, graph, op):
    daemon.load("planar", graph.file(), tuning="heuristic")
    steps = daemon.query("plan", "planar")["steps"]
    assert {step["algorithm"] for step in steps if op in step["operators"]} == {"cpu/planar"}


def test_pooling(any_cpu):
    graph = Nodes()
    windows = [
        {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
        {"kernel_shape": [2, 2], "strides": [3, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [2, 0, 1, 1]},
    ]
    for op, window, channels in itertools.product(["MaxPool", "AveragePool"], windows, [3, 49]):
        graph.add(op, normal(2, channels, 35, 19), **window)
        # This result is written with its channels last.
        graph.add("Neg", graph.node(op, graph.given(normal(1, channels, 5, 33)), **window))
    graph.check(any_cpu, tolerance=1e-6)
    assert_runs_planar(any_cpu, graph, "Pooling")


def test_resizing(any_cpu):
    graph = Nodes()
    modes = [{"mode": mode} for mode in ("linear", "cubic")]
    for settings, scales in itertools.product(
        [*modes, {"mode": "linear", "antialias": 1}], [(2, 2), (0.4, 0.3), (1, 1.7)]
    ):
        operands = normal(2, 3, 23, 37), "", graph.constant([1, 1, *scales])
        graph.add("Resize", *operands, **settings)
    graph.add("Neg", graph.node("Resize", graph.given(operands[0]), *operands[1:], mode="linear"))
    graph.check(any_cpu, tolerance=2e-5)
    assert_runs_planar(any_cpu, graph, "Resize")
