"""A transposed or sliced weight stays a weight in whichever stages read it."""

import numpy as np
from checks import assert_matches_onnx_runtime
from harness.graphs import Builder, normal


def test_a_view_of_a_weight_is_not_passed_between_stages(daemon):
    graph = Builder()
    x, kept = graph.input("x", [6, 32]), graph.input("kept", [6], bool)
    bounds = [graph.constant([bound], np.int64) for bound in (4, 36)]
    view = graph.node("Transpose", graph.node("Slice", graph.weights(40, 32), *bounds))
    rows = graph.node("Compress", graph.node("MatMul", x, view, name="early"), kept, axis=0)
    late = graph.node("MatMul", rows, view, name="late")
    inputs = {"x": normal(6, 32), "kept": np.arange(6) % 3 > 0}
    assert_matches_onnx_runtime(daemon, graph.model(late, view), inputs)
    nodes = {node["name"]: node for node in daemon.query("profile", "checked", "--last")["nodes"]}
    assert nodes["late"]["stage"] == 1
    for name in ("early", "late"):
        assert "const float32[32,32]" in nodes[name]["problem"]
