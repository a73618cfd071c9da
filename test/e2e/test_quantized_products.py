"""Dynamic quantization and weights in blocks, by each algorithm, on each instruction set."""

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from harness.quantizers import quantize, quantize_in_blocks
from onnx import helper
from quantized_graphs import microsoft, pack_fields, random_integers, with_microsoft


@pytest.fixture(scope="module", params=[("", 3), ("AVX2", 2), ("SSE2", 1)], ids=str)
def machine(request):
    instruction_set, threads = request.param
    with open("/proc/cpuinfo") as processor:
        if instruction_set and instruction_set.lower() not in processor.read().split():
            pytest.skip(f"the processor lacks {instruction_set}")
    env = {"QUERN_CPU_ISA": instruction_set} if instruction_set else {}
    with Daemon(f"--threads={threads}", "--tuning=heuristic", env=env) as daemon:
        yield daemon


def by_each_algorithm(daemon, model, inputs, op):
    """The answers with each usable algorithm pinned for the one step that runs this operator."""
    daemon.load("model", model)
    (step,) = [node for node in daemon.query("profile", "model")["nodes"] if op in node["problem"]]
    usable = [each["name"] for each in step["candidates"] if "seconds" in each]
    assert usable
    assert "naive" not in usable
    for algorithm in [*usable, "naive"]:
        daemon.load("model", model, poison="true", **{f"pin.{step['name']}": algorithm})
        yield daemon.infer("model", inputs)


def steps_of(daemon, model, **options):
    daemon.load("model", model, **options)
    return [node["problem"] for node in daemon.query("profile", "model")["nodes"]]


def dynamic_quantization(shape):
    graph = Builder()
    outputs = ["stored", "scale", "zero"]
    graph.graph.node.append(
        helper.make_node("DynamicQuantizeLinear", [graph.input("x", shape)], outputs)
    )
    return graph.model(*outputs)


def test_dynamic_quantization_has_the_bits_of_its_definition(machine):
    # With these ends, the halves below land on or next to ties.
    ties = np.float32(np.arange(-200, 311) / 2 * 0.37)
    samples = [normal(count) for count in (1, 15, 16, 33, 64, 100_001)]
    samples += [ties, np.nextafter(ties, 0), abs(normal(50)), -abs(normal(50)), normal(40) * 1e-40]
    for options in ({}, {"require": "NAIVE"}):
        machine.load("model", dynamic_quantization(["n"]), poison="true", **options)
        for x in samples:
            low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
            scale = (high - low) / np.float32(255)
            zero = np.rint(-low / scale)
            stored = np.uint8(np.clip(np.rint(x / scale) + zero, 0, 255))
            expected = {"stored": stored, "scale": np.array(scale), "zero": np.array(zero, "u1")}
            assert_close(machine.infer("model", {"x": x}), expected, 0)
        for x in (np.zeros(0, "f4"), np.zeros(5, "f4")):
            answer = machine.infer("model", {"x": x})
            assert (answer["scale"], answer["zero"], answer["stored"].sum()) == (1, 0, 0)
        for position in (0, 40_000, 70_000):
            x = normal(70_001)
            x[position] = np.nan
            assert np.isnan(machine.infer("model", {"x": x})["scale"])


@pytest.mark.parametrize(
    ("left_shape", "right_shape", "left_type", "right_type", "constant"),
    [
        ((1, 260), (260, 577), "u1", "i1", True),
        ((2, 37, 131), (131, 97), "i1", "u1", True),
        ((150, 64), (64, 65), "u1", "u1", False),
        ((2, 3, 7, 5), (2, 3, 5, 17), "u1", "i1", False),
    ],
)
def test_integer_products_are_exact(
    machine, left_shape, right_shape, left_type, right_type, constant
):
    random = np.random.default_rng(0)
    a, b = (
        random_integers(random, left_type, left_shape),
        random_integers(random, right_type, right_shape),
    )
    zero_a = random_integers(random, left_type, ())
    zero_b = random_integers(random, right_type, right_shape[-1:])
    graph = Builder()
    inputs = {"a": a, "zero_a": zero_a} | ({} if constant else {"b": b, "zero_b": zero_b})
    names = [
        graph.input(name, x.shape, x.dtype) if name in inputs else graph.constant(x, x.dtype)
        for name, x in {"a": a, "b": b, "zero_a": zero_a, "zero_b": zero_b}.items()
    ]
    model = graph.model(graph.node("MatMulInteger", *names, name="y"))
    expected = np.int32((np.int64(a) - zero_a) @ (np.int64(b) - zero_b))
    for answer in by_each_algorithm(machine, model, inputs, "IntegerMatMul"):
        assert_close(answer, {"y": expected})


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 70, 75), (33, 70, 3), {"pads": [2, 3], "dilations": [2]}),
        ((2, 6, 9, 8), (10, 3, 3, 2), {"group": 2, "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ((1, 8, 5, 5), (40, 8, 1, 1), {}),
    ],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_integer_convolutions_are_exact(machine, image, filters, attributes, channels_last):
    random, graph = np.random.default_rng(0), Builder()
    stored = np.moveaxis(np.empty(image), 1, -1).shape if channels_last else image
    inputs = {"x": random_integers(random, "u1", stored), "zero": np.array(77, "u1")}
    x, zero = (graph.input(name, value.shape, "u1") for name, value in inputs.items())
    if channels_last:
        x = graph.node("Transpose", x, perm=[0, len(image) - 1, *range(1, len(image) - 1)])
    weights = graph.constant(random_integers(random, "u1", filters), "u1")
    sums = graph.node("ConvInteger", x, weights, zero, graph.constant(69, "u1"), **attributes)
    model = graph.model(graph.node("Mul", graph.node("Cast", sums, to=1), graph.constant(0.5)))
    expected = expected_outputs(model, inputs)
    for answer in by_each_algorithm(machine, model, inputs, "IntegerConvolution"):
        assert_close(answer, expected, 0)


def linear_layer(rows, depth, columns, activation):
    graph = Builder()
    product = graph.node("MatMul", graph.input("x", [*rows, depth]), graph.weights(depth, columns))
    biased = graph.node("Add", product, graph.weights(columns))
    summed = graph.node("Add", biased, graph.input("residual", [*rows, columns]))
    inputs = {"x": normal(*rows, depth), "residual": normal(*rows, columns, seed=1)}
    return graph.model(graph.node(activation, summed, name="y")), inputs


@pytest.mark.parametrize(
    ("rows", "activation", "per_channel"), [((1,), "Tanh", False), ((3, 25), "Relu", True)]
)
def test_a_dynamically_quantized_layer_is_two_steps(machine, rows, activation, per_channel):
    model, inputs = linear_layer(rows, 72, 301, activation)
    model = quantize(model, None, per_channel=per_channel, reduce_range=True)
    assert len(steps_of(machine, model)) == 2
    for answer in by_each_algorithm(machine, model, inputs, "IntegerMatMul"):
        assert_close(answer, expected_outputs(model, inputs), 1e-6)


@pytest.mark.parametrize("scale_shape", [(), (1,), (6,), (6, 1), (1, 6)], ids=str)
@pytest.mark.parametrize("shows_sums", [False, True])
def test_only_scales_for_columns_join_the_product(daemon, scale_shape, shows_sums):
    random, graph = np.random.default_rng(0), Builder()
    inputs = {
        "a": random_integers(random, "u1", (6, 9)),
        "zero": np.array(3, "u1"),
        "scale": normal(),
    }
    a, zero, scale = (graph.input(name, x.shape, x.dtype) for name, x in inputs.items())
    b = graph.constant(random_integers(random, "u1", (9, 6)), "u1")
    sums = graph.node("MatMulInteger", a, b, zero)
    factors = graph.node("Mul", graph.constant(normal(*scale_shape)), scale)
    y = graph.node("Mul", factors, graph.node("Cast", sums, to=1))
    model = graph.model(y, *[sums] * shows_sums)
    joins = scale_shape in [(), (6,)] and not shows_sums
    assert (len(steps_of(daemon, model)) == 1) == joins
    assert_close(daemon.infer("model", inputs), expected_outputs(model, inputs), 0)


def rounded_in_blocks(x, block):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % block)]).reshape(len(x), -1, block)
    peaks = abs(padded).max(-1, keepdims=True)
    steps = np.rint(padded * (np.float32(127) / peaks))
    return (np.float64(steps) * (peaks / np.float32(127))).reshape(len(x), -1)[:, : x.shape[1]]


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    ("rows", "depth", "columns", "bits", "block", "zeros"),
    [
        (1, 96, 290, 4, 32, "packed"),
        (13, 531, 65, 4, 128, None),
        (7, 45, 33, 8, 16, "packed"),
        (300, 20, 7, 4, 16, "float"),
        (3, 70, 17, 2, 32, None),
    ],
)
def test_weights_in_blocks(machine, level, rows, depth, columns, bits, block, zeros):
    random, graph, blocks = np.random.default_rng(0), Builder(), -(-depth // block)
    codes = random.integers(0, 2**bits, (columns, blocks, block))
    points = random.integers(0, 2**bits, (columns, blocks)) if zeros else 2 ** (bits - 1)
    points = points + 0.25 if zeros == "float" else points
    scales, bias = normal(columns, blocks) / 2**bits, normal(columns)
    inputs = {"x": normal(rows, depth), "residual": normal(rows, columns, seed=1)}
    operands = [graph.constant(pack_fields(codes, bits), "u1"), graph.constant(scales), ""]
    if zeros:
        operands[2] = (
            graph.constant(points)
            if zeros == "float"
            else graph.constant(pack_fields(points, bits), "u1")
        )
    attributes = {
        "K": depth,
        "N": columns,
        "bits": bits,
        "block_size": block,
        "accuracy_level": level,
    }
    x = graph.input("x", [rows, depth])
    product = microsoft(graph, "MatMulNBits", x, *operands, "", graph.constant(bias), **attributes)
    summed = graph.node("Add", product, graph.input("residual", [rows, columns]))
    model = with_microsoft(
        graph.model(graph.node("Abs" if bits == 4 else "Relu", summed, name="y"))
    )

    weights = (codes - np.asarray(points)[..., None]) * np.float64(scales)[..., None]
    left = rounded_in_blocks(inputs["x"], block) if level == 4 else np.float64(inputs["x"])
    exact = left @ weights.reshape(columns, -1)[:, :depth].T + bias + inputs["residual"]
    expected = {"y": np.float32(abs(exact) if bits == 4 else np.maximum(exact, 0))}
    for answer in by_each_algorithm(machine, model, inputs, "BlockMatMul"):
        assert_close(answer, expected, 2e-6)


@pytest.mark.parametrize("level", [0, 4])
def test_weights_in_blocks_agree_with_onnx_runtime(daemon, level):
    model, inputs = linear_layer((2, 5), 200, 48, "Relu")
    assert_matches_onnx_runtime(daemon, quantize_in_blocks(model, level), inputs)


@pytest.mark.parametrize("level", [0, 4])
def test_a_nan_or_a_row_of_zeros_stays_in_its_row(machine, level):
    model, inputs = linear_layer((3,), 64, 40, "Tanh")
    model = quantize_in_blocks(model, level)
    inputs["x"][0] = 0
    expected = expected_outputs(model, inputs)["y"]
    inputs["x"][1, 37] = np.nan
    for answer in by_each_algorithm(machine, model, inputs, "BlockMatMul"):
        assert np.isnan(answer["y"][1]).all()
        np.testing.assert_allclose(answer["y"][::2], expected[::2], atol=1e-5)


@pytest.mark.parametrize(
    ("change", "code", "complaint"),
    [
        ({"bits": 3}, "UNIMPLEMENTED", "bits"),
        ({"block_size": 24}, "INVALID_ARGUMENT", "block_size"),
        ({"K": 31}, "INVALID_ARGUMENT", "depth"),
        ({"K": 2**62}, "INVALID_ARGUMENT", "K and N"),
        ({"N": 5}, "INVALID_ARGUMENT", "MatMulNBits"),
        ({"accuracy_level": 5}, "INVALID_ARGUMENT", "accuracy_level"),
        ({"weight_prepacked": 1}, "UNIMPLEMENTED", "weight_prepacked"),
        ({}, "UNIMPLEMENTED", "g_idx"),
    ],
)
def test_weights_in_blocks_that_do_not_fit_are_refused(daemon, change, code, complaint):
    graph = Builder()
    operands = [
        graph.input("x", [2, 32]),
        graph.constant(np.ones((4, 1, 16)), "u1"),
        graph.weights(4),
    ]
    operands += [] if change else ["", graph.constant(np.zeros(32), "i4")]
    y = microsoft(graph, "MatMulNBits", *operands, **{"K": 32, "N": 4, "block_size": 32} | change)
    with refused(code, complaint):
        daemon.load("model", with_microsoft(graph.model(y)))


@pytest.mark.parametrize("form", ["bytes", "blocks"])
def test_weights_stay_small_and_survive_export(daemon, tmp_path, form):
    model, inputs = linear_layer((1,), 512, 1024, "Relu")
    model = quantize(model, None) if form == "bytes" else quantize_in_blocks(model)
    daemon.load("model", model)
    assert 0 < int(daemon.query("plan", "model")["packed_weight_bytes"]) < 1.05 * len(model)
    assert daemon.run("export", "model", tmp_path / "model.quern").returncode == 0
    daemon.load("stored", (tmp_path / "model.quern").read_bytes(), "model.quern")
    assert_close(daemon.infer("stored", inputs), daemon.infer("model", inputs), 1e-6)
