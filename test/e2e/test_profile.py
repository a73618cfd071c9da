import json

import grpc
import pytest
from checks import small_network
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from harness.daemon import Daemon
from harness.graphs import Builder


def test_model_profile_explains_every_node(daemon):
    daemon.load("profiled", small_network())
    profile = daemon.query("profile", "profiled")
    assert profile["shapes"] == "x=1,3,20,20"
    assert sum(node["share"] for node in profile["nodes"]) == pytest.approx(1)
    for node in profile["nodes"]:
        assert node["device"] == "cpu"
        assert node["reason"]
        [chosen] = (c for c in node["candidates"] if c["chosen"])
        assert f"{chosen['plugin']}/{chosen['name']}" == node["algorithm"]
        for candidate in node["candidates"]:
            assert ("seconds" in candidate) != bool(candidate["rejection"])

    body = next(node for node in profile["nodes"] if node["name"] == "body")
    assert body["operators"] == ["Convolution", "ADD", "RELU"]
    flops = 20 * 20 * 16 * (2 * 9 * 16 + 2)
    assert body["gflops"] * 1e9 * body["seconds"] == pytest.approx(flops)
    table = daemon.run("profile", "profiled").stdout
    for text in ["Convolution+ADD+RELU", "GFLOP/S", "WINOGRAD", "needs one channel a group"]:
        assert text in table


def test_operator_profile_needs_no_model(daemon):
    operands = ["--input=1,16,12,12", "--input=const:16,8,4,4", "--attr=strides=2,2"]
    nodes = daemon.query("profile", "--op=ConvolutionBackwardData", *operands)["nodes"]
    [node] = (node for node in nodes if node["operators"] == ["ConvolutionBackwardData"])
    assert {c["category"] for c in node["candidates"]} == {"NAIVE", "DIRECT", "MATMUL"}
    assert {c["plugin"] for c in node["candidates"] if "seconds" in c} == {"cpu", "onednn"}
    assert "expects 8 channels" in daemon.run("profile", "--op=Convolution", *operands).stderr
    assert "excludes" in daemon.run("profile", "--op=Softmax", "--shape=x=1,2").stderr


def test_progress_streams_and_cancelling_stops_the_trials():
    graph = Builder()
    x = graph.input("x", [1, 32, 40, 40])
    for channels in range(32, 62):
        x = graph.conv(x, channels, channels + 1)
    with Daemon("--tuning=heuristic") as daemon, grpc.insecure_channel(daemon.address) as channel:
        daemon.load("long", graph.model(x))
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName("quern.v1.Quern").methods_by_name["ProfileModel"]
        request, response = map(
            message_factory.GetMessageClass, (method.input_type, method.output_type)
        )
        call = channel.unary_stream(
            "/quern.v1.Quern/ProfileModel", request.SerializeToString, response.FromString
        )

        events = [event.WhichOneof("event") for event in call(request(model_name="long"))]
        assert events[0] == "progress"
        assert events[-1] == "profile"
        whole = daemon.metric("quern_tuning_trials_total")

        stream = call(request(model_name="long"))
        next(stream)
        stream.cancel()
        daemon.wait_for_log("a profile was cancelled")
        assert daemon.metric("quern_tuning_trials_total") - whole < whole / 2


def test_a_trace_has_a_slice_for_each_node_end_to_end(daemon, tmp_path):
    daemon.load("traced", small_network())
    nodes = daemon.query("profile", "traced", "--trace", tmp_path / "trace.json")["nodes"]
    track, *slices = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert (track["ph"], track["name"], track["args"]) == ("M", "thread_name", {"name": "cpu"})
    end = 0
    for event, node in zip(slices, nodes, strict=True):
        assert (event["ph"], event["name"], event["ts"]) == ("X", node["name"], end)
        assert (event["pid"], event["tid"]) == (track["pid"], track["tid"])
        assert event["dur"] == pytest.approx(node["seconds"] * 1e6, abs=0.2)
        assert event["args"]["algorithm"] == node["algorithm"]
        end += event["dur"]
