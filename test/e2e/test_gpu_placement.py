"""What crosses to the emulated GPU, why, and what the libraries are asked."""

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, small_network
from harness import networks, zoo
from harness.gpu import BUILT, EMULATED, WITH_REAL_CUDNN, GpuDaemon
from harness.graphs import Builder, normal, parse
from harness.oracle import expected_outputs

pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="there is no CUDA toolkit")
SMALL = {"x": normal(1, 3, 20, 20)}


@pytest.fixture
def gpu(tmp_path):
    with GpuDaemon(tmp_path, QUERN_WEIGH_TRANSFERS="true") as daemon:
        yield daemon


def between_host_steps(width):
    """The GPU has no Scatter."""
    graph = Builder()
    corner = graph.constant([[0]], np.int64), graph.constant([[3]])
    x = graph.node("ScatterElements", graph.input("x", [width, width]), *corner, name="first")
    x = graph.node("MatMul", x, graph.weights(width, width), name="middle")
    return graph.model(graph.node("ScatterElements", x, *corner, name="last"))


@pytest.mark.parametrize(("width", "device"), [(16, "cpu"), (256, "cuda:0")])
def test_a_step_between_host_steps_crosses_only_if_that_pays(gpu, width, device):
    inputs = {"x": normal(width, width)}
    assert_matches_onnx_runtime(gpu, between_host_steps(width), inputs, device="cuda")
    steps = {step["name"]: step for step in gpu.steps("checked")}
    assert steps["middle"]["device"] == device
    crossings = [
        (name, int(step["transfer_bytes"]), step["transfer_reason"])
        for name, step in steps.items()
        if step["algorithm"] == "transfer"
    ]
    both = [
        ("upload of first", 4 * width**2, "'first' (Scatter) has no algorithm on the GPU"),
        ("download of middle", 4 * width**2, "'last' (Scatter) has no algorithm on the GPU"),
    ]
    assert crossings == ([] if device == "cpu" else both)
    assert ("256.0 KiB  'last' (Scatter)" in gpu.run("plan", "checked").stdout) == bool(crossings)


@pytest.mark.parametrize(
    ("model", "options", "device"),
    [
        (networks.perceptron(16, 2), {}, "cpu"),
        (networks.perceptron(16, 2), {"device": "cuda"}, "cuda:0"),
        (networks.perceptron(16, 2), {"fallback": "false"}, "cuda:0"),
        (networks.perceptron(64, 8), {"shapes": "x=1,64"}, "cpu"),
        (networks.perceptron(64, 8), {"shapes": "x=1,64; x=999,64"}, "cuda:0"),
        (networks.perceptron(256, 2), {}, "cuda:0"),
        (networks.scaler(2, [1, "length"]), {"shapes": "x=1,9"}, "cpu"),
    ],
    ids=range(7),
)
def test_a_tiny_model_stays_on_the_cpu(gpu, model, options, device):
    gpu.load("m", model, **options)
    assert gpu.query("plan", "m")["device"] == device
    assert ("stays on the CPU" in gpu.log) == (device == "cpu")


def test_images_keep_their_rows_if_the_library_would_transpose_them(tmp_path):
    def channel_stride(daemon, **options):
        assert_matches_onnx_runtime(daemon, model, inputs, tolerance=1e-2, poison="true", **options)
        tensors = daemon.query("plan", "checked")["tensors"]
        return next(int(tensor["strides"][1]) for tensor in tensors if tensor["name"] == "inner")

    graph = Builder()
    x = graph.node("Relu", graph.conv(graph.input("x", [1, 3, 20, 20]), 3, 96))
    x = graph.node("Relu", graph.conv(x, 96, 96), name="inner")
    x = graph.node("MaxPool", graph.conv(x, 96, 96), kernel_shape=[2, 2])
    model, inputs = graph.model(graph.conv(x, 96, 8, size=1)), SMALL
    with GpuDaemon(tmp_path) as daemon:
        assert channel_stride(daemon, precision="tf32") == 1
    (tmp_path / "transposes").touch()
    with GpuDaemon(tmp_path) as daemon:
        assert channel_stride(daemon) == 400


@pytest.mark.parametrize("stride", [1, 2])
def test_a_layer_of_one_tap_is_also_a_product(gpu, stride):
    graph = Builder()
    x = graph.node("MaxPool", graph.input("x", [2, 8, 9, 9]), kernel_shape=[2, 2])
    x = graph.conv(x, 8, 12, size=1, strides=[stride] * 2, name="layer")
    pin = {"pin.layer": "cublaslt:fused_algorithm0_0_0_0_0_0_0_0_0"}
    model = graph.model(graph.node("GlobalMaxPool", x))
    assert_matches_onnx_runtime(gpu, model, {"x": normal(2, 8, 9, 9)}, device="cuda", **pin)


def test_a_new_batch_size_asks_no_heuristic(gpu):
    assert_matches_onnx_runtime(
        gpu, model := small_network(), {"x": normal(5, 3, 20, 20)}, device="cuda"
    )
    gpu.take_lines()
    inputs = {"x": normal(6, 3, 20, 20)}
    assert_close(gpu.infer("checked", inputs), expected_outputs(model, inputs))
    assert not [line for line in gpu.take_lines() if "heuristic" in line]
    assert any("cudnn" in step["algorithm"] for step in gpu.steps("checked", "--shape=x=6,3,20,20"))


def test_an_engine_that_fails_to_run_has_a_successor(gpu):
    (gpu.folder / "no-fused-runs").touch()
    assert_matches_onnx_runtime(gpu, small_network(), SMALL, device="cuda", fallback="false")
    assert "trying the next algorithm" in gpu.log
    assert not any("cudnn:fused" in step["algorithm"] for step in gpu.steps("checked"))


def test_products_of_many_matrices_go_to_the_library(gpu):
    model = parse(
        "g (float[b, m, 2] x, float[c, 2, 3] w) => (float[b, m, 3] y) { y = MatMul(x, w) }"
    )
    gpu.load("m", model, device="cuda", fallback="false")
    for left, right, calls in [(70_001, 70_001, 2), (70_001, 1, 1)]:
        inputs = {"x": normal(left, 2, 2), "w": normal(right, 2, 3)}
        gpu.load("m", model, device="cuda", fallback="false", shapes=f"b={left} m=2 c={right}")
        gpu.take_lines()
        assert_close(gpu.infer("m", inputs), expected_outputs(model, inputs))
        assert gpu.take_kinds()["kernel"] == calls
        assert "cuda/cublaslt" in str(gpu.steps("m"))


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16"])
def test_the_real_cudnn_plans_a_whole_network(tmp_path, precision):
    file = zoo.fetch(zoo.MOBILENET_V2) / "model.onnx"
    with GpuDaemon(tmp_path, plugin=WITH_REAL_CUDNN) as daemon:
        planned = daemon.plan_with_cudnn(file, precision, "--fallback=false", "--shape=batch=2")
    assert planned["Convolution"] > 25
    assert planned["MatMul"] > 0


def test_the_drivers_figures_are_tritons_metrics(tmp_path):
    label = 'gpu_uuid="GPU-00000000-0000-0000-0000-000000000000"'
    with GpuDaemon(tmp_path, gpus=2, LD_LIBRARY_PATH=str(BUILT)) as daemon:
        daemon.metrics()
        lines = [line for line in daemon.metrics().splitlines() if "gpu_uuid" in line]
    assert lines == [
        f"nv_gpu_utilization{{{label}}} 0.37",
        f"nv_gpu_memory_total_bytes{{{label}}} 4000",
        f"nv_gpu_memory_used_bytes{{{label}}} 1000",
        f"nv_gpu_power_usage{{{label}}} 70.5",
        f"nv_energy_consumption{{{label}}} 2",
    ]
    with GpuDaemon(tmp_path) as daemon:
        assert "nv_gpu" not in daemon.metrics()
