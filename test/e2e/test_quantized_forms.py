"""Integers of 4 bits, and ONNX Runtime's quantized operators, against ONNX Runtime."""

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused
from harness.graphs import Builder, normal, relative_error
from harness.oracle import expected_outputs
from harness.quantizers import quantize
from onnx import TensorProto, helper
from quantized_graphs import four_bits, microsoft, pack_fields, random_integers, with_microsoft


def nibbles(random, signed, *shape):
    return random.integers(0, 16, shape) - 8 * signed


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("parameters", "axis", "block", "stays_small"),
    [
        ((3, 35), 0, 16, True),
        ((1, 35), 0, 45, True),
        ((35,), 1, 0, True),
        ((), 1, 0, True),
        ((9, 35), 0, 5, False),
        ((45, 3), 1, 16, False),
        ((45,), 0, 0, False),
    ],
)
def test_dequantized_weights_of_four_bits(
    daemon, signed, transposed, parameters, axis, block, stays_small
):
    random, graph = np.random.default_rng(0), Builder(21)
    arrange = np.transpose if transposed else np.asarray
    operands = [
        four_bits(graph, arrange(nibbles(random, signed, 45, 35)), signed),
        graph.constant(arrange(normal(*parameters))),
    ]
    if signed == transposed:
        operands.append(four_bits(graph, arrange(nibbles(random, signed, *parameters)), signed))
    weights = graph.node("DequantizeLinear", *operands, axis=axis ^ transposed, block_size=block)
    x = graph.input("x", [5, 45])
    y = graph.node("Gemm", x, weights, transB=1) if transposed else graph.node("MatMul", x, weights)
    assert_matches_onnx_runtime(daemon, graph.model(y), {"x": normal(5, 45)})
    (step,) = daemon.query("profile", "checked")["nodes"]
    assert ("BlockMatMul" in step["problem"]) == stays_small


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_dequantized_blocks_of_eight_bits_times_a_vector(daemon, dtype):
    random, graph = np.random.default_rng(0), Builder(21)
    stored, zeros = (graph.constant(random_integers(random, dtype, (n, 9)), dtype) for n in (40, 3))
    scales = graph.weights(3, 9)
    weights = graph.node("DequantizeLinear", stored, scales, zeros, axis=0, block_size=16)
    model = graph.model(graph.node("MatMul", graph.input("x", [40]), weights))
    assert_matches_onnx_runtime(daemon, model, {"x": normal(40)})


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("blocked", [False, True])
def test_a_round_trip_through_four_bits(daemon, signed, blocked):
    random, graph = np.random.default_rng(0), Builder(21)
    x = graph.input("x", [3, 10])
    if blocked:
        zeros = four_bits(graph, nibbles(random, signed, 3, 3), signed)
        parameters, shared, own = (
            [graph.constant(abs(normal(3, 3)) / 4), zeros],
            {"block_size": 4},
            {},
        )
    else:
        data_type = TensorProto.INT4 if signed else TensorProto.UINT4
        parameters, shared, own = [graph.constant(0.125)], {}, {"output_dtype": data_type}
    stored = graph.node("QuantizeLinear", x, *parameters, **shared, **own)
    outputs = [graph.node("DequantizeLinear", stored, *parameters, **shared)]
    outputs += [graph.node("Cast", stored, to=to) for to in (TensorProto.FLOAT, TensorProto.INT32)]
    assert_matches_onnx_runtime(daemon, graph.model(*outputs), {"x": normal(3, 10)}, tolerance=0)


def test_what_cannot_have_four_bits_is_refused(daemon):
    graph = Builder(21)
    y = graph.node("CastLike", graph.input("x", [2]), four_bits(graph, np.array([1, 2]), True))
    with refused("UNIMPLEMENTED", "4 bits"):
        daemon.load("model", graph.model(y))
    graph.graph.initializer[0].dims[0] = 3
    with refused("INVALID_ARGUMENT", "initializer 'constant0'"):
        daemon.load("model", graph.model(y))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("form", "bits", "gather_axis", "quantize_axis"),
    [
        ("int4", 4, 0, 1),
        ("uint4", 4, 0, 0),
        ("uint4", 4, 1, 0),
        *(("uint8", n, 0, 1) for n in (2, 4, 8)),
    ],
)
def test_gather_block_quantized(daemon, has_zeros, form, bits, gather_axis, quantize_axis):
    random, graph = np.random.default_rng(0), Builder(21)
    shape, blocks = (20, 48), ((2, 48), (20, 3))[quantize_axis]

    def stored(extents):
        if form == "uint8":
            return graph.constant(pack_fields(random.integers(0, 2**bits, extents), bits), "u1")
        return four_bits(graph, nibbles(random, form == "int4", *extents), form == "int4")

    operands = [stored(shape), graph.input("ids", ["batch", 3], "i8"), graph.weights(*blocks)]
    operands += [stored(blocks)] if has_zeros else []
    attributes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis, "block_size": 16}
    y = microsoft(graph, "GatherBlockQuantized", *operands, bits=bits, **attributes)
    ids = np.array([[0, 19, -1], [17, -20, 3]])
    assert_matches_onnx_runtime(daemon, with_microsoft(graph.model(y)), {"ids": ids}, tolerance=0)
    assert not daemon.infer("checked", {"ids": np.array([[48, -49, 2**62]])})[y].any()


@pytest.mark.parametrize("columns", [(), (11,)])
@pytest.mark.parametrize("op", ["DynamicQuantizeMatMul", "MatMulIntegerToFloat"])
def test_products_that_give_floats(daemon, op, columns):
    random, graph = np.random.default_rng(0), Builder()
    b, zero = (graph.constant(random_integers(random, "u1", s), "u1") for s in ((21, 11), columns))
    scale, bias = graph.constant(normal(*columns) / 100), graph.weights(11)
    if op == "DynamicQuantizeMatMul":
        inputs, rest = {"a": normal(2, 3, 21)}, [scale, zero]
    else:
        inputs = {"a": random_integers(random, "u1", (2, 3, 21)), "zero": np.array(9, "u1")}
        rest = [graph.constant(0.02), scale, graph.input("zero", [], "u1"), zero]
    a = graph.input("a", ["batch", 3, 21], inputs["a"].dtype)
    model = with_microsoft(graph.model(microsoft(graph, op, a, b, *rest, bias)))
    assert_matches_onnx_runtime(daemon, model, inputs)


def test_quantized_where(daemon):
    random, graph = np.random.default_rng(0), Builder()
    x, y = (random_integers(random, "u1", (4, 9)) for _ in range(2))
    inputs = {"condition": normal(4, 9) > 0, "x": x, "y": y}
    condition, x, y = (graph.input(name, v.shape, v.dtype) for name, v in inputs.items())
    pairs = [
        (graph.constant(s), graph.constant(z, "u1")) for s, z in ((0.11, 3), (0.07, 99), (0.13, 60))
    ]
    z = microsoft(graph, "QLinearWhere", condition, x, *pairs[0], y, *pairs[1], *pairs[2])
    assert_matches_onnx_runtime(daemon, with_microsoft(graph.model(z)), inputs)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_quantized_convolution_with_either_order_of_channels(daemon, channels_last):
    random, graph = np.random.default_rng(0), Builder()
    inputs = {"x": random_integers(random, "u1", (2, 5, 5, 5))}
    pairs = [
        (graph.constant(s), graph.constant(z, "u1"))
        for s, z in ((0.5, 120), (0.25, 130), (256, 128))
    ]
    weights = graph.constant(random_integers(random, "u1", (7, 5, 3, 2)), "u1")
    operands = graph.input("x", (2, 5, 5, 5), "u1"), *pairs[0], weights, *pairs[1], *pairs[2]
    y = microsoft(graph, "QLinearConv", *operands, channels_last=channels_last, pads=[1, 0, 1, 0])
    assert_matches_onnx_runtime(daemon, with_microsoft(graph.model(y)), inputs)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("steps", [1, 6])
def test_dynamically_quantized_lstm(daemon, per_channel, steps):
    graph = Builder()
    operands = [graph.input("x", [steps, 3, 12])]
    operands += [graph.constant(normal(2, 32, n, seed=n) / 3) for n in (12, 8)] + [
        graph.weights(2, 64)
    ]
    outputs = ["y", "hidden", "cell"]
    graph.graph.node.append(
        helper.make_node(
            "LSTM", operands, outputs, "lstm", hidden_size=8, direction="bidirectional"
        )
    )
    original, inputs = graph.model(*outputs), {"x": normal(steps, 3, 12)}
    model = quantize(original, None, per_channel=per_channel, reduce_range=True)
    assert b"DynamicQuantizeLSTM" in model
    daemon.load("model", model)
    answer, peer = daemon.infer("model", inputs), expected_outputs(model, inputs)
    if steps == 1:
        assert_close(answer, peer)
    # From the second step on, ONNX Runtime rounds the hidden state too.
    for name, exact in expected_outputs(original, inputs).items():
        assert relative_error(answer[name], peer[name]) < relative_error(peer[name], exact) / 2


@pytest.mark.parametrize("columns", [(), (48,)])
@pytest.mark.parametrize("has_past", [False, True])
def test_quantized_attention(daemon, columns, has_past):
    random, graph = np.random.default_rng(0), Builder()
    inputs = {"x": random_integers(random, "u1", (2, 5, 16)), "zero": np.array(120, "u1")}
    inputs |= {"mask": np.int32([5, 3])} | ({"past": normal(2, 2, 2, 4, 8)} if has_past else {})
    x, zero, mask, *past = (graph.input(name, v.shape, v.dtype) for name, v in inputs.items())
    weights = graph.constant(random_integers(random, "u1", (16, 48)), "u1")
    scales = graph.constant(0.01), graph.constant(abs(normal(*columns)) / 300)
    zeros = zero, graph.constant(random.integers(120, 136, columns), "u1")
    operands = [x, weights, graph.weights(48), *scales, mask, *zeros, *past]
    outputs = ["y", "present"][: 1 + has_past]
    attributes = {"domain": "com.microsoft", "num_heads": 2, "unidirectional": int(has_past)}
    graph.graph.node.append(helper.make_node("QAttention", operands, outputs, **attributes))
    assert_matches_onnx_runtime(daemon, with_microsoft(graph.model(*outputs)), inputs)


@pytest.mark.parametrize("has_segments", [False, True])
def test_quantized_embedding_with_normalization(daemon, has_segments):
    random, graph = np.random.default_rng(0), Builder()
    inputs = {"ids": np.int32([[4, 0, 9], [1, 1, 7]]), "mask": np.int32([[1, 1, 1], [1, 0, 0]])}
    inputs |= {"segments": np.int32([[0, 0, 1], [0, 1, 1]])} if has_segments else {}
    for name, value in inputs.items():
        graph.input(name, value.shape, value.dtype)
    shapes = [(10, 12), (5, 12), (2, 12) if has_segments else None, (12,), (12,)]
    tables = [graph.constant(random_integers(random, "u1", s), "u1") if s else "" for s in shapes]
    scales = [graph.constant(random.uniform(0.01, 0.03)) if s else "" for s in shapes]
    zeros = [graph.constant(random.integers(100, 150), "u1") if s else "" for s in shapes]
    operands = ["ids", "segments" * has_segments, *tables, "mask", *scales, *zeros]
    graph.graph.node.append(
        helper.make_node(
            "QEmbedLayerNormalization", operands, ["y", "ends"], domain="com.microsoft", epsilon=0.1
        )
    )
    assert_matches_onnx_runtime(daemon, with_microsoft(graph.model("y", "ends")), inputs)
