"""Operators that ONNX's node tests try on one small input, here on larger and more varied ones."""

import numpy as np
import onnx
import pytest
from checks import assert_close, refused
from harness.daemon import Daemon
from harness.graphs import normal, parse, relative_error
from onnx.reference import ReferenceEvaluator
from single_nodes import answer, assert_as_onnx_runtime, single_node

RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(-1, 4, (5, 40))
NGRAMS = {
    "ngram_counts": [0, 3, 9],
    "pool_int64s": [3, -1, 2**40, 0, 1, 1, 0, 3, 3, 0, 1, 2, 2, 2, 2],
    "ngram_indexes": [7, 0, 1, 9, 3, 4, 5, 2],
    "weights": normal(8).tolist(),
}
IMAGE = np.round(normal(2, 3, 9, 8))
CASES = [
    *(("Det", [normal(*shape)], {}) for shape in [(1, 1), (700, 3, 3), (2, 3, 19, 19)]),
    *(
        ("Unique", [x], {"outputs": 4, "sorted": is_sorted, **axis})
        for is_sorted in (0, 1)
        for x, axis in [
            (np.round(normal(50, 40) * 30) + 0, {}),
            (RANDOM.integers(-3, 3, 300) + 2**60, {}),
            (np.int8(RANDOM.integers(-1, 1, (2, 60, 2))), {"axis": -2}),
        ]
    ),
    *(
        (
            "TfIdfVectorizer",
            [x],
            NGRAMS
            | {
                "mode": mode,
                "min_gram_length": least,
                "max_gram_length": most,
                "max_skip_count": skip,
            },
        )
        for x, mode, least, most, skip in [
            (TOKENS, "TFIDF", 1, 3, 2),
            (TOKENS, "IDF", 2, 3, 0),
            (np.int32(TOKENS[0]), "TF", 1, 2, 100),
            (TOKENS[:, :1], "TF", 1, 3, 1),
        ]
    ),
    ("Col2Im", [normal(2, 18, 20), [8, 9], [3, 2]], {"strides": [2, 2], "pads": [1, 0, 1, 2]}),
    ("Col2Im", [normal(1, 12, 60), [3, 20], [2, 3]], {"dilations": [2, 4], "pads": [2, 8, 0, 0]}),
    *(
        ("MaxPool", [x], {"outputs": 2, "storage_order": order, **window})
        for order in (0, 1)
        for x, window in [
            (IMAGE, {"kernel_shape": [3, 2], "strides": [2, 3], "ceil_mode": 1}),
            (np.int8(IMAGE), {"kernel_shape": [2, 3], "dilations": [2, 2], "pads": [1, 2, 0, 1]}),
            (np.float64(IMAGE[0]), {"kernel_shape": [3], "auto_pad": "SAME_LOWER"}),
            (normal(1, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 2]}),
        ]
    ),
    *(
        (
            "MaxUnpool",
            [normal(2, 3, 4, 4), RANDOM.permutation(336)[:96].reshape(2, 3, 4, 4), *shape],
            {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0]},
        )
        for shape in ([], [[2, 3, 9, 8]])
    ),
    (
        "BatchNormalization",
        [normal(4, 3, 5, 2) + 3, *abs(normal(4, 3))],
        {"outputs": 3, "training_mode": 1, "momentum": 0.75},
    ),
]


@pytest.mark.parametrize(("op", "operands", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_operator(daemon, op, operands, attributes):
    for opened in (0, 8):
        assert_as_onnx_runtime(daemon, *single_node(op, *operands, opened=opened, **attributes))


def test_blocks_of_three_axes_and_of_large_integers(daemon):
    columns, expected = (
        RANDOM.integers(2**60, size=(2, 2, 2, 2, 3, 5)),
        np.zeros((2, 4, 5, 6), "i8"),
    )
    for z, x in np.ndindex(2, 2):
        expected[:, 2 * z : 2 * z + 2, ::2, x : x + 5] += columns[:, z, x]
    window = {"dilations": [2, 1, 1], "strides": [1, 2, 1]}
    node = single_node("Col2Im", columns.reshape(1, 8, 30), [4, 5, 6], [2, 1, 2], **window)
    assert_close(answer(daemon, *node), {"y0": expected[None]})
    with refused("INVALID_ARGUMENT", "does not hold [2,3,6] blocks"):
        answer(daemon, *single_node("Col2Im", normal(1, 8, 30), [4, 5, 7], [2, 1, 2], **window))


@pytest.mark.parametrize(
    "links", [[[1, 2, -1], [0, 0, 0]], [[-1, 1, -1], [0, 0, 0]], [[1, 1, -1], [0, 0, 1]]]
)
def test_a_trie_that_leads_outside_itself(daemon, links):
    operands = np.int64([[5]]), [0, 5], links, np.float32([0, 1])
    with refused("INVALID_ARGUMENT", "out of range"):
        answer(daemon, *single_node("CountNgrams", *operands, domain="quern", opset=1))


def test_unique_of_nothing_and_of_nan(daemon):
    for x in (np.float32([]), np.float32([2, np.nan, -0.0, -np.inf, 0, -np.nan, 2])):
        actual = answer(daemon, *single_node("Unique", x, outputs=4, opened=1))
        for got, want in zip(actual.values(), np.unique(x, True, True, True), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


def test_determinants_that_are_zero_or_nan(daemon):
    x = normal(3, 12, 12)
    x[0, 7], x[1:, :, 0], x[2, 0, 5] = x[0, 2], 0, np.nan
    np.testing.assert_array_equal(answer(daemon, *single_node("Det", x))["y0"], [0, 0, np.nan])


def test_a_pooling_index_points_at_nan(daemon):
    x = np.float32([[[1, np.nan, 5, -np.inf, -np.inf]]])
    actual = answer(daemon, *single_node("MaxPool", x, outputs=2, kernel_shape=[2]))
    np.testing.assert_array_equal(actual["y1"], [[[1, 1, 2, 3]]])


def test_a_bit_cast_sees_float16_as_it_is_stored(daemon):
    model = parse("""g (float16[N] x) => (int16[N] bits, float16[N] y) {
        square = Mul(x, x)
        bits = BitCast<to = 5>(square)
        back = BitCast<to = 10>(bits)
        y = Neg(back)
    }""")
    x = np.float16(normal(1000))
    expected = {"bits": (x * x).view(np.int16), "y": -(x * x)}
    assert_close(answer(daemon, model, {"x": x}), expected, 0)
    with refused("INVALID_ARGUMENT", "cannot read the bits"):
        answer(daemon, *single_node("BitCast", x, to=onnx.TensorProto.FLOAT, opset=26))


def test_dropout_in_training(daemon):
    x, ratio = normal(100_000), np.array(0.25, np.float32)
    model, inputs = single_node("Dropout", x, ratio, np.array(True), outputs=2, seed=1)
    y, kept = answer(daemon, model, inputs).values()
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
    resting = daemon.infer("single", inputs | {"x2": np.array(False)})
    assert_close(resting, {"y0": x, "y1": np.ones_like(kept)}, 0)


@pytest.mark.parametrize("step", [0, 3])
@pytest.mark.parametrize(
    ("op", "states", "attributes"),
    [
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "standard"}),
        ("Momentum", 1, {"alpha": 0.9, "beta": 0.5, "mode": "nesterov"}),
        ("Adagrad", 1, {"decay_factor": 0.1, "epsilon": 0.01}),
        ("Adam", 2, {"alpha": 0.8, "beta": 0.9, "epsilon": 0.01, "norm_coefficient_post": 0.1}),
    ],
)
def test_optimizers(daemon, op, states, attributes, step):
    tensors = [abs(normal(3 + i % 2, 5, seed=i)) for i in range(2 * (2 + states))]
    model, inputs = single_node(
        op,
        *(np.array(0.1, np.float32), np.array(step), *tensors),
        outputs=2 * (1 + states),
        domain="ai.onnx.preview.training",
        opset=1,
        norm_coefficient=0.01,
        **attributes,
    )
    expected = ReferenceEvaluator(model).run(None, inputs)
    for got, want in zip(answer(daemon, model, inputs).values(), expected, strict=True):
        assert relative_error(got, want) < 1e-6


def check_linear_attention(daemon, **options):
    for rule, tokens, width, decays in [
        ("gated_delta", 33, 65, 2 * 7),
        ("gated", 5, 64, 2),
        ("delta", 1, 130, 0),
        ("linear", 0, 3, 0),
    ]:
        operands = [normal(3, tokens, n, seed=n) / 3 for n in (6 * 7, 2 * 7, 2 * width)]
        operands.append(normal(3, 2, 7, width))
        operands.append(-abs(normal(3, tokens, decays)) if decays else None)
        operands.append(abs(normal(3, tokens, 2)) / 2 if "delta" in rule else None)
        heads = {"q_num_heads": 6, "kv_num_heads": 2, "update_rule": rule}
        node = single_node("LinearAttention", *operands, outputs=2, opset=27, opened=2, **heads)
        output, state = ReferenceEvaluator(node[0]).run(None, node[1])
        assert_close(answer(daemon, *node, **options), {"y0": output, "y1": state})


@pytest.mark.parametrize("options", [{}, {"require": "NAIVE"}], ids=str)
def test_linear_attention(daemon, options):
    check_linear_attention(daemon, **options)


@pytest.mark.parametrize(("isa", "threads"), [("AVX2", 3), ("SSE2", 1)])
def test_other_vectors_and_threads(isa, threads):
    with Daemon(f"--threads={threads}", env={"QUERN_CPU_ISA": isa}) as daemon:
        check_linear_attention(daemon)
        assert_as_onnx_runtime(daemon, *single_node("Det", normal(5, 19, 19)))


def test_flex_attention_with_groups_and_graphs_that_read_their_surroundings(daemon):
    model = parse("""
    g (float[2,6,L,8] q, float[2,2,S,8] k, float[2,2,S,3] v, float[6,1,1] slope) => (y) {
        y = ai.onnx.preview.FlexAttention(q, k, v) <
            score_mod = a (s) => (t) { t = Mul(s, slope) },
            prob_mod = b (p) => (r) { r = Sqrt(p) }>
    }""")
    q, k, v, slope = normal(2, 6, 5, 8), normal(2, 2, 7, 8), normal(2, 2, 7, 3), normal(6, 1, 1)
    powers = np.exp(np.float64(q) @ k.repeat(3, 1).swapaxes(2, 3) / np.sqrt(8) * slope)
    expected = np.sqrt(powers / powers.sum(-1, keepdims=True)) @ v.repeat(3, 1)
    actual = answer(daemon, model, {"q": q, "k": k, "v": v, "slope": slope})
    assert_close(actual, {"y": np.float32(expected)})


def test_scan_of_opset_8(daemon):
    text = """<ir_version: 4, opset_import: ["": 8]>
    g (int64[B] lengths, float[B,2] start, float[B,T,2] a, float[B,T,1] b, float[2] outer)
        => (float[B,2] final, float[B,T,2] all) {
      final, all = Scan(lengths, start, a, b) <num_scan_inputs = 2, directions = [0, 1],
        body = t (float[2] s, float[2] p, float[1] q) => (float[2] next, float[2] shown) {
          scaled = Mul(s, p)
          next = Add(scaled, q)
          shown = Sub(next, outer)
        }>
    }"""
    model = onnx.parser.parse_model(text).SerializeToString()
    inputs = {"start": normal(3, 2), "a": normal(3, 4, 2), "b": normal(3, 4, 1), "outer": normal(2)}
    assert_as_onnx_runtime(daemon, model, inputs | {"lengths": np.int64([4, 1, 3])})
    with refused("INVALID_ARGUMENT", "out of range"):
        daemon.infer("single", inputs | {"lengths": np.int64([4, 5, 3])})


def test_an_old_opset_loads_exactly_the_operators_that_it_defines_as_opset_7_does(daemon):
    x = normal(2, 3)
    assert_close(answer(daemon, *single_node("Relu", x, opset=6)), {"y0": np.maximum(x, 0)})
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain or not 1 < schema.since_version <= 7:
            continue
        if onnx.defs.get_schema(schema.name, 7).since_version == schema.since_version:
            with refused("UNIMPLEMENTED", f"needs opset {schema.since_version} or later"):
                answer(daemon, *single_node(schema.name, x, opset=schema.since_version - 1))
