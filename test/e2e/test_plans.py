"""`quern plan`, and what the plans of real networks achieve."""

import pytest
from checks import assert_matches_onnx_runtime, assert_plan_is_sound, small_network
from harness import networks
from harness.daemon import Daemon
from harness.graphs import Builder, normal


@pytest.mark.parametrize(
    "name", ["torchvision/resnet50", "torchvision/mobilenet_v2", "torchvision/densenet121", "u-net"]
)
def test_the_arena_is_near_its_lower_bound(daemon, tmp_path, name):
    (tmp_path / "model.onnx").write_bytes(networks.read(name))
    plan = daemon.query("plan", tmp_path / "model.onnx")
    assert_plan_is_sound(plan)
    assert plan["arena_bytes"] <= 1.05 * plan["lower_bound_bytes"]
    # Concatenations are free, so only the result may need converting.
    assert [step["operators"] for step in plan["steps"][:-1]].count(["Copy"]) == 0
    if name.endswith("resnet50"):
        assert plan["arena_bytes"] <= 10 << 20


def test_a_u_net_is_right_on_poisoned_memory(daemon):
    model = networks.u_net(size=32, width=8, depth=3)
    assert_matches_onnx_runtime(daemon, model, {"image": normal(2, 3, 32, 32)}, poison="true")


def test_planning_a_file_loads_and_runs_nothing(tmp_path):
    (tmp_path / "small.onnx").write_bytes(small_network())
    with Daemon("--memory-limit=8MiB") as daemon:
        one, many = (
            daemon.query("plan", tmp_path / "small.onnx", f"--shape=x={n},3,20,20")
            for n in (1, 5000)
        )
        assert daemon.query("list")["models"] == []
        assert daemon.metric("quern_tuning_trials_total") == 0
        assert daemon.metric("quern_memory_used_bytes") == 0
        assert "Arena " in daemon.run("plan", tmp_path / "small.onnx").stdout
    assert many["arena_bytes"] > 100 << 20
    assert one["weight_bytes"] == many["weight_bytes"] == 4 * (16 * (27 + 1 + 144 + 1) + 170)


def test_shape_arithmetic_and_views_leave_no_step(daemon):
    graph = Builder()
    x = graph.input("x", ["n", 6])
    first = graph.node("Softmax", x, name="first")
    half = graph.node(
        "Mul", graph.node("Cast", graph.node("Shape", first), to=1), graph.constant([1, 0.5])
    )
    ends = graph.node("Cast", graph.node("Floor", half), to=7, name="ends")
    left = graph.node("Slice", first, graph.constant([0, 0], "int64"), ends, name="left")
    second = graph.node("Softmax", left, name="second")
    model = graph.model(graph.node("Softmax", graph.node("Relu", second, name="third"), name="y"))
    assert_matches_onnx_runtime(daemon, model, {x: normal(5, 6)})

    plan = daemon.query("plan", "checked", "--shape=x=5,6")
    assert [step["name"] for step in plan["steps"]] == ["first", "second", "third", "y"]
    tensors = {tensor["name"]: tensor for tensor in plan["tensors"]}
    assert (tensors["left"]["alias_of"], tensors["left"]["strides"]) == ("first", [6, 1])
    assert (tensors["third"]["alias_of"], tensors["third"]["offset"]) == (
        "second",
        tensors["second"]["offset"],
    )
    assert (tensors["left"]["shape_known"], tensors["left"]["data_known"]) == (
        "BEFORE_RUN",
        "DURING_RUN",
    )
    assert (tensors["ends"]["shape_known"], tensors["ends"]["data_known"]) == (
        "ALWAYS",
        "BEFORE_RUN",
    )


def test_a_folded_shape_lets_more_be_folded(daemon):
    graph = Builder()
    target = graph.node("Relu", graph.constant([2, 3], "int32"))
    shaped = graph.node("Reshape", graph.input("x", [6]), graph.node("Cast", target, to=7))
    model = graph.model(graph.node("ReduceProd", graph.node("Shape", shaped)))
    assert_matches_onnx_runtime(daemon, model, {"x": normal(6)})
    assert daemon.query("plan", "checked")["steps"] == []


def test_constants_are_folded_and_twins_merged_unless_optimizing_is_off(daemon):
    graph = Builder()
    x = graph.input("x", [4, 40])
    weights = graph.node("Tanh", graph.node("MatMul", graph.weights(40, 40), graph.weights(40, 40)))
    twins = [graph.node("MatMul", x, weights) for _ in range(2)]
    for optimize, steps in [("true", 1), ("false", 5)]:
        model = graph.model(graph.node("Mul", *twins, name=f"y{steps}"))
        assert_matches_onnx_runtime(daemon, model, {x: normal(4, 40)}, optimize=optimize)
        assert len(daemon.query("plan", "checked")["steps"]) == steps
