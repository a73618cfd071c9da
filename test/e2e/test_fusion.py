"""What runs as one kernel, and that it still gives ONNX Runtime's answer."""

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from harness.quantizers import quantize


def check(daemon, model, inputs, **options):
    """Returns the plan's steps, without the conversions at its edges."""
    assert_matches_onnx_runtime(daemon, model, inputs, poison="true", **options)
    steps = daemon.query("plan", "checked")["steps"]
    return [step for step in steps if step["operators"] != ["Copy"]]


def silu(graph, x):
    return graph.node("Mul", x, graph.node("Sigmoid", x))


def gelu(graph, x):
    erf = graph.node("Erf", graph.node("Div", x, graph.constant(2**0.5)))
    product = graph.node("Mul", x, graph.node("Add", erf, graph.constant(1)))
    return graph.node("Mul", product, graph.constant(0.5))


def relu6(graph, x):
    return graph.node("Clip", x, graph.constant(0), graph.constant(6))


def h_swish(graph, x):
    return graph.node("Mul", x, graph.node("HardSigmoid", x, alpha=1 / 6))


@pytest.mark.parametrize("activation", [silu, gelu, relu6, h_swish])
@pytest.mark.parametrize("stride", [1, 2])
def test_an_inverted_residual_runs_over_bands(daemon, activation, stride):
    graph = Builder()
    x = graph.conv(graph.input("x", [2, 20, 37, 51]), 20, 20)
    wide = activation(graph, graph.conv(x, 20, 72, size=1, name="expand"))
    wide = activation(graph, graph.conv(wide, 72, 72, group=72, strides=[stride] * 2))
    y = graph.conv(wide, 72, 20, size=1)
    model = graph.model(graph.node("Add", y, x) if stride == 1 else y)
    block = check(daemon, model, {"x": 3 * normal(2, 20, 37, 51)}, tuning="heuristic")[-1]
    assert (block["name"], block["operators"].count("Convolution")) == ("expand", 3)
    assert "banded" in block["algorithm"]


def test_a_chain_that_has_no_name_is_an_epilogue_too(daemon):
    graph = Builder()
    y = graph.node("MatMul", graph.input("x", [33, 40]), graph.weights(40, 50))
    gate = graph.node("Tanh", graph.node("Abs", y))
    model = graph.model(graph.node("Sub", graph.node("Mul", y, gate), graph.weights(50)))
    assert len(check(daemon, model, {"x": normal(33, 40)})) == 1


def test_squeeze_and_excite_scales_inside_its_consumer(daemon):
    graph = Builder()
    x = graph.conv(graph.input("x", [3, 8, 13, 11]), 8, 40)
    gate = graph.node("Sigmoid", graph.conv(graph.node("GlobalAveragePool", x), 40, 40, size=1))
    model = graph.model(graph.conv(graph.node("Mul", x, gate), 40, 24, size=1))
    steps = check(daemon, model, {"x": normal(3, 8, 13, 11)}, tuning="heuristic")
    assert "prologue" in steps[-1]["algorithm"]


def test_zero_padding_joins_a_convolution(daemon):
    graph = Builder()
    pads = graph.constant([0, 0, 0, 1, 0, 0, 2, 3], np.int64)
    padded = graph.node("Pad", graph.input("x", [1, 5, 9, 9]), pads)
    model = graph.model(graph.conv(padded, 5, 7, strides=[2, 2]))
    (step,) = check(daemon, model, {"x": normal(1, 5, 9, 9)})
    assert step["operators"] == ["Convolution"]


@pytest.mark.parametrize("offset", [0, 100])
def test_layer_normalization_is_one_pass_even_far_from_zero(daemon, offset):
    graph = Builder()
    x = graph.input("x", [2, 7, 100])
    model = graph.model(graph.node("LayerNormalization", x, *map(graph.weights, [100, 100])))
    inputs = {x: normal(2, 7, 100) + offset}
    (step,) = check(daemon, model, inputs, tolerance=1e-4 if offset else 1e-5)
    assert step["operators"] == ["LayerNormalization"]


def attention(tokens, guarded):
    graph = Builder()

    def heads(name, order):
        return graph.node("Transpose", graph.input(name, [2, tokens, 3, 24]), perm=order)

    scores = graph.node("MatMul", heads("q", [0, 2, 1, 3]), heads("k", [0, 2, 3, 1]))
    scores = graph.node("Div", scores, graph.constant(24**0.5))
    mask = graph.input("mask", [2, 1, tokens, tokens])
    weights = graph.node("Softmax", graph.node("Add", scores, mask))
    if guarded:
        weights = graph.node("Where", graph.node("IsNaN", weights), graph.constant(0), weights)
    inputs = {name: normal(2, tokens, 3, 24, seed=i) for i, name in enumerate("qkv")}
    causal = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
    inputs["mask"] = np.tile(causal, (2, 1, 1, 1))
    return graph.model(graph.node("MatMul", weights, heads("v", [0, 2, 1, 3]), name="y")), inputs


@pytest.mark.parametrize("tokens", [2, 17, 130])
def test_attention_is_one_kernel(daemon, tokens):
    (step,) = check(daemon, *attention(tokens, guarded=False))
    assert step["operators"] == ["Attention"]


@pytest.mark.parametrize("guarded", [False, True])
def test_a_wholly_masked_row_is_nan_unless_the_graph_guards_it(daemon, guarded):
    model, inputs = attention(9, guarded)
    daemon.load("masked", model)
    assert daemon.query("plan", "masked")["steps"][0]["operators"] == ["Attention"]
    expected = expected_outputs(model, inputs)["y"]
    inputs["mask"][1, 0, 4] = -np.inf
    expected[1, :, 4] = 0 if guarded else np.nan
    np.testing.assert_allclose(daemon.infer("masked", inputs)["y"], expected, atol=1e-5)


def test_fusing_a_quantized_residual_changes_no_bit(daemon):
    graph = Builder()
    x = graph.node("Relu", graph.conv(graph.input("x", [1, 6, 15, 15]), 6, 20))
    y = graph.conv(graph.node("Relu", graph.conv(x, 20, 20)), 20, 20, size=1)
    inputs = {"x": normal(1, 6, 15, 15)}
    model = quantize(graph.model(graph.node("Relu", graph.node("Add", y, x))), [inputs])
    answers, steps = [], []
    for optimize in ("true", "false"):
        daemon.load("quantized", model, optimize=optimize)
        answers.append(daemon.infer("quantized", inputs))
        steps.append(len(daemon.query("plan", "quantized")["steps"]))
    assert_close(*answers, tolerance=0)
    assert_close(answers[0], expected_outputs(model, inputs), tolerance=1e-2)
    assert steps[0] <= 6 < steps[1]
