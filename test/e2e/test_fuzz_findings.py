"""What `./dev fuzz` has found, each cut down to its cause."""

import numpy as np
from checks import refused
from harness.graphs import Builder, normal


def test_a_request_cannot_broadcast_beyond_the_tensor_limit(daemon):
    graph = Builder()
    wide = graph.node("Expand", graph.input("x", [1, 4]), graph.input("shape", [2], np.int64))
    daemon.load("m", graph.model(graph.node("NonZero", wide, name="y")))
    with refused("RESOURCE_EXHAUSTED", "--max-tensor-size is 16.0 GiB", "as node 'y' reads it"):
        daemon.infer("m", {"x": normal(1, 4), "shape": np.array([2**31 - 1, 1])})
