"""A GPU answers only with steps that agree with the CPU's. Faults are planted in the emulation."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused, small_network
from harness.gpu import EMULATED, GpuDaemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from test_gpu import SMALL
from test_operators import CASES, one_node
from test_random_onnx_graphs import RandomOnnxGraph

pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="there is no CUDA toolkit")


@pytest.fixture
def gpu(tmp_path):
    with GpuDaemon(tmp_path) as daemon:
        yield daemon


def plant(daemon, fault):
    """test/emulated_gpu/faults.h says what it may be."""
    (daemon.folder / "wrong").write_text(fault)


def devices(daemon, model, *arguments):
    return {step["device"] for step in daemon.query("plan", model, *arguments)["steps"]}


def warnings(daemon):
    return [line for line in daemon.log.splitlines() if "warning" in line and "CPU:" in line]


def layer(op, shape=(1, 8, 9, 9), dtype=np.float32):
    """A model whose only step is named 'victim', and an input for it."""
    graph = Builder()
    x, named = graph.input("x", shape, dtype), {"name": "victim"}
    makers = {
        "Conv": lambda: graph.conv(x, 8, 8, **named),
        "Depthwise": lambda: graph.conv(x, 8, 8, group=8, **named),
        "MatMul": lambda: graph.node("MatMul", x, graph.weights(9, 8), **named),
        "MaxPool": lambda: graph.node(op, x, kernel_shape=[2, 2], **named),
        "Resize": lambda: graph.node(
            op, x, "", graph.constant([1, 1, 2, 2]), mode="linear", **named
        ),
        "Cast": lambda: graph.node(op, x, to=1, **named),
        "ReduceSum": lambda: graph.node(op, x, graph.constant([3], np.int64), **named),
    }
    output = makers.get(op, lambda: graph.node(op, x, **named))()
    return graph.model(output), {"x": (normal(1, 8, 9, 9) * 3).astype(dtype)}


FAULTS = [
    ("Conv", "library skew", {}),
    ("Conv", "ConvolveTile skip", {"pin.victim": "implicit_gemm"}),
    ("Conv", "ConvolveFloats skew", {"tuning": "profile", "require": "NAIVE"}),
    ("Depthwise", "ConvolvePack flip", {"pin.victim": "depthwise"}),
    ("MatMul", "library skew", {}),
    ("MaxPool", "PoolPack flip", {}),
    ("Resize", "BlendElement overrun", {}),
    ("Resize", "BlendElement skew", {}),
    ("Softmax", "NormalizeLines skew", {}),
    ("ReduceSum", "ReduceParts skip", {}),
    ("Tanh", "EvaluatePack flip", {}),
    ("Cast", "ConvertElement skew", {}),
]


@pytest.mark.parametrize(("op", "fault", "options"), FAULTS, ids=[f"{a} {b}" for a, b, _ in FAULTS])
def test_a_wrong_kernel_moves_auto_and_refuses_a_named_gpu(gpu, op, fault, options):
    model, inputs = layer(op, dtype=np.int64 if op == "Cast" else np.float32)
    plant(gpu, fault)
    assert_matches_onnx_runtime(gpu, model, inputs, **options)
    [warning] = warnings(gpu)
    assert all(part in warning for part in ("model 'checked'", "'victim'", "cuda:0 disagrees"))
    assert devices(gpu, "checked") == {"cpu"}
    assert gpu.used_bytes() == 0
    with refused("FAILED_PRECONDITION", "'victim'", "cuda:0 disagrees with the CPU"):
        gpu.load("named", model, device="cuda:0", **options)

    plant(gpu, "")
    assert_matches_onnx_runtime(gpu, model, inputs, device="cuda:0", **options)


def test_a_wrong_reference_does_not_mislead_the_tuner(gpu):
    plant(gpu, "ConvolveFloats skew")
    assert_matches_onnx_runtime(gpu, small_network(), SMALL, tuning="profile")
    assert devices(gpu, "checked") == {"cpu"}


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_reduced_precision_hides_no_fault_and_is_left_behind(gpu, precision):
    plant(gpu, "PoolPack flip")
    graph = Builder()
    x = graph.conv(graph.input("x", [1, 3, 20, 20]), 3, 8)
    model = graph.model(graph.node("MaxPool", x, kernel_shape=[2, 2], name="victim"))
    assert_matches_onnx_runtime(gpu, model, SMALL, precision=precision)
    assert "'victim'" in warnings(gpu)[0]


def after_a_search():
    graph = Builder()
    found = graph.node("Cast", graph.node("NonZero", graph.input("x", [1, 8, 9, 9])), to=1)
    return graph.model(graph.node("Softmax", found, axis=0, name="victim"))


@pytest.mark.parametrize(
    "model", [layer("Softmax", ["n", 8, "h", "w"])[0], after_a_search()], ids=["open", "staged"]
)
def test_a_model_with_no_plan_at_load_is_checked_then_too(gpu, model):
    plant(gpu, "NormalizeLines skew")
    with refused("FAILED_PRECONDITION", "'victim'"):
        gpu.load("named", model, device="cuda")
    gpu.load("model", model)
    assert "'victim'" in warnings(gpu)[0]
    inputs = {"x": normal(1, 8, 9, 9)}
    assert_close(gpu.infer("model", inputs), expected_outputs(model, inputs))


def test_a_fault_that_only_a_later_shape_meets_gives_no_answer(gpu):
    model, small = layer("Softmax", ["batch", 8, 9, 9])
    large = {"x": normal(5, 8, 9, 9)}
    plant(gpu, f"NormalizeLines skew {2 * small['x'].nbytes}")
    gpu.load("auto", model)
    gpu.load("named", model, device="cuda:0")
    assert devices(gpu, "auto") == {"cuda:0"}

    with ThreadPoolExecutor(4) as pool:
        for answer in pool.map(lambda _: gpu.infer("auto", large), range(8)):
            assert_close(answer, expected_outputs(model, large))
    assert devices(gpu, "auto") == {"cpu"}
    assert sum("moving" in line for line in warnings(gpu)) == 1
    for _ in range(2):
        with refused("FAILED_PRECONDITION", "'victim'", "disagrees"):
            gpu.infer("named", large)
    assert_close(gpu.infer("named", small), expected_outputs(model, small))


def test_a_plan_that_idle_tuning_brings_is_checked_before_it_serves(gpu):
    graph = Builder()
    x = graph.node("MaxPool", graph.input("x", ["batch", 48, 17, 17]), kernel_shape=[2, 2])
    x = graph.node("Relu", graph.conv(x, 48, 48, name="layer"))
    model, inputs = graph.model(graph.node("GlobalMaxPool", x)), {"x": normal(2, 48, 17, 17)}
    # The heuristic's choice is sound, but the tuner holds it to this reference and rejects it.
    plant(gpu, "ConvolveFloats skew")
    gpu.load("model", model, tuning="profile", shapes="x=0,48,17,17")
    for _ in range(2):
        assert_close(gpu.infer("model", inputs), expected_outputs(model, inputs))
        gpu.wait_for_log("cannot tune x=2.*'layer'.*disagrees")


def test_checks_change_no_state_and_a_move_keeps_it(tmp_path):
    graph = Builder()
    total = graph.quern("Variable", graph.constant([0]), name="total")
    x = graph.node("Abs", graph.input("x", ["n"]), name="victim")
    model = graph.model(graph.quern("AddUpdate", total, graph.node("ReduceSum", x), name="y"))
    with GpuDaemon(tmp_path, f"--data-dir={tmp_path}/data") as daemon:
        plant(daemon, "EvaluatePack skew 400")
        daemon.load("model", model)
        sums = [daemon.infer("model", {"x": -np.ones(n, np.float32)})["y"] for n in (1, 2, 200, 1)]
        assert np.ravel(sums).tolist() == [1, 3, 203, 204]
        assert "'victim'" in warnings(daemon)[0]


def test_a_shape_is_checked_only_once(gpu):
    gpu.load("model", layer("Softmax", ["batch", 8, 9, 9])[0], plan_idle_time="0s")
    gpu.take_trace()
    launches = []
    for _ in range(2):
        gpu.infer("model", {"x": normal(3, 8, 9, 9)})
        launches.append(sum(kind in ("kernel", "replay") for _, _, kind in gpu.take_trace()))
    assert launches[0] > launches[1] == 1


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_no_operator_raises_a_false_alarm(gpu, precision):
    for case in CASES:
        gpu.load("model", one_node(*case)[0], device="cuda:0", precision=precision)
    assert "cannot be checked" not in gpu.log


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16"])
def test_steps_that_magnify_rounding_raise_no_false_alarm(gpu, precision):
    def ending(graph, x, *ops):
        for op in ops:
            binary = {"Mul": 1000, "Add": 1000, "Sub": 1000, "Div": 0.01}
            x = graph.node(op, x, *([graph.constant(binary[op])] if op in binary else []))
        return x

    chains = [
        ("Sigmoid", "Mul", "Floor"),
        ("Tanh", "Div", "Round"),
        ("Exp", "Exp", "Exp"),
        ("Exp", "Sin", "Reciprocal"),
        ("Erf", "Add", "Sub"),
        ("Exp", "Mul", "Cos"),
        ("Cos", "Log", "Relu"),
        ("Sigmoid", "Sqrt", "Acos"),
    ]
    graph = Builder()
    x = graph.conv(graph.input("x", [1, 16, 64, 64]), 16, 16)
    outputs = [ending(graph, graph.conv(x, 16, 16, size=1), *chain) for chain in chains]
    long = graph.input("long", [1, 1_000_000])
    outputs.append(graph.node("MatMul", long, graph.node("Transpose", long)))
    outputs += [graph.node(op, long) for op in ("ReduceSum", "ReduceProd", "Softmax")]
    gpu.load("model", graph.model(*outputs), device="cuda:0", precision=precision)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_random_graphs_raise_no_false_alarm(gpu, precision):
    for seed in range(100):
        gpu.load("model", RandomOnnxGraph(seed).model, device="cuda:0", precision=precision)
