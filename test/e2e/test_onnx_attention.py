"""ONNX's Attention against its definition as of onnx 1.24, which corrected the one in 1.22."""

import random

import numpy as np
import pytest
from checks import refused
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs

INPUTS = ["q", "k", "v", "mask", "past_k", "past_v", "counts"]
OUTPUTS = ["y", "present_k", "present_v", "scores"]


def attention_model(inputs, opset=24, outputs=1, open_axes=False, **attributes):
    graph = Builder(opset)
    for name, x in inputs.items():
        graph.input(name, [None] * x.ndim if open_axes else x.shape, x.dtype)
    graph.node("Attention", *(name if name in inputs else "" for name in INPUTS), **attributes)
    node = graph.graph.node[0]
    while not node.input[-1]:
        node.input.pop()
    node.output[:] = OUTPUTS[:outputs]
    return graph.model(*node.output)


def attend(daemon, inputs, **settings):
    daemon.load("attention", attention_model(inputs, **settings), poison="true", tuning="heuristic")
    return daemon.infer("attention", inputs)


def by_definition(inputs, **attributes):
    """One query at a time, in float64."""

    def heads(name, count):
        x = np.float64(inputs[name])
        if x.ndim == 3:
            x = x.reshape(*x.shape[:2], attributes[count], -1).swapaxes(1, 2)
        past = inputs.get(f"past_{name}")
        return x if past is None else np.concatenate([past, x], 2)

    q, k, v = heads("q", "q_num_heads"), heads("k", "kv_num_heads"), heads("v", "kv_num_heads")
    rows, keys = q.shape[:3], np.arange(k.shape[2])
    mask = inputs.get("mask", np.zeros(len(keys)))
    bias = np.full((*rows, len(keys)), -np.inf)
    bias[..., : mask.shape[-1]] = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    y, shown = np.zeros((*rows, v.shape[3])), np.zeros(bias.shape)
    for row in np.ndindex(rows):
        sample, head, position = row
        own = sample, head // (q.shape[1] // k.shape[1])
        if "past_k" in inputs:
            position += inputs["past_k"].shape[2]
        if "counts" in inputs:
            position += inputs["counts"][sample] - q.shape[2]
            bias[row][keys >= inputs["counts"][sample]] = -np.inf
        ahead = 0 if attributes.get("is_causal") else attributes.get("right_window_size", np.inf)
        behind = attributes.get("left_window_size", np.inf)
        bias[row][(keys > position + ahead) | (keys < position - behind)] = -np.inf

        products = k[own] @ q[row] * attributes.get("scale", q.shape[3] ** -0.5)
        cap = attributes.get("softcap")
        capped = np.tanh(products / cap) * cap if cap else products
        scores, weights = capped + bias[row], np.zeros(len(keys))
        if (bias[row] != -np.inf).any():
            weights = np.exp(scores - scores.max())
            weights /= weights.sum()
        y[row] = weights @ v[own]
        shown[row] = (products, capped, scores, weights)[attributes.get("qk_matmul_output_mode", 0)]
    if inputs["q"].ndim == 3:
        y = y.swapaxes(1, 2).reshape(*inputs["q"].shape[:2], -1)
    return dict(zip(OUTPUTS, (y, k, v, shown), strict=True))


def random_attention(seed):
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    dtype = choose.choice([np.float32, np.float32, np.float16, np.float64])
    batch, key_heads, group, queries, new_keys, depth, width = (
        choose.randint(1, most) for most in (3, 2, 3, 5, 6, 9, 4)
    )
    heads, attributes = key_heads * group, {}
    shapes = {
        "q": (batch, heads, queries, depth),
        "k": (batch, key_heads, new_keys, depth),
        "v": (batch, key_heads, new_keys, width),
    }
    inputs = {name: numbers.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
    if choose.random() < 0.4:
        inputs = {
            name: x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for name, x in inputs.items()
        }
        attributes |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    cache, keys = choose.choice(["none", "past", "counts"]), new_keys
    if cache == "past":
        keys += choose.randint(0, 4)
        for name, size in (("past_k", depth), ("past_v", width)):
            shape = (batch, key_heads, keys - new_keys, size)
            inputs[name] = numbers.standard_normal(shape).astype(dtype)
    if cache == "counts":
        inputs["counts"] = numbers.integers(0, keys + 1, batch)
    if choose.random() < 0.7:
        outer = [choose.choice([1, extent]) for extent in (batch, heads)][choose.randint(0, 2) :]
        seen = (
            numbers.random((*outer, queries, choose.choice([keys, choose.randint(1, keys)]))) < 0.6
        )
        terms = np.where(seen, numbers.standard_normal(seen.shape), -np.inf).astype(dtype)
        inputs["mask"] = choose.choice([seen, terms])
    options = {
        "is_causal": 1,
        "scale": 0.25,
        "softcap": 1.5,
        "softmax_precision": choose.choice([1, 11]),
        "qk_matmul_output_mode": choose.randint(1, 3),
        "left_window_size": choose.randint(0, 2),
        "right_window_size": choose.randint(0, 2),
    }
    attributes |= {name: value for name, value in options.items() if choose.random() < 0.35}
    return inputs, attributes


def test_random_nodes_follow_the_definition(daemon):
    for seed in range(300):
        inputs, attributes = random_attention(seed)
        expected, dtype = by_definition(inputs, **attributes), inputs["q"].dtype
        form = {"opset": 25, "outputs": (1, 3, 4)[seed % 3], "open_axes": seed % 2}
        tolerance = 8 * np.finfo(dtype).eps if dtype != np.float16 else 1e-3
        for name, actual in attend(daemon, inputs, **form, **attributes).items():
            assert actual.dtype == dtype
            np.testing.assert_allclose(
                np.float64(actual),
                expected[name],
                tolerance,
                4 * tolerance,
                err_msg=f"seed {seed}: {name}",
                strict=True,
            )


def plain(queries=2, keys=3):
    values = np.float32([1, 2, 6, 7][:keys]).reshape(1, 1, keys, 1)
    return {"q": np.zeros((1, 1, queries, 1), np.float32), "k": 0 * values, "v": values}


@pytest.mark.parametrize("opset", [23, 24])
@pytest.mark.parametrize("as_floats", [False, True])
def test_a_wholly_masked_row_is_zero(daemon, opset, as_floats):
    seen = np.array([[1, 1, 0], [0, 0, 0]], bool)
    mask = np.float32(np.where(seen, 0, -np.inf)) if as_floats else seen
    assert attend(daemon, plain() | {"mask": mask}, opset=opset)["y"].ravel().tolist() == [1.5, 0]


def test_only_a_masked_row_loses_its_nan(daemon):
    inputs = plain(queries=3) | {"mask": np.array([[1, 1, 0], [0, 0, 0], [1, 1, 1]], bool)}
    inputs["q"][0, 0, 1:] = np.nan
    np.testing.assert_array_equal(attend(daemon, inputs)["y"].ravel(), [1.5, 0, np.nan])


def test_causal_queries_are_the_last_of_a_cache(daemon):
    inputs = plain(keys=4) | {"counts": np.int64([3])}
    np.testing.assert_allclose(attend(daemon, inputs, is_causal=1)["y"].ravel(), [1.5, 3], 1e-6)


@pytest.mark.parametrize("open_axes", [False, True])
@pytest.mark.parametrize(("opset", "expected"), [(23, [3, 3]), (24, [1, 1])])
def test_one_column_of_mask_is_broadcast_until_opset_24_pads_it(daemon, opset, expected, open_axes):
    inputs = plain() | {"mask": np.float32([[0], [-1e9]])}
    actual = attend(daemon, inputs, opset=opset, open_axes=open_axes)["y"]
    np.testing.assert_allclose(actual.ravel(), expected, 1e-6)


def test_float16_scores_may_exceed_float16(daemon):
    inputs = {name: np.float16(normal(1, 2, 5, 8, seed=i) * 300) for i, name in enumerate("qkv")}
    np.testing.assert_allclose(attend(daemon, inputs)["y"], by_definition(inputs)["y"], 1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("open_axes", [False, True])
@pytest.mark.parametrize("key_heads", [2, 4])
def test_a_left_padded_batch_runs_in_the_fused_kernel(daemon, key_heads, open_axes, dtype):
    shapes = {"q": (2, 4, 30, 16), "k": (2, key_heads, 30, 16), "v": (2, key_heads, 30, 16)}
    inputs = {name: dtype(normal(*shape, seed=ord(name))) for name, shape in shapes.items()}
    inputs["mask"] = np.broadcast_to(np.arange(30) >= [[[[0]]], [[[7]]]], (2, 1, 30, 30)).copy()
    actual = attend(daemon, inputs, is_causal=1, open_axes=open_axes)["y"]
    wide = {name: x if name == "mask" else np.float32(x) for name, x in inputs.items()}
    expected = expected_outputs(attention_model(wide, is_causal=1), wide)["y"]
    np.testing.assert_allclose(actual, expected, np.finfo(dtype).eps, 1e-5)
    given = [f"--shape={name}={','.join(map(str, x.shape))}" for name, x in inputs.items()]
    steps = daemon.query("plan", "attention", *given)["steps"]
    assert [s["algorithm"] for s in steps if "Attention" in s["operators"]] == ["cpu/blocked"]


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({"q": normal(1, 2, 1)}, {}, "q_num_heads"),
        ({"past_k": normal(1, 1, 2, 1)}, {}, "past_key and past_value"),
        ({"mask": normal(1, 1, 1, 2, 3)}, {}, "at most 4 axes"),
        ({"mask": normal(2, 4)}, {}, "broadcast"),
        (
            {"q": normal(1, 3, 2, 1), "k": normal(1, 2, 3, 1), "v": normal(1, 2, 3, 1)},
            {},
            "[1,3,2,1]",
        ),
        ({}, {"qk_matmul_output_mode": 4}, "qk_matmul_output_mode"),
        ({}, {"left_window_size": -2}, "window sizes"),
    ],
)
def test_a_malformed_node_is_refused(daemon, changes, attributes, message):
    with refused("INVALID_ARGUMENT", message):
        attend(daemon, plain() | changes, **attributes)
