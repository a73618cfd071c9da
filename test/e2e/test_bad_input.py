"""Bad graphs and requests get a status that names the cause, and the daemon carries on."""

import random

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from checks import assert_close, refused, small_network
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from tritonclient.utils import InferenceServerException

NETWORK = small_network(channels=4, size=6)
GOOD = {"x": normal(1, 3, 6, 6)}


@pytest.fixture(autouse=True)
def bystander(daemon):
    daemon.load("victim", NETWORK)
    yield
    assert_close(daemon.infer("victim", GOOD), expected_outputs(NETWORK, GOOD))


def cycle(graph):
    graph.node[0].input[0] = "body"


def dangling(graph):
    graph.node[2].input[0] = "ghost"


def unknown_operators(graph):
    graph.node[1].op_type = "Frobnicate"
    graph.node[2].domain = "acme"


def short_weights(graph):
    graph.initializer[0].raw_data = graph.initializer[0].raw_data[:-4]


def overflowing_weights(graph):
    graph.initializer[0].dims[:] = [2**32, 2**32, 3, 3]


def overflowing_output(graph):
    graph.node[0].attribute[0].ints[:] = [2**29] * 4


def wrong_channels(graph):
    graph.input[0].type.tensor_type.shape.dim[1].dim_value = 5


def unknown_attribute(graph):
    graph.node[0].attribute.append(onnx.helper.make_attribute("activation", "Relu"))


def zero_stride(graph):
    graph.node[0].attribute.append(onnx.helper.make_attribute("strides", [0, 1]))


@pytest.mark.parametrize(
    ("damage", "code", "parts"),
    [
        (cycle, "INVALID_ARGUMENT", ["cycle", "'stem'"]),
        (dangling, "INVALID_ARGUMENT", ["node 'body'", "'ghost'"]),
        (
            unknown_operators,
            "UNIMPLEMENTED",
            ["Frobnicate (node 'relu1')", "acme.Conv (node 'body')"],
        ),
        (short_weights, "INVALID_ARGUMENT", ["'constant0'", "needs 432 bytes, got 428"]),
        (overflowing_weights, "INVALID_ARGUMENT", ["'constant0'", "too large"]),
        (overflowing_output, "INVALID_ARGUMENT", ["node 'stem'", "too large"]),
        (wrong_channels, "INVALID_ARGUMENT", ["node 'stem'", "expects 3 channels, input has 5"]),
        (unknown_attribute, "UNIMPLEMENTED", ["node 'stem'", "'activation'"]),
        (zero_stride, "INVALID_ARGUMENT", ["node 'stem'", "strides", "[0,1]"]),
    ],
)
def test_bad_graph_leaves_the_old_model_serving(daemon, damage, code, parts):
    model = onnx.load_from_string(NETWORK)
    damage(model.graph)
    with refused(code, "cannot load model 'victim'", *parts):
        daemon.load("victim", model.SerializeToString())


def test_truncated_graph(daemon):
    with refused("INVALID_ARGUMENT", "truncated"):
        daemon.load("victim", NETWORK[:-100])
    with refused("INVALID_ARGUMENT", "empty"):
        daemon.load("victim", b"")


@pytest.mark.parametrize("name", ["", "..", "a/b", "line\nbreak", "n" * 256])
def test_bad_model_name(daemon, name):
    with refused("INVALID_ARGUMENT", "model name"):
        daemon.load(name, NETWORK)


def test_a_name_cannot_forge_a_log_line(daemon):
    graph = Builder()
    with refused("UNIMPLEMENTED"):
        daemon.load("victim", graph.model(graph.node("Magic", name="x\nforged")))
    assert "x\\nforged" in daemon.log


@pytest.mark.parametrize(
    ("inputs", "parts"),
    [
        ({"z": GOOD["x"]}, ["unknown input 'z'", "are 'x'"]),
        ({}, ["input 'x' is missing"]),
        ({"x": GOOD["x"].astype(np.float64)}, ["input 'x'", "expected type float32, got float64"]),
        ({"x": normal(1, 3, 6, 7)}, ["input 'x'", "expected shape [-1,3,6,6], got [1,3,6,7]"]),
        ({"x": np.array([b"text"], object)}, ["input 'x'", "expected type float32, got string"]),
    ],
)
def test_bad_request(daemon, inputs, parts):
    with refused("INVALID_ARGUMENT", *parts):
        daemon.infer("victim", inputs)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (2, "expected 864 bytes for float32[2,3,6,6], got 432"),
        (2**62, "too large"),
        (-1, "got [-1,"),
    ],
)
def test_shape_that_contradicts_the_bytes(daemon, batch, message):
    tensor = triton.InferInput("x", [1, 3, 6, 6], "FP32").set_data_from_numpy(GOOD["x"])
    with refused("INVALID_ARGUMENT", "input 'x'", message):
        daemon.client.infer("victim", [tensor.set_shape([batch, 3, 6, 6])])


def test_bad_outputs_and_repeated_inputs(daemon):
    tensor = triton.InferInput("x", [1, 3, 6, 6], "FP32").set_data_from_numpy(GOOD["x"])
    with refused("INVALID_ARGUMENT", "unknown output 'z'"):
        daemon.client.infer("victim", [tensor], outputs=[triton.InferRequestedOutput("z")])
    with refused("INVALID_ARGUMENT", "given twice"):
        daemon.client.infer("victim", [tensor, tensor])


def test_bad_data_names_the_node(daemon):
    graph = Builder()
    picked = graph.node("Gather", graph.weights(5), graph.input("i", [1], np.int64), name="pick")
    daemon.load("lookup", graph.model(picked))
    with refused("INVALID_ARGUMENT", "node 'pick'", "index 5 is out of range for an axis of 5"):
        daemon.infer("lookup", {"i": np.array([5])})


def test_a_graph_beyond_the_memory_limit_is_refused_and_leaves_nothing():
    graph = Builder()
    padded = graph.conv(graph.input("x", [1, 3, 6, 6]), 3, 8, pads=[5000] * 4, name="huge")
    model = graph.model(graph.node("GlobalMaxPool", padded))
    with Daemon("--memory-limit=64MiB") as small:
        for _ in range(20):
            with refused("RESOURCE_EXHAUSTED", "'huge'", "3.0 GiB", "64.0 MiB"):
                small.load("huge", model)
        assert small.metric("quern_memory_used_bytes") == 0


def test_mutated_graphs_never_crash_the_daemon():
    generator = random.Random(0)
    # The weights are most of the file, and changing those shows nothing.
    weights = NETWORK.index(onnx.load_from_string(NETWORK).graph.initializer[0].raw_data)
    positions = [*range(weights), *range(len(NETWORK) - 80, len(NETWORK))]
    served = 0
    with Daemon("--memory-limit=256MiB") as target:
        for _ in range(1500):
            mutant = bytearray(NETWORK)
            mutant[generator.choice(positions)] = generator.choice([0, 1, 2, 7, 127, 255])
            try:
                target.load("mutant", bytes(mutant))
                target.infer("mutant", GOOD)
                served += 1
            except InferenceServerException:
                assert target.client.is_server_live()
    assert served > 10
