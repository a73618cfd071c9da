"""What Triton's clients and standard gRPC tools rely on."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from checks import assert_close, refused, small_network
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from tritonclient.grpc import service_pb2, service_pb2_grpc

NETWORK = small_network()


@pytest.fixture
def channel(daemon):
    with grpc.insecure_channel(daemon.address) as opened:
        yield opened


@pytest.fixture
def reflected(channel):
    return descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))


def test_server_calls(daemon, channel):
    assert daemon.client.is_server_live()
    assert daemon.client.is_server_ready()
    assert "statistics" in daemon.client.get_server_metadata().extensions
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING


def test_our_messages_are_a_subset_of_tritons(reflected):
    def fields(message):
        described = descriptor_pb2.DescriptorProto()
        message.CopyToProto(described)
        return {(f.name, f.number, f.type, f.label) for f in described.field}

    def check(message):
        theirs = descriptor_pool.Default().FindMessageTypeByName(message.full_name)
        extra = fields(message) - fields(theirs)
        if message.name == "ModelMetadataResponse":
            # The Open Inference Protocol has this field, and Triton leaves its number free.
            assert [field[:2] for field in extra] == [("properties", 6)]
            assert 6 not in theirs.fields_by_number
        else:
            assert not extra, message.full_name
        for nested in message.nested_types:
            if nested.full_name != "inference.ModelMetadataResponse.PropertiesEntry":
                check(nested)

    file = reflected.FindServiceByName("inference.GRPCInferenceService").file
    for each in (file, *file.dependencies):
        assert each.message_types_by_name
        for message in each.message_types_by_name.values():
            check(message)


def test_life_of_a_model(daemon):
    client = daemon.client
    assert not client.is_model_ready("life")
    client.load_model("life", config="{}", files={"file:3/model.onnx": NETWORK})
    assert client.is_model_ready("life", "3")
    assert not client.is_model_ready("life", "1")
    index = {m.name: (m.version, m.state) for m in client.get_model_repository_index().models}
    assert index["life"] == ("3", "READY")

    metadata = client.get_model_metadata("life")
    tensors = [(t.name, t.datatype, t.shape) for t in (*metadata.inputs, *metadata.outputs)]
    assert tensors == [("x", "FP32", [-1, 3, 20, 20]), ("y", "FP32", [-1, 10])]
    config = client.get_model_config("life", as_json=True)["config"]
    assert config["output"] == [{"name": "y", "data_type": "TYPE_FP32", "dims": ["-1", "10"]}]

    client.load_model("life")
    client.unload_model("life")
    with refused("NOT_FOUND", "'life'"):
        daemon.infer("life", {"x": normal(1, 3, 20, 20)})
    with refused("NOT_FOUND", "'life'"):
        client.load_model("life")


def test_statistics_and_metrics_count_before_the_reply(daemon):
    name = 'odd "name\\'
    daemon.load(name, NETWORK, config={"max_batch_size": 4, "instance_group": [{"count": 1}]})
    assert daemon.client.get_model_config(name).config.input[0].dims == [3, 20, 20]
    for batch in (1, 4):
        daemon.infer(name, {"x": normal(batch, 3, 20, 20)})
    with refused("INVALID_ARGUMENT", "input 'x'", "at most 4, got 5"):
        daemon.infer(name, {"x": normal(5, 3, 20, 20)})

    statistics = daemon.client.get_inference_statistics(name).model_stats[0]
    stages = statistics.inference_stats
    assert (statistics.inference_count, statistics.execution_count) == (5, 2)
    assert (stages.success.count, stages.queue.count, stages.fail.count) == (2, 2, 1)
    assert 0 < stages.compute_infer.ns <= stages.success.ns
    assert 'nv_inference_count{model="odd \\"name\\\\",version="1"} 5\n' in daemon.metrics()


def test_typed_contents_scalars_ids_and_chosen_outputs(daemon, channel):
    graph = Builder()
    x, scale = graph.input("x", [2]), graph.input("scale", [])
    small = graph.node("Identity", graph.input("small", [2], np.int8), name="same")
    daemon.load("typed", graph.model(graph.node("Mul", x, scale, name="product"), small))
    request = service_pb2.ModelInferRequest(model_name="typed", id="abc")
    request.parameters["triton_enable_empty_final_response"].bool_param = False
    request.inputs.add(name="small", datatype="INT8", shape=[2], contents={"int_contents": [-3, 7]})
    request.inputs.add(name="x", datatype="FP32", shape=[2], contents={"fp32_contents": [1, 2]})
    request.inputs.add(name="scale", datatype="FP32", shape=[1], contents={"fp32_contents": [3]})
    stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)

    result = triton.InferResult(stub.ModelInfer(request))
    assert result.get_response().id == "abc"
    assert result.as_numpy("product").tolist() == [3, 6]
    request.outputs.add(name="same")
    assert stub.ModelInfer(request).raw_output_contents == [np.int8([-3, 7]).tobytes()]
    request.inputs[0].contents.int_contents[0] = 300
    with pytest.raises(grpc.RpcError, match="input 'small': 300 is no int8"):
        stub.ModelInfer(request)


def test_answers_are_right_while_the_model_is_replaced(daemon):
    models = [small_network(seed=seed) for seed in (1, 2)]
    requests = [{"x": normal(1 + i % 3, 3, 20, 20, seed=i)} for i in range(6)]
    answers = [[expected_outputs(model, inputs)["y"] for model in models] for inputs in requests]
    daemon.load("swapped", models[0])

    def ask(i):
        for _ in range(40):
            result = daemon.infer("swapped", requests[i])["y"]
            assert any(np.allclose(result, answer, atol=1e-5) for answer in answers[i])

    with ThreadPoolExecutor(6) as pool:
        asking = [pool.submit(ask, i) for i in range(6)]
        for i in range(6):
            daemon.load("swapped", models[i % 2])
        for future in asking:
            future.result()
    assert_close(daemon.infer("swapped", requests[0]), {"y": answers[0][1]})


def test_chunked_upload_through_reflection(daemon, channel, reflected):
    method = reflected.FindServiceByName("quern.v1.Quern").methods_by_name["UploadModel"]
    message = message_factory.GetMessageClass(method.input_type)
    call = channel.stream_stream("/quern.v1.Quern/UploadModel", message.SerializeToString)

    def upload(content, file_name="m.onnx", extra_bytes=0):
        header = {"model_name": "chunked", "file_name": file_name}
        parts = [message(header={**header, "file_bytes": len(content) + extra_bytes})]
        parts += [message(chunk=content[i : i + 1000]) for i in range(0, len(content), 1000)]
        return list(call(iter(parts)))

    with pytest.raises(
        grpc.RpcError, match=f"expected {len(NETWORK) + 1} bytes, got {len(NETWORK)}"
    ):
        upload(NETWORK, extra_bytes=1)
    with pytest.raises(grpc.RpcError, match="got more"):
        upload(NETWORK, extra_bytes=-1)
    assert upload(NETWORK), "no progress was reported"
    inputs = {"x": normal(1, 3, 20, 20)}
    assert_close(daemon.infer("chunked", inputs), expected_outputs(NETWORK, inputs))

    graph = message_factory.GetMessageClass(reflected.FindMessageTypeByName("quern.v1.Graph"))(
        format_version=1,
        inputs=[{"name": "x", "data_type": "FLOAT32", "shape": [2]}],
        nodes=[{"op": "Softmax", "inputs": ["x"], "outputs": ["y"]}],
        outputs=["y"],
    )
    upload(graph.SerializeToString(), "m.quern")
    assert daemon.infer("chunked", {"x": np.float32([3, 3])})["y"].tolist() == [0.5, 0.5]


def test_the_configuration_closes_open_extents_and_must_fit_the_graph(daemon):
    config = {"input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [2, 3, 20, 20]}]}
    daemon.load("configured", NETWORK, config=config)
    assert daemon.client.get_model_metadata("configured").outputs[0].shape == [2, 10]
    config["input"][0]["dims"] = [2, 4, 20, 20]
    with refused("INVALID_ARGUMENT", "input 'x' is float32[-1,3,20,20]", "float32[2,4,20,20]"):
        daemon.load("configured", NETWORK, config=config)
    for text in ["{", json.dumps({"name": "another"})]:
        with refused("INVALID_ARGUMENT", "config: "):
            daemon.client.load_model("configured", config=text, files={"file:1/m.onnx": NETWORK})
