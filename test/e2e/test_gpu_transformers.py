"""Transformers and quantized models on the emulated GPU, with no step on the CPU."""

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused, small_network
from harness import networks
from harness.gpu import EMULATED, WITH_REAL_CUDNN, GpuDaemon
from harness.graphs import Builder, normal, parse, relative_error
from harness.oracle import expected_outputs
from harness.quantizers import quantize, quantize_in_blocks
from onnxruntime.quantization import QuantFormat
from single_nodes import single_node
from test_state_option import DECODER, decoding, tokens
from tritonclient.utils import InferenceServerException

pytestmark = pytest.mark.skipif(not EMULATED.exists(), reason="there is no CUDA toolkit")


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    with GpuDaemon(tmp_path_factory.mktemp("gpu"), "--device=cuda", "--fallback=false") as daemon:
        yield daemon


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(0, 100, (batch, length))
    return {"ids": ids, "mask": (np.arange(length) < length - np.arange(batch)[:, None]) * 1}


@pytest.mark.parametrize(
    ("precision", "most"), [("float32", 1e-5), ("tf32", 1e-2), ("float16", 1e-2)]
)
@pytest.mark.parametrize("is_masked", [False, True])
def test_an_encoder_is_one_replay(gpu, precision, most, is_masked):
    model, inputs = networks.encoder(is_masked=is_masked), sentences(2, 200)
    gpu.load(
        "m",
        model,
        precision=precision,
        poison="true",
        tuning="profile",
        shapes="batch=2 length=200",
    )
    assert relative_error(gpu.infer("m", inputs)["y"], expected_outputs(model, inputs)["y"]) < most
    gpu.take_lines()
    gpu.infer("m", inputs)
    kinds = gpu.take_kinds()
    assert (kinds["replay"], kinds["download"], kinds["kernel"]) == (1, 1, 0)
    nodes = {node["operators"][0]: node for node in gpu.query("profile", "m")["nodes"]}
    timed = [own["name"] for own in nodes["Attention"]["candidates"] if "seconds" in own]
    assert any(name.startswith("cudnn:") for name in timed) == (
        not is_masked and precision != "float32"
    )
    assert "LayerNormalization" in nodes


def test_the_real_cudnn_compiles_its_attention(tmp_path):
    (file := tmp_path / "model.onnx").write_bytes(networks.encoder(is_masked=False))
    with GpuDaemon(tmp_path, plugin=WITH_REAL_CUDNN) as daemon:
        planned = daemon.plan_with_cudnn(file, "float16", "--shape=batch=2 length=70")
    assert min(planned["Attention"], planned["MatMul"]) > 0


def test_an_index_out_of_range_fails_only_its_request(gpu):
    model, inputs = networks.encoder(), sentences(1, 5)
    assert_matches_onnx_runtime(gpu, model, inputs, inputs, inputs)
    for index in (100, -101, 2**40):
        with refused("INVALID_ARGUMENT", f"index {index} is out of range for an axis of 100"):
            gpu.infer("checked", {**inputs, "ids": np.array([[1, 2, index, 3, 4]])})
        assert_close(gpu.infer("checked", inputs), expected_outputs(model, inputs))


def test_a_sequences_caches_stay_on_the_gpu(gpu):
    gpu.load("stateful", DECODER, state="past_*=present_*", poison="true")
    idle = gpu.used_bytes()
    twins = [decoding(gpu, 1), decoding(gpu, 2)]
    for seed, count in enumerate([1, 1, 7, 1, 0, 400, 1, 1]):
        for twin in twins:
            twin.step(
                tokens(count, seed + 100 * twin.sequence), *["present_keys"] * (seed in (2, 6))
            )
        with refused("INVALID_ARGUMENT", "out of range"):
            gpu.infer("stateful", tokens(2, 0, index=16), sequence_id=1)
    gpu.take_lines()
    twins[0].step(tokens(1, 0))
    kinds = gpu.take_kinds()
    assert (kinds["upload"], kinds["download"], kinds["copy"]) == (2, 1, 0)
    crossed = [
        step["transfer_bytes"]
        for step in gpu.steps("stateful", "--last")
        if step.get("transfer_reason")
    ]
    assert max(map(int, crossed)) == 3 * 16 * 4
    assert gpu.query("profile", "stateful", "--last")["nodes"]
    assert gpu.used_bytes() > idle + 4 * 400 * 3 * 16 * 4
    gpu.client.unload_model("stateful")
    assert gpu.used_bytes() <= idle


CACHE = parse("""g (float[1, n, 1024] x, float[1, p, 1024] past)
        => (float[1, 1, 1] y, float[1, t, 1024] next) {
        next = Concat<axis = 1>(past, x) y = ReduceMax(next) }""")


@pytest.mark.parametrize(
    ("limits", "fewest", "most"),
    [(("1GiB", "64MiB"), 16, 48), (("32MiB", "1GiB"), 60, 60)],
    ids=["small_gpu", "small_host"],
)
def test_the_gpus_memory_bounds_the_sequences_that_live_there(tmp_path, limits, fewest, most):
    flags = f"--memory-limit={limits[0]}", f"--device-memory-limit={limits[1]}"
    with GpuDaemon(tmp_path, "--device=cuda", *flags) as daemon:
        daemon.load("m", CACHE, state="past=next", fallback="false")
        # Each cache takes 1 MiB, with its room to grow.
        x, refusals = {"x": np.ones((1, 128, 1024), np.float32)}, set()
        for sequence in range(1, 61):
            try:
                daemon.infer("m", x, sequence_id=sequence, sequence_start=True)
            except InferenceServerException as error:
                refusals.add((error.status(), "on cuda:0" in error.message()))
        assert refusals <= {("StatusCode.UNAVAILABLE", True)}
        assert fewest <= daemon.metric("quern_live_sequences") <= most
        assert daemon.infer("m", {"x": 2 * x["x"]}, sequence_id=1)["y"].item() == 2


def test_a_cache_can_be_a_loops_count(gpu):
    graph = parse("""g (int64[b, n] x, int64[b, p] past) => (float y, int64[b, t] next) {
        next = Concat<axis = 1>(past, x)
        zero = Constant<value = float {0}>()
        y = Loop(next, , zero) <body = b (int64 i, bool on, float sum) => (bool still, float more) {
            still = Identity(on) one = Constant<value = float {1}>() more = Add(sum, one) }>
    }""")
    gpu.load("counted", graph, state="past=next", fallback="true", weigh_transfers="false")
    assert (
        gpu.infer("counted", {"x": np.int64([[3]])}, sequence_id=1, sequence_start=True)["y"] == 3
    )


WHOLE = np.int64([[7, -7, 2**62, 0, -(2**63)], [3, 9, -5, 1, 8]])
DIVISORS = np.int64([2, -2, 3, 5, 7])
NODES = [
    *((op, [WHOLE, DIVISORS], {}) for op in ("Add", "Mul", "Div", "Mod", "Less", "Equal", "Max")),
    ("Where", [WHOLE > 0, normal(2, 5), normal(5)], {}),
    ("IsNaN", [np.float32([1, np.nan, np.inf])], {}),
    ("CumSum", [WHOLE[1:], 1], {"exclusive": 1}),
    ("CumSum", [normal(3, 4), 0], {"reverse": 1}),
    ("ReduceSum", [np.arange(60_000).reshape(2, -1), [1]], {}),
    ("ReduceMin", [WHOLE, [1]], {}),
    ("GatherElements", [normal(2, 5), np.int32([[4, -1], [0, 2]])], {"axis": 1}),
    ("LogSoftmax", [normal(3, 300)], {}),
    ("InstanceNormalization", [normal(2, 3, 9), normal(3), normal(3, seed=1)], {}),
    ("RMSNormalization", [normal(3, 40), normal(40)], {"opset": 23}),
    *(
        (
            "RotaryEmbedding",
            [normal(1, 2, 3, 8), normal(1, 3, 4), normal(1, 3, 4, seed=1)],
            {"opset": 23, "interleaved": pairs},
        )
        for pairs in (0, 1)
    ),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), NODES, ids=[node[0] for node in NODES])
def test_nodes_between_the_products_agree_with_onnx_runtime(gpu, op, operands, attributes):
    assert_matches_onnx_runtime(gpu, *single_node(op, *operands, **attributes), poison="true")


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("rows", "algorithm"), [(1, "cuda/columns"), (200, "cuda/cublaslt:")])
def test_weights_in_blocks_stay_small(gpu, level, rows, algorithm):
    model = quantize_in_blocks(networks.perceptron(416, 1), accuracy_level=level)
    inputs = {"x": normal(rows, 416)}
    gpu.load("cpu", model, device="cpu")
    gpu.load("m", model, poison="true", shapes=f"batch={rows}")
    assert_close(gpu.infer("m", inputs), gpu.infer("cpu", inputs))
    [step] = [step for step in gpu.steps("m") if step["operators"][0] == "BlockMatMul"]
    assert step["algorithm"].startswith(algorithm)
    assert int(gpu.query("plan", "m")["weight_bytes"]) < 416**2


def integer_layers():
    draw = np.random.default_rng(0).integers
    image, matrix = draw(0, 256, (2, 40, 23, 21), np.uint8), draw(-128, 128, (3, 33, 50), np.int8)
    for filters, zeros in [
        (draw(-128, 128, (33, 40, 3, 3), np.int8), np.int8(0)),
        (draw(0, 256, (48, 40, 3, 2), np.uint8), draw(0, 256, 48, np.uint8)),
    ]:
        graph = Builder()
        operands = (
            graph.input("x", image.shape, np.uint8),
            *(graph.constant(own, None) for own in (filters, np.uint8(131), zeros)),
        )
        yield (
            graph.model(
                graph.node("ConvInteger", *operands, pads=[1, 0, 2, 1], strides=[1, 2], name="y")
            ),
            image,
        )
    graph = Builder()
    constants = draw(0, 256, (50, 16), np.uint8), np.int8(-5), draw(0, 256, 16, np.uint8)
    operands = (
        graph.input("x", matrix.shape, np.int8),
        *(graph.constant(own, None) for own in constants),
    )
    yield graph.model(graph.node("MatMulInteger", *operands, name="y")), matrix


@pytest.mark.parametrize(("model", "x"), integer_layers(), ids=range(3))
def test_every_integer_product_has_the_bits_of_the_cpu(gpu, model, x):
    gpu.load("cpu", model, device="cpu")
    gpu.load("m", model)
    [node] = [
        node for node in gpu.query("profile", "m")["nodes"] if len(node.get("candidates", ())) > 1
    ]
    names = [
        candidate["name"]
        for candidate in node["candidates"]
        if not candidate["name"].endswith("fused")
    ]
    assert {name.partition(":")[0] for name in names} == {"cublaslt", "cudnn", "direct"}
    for name in names:
        gpu.load("m", model, poison="true", **{f"pin.{node['name']}": name})
        assert_close(gpu.infer("m", {"x": x}), gpu.infer("cpu", {"x": x}), 0)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_network_has_the_answer_of_the_cpu(gpu, form):
    inputs = {"x": normal(2, 3, 20, 20)}
    model = quantize(small_network(), [inputs], quant_format=QuantFormat[form], per_channel=True)
    gpu.load("cpu", model, device="cpu")
    gpu.load("m", model, poison="true")
    assert_close(gpu.infer("m", inputs), gpu.infer("cpu", inputs), 1e-6)
    assert "cuda/cublaslt" in str(gpu.steps("m"))
