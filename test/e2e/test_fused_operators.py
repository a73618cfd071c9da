"""The float operators that ONNX Runtime's optimizers write, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from checks import assert_close, refused
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from onnx import helper

RANDOM = np.random.default_rng(0)


class Weight:
    """An operand that is a constant. Arrays are inputs, and None is left out."""

    def __init__(self, *shape):
        self.values = np.float32(RANDOM.standard_normal(shape) / np.sqrt(shape[0]))


def real(*shape):
    return np.float32(RANDOM.standard_normal(shape))


def bits(*shape):
    return np.int32(RANDOM.random(shape) < 0.7) | np.int32(np.arange(shape[-1]) == 0)


def fused_model(op, operands, open_axes=False, outputs="y", **attributes):
    """Each character of `outputs` names one, and a space leaves one out."""
    graph, names, inputs = Builder(), [], {}
    for i, x in enumerate(operands):
        if x is None or isinstance(x, Weight):
            names.append(graph.constant(x.values) if x else "")
        else:
            inputs[f"x{i}"] = x
            names.append(graph.input(f"x{i}", [None] * x.ndim if open_axes else x.shape, x.dtype))
    domain = "" if op == "SimplifiedLayerNormalization" else "com.microsoft"
    graph.node(op, *names, domain=domain, **attributes)
    graph.graph.node[0].output[:] = [name.strip() for name in outputs]
    model = onnx.load_from_string(graph.model(*outputs.replace(" ", "")))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString(), inputs


def run(daemon, op, operands, **settings):
    model, inputs = fused_model(op, operands, **settings)
    daemon.load("fused", model, poison="true", tuning="heuristic")
    return daemon.infer("fused", inputs)


def by_onnx_runtime(op, operands, **settings):
    return expected_outputs(*fused_model(op, operands, **settings))


def attention(*others, columns=48, **attributes):
    operands = [real(2, 5, 12), Weight(12, columns), Weight(columns), *others]
    return "Attention", operands, {"num_heads": 4, **attributes}


def multi_head(*others, keys=7, **attributes):
    operands = [real(2, 5, 16), real(2, keys, 16), real(2, keys, 16), *others]
    return "MultiHeadAttention", operands, {"num_heads": 2, **attributes}


def group_query(length, past, counts, *others, packed=False, **attributes):
    """`counts` includes the new positions, and `past` is the size of the cache that comes in."""
    batch = len(counts)
    parts = [real(batch, length, heads * 32) for heads in (4, 2, 2)]
    operands = [
        *([np.concatenate(parts, 2), None, None] if packed else parts),
        *(None if past is None else real(batch, 2, past, 32) for _ in "kv"),
        np.int32(counts) - 1,
        np.array(max(counts), np.int32),
        *others,
    ]
    settings = {"num_heads": 4, "kv_num_heads": 2, "outputs": "ykv", **attributes}
    return "GroupQueryAttention", operands, settings


def tables(pairs):
    return Weight(20, pairs), Weight(20, pairs)


def ids(limit, *shape, dtype=np.int32):
    return dtype(RANDOM.integers(0, limit, shape))


def embedding(*others, segments=True, outputs="ym"):
    operands = [ids(30, 2, 5), ids(2, 2, 5) if segments else None, Weight(30, 8), Weight(9, 8)]
    operands += [Weight(2, 8) if segments else None, Weight(8), Weight(8), *others]
    return "EmbedLayerNormalization", operands, {"outputs": outputs, "epsilon": 0.01}


ROWS, IMAGE = real(2, 5, 24), real(2, 4, 6, 5)
CASES = [
    attention(),
    attention(np.int32([3, 5]), scale=0.7),
    attention(np.int32([0, 5]), mask_filter_value=-3.0),
    attention(np.int32([4, 5, 0, 2])),
    attention(bits(2, 5), unidirectional=1),
    attention(bits(2, 5, 5), None, real(1, 4, 5, 5)),
    attention(columns=40, qkv_hidden_sizes=[16, 16, 8]),
    attention(bits(2, 8), real(2, 2, 4, 3, 4), unidirectional=1, outputs="yp"),
    multi_head(),
    multi_head(Weight(48), bits(2, 7), real(2, 1, 5, 7), scale=0.2),
    multi_head(None, np.int32([2, 7])),
    multi_head(None, bits(2, 5, 7)),
    multi_head(keys=5, unidirectional=1),
    multi_head(unidirectional=1),
    multi_head(
        *(Weight(48), None, None, real(2, 2, 3, 8), real(2, 2, 3, 8)),
        keys=5,
        unidirectional=1,
        outputs="ykv",
    ),
    ("MultiHeadAttention", [real(2, 1, 16), real(2, 2, 7, 8), real(2, 2, 7, 8)], {"num_heads": 2}),
    ("MultiHeadAttention", [real(2, 3, 16), real(2, 7, 16), real(2, 7, 6)], {"num_heads": 2}),
    group_query(5, None, [5, 5]),
    group_query(5, 0, [5, 3], scale=0.1, softcap=2.0),
    group_query(1, 6, [7, 7], packed=True),
    group_query(1, 6, [7, 3], *tables(16), do_rotary=1),
    group_query(1, 12, [5, 2], *tables(8), do_rotary=1, rotary_interleaved=1),
    group_query(3, 4, [7], *tables(16), do_rotary=1, packed=True),
    group_query(6, 9, [6, 6], *tables(16), do_rotary=1, local_window_size=3),
    group_query(1, 6, [7, 4], local_window_size=2),
    group_query(1, 6, [7, 7], *tables(16), np.int64([[9], [2]]), do_rotary=1),
    group_query(3, 0, [3], *tables(16), np.int64([[4, 5, 6]]), do_rotary=1),
    group_query(3, 4, [7], None, None, None, real(1, 4, 3, 7)),
    group_query(3, 4, [7], None, None, None, None, Weight(4)),
    group_query(4, 0, [4, 4], smooth_softmax=1),
    group_query(4, 0, [4, 4], causal=0),
    ("RotaryEmbedding", [ROWS, np.int64([3]), *tables(4)], {}),
    ("RotaryEmbedding", [ROWS, ids(20, 2, 5, dtype=np.int64), *tables(6)], {"interleaved": 1}),
    ("RotaryEmbedding", [real(2, 3, 5, 8), ids(20, 2, 5, dtype=np.int64), *tables(4)], {}),
    (
        "RotaryEmbedding",
        [ROWS, np.int64([0]), *tables(2)],
        {"num_heads": 2, "rotary_embedding_dim": 4},
    ),
    embedding(),
    embedding(bits(2, 5), outputs="yms"),
    embedding(bits(2, 5), ids(9, 1, 5), segments=False),
    ("SkipLayerNormalization", [ROWS, real(2, 5, 24), Weight(24)], {}),
    (
        "SkipLayerNormalization",
        [ROWS, real(5, 24), Weight(24), Weight(24), Weight(24)],
        {"epsilon": 0.1, "outputs": "y  s"},
    ),
    ("SkipSimplifiedLayerNormalization", [ROWS, real(2, 5, 24), Weight(24)], {"epsilon": 0.1}),
    (
        "SkipSimplifiedLayerNormalization",
        [ROWS, real(1, 5, 24), Weight(24), Weight(24)],
        {"outputs": "y  s"},
    ),
    ("SimplifiedLayerNormalization", [ROWS, Weight(24)], {"outputs": "yi"}),
    ("SimplifiedLayerNormalization", [ROWS, Weight(5, 24)], {"axis": 1, "epsilon": 0.1}),
    ("Gelu", [ROWS], {}),
    ("BiasGelu", [ROWS, Weight(24)], {}),
    ("FastGelu", [ROWS], {}),
    ("FastGelu", [ROWS, Weight(24)], {}),
    ("QuickGelu", [ROWS], {}),
    ("QuickGelu", [ROWS], {"alpha": 1.0}),
    ("FusedMatMul", [ROWS, real(2, 7, 24)], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [ROWS, real(5, 3)], {"transA": 1}),
    ("FusedMatMul", [real(5), ROWS], {"transA": 1}),
    (
        "FusedMatMul",
        [real(5, 2, 3, 4), real(6, 2, 3, 5)],
        {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    ("TransposeMatMul", [ROWS, Weight(3, 24)], {"transB": 1}),
    *(
        ("FusedGemm", [ROWS[0], Weight(3, 24), Weight(3)], {"transB": 1, "beta": 2.0, **more})
        for more in (
            {"activation": "Relu"},
            {"activation": "Softplus"},
            {"activation": "LeakyRelu", "activation_alpha": 0.3},
            {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0},
            {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.1},
        )
    ),
    *(
        ("FusedConv", [IMAGE, Weight(3, 4, 3, 3), Weight(3), *z], {"pads": [1] * 4, **more})
        for z, more in (
            ([], {"activation": "Tanh"}),
            ([real(2, 3, 6, 5)], {"activation": "Relu"}),
            ([], {"activation": "LeakyRelu", "activation_params": [0.3]}),
            ([], {"activation": "Clip", "activation_params": [-0.5, 2.0]}),
            ([], {"activation": "HardSigmoid", "activation_params": [0.3, 0.1]}),
        )
    ),
]


@pytest.mark.parametrize(("op", "operands", "settings"), CASES, ids=[case[0] for case in CASES])
def test_operator(daemon, op, operands, settings):
    expected = by_onnx_runtime(op, operands, **settings)
    for open_axes in (False, True):
        assert_close(run(daemon, op, operands, open_axes=open_axes, **settings), expected)


@pytest.mark.parametrize("case", [attention(bits(2, 5)), group_query(1, 6, [7, 3]), embedding()])
def test_float16_keeps_its_type(daemon, case):
    op, operands, settings = case
    arrays = [x.values if isinstance(x, Weight) else x for x in operands]
    halves = [np.float16(x) if x.dtype == np.float32 else x for x in arrays]
    exact = [np.float32(x) if x.dtype == np.float16 else x for x in halves]
    expected = by_onnx_runtime(op, exact, **settings)
    rounded = {n: np.float16(x) if x.dtype == np.float32 else x for n, x in expected.items()}
    assert_close(run(daemon, op, halves, **settings), rounded, 1e-3)


# ONNX Runtime has the following only for GPUs, so they are held to their parts.


def test_packed_queries_keys_and_values(daemon):
    packed, bias = real(2, 5, 2, 3, 8), Weight(48)
    apart = [packed[:, :, :, i].reshape(2, 5, 16).copy() for i in range(3)]
    expected = by_onnx_runtime("MultiHeadAttention", [*apart, bias], num_heads=2)
    for given in ([packed, None], [apart[0], packed[:, :, :, 1:].copy()]):
        assert_close(run(daemon, "MultiHeadAttention", [*given, None, bias], num_heads=2), expected)


def test_biases_of_diffusion_models(daemon):
    bias, skip, weights = real(24), real(2, 5, 24), real(24, 24)
    assert_close(run(daemon, "BiasAdd", [ROWS, bias, skip]), {"y": ROWS + bias + skip})
    left, right = np.split(ROWS + bias, 2, -1)
    gate = by_onnx_runtime("Gelu", [right.copy()])["y"]
    assert_close(run(daemon, "BiasSplitGelu", [ROWS, bias]), {"y": left * gate})
    expected = by_onnx_runtime("FastGelu", [ROWS @ weights, bias])
    assert_close(run(daemon, "GemmFastGelu", [ROWS, weights, bias]), expected)


def test_a_convolution_with_channels_last(daemon):
    weights, bias, window = real(6, 2, 3, 2), real(6), {"group": 2, "strides": [2, 1]}
    expected = by_onnx_runtime("FusedConv", [IMAGE, weights, bias], **window)["y"]
    operands = [np.moveaxis(x, 1, 3).copy() for x in (IMAGE, weights)]
    actual = run(daemon, "NhwcConv", [*operands, bias], **window)
    assert_close(actual, {"y": np.moveaxis(expected, 1, 3)})


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("skip", [None, (2, 4), IMAGE.shape])
def test_group_norm(daemon, channels_last, skip):
    def arranged(x):
        return np.float32(np.moveaxis(x, 1, 3) if channels_last and x.ndim == 4 else x).copy()

    gamma, beta, bias = (normal(4, seed=i) for i in range(3))
    operands, total = [IMAGE, gamma, beta], np.float64(IMAGE)
    if skip:
        operands += [normal(*skip), bias]
        total += operands[3].reshape(skip + (1,) * (4 - len(skip))) + bias[:, None, None]
    groups = total.reshape(2, 2, -1)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2)[..., None] + 0.1)
    y = standard.reshape(IMAGE.shape) * gamma[:, None, None] + beta[:, None, None]
    expected = {"y": y / (1 + np.exp(-y))} | ({"s": total} if skip else {})
    actual = run(
        daemon,
        "SkipGroupNorm" if skip else "GroupNorm",
        list(map(arranged, operands)),
        outputs="".join(expected),
        groups=2,
        activation=1,
        epsilon=0.1,
        channels_last=channels_last,
    )
    assert_close(actual, {name: arranged(x) for name, x in expected.items()})


@pytest.mark.parametrize(
    ("case", "code", "message"),
    [
        (attention(do_rotary=1), "UNIMPLEMENTED", "do_rotary"),
        (attention(past_present_share_buffer=1), "UNIMPLEMENTED", "past_present_share_buffer"),
        (attention(bits(2, 1, 5, 5)), "UNIMPLEMENTED", "mask of 1 to 3 axes"),
        (attention(num_heads=0), "INVALID_ARGUMENT", "num_heads"),
        (attention(num_heads=5), "INVALID_ARGUMENT", "cannot reshape"),
        (attention(qkv_hidden_sizes=[16, 16, 8]), "INVALID_ARGUMENT", "cannot reshape"),
        (attention(qkv_hidden_sizes=[16, 32]), "INVALID_ARGUMENT", "qkv_hidden_sizes"),
        (multi_head(*[None] * 5, np.int32([1])), "UNIMPLEMENTED", "past_sequence_length"),
        (group_query(1, 6, [7], kv_num_heads=3), "INVALID_ARGUMENT", "multiple of kv_num_heads"),
        (group_query(1, 6, [7], *[None] * 5, real(1)), "UNIMPLEMENTED", "k_scale"),
        (group_query(1, 6, [7], qk_output=1), "UNIMPLEMENTED", "qk_output"),
        (group_query(1, 6, [7], local_window_size=0), "INVALID_ARGUMENT", "local_window_size"),
        (group_query(1, 6, [9]), "INVALID_ARGUMENT", "out of range"),
        (group_query(1, 6, [7, -2]), "INVALID_ARGUMENT", "out of range"),
        (
            ("RotaryEmbedding", [ROWS, np.int64([16]), *tables(4)], {}),
            "INVALID_ARGUMENT",
            "out of range",
        ),
        (
            ("FusedGemm", [ROWS[0], Weight(24, 3)], {"activation": "Shape"}),
            "UNIMPLEMENTED",
            "Shape",
        ),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(daemon, case, code, message):
    op, operands, settings = case
    with refused(code, message):
        run(daemon, op, operands, **settings)
