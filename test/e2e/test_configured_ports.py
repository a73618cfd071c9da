"""The inputs and outputs that a configuration shows to clients."""

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from checks import assert_close, refused, rest
from harness.daemon import tensors
from harness.graphs import Builder
from harness.networks import scaler

SCORES = np.float32([[0, 5, 1], [1, 2, 9]])
X = {"x": SCORES}


def three_outputs():
    """The last has no batch axis."""
    graph = Builder()
    x = graph.input("x", ["n", 3])
    return graph.model(
        graph.node("Neg", x, name="minus"),
        graph.node("Add", x, x, name="double"),
        graph.node("ReduceSum", x, keepdims=0, name="all"),
    )


def listing(*names):
    return {"output": [{"name": name} for name in names]}


def names(listed):
    return [tensor.name for tensor in listed]


def classes(daemon, name, inputs, count=1):
    outputs = [triton.InferRequestedOutput("y", class_count=count)]
    return daemon.infer(name, inputs, outputs=outputs)["y"].astype(str).tolist()


def test_only_listed_outputs_exist(daemon, tmp_path):
    daemon.load("listed", three_outputs(), config={"max_batch_size": 4} | listing("double"))
    assert names(daemon.client.get_model_metadata("listed").outputs) == ["double"]
    assert names(daemon.client.get_model_config("listed").config.output) == ["double"]
    assert_close(daemon.infer("listed", X), {"double": 2 * SCORES})
    with refused("INVALID_ARGUMENT", "unknown output 'minus'; the model's outputs are 'double'"):
        daemon.infer("listed", X, outputs=[triton.InferRequestedOutput("minus")])

    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": [1, 2, 3]}]}
    _, reply = rest(daemon, "/v2/models/listed/infer", body)
    assert [(out["name"], out["data"]) for out in reply["outputs"]] == [("double", [2, 4, 6])]
    assert rest(daemon, "/v2/models/listed/infer", body | {"outputs": [{"name": "all"}]})[0] == 400

    np.save(tmp_path / "x.npy", SCORES)
    printed = daemon.query("infer", "listed", tmp_path / "x.npy")
    assert [output["name"] for output in printed["outputs"]] == ["double"]


def test_listed_outputs_are_described_in_the_lists_order_and_sent_in_order_of_name(daemon):
    daemon.load("listed", three_outputs(), config=listing("minus", "all", "double"))
    assert names(daemon.client.get_model_metadata("listed").outputs) == ["minus", "all", "double"]
    assert list(daemon.infer("listed", X)) == ["all", "double", "minus"]

    asked = [triton.InferRequestedOutput("minus", 1), triton.InferRequestedOutput("double")]
    results = daemon.infer("listed", X, outputs=asked)
    assert list(results) == ["double", "minus"]
    assert results["double"].tolist() == (2 * SCORES).tolist()
    assert results["minus"].tolist() == [b"-0.000000:0"]

    with triton_http.InferenceServerClient(daemon.http_address) as client:
        asked = [
            triton_http.InferRequestedOutput("minus", binary_data=True),
            triton_http.InferRequestedOutput("double", binary_data=False),
        ]
        result = client.infer("listed", tensors(X, triton_http), outputs=asked)
    sent = [(output["name"], "data" in output) for output in result.get_response()["outputs"]]
    assert sent == [("double", True), ("minus", False)]
    assert result.as_numpy("minus").tolist() == (-SCORES).tolist()


def test_without_a_list_every_output_is_sent_in_the_graphs_order(daemon):
    daemon.load("unlisted", three_outputs())
    assert list(daemon.infer("unlisted", X)) == ["minus", "double", "all"]


def test_inputs_are_described_in_the_lists_order(daemon):
    graph = Builder()
    a, b, c = (graph.input(name, [1]) for name in "abc")
    model = graph.model(graph.node("Div", graph.node("Sub", a, b), c, name="y"))
    daemon.load("inputs", model, config={"input": [{"name": "c"}, {"name": "b"}]})
    assert names(daemon.client.get_model_metadata("inputs").inputs) == ["c", "b", "a"]
    inputs = {"a": np.float32([7]), "b": np.float32([1]), "c": np.float32([2])}
    assert daemon.infer("inputs", inputs)["y"].tolist() == [3]


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"max_batch_size": 4},
        {"input": [{"name": "x", "dims": [-1, 3]}]},
        # Triton completes these two with a batch axis, so their dims leave it out.
        {"input": [{"name": "x", "dims": [3]}]},
        {"output": [{"name": "y", "dims": [3]}]},
    ],
)
def test_each_sample_of_an_open_first_axis_has_its_own_classes(daemon, config):
    daemon.load("scores", scaler(1, ["n", 3]), config=config)
    assert classes(daemon, "scores", X) == [["5.000000:1"], ["9.000000:2"]]
    assert classes(daemon, "scores", {"x": SCORES[:1]}, 2) == [["5.000000:1", "1.000000:2"]]


def test_a_samples_classes_span_all_its_other_axes(daemon):
    daemon.load("scores", scaler(1, ["n", 3, 1, 1]))
    inputs = {"x": SCORES.reshape(2, 3, 1, 1)}
    assert classes(daemon, "scores", inputs) == [["5.000000:1"], ["9.000000:2"]]


def test_a_whole_configuration_without_max_batch_size_has_no_batch_axis(daemon):
    config = {"input": [{"name": "x", "dims": [-1, 3]}], "output": [{"name": "y", "dims": [-1, 3]}]}
    daemon.load("scores", scaler(1, ["n", 3]), config=config)
    assert classes(daemon, "scores", X) == ["9.000000:5"]


@pytest.mark.parametrize("dims", [[1], [1, 1]])
def test_a_scalar_may_be_configured_with_extents_of_one(daemon, dims):
    config = {"input": [{"name": "x", "dims": dims}], "output": [{"name": "y", "dims": dims}]}
    daemon.load("scalar", scaler(2, []), config=config)
    metadata = daemon.client.get_model_metadata("scalar")
    assert (metadata.inputs[0].shape, metadata.outputs[0].shape) == (dims, dims)
    three = np.full(dims, 3, np.float32)
    assert_close(daemon.infer("scalar", {"x": three}), {"y": 2 * three})
    with refused("INVALID_ARGUMENT", "input 'x' is float32[] in the graph"):
        daemon.load("scalar", scaler(2, []), config={"input": [{"name": "x", "dims": [*dims, 2]}]})


def test_a_batch_of_scalars_may_be_sent_as_tritons_clients_do(daemon):
    daemon.load("scalars", scaler(2, ["n"]), config={"max_batch_size": 4})
    assert daemon.infer("scalars", {"x": np.float32([[1], [2]])})["y"].tolist() == [2, 4]
