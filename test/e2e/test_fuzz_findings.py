"""What `./dev fuzz` has found, each cut down to its cause."""

import numpy as np
from checks import refused
from harness.graphs import Builder, normal


def test_a_request_cannot_broadcast_beyond_the_tensor_limit(daemon):
    def expanded_for(reader):
        graph = Builder()
        wide = graph.node("Expand", graph.input("x", [1, 4]), graph.input("shape", [2], np.int64))
        return graph.model(graph.node(reader, wide, name="y"))

    inputs = {"x": normal(1, 4), "shape": np.array([2**31 - 1, 1])}
    # NonZero asks for a dense copy, and a reduction reads the broadcast as it is.
    daemon.load("m", expanded_for("NonZero"))
    with refused("RESOURCE_EXHAUSTED", "'expand0'", "32.0 GiB"):
        daemon.infer("m", inputs)
    daemon.load("m", expanded_for("ReduceSum"))
    with refused("RESOURCE_EXHAUSTED", "--max-tensor-size is 16.0 GiB", "as node 'y' reads it"):
        daemon.infer("m", inputs)
