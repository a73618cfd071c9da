"""An 8-bit network stays in bytes between its layers, with one answer on every instruction set."""

import numpy as np
import pytest
from checks import assert_close
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from harness.quantizers import quantize
from onnxruntime.quantization import QuantFormat

REQUEST = {"x": normal(1, 3, 40, 40)}


def quantized_network(form):
    graph = Builder()
    stem = graph.node("Relu", graph.conv(graph.input("x", [1, 3, 40, 40]), 3, 24))
    pooled = graph.node("MaxPool", stem, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    wide = graph.node("Relu", graph.conv(pooled, 24, 72, 1))
    mixed = graph.node("Relu", graph.conv(wide, 72, 72, group=72))
    block = graph.node("Add", graph.conv(mixed, 72, 24, 1), pooled)
    model = graph.model(graph.conv(block, 24, 40, name="y"))
    return quantize(model, [REQUEST], quant_format=form, per_channel=True)


@pytest.mark.parametrize("form", [QuantFormat.QDQ, QuantFormat.QOperator], ids=str)
def test_no_floats_pass_between_the_layers(daemon, form):
    model = quantized_network(form)
    daemon.load("m", model)
    # One step of the output's 8 bits is 0.4% of its range.
    assert_close(daemon.infer("m", REQUEST), expected_outputs(model, REQUEST), 1e-2)
    nodes = daemon.query("profile", "m")["nodes"]
    layers = [node for node in nodes if node["operators"][0] in ("Convolution", "Pooling")]
    assert [node["precision"] for node in layers] == ["int8"] * 6
    assert not any(node["on_reference_kernel"] for node in nodes)
    # The others quantize the input, and put it and the output in the user's layout.
    assert len(nodes) <= len(layers) + 3


def test_every_instruction_set_gives_the_same_bits(daemon):
    model = quantized_network(QuantFormat.QDQ)
    daemon.load("m", model, require="NAIVE")
    expected = daemon.infer("m", REQUEST)["y"]
    for environment in ({}, {"QUERN_CPU_ISA": "SSE2"}):
        with Daemon(env=environment) as own:
            own.load("m", model)
            np.testing.assert_array_equal(own.infer("m", REQUEST)["y"], expected)


@pytest.mark.parametrize(("scale", "zero_point"), [(0.25, 3), (0.5, 4)])
def test_a_pooling_that_changes_the_quantization_is_not_done_in_place_of_it(
    daemon, scale, zero_point
):
    graph = Builder()
    x = np.random.default_rng(0).integers(0, 256, (1, 8, 6, 6), np.uint8)
    before = graph.constant(0.5), graph.constant(3, np.uint8)
    real = graph.node("DequantizeLinear", graph.input("x", x.shape, np.uint8), *before)
    pooled = graph.node("MaxPool", real, kernel_shape=[2, 2])
    after = graph.constant(scale), graph.constant(zero_point, np.uint8)
    model = graph.model(graph.node("QuantizeLinear", pooled, *after))
    daemon.load("m", model)
    assert_close(daemon.infer("m", {"x": x}), expected_outputs(model, {"x": x}))
