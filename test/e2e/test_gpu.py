"""Placement, copies, streams and faults, on the CUDA plugin's own sources over an emulated GPU."""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused, small_network
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import DIST, networks
from harness.daemon import Daemon
from harness.gpu import EMULATED, GpuDaemon
from harness.graphs import Builder, normal, relative_error
from harness.oracle import expected_outputs
from test_random_graphs import check_random_graph

pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="there is no CUDA toolkit")

SMALL = {"x": normal(1, 3, 20, 20)}


@pytest.fixture
def gpu(tmp_path):
    with GpuDaemon(tmp_path) as daemon:
        yield daemon


def with_a_scatter():
    """The GPU has no Scatter."""
    graph = Builder()
    before = graph.conv(graph.input("x", ["batch", 3, 20, 20]), 3, 8, name="before")
    corner = graph.constant([[[[7]]]], np.int64), graph.constant([[[[3]]]])
    picked = graph.node("ScatterElements", before, *corner, axis=1, name="pick")
    return graph.model(graph.node("Relu", graph.conv(picked, 8, 4, name="after")))


@pytest.mark.parametrize("name", ["torchvision/resnet18", "torchvision/mobilenet_v2", "u-net"])
def test_whole_networks_never_leave_the_gpu(gpu, name):
    model, size = (networks.u_net(32, 8, 3), 32) if name == "u-net" else (networks.read(name), 224)
    image = {"image": normal(1, 3, size, size)}
    # Declaring an empty batch spares the warm-up runs.
    assert_matches_onnx_runtime(
        gpu, model, image, tolerance=1e-4, fallback="false", shapes=f"image=0,3,{size},{size}"
    )
    steps = gpu.query("plan", "checked", "--shape", f"image=1,3,{size},{size}")["steps"]
    assert {step["device"] for step in steps} == {"cuda:0"}
    assert [i for i, step in enumerate(steps) if step["algorithm"] == "transfer"] == [
        0,
        len(steps) - 1,
    ]


def test_a_warm_plan_is_one_replay_between_two_copies(gpu):
    assert_matches_onnx_runtime(gpu, small_network(), SMALL)
    gpu.take_trace()
    other = {"x": normal(1, 3, 20, 20, seed=1)}
    assert_close(gpu.infer("checked", other), expected_outputs(small_network(), other))
    assert [kind for _, _, kind in gpu.take_trace()] == ["upload", "replay", "download"]


def test_replays_survive_a_moved_arena_and_a_replaced_model(gpu):
    for seed in range(3):
        model = small_network(seed=seed)
        requests = [
            {"x": normal(batch, 3, 20, 20, seed=batch)} for batch in (1, 2, 2, 5 + seed, 1, 2, 1, 2)
        ]
        assert_matches_onnx_runtime(gpu, model, *requests, poison="true")


def test_a_failed_capture_costs_only_a_warning_and_is_tried_again(gpu):
    (gpu.folder / "no-capture").touch()
    assert_matches_onnx_runtime(gpu, small_network(), SMALL, SMALL)
    assert gpu.log.count("cannot record a plan") == 1
    assert gpu.take_kinds()["replay"] == 0
    (gpu.folder / "no-capture").unlink()
    for _ in range(8):
        gpu.infer("checked", SMALL)
    assert gpu.take_kinds()["replay"] > 0


def test_tensors_larger_than_the_staging_memory_cross_whole(gpu):
    graph = Builder()
    x, y = (graph.input(name, [1_300_001]) for name in "xy")
    model = graph.model(graph.node("Sub", x, y), graph.node("Neg", y))
    inputs = {"x": normal(1_300_001), "y": normal(1_300_001, seed=1)}
    assert_matches_onnx_runtime(gpu, model, inputs, tolerance=0, fallback="false")


def test_requests_overlap_and_each_keeps_to_one_stream(gpu):
    gpu.load("model", model := small_network())
    gpu.take_trace()
    requests = [{"x": normal(1, 3, 20, 20, seed=seed)} for seed in range(7)]
    (gpu.folder / "hold").touch()
    with ThreadPoolExecutor(len(requests)) as pool:
        answers = [pool.submit(gpu.infer, "model", request) for request in requests]
        try:
            deadline, trace = time.monotonic() + 60, gpu.folder / "trace"
            while not trace.exists() or trace.read_text().count("download") < 4:
                assert time.monotonic() < deadline
                time.sleep(0.01)
            held = gpu.take_trace()
        finally:
            (gpu.folder / "hold").unlink()
    assert len({stream for _, stream, _ in held}) == 4
    for stream in "0123":
        kinds = [kind for _, own, kind in held if own == stream]
        assert (kinds[0], kinds[-1], kinds.count("upload")) == ("upload", "download", 1)
    for request, answer in zip(requests, answers, strict=True):
        assert_close(answer.result(), expected_outputs(model, request))


def test_an_operator_that_the_gpu_lacks_falls_back_with_planned_copies(gpu):
    assert_matches_onnx_runtime(
        gpu, with_a_scatter(), SMALL, {"x": normal(3, 3, 20, 20)}, poison="true"
    )
    names = [(step["name"], step["device"]) for step in gpu.steps("checked")]
    at = names.index(("pick", "cpu"))
    assert [names[at - 1][0], names[at + 1][0]] == ["download of before", "upload of pick"]
    assert [device for _, device in names].count("cpu") == 1
    assert gpu.log.count("cuda:0 has no algorithm for 'pick' (Scatter of float32)") == 1
    assert "Steps that fall back to the CPU: 1" in gpu.run("plan", "checked").stdout
    profile = {node["name"]: node for node in gpu.query("profile", "checked")["nodes"]}
    assert (profile["pick"]["device"], profile["after"]["device"]) == ("cpu", "cuda:0")

    with refused("UNIMPLEMENTED", "fallback is off", "cuda:0", "'pick' (Scatter"):
        gpu.load("strict", with_a_scatter(), fallback="false")


def test_a_shape_that_depends_on_data_is_found_on_the_cpu(gpu):
    graph = Builder()
    found = graph.node("NonZero", graph.node("Relu", graph.input("x", [4, 5])))
    model = graph.model(graph.node("Sqrt", graph.node("Cast", found, to=1)))
    assert_matches_onnx_runtime(
        gpu, model, {"x": normal(4, 5)}, {"x": -np.ones((4, 5), np.float32)}
    )


@pytest.mark.parametrize("first", [0, 50])
def test_random_graphs_with_views_and_state(gpu, first):
    for seed in range(first, first + 50):
        check_random_graph(gpu, seed)
    assert gpu.used_bytes() == 0


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("activation", ["IDENTITY", "RELU", "H_SWISH"])
def test_int8_batch_convolution_has_the_bits_of_the_cpu(gpu, taps, activation):
    random = np.random.default_rng(taps)
    inputs = {
        "x": random.integers(-128, 128, (2, 5, 12, 13, 4), np.int8),
        "w": random.integers(-128, 128, (2, 72, 5, taps, taps, 4), np.int8),
        "bias": random.integers(-9999, 9999, (1, 18, 1, 1, 4), np.int32),
        "z": random.integers(-128, 128, (2, 18, 12, 13, 4), np.int8),
    }
    graph = Builder()
    operands = [
        graph.quern("Reinterpret", graph.input(name, array.shape, array.dtype), scale=scale)
        for (name, array), scale in zip(inputs.items(), (0.01, 0.003, 3e-5, 0.007), strict=True)
    ]
    attributes = {"output_scale": 0.021, "activation": activation, "pads": [taps // 2] * 4}
    model = graph.model(graph.quern("BatchConvBias", *operands, name="y", **attributes))
    gpu.load("cpu", model, device="cpu")
    expected = gpu.infer("cpu", inputs)
    assert len(np.unique(expected["y"])) > 100
    algorithms = ["IMPLICIT_GEMM_PRECOMP_DOTPROD", "IMPLICIT_GEMM_PRECOMP_WMMA", "GEMM_DOTPROD"]
    for algorithm in algorithms[: 3 if taps == 1 else 2]:
        gpu.load("gpu", model, **{"pin.y": f"BATCH_CONV_BIAS_INT8_NCHW4_{algorithm}"})
        assert_close(gpu.infer("gpu", inputs), expected)
        [step] = [step for step in gpu.steps("gpu") if step["name"] == "y"]
        assert step["workspace_bytes"] == (0 if algorithm == "GEMM_DOTPROD" else 4 * taps**2 * 256)


def test_precision_is_strict_unless_the_model_says_otherwise(gpu):
    # Wide enough for tensor cores to be worth a pass of their own.
    model = small_network(channels=96)
    expected = expected_outputs(model, SMALL)["y"]
    for options, least, most in [
        ({}, 0, 1e-6),
        ({"precision": "tf32"}, 1e-5, 1e-2),
        ({"precision": "float16"}, 1e-5, 1e-2),
        ({"precision": "float16", "device": "cpu"}, 0, 1e-6),
    ]:
        gpu.load("model", model, fallback="false", **options)
        answer = gpu.infer("model", SMALL)["y"]
        assert answer.dtype == np.float32
        assert least <= relative_error(answer, expected) <= most, options
    gpu.load("model", model, precision="float16")
    types = {
        tensor["name"]: tensor["data_type"] for tensor in gpu.query("plan", "model")["tensors"]
    }
    assert [name for name, kind in types.items() if kind == "float32"] == ["x", "y"]
    with refused("INVALID_ARGUMENT", "expected float32, tf32, float16 or bfloat16, got 'half'"):
        gpu.load("model", model, precision="half")


def test_engines_are_candidates_with_their_notes_and_are_checked(gpu):
    graph = Builder()
    # Between two layers, so that no candidate pays for a change of layout.
    x = graph.node("MaxPool", graph.input("x", [1, 48, 17, 17]), kernel_shape=[2, 2])
    x = graph.node("Relu", graph.conv(x, 48, 48, name="layer"))
    model = graph.model(graph.node("GlobalMaxPool", x))
    inputs = {"x": normal(1, 48, 17, 17)}
    assert_matches_onnx_runtime(
        gpu, model, inputs, tolerance=1e-2, tuning="profile", precision="tf32"
    )
    [node] = [node for node in gpu.query("profile", "checked")["nodes"] if node["name"] == "layer"]
    candidates = {candidate["name"]: candidate for candidate in node["candidates"]}
    engines = {f"cudnn:{form}engine{n}_k2v7" for form in ("", "fused_") for n in (1, 4)}
    engines.add("cudnn:fused_engine3_k2v7")
    losing = "cudnn:fused_engine6_k2v7"
    assert candidates.keys() == {*engines, losing, "implicit_gemm", "direct"}
    assert "it loses NaN" in str(candidates[losing])
    assert all("seconds" in candidates[name] for name in engines)
    tensor_core, exact = (set(candidates[f"cudnn:engine{n}_k2v7"]["attributes"]) for n in (1, 4))
    assert (tensor_core - exact, exact - tensor_core) == ({"REDUCED_PRECISION"}, {"REPRODUCIBLE"})
    # The one that is compiled late runs only because it won.
    assert node["algorithm"] == "cuda/cudnn:fused_engine3_k2v7"
    gpu.load("untimed", model, precision="tf32")
    # No trial has shown that the others keep NaN.
    [step] = [step for step in gpu.steps("untimed") if step["name"] == "layer"]
    assert step["algorithm"] == "cuda/cudnn:fused_engine4_k2v7"


def test_a_large_answer_is_checked_by_samples(gpu):
    graph = Builder()
    x = graph.conv(graph.input("x", [1, 1, 601, 499]), 1, 4, size=1)
    model = graph.model(graph.node("GlobalMaxPool", x))
    assert_matches_onnx_runtime(gpu, model, {"x": normal(1, 1, 601, 499)}, tuning="profile")
    [trials] = [r["trials"] for r in gpu.query("cache", "list")["records"] if len(r["trials"]) > 1]
    assert {trial["outcome"] for trial in trials} == {"TIMED"}


def test_reproducible_bits_do_not_depend_on_the_batch(gpu):
    gpu.load("model", small_network(), reproducible="true", fallback="false")
    batch = normal(3, 3, 20, 20)
    alone = [gpu.infer("model", {"x": batch[i : i + 1]})["y"][0] for i in range(3)]
    np.testing.assert_array_equal(gpu.infer("model", {"x": batch})["y"], alone)


def test_two_gpus_have_separate_caches_and_memory(tmp_path):
    def trials(daemon):
        return [daemon.metric("quern_tuning_trials_total", f"cuda:{n}") for n in range(2)]

    data, model = tmp_path / "data", small_network()
    with GpuDaemon(tmp_path, f"--data-dir={data}", "--device=cuda:1", gpus=2) as daemon:
        assert [d["name"] for d in daemon.query("devices")["devices"]] == [
            "cpu",
            "cuda:0",
            "cuda:1",
        ]
        assert_matches_onnx_runtime(daemon, model, SMALL, tuning="profile")
        assert {index for index, _, _ in daemon.take_trace()} == {"1"}
        assert trials(daemon)[0] == daemon.used_bytes("cuda:0") == 0
        assert [file.name for file in data.glob("algorithms/*.cache")] == ["cuda-1.cache"]
        daemon.query("cache", "export", tmp_path / "exported")
        daemon.client.unload_model("checked")
    with GpuDaemon(tmp_path, f"--data-dir={data}", gpus=2) as daemon:
        daemon.load("second", model, tuning="profile", device="cuda:1")
        assert trials(daemon) == [0, 0]
        daemon.load("first", model, tuning="profile", device="cuda")
        assert trials(daemon)[0] > 0
        with refused("FAILED_PRECONDITION", "no device 'cuda:2'", "cpu, cuda:0, cuda:1"):
            daemon.load("third", model, device="cuda:2")
    with GpuDaemon(tmp_path) as replica:
        assert replica.query("cache", "import", tmp_path / "exported")["usable_records"] > 0
        replica.load("model", model, tuning="profile")
        assert replica.metric("quern_tuning_trials_total") == 0
        assert "cuda:0" in replica.run("cache", "list").stdout


@pytest.mark.parametrize(
    ("flags", "real_bytes", "words"),
    [
        (["--device-memory-limit=2MiB"], 1 << 30, ["no memory on cuda:0", "limit of 2.0 MiB"]),
        ([], 2 << 20, ["cuda:0 refused", "out of memory"]),
    ],
)
def test_running_out_of_memory_fails_only_that_request(tmp_path, flags, real_bytes, words):
    with GpuDaemon(tmp_path, *flags, real_bytes=real_bytes) as daemon:
        assert_matches_onnx_runtime(daemon, small_network(), SMALL)
        with refused("RESOURCE_EXHAUSTED", *words):
            daemon.infer("checked", {"x": normal(100, 3, 20, 20)})
        assert daemon.client.is_server_ready()

        # There is room for only one such arena, so they take turns.
        large = {"x": normal(24, 3, 20, 20)}
        with ThreadPoolExecutor(4) as pool:
            for answer in pool.map(lambda _: daemon.infer("checked", large), range(8)):
                assert_close(answer, expected_outputs(small_network(), large))
        daemon.client.unload_model("checked")
        assert daemon.used_bytes() == 0


def test_a_fault_fails_readiness_and_spares_other_devices(tmp_path):
    model = small_network()
    with GpuDaemon(tmp_path, f"--data-dir={tmp_path / 'data'}", gpus=2) as daemon:
        for device in ("cpu", "cuda:0", "cuda:1"):
            daemon.load(device, model, device=device)
        (tmp_path / "fault-0").touch()
        for attempt in (
            lambda: daemon.infer("cuda:0", SMALL),
            lambda: daemon.infer("cuda:0", {"x": normal(2, 3, 20, 20)}),
            lambda: daemon.load("another", model, tuning="profile"),
        ):
            with refused("UNAVAILABLE", "cuda:0 is lost", "illegal memory access"):
                attempt()
        assert daemon.client.is_server_live()
        assert not daemon.client.is_server_ready()
        assert [daemon.client.is_model_ready(f"cuda:{n}") for n in range(2)] == [False, True]
        index = daemon.client.get_model_repository_index().models
        assert [entry.state for entry in index] == ["READY", "UNAVAILABLE", "READY"]
        assert "cuda:0 is lost" in index[1].reason
        with grpc.insecure_channel(daemon.address) as channel:
            health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert "cuda:0 is lost" in daemon.run("devices").stdout
        assert daemon.query("cache", "list")["records"] == []
        for device in ("cpu", "cuda:1"):
            assert_close(daemon.infer(device, SMALL), expected_outputs(model, SMALL))


def complaints(daemon):
    return re.findall(r"^.*\b(?:warning|error) .*$", daemon.log, re.MULTILINE)


def test_without_a_gpu_it_says_why_and_serves_on_the_cpu():
    hidden = {"CUDA_VISIBLE_DEVICES": "", "QUERN_DEVICE": "auto"}
    with Daemon(env=hidden) as daemon:
        [skipped] = daemon.query("devices")["skipped_plugins"]
        assert "driver" in skipped["reason"] or "no CUDA-capable device" in skipped["reason"]
        assert sum("cuda" in line.lower() for line in daemon.log.splitlines()) == 1
        assert complaints(daemon) == []
        assert_matches_onnx_runtime(daemon, small_network(), SMALL)
        with refused("FAILED_PRECONDITION", "no device 'cuda:0'", skipped["reason"]):
            daemon.load("model", small_network(), device="cuda:0")
    command = [DIST / "bin/quernd", "--device=cuda", "--grpc-port=0", "--metrics-port=0"]
    result = subprocess.run(command, env=hidden, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert "no device 'cuda'" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("machine", "cause", "warns"),
    [
        ({"gpus": 0}, "no CUDA-capable device", False),
        ({"QUERN_EMULATED_DRIVER": "0"}, "no NVIDIA driver", False),
        ({"QUERN_EMULATED_DRIVER": "12040"}, "too old", True),
    ],
)
def test_only_a_gpu_that_cannot_be_used_is_worth_a_warning(tmp_path, machine, cause, warns):
    with GpuDaemon(tmp_path, **machine) as daemon:
        assert len(complaints(daemon)) == warns
        with refused("FAILED_PRECONDITION", "no device 'cuda:0'", cause):
            daemon.load("model", small_network(), device="cuda:0")


@pytest.mark.parametrize("library", ["libcudnn.so.9", "libcudart.so.13"])
@pytest.mark.parametrize("has_driver", [False, True])
def test_a_missing_library_is_a_warning_only_beside_a_driver(plugin_folder, library, has_driver):
    folder, missing = plugin_folder(), library.replace("lib", "not")
    content = (DIST / "lib/quern/plugins/libquern_cuda.so").read_bytes()
    # Whatever this machine has, every machine has the first of these and none the second.
    driver = b"libdl.so.2\0\0" if has_driver else b"libnone.so.1"
    content = content.replace(b"=libcuda.so.1", b"=" + driver)
    (folder / "libquern_cuda.so").write_bytes(content.replace(library.encode(), missing.encode()))
    with Daemon(f"--plugin-dir={folder}", "--device=auto") as daemon:
        assert len(complaints(daemon)) == has_driver
        assert_matches_onnx_runtime(daemon, small_network(), SMALL)
        with refused("FAILED_PRECONDITION", f"{missing}: cannot open shared object file"):
            daemon.load("model", small_network(), device="cuda:0")
