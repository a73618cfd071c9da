"""The protocol over HTTP."""

import gzip
import http.client
import io
import json
import math
import socket

import numpy as np
import pytest
import tritonclient.http as triton
from checks import assert_close, rest, small_network
from harness.daemon import tensors
from harness.graphs import Builder, normal
from harness.networks import scaler
from harness.oracle import expected_outputs
from PIL import Image
from tritonclient.utils import InferenceServerException


@pytest.fixture
def client(daemon):
    with triton.InferenceServerClient(daemon.http_address) as opened:
        yield opened


def test_life_of_a_model(client):
    name, image = 'a "b" \u00e9+%20?', {"x": normal(2, 3, 20, 20)}
    assert (client.is_server_live(), client.is_server_ready(), client.is_model_ready(name)) == (
        True,
        True,
        False,
    )
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    client.load_model(
        name, config='{"max_batch_size": 4}', files={"file:3/model.onnx": small_network()}
    )
    assert client.is_model_ready(name, "3")
    assert client.get_model_metadata(name)["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 3, 20, 20]}
    ]
    assert client.get_model_config(name, "3")["output"][0]["dims"] == [10]
    assert {
        "name": name,
        "version": "3",
        "state": "READY",
        "reason": "",
    } in client.get_model_repository_index()
    for compression in (None, "gzip", "deflate"):
        result = client.infer(
            name,
            tensors(image, triton),
            request_id='"',
            request_compression_algorithm=compression,
            response_compression_algorithm=compression,
        )
        assert result.get_response()["id"] == '"'
        assert_close({"y": result.as_numpy("y")}, expected_outputs(small_network(), image))
    for binary in (True, False):
        outputs = [triton.InferRequestedOutput("y", binary_data=binary, class_count=2)]
        classes = client.infer(name, tensors(image, triton), outputs=outputs).as_numpy("y")
        assert [int(text.split(":")[1]) for text in classes[:, 0].astype(str)] == result.as_numpy(
            "y"
        ).argmax(1).tolist()
    assert client.get_inference_statistics(name)["model_stats"][0]["inference_count"] == 10
    assert name in [model["name"] for model in client.get_inference_statistics()["model_stats"]]
    client.unload_model(name)
    with pytest.raises(InferenceServerException, match=r"\[404\] no model named"):
        client.infer(name, tensors(image, triton))


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
)
def test_every_type_is_exact_in_json_and_in_binary(daemon, client, dtype):
    kind = np.dtype(dtype).kind
    limits = None if kind == "b" else (np.finfo if kind == "f" else np.iinfo)(dtype)
    values = np.array(
        [limits.min, limits.max, 1 / 3 if kind == "f" else 1] if limits else [0, 1, 1], dtype
    )
    graph = Builder()
    outputs = [
        graph.node("Identity", graph.input(name, [3], dtype), name=f"same_{name}") for name in "ab"
    ]
    daemon.load("same", graph.model(*outputs))
    inputs = tensors({"a": values}, triton, binary_data=False) + tensors(
        {"b": values[::-1]}, triton
    )
    wanted = [
        triton.InferRequestedOutput("same_b", binary_data=False),
        triton.InferRequestedOutput("same_a"),
    ]
    result = client.infer("same", inputs, outputs=wanted)
    assert (
        result.as_numpy("same_a").tolist()
        == result.as_numpy("same_b").tolist()[::-1]
        == values.tolist()
    )


def request(**changes):
    return {
        "inputs": [
            {"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [[1, 2.5, 3e38, -3e38]]}
            | changes
        ]
    }


def test_as_curl_sends_it(daemon):
    daemon.load("rest", scaler(2))
    status, reply = rest(
        daemon, "/v2/models/rest/infer", request(), Content_Type="application/x-www-form-urlencoded"
    )
    assert (status, reply["outputs"][0]["data"]) == (200, [2, 5, math.inf, -math.inf])


def saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_nan_and_infinities_go_through_json_as_python_writes_them(daemon, dtype):
    graph = Builder()
    daemon.load("same", graph.model(graph.node("Identity", graph.input("x", [1, 4], dtype))))
    values, name = [math.nan, math.inf, -math.inf, -0.0], 'NaN \\" Infinity, \\'
    body = request(datatype=f"FP{8 * int(dtype[1])}", data=[values]) | {"id": name}
    status, reply = rest(daemon, "/v2/models/same/infer", body)
    assert (status, reply["id"], str(reply["outputs"][0]["data"])) == (200, name, str(values))


def test_numbers_as_other_languages_write_them(daemon):
    graph = Builder()
    inputs = graph.input("x", [4], "f8"), graph.input("n", [2], "i8")
    daemon.load("same", graph.model(*(graph.node("Identity", name) for name in inputs)))
    body = """\ufeff {"inputs": [
        {"name": "x", "datatype": "FP64", "shape": [4],
         "data": [100000000000000000000, -9223372036854775809, "-Infinity", Inf]},
        {"name": "n", "datatype": "INT64", "shape": [2.0],
         "data": [3.0, 9223372036854775807]}]}\r\n"""
    reply = rest(daemon, "/v2/models/same/infer", body.encode())[1]
    assert [output["data"] for output in reply["outputs"]] == [
        [1e20, -(2.0**63), -math.inf, math.inf],
        [3, 2**63 - 1],
    ]


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (saved(lambda file: Image.new("L", (8, 8)).save(file, "JPEG")), {}, "got a JPEG picture"),
        (saved(lambda file: Image.new("L", (8, 8)).save(file, "PNG")), {}, "got a PNG picture"),
        (saved(lambda file: np.save(file, normal(1, 4))), {}, "got a .npy file"),
        (gzip.compress(b"{}", mtime=0), {}, "no 'Content-Encoding: gzip'"),
        ("{}".encode("utf-16"), {}, "UTF-16"),
        ('{"id": "thé"}'.encode("latin-1"), {}, "not UTF-8"),
        (b"", {}, "an empty body"),
        (b"request.json", {}, "a body that starts 'request.json'"),
        (b"{", {}, "with a bracket still open"),
        (b'{"id": "a', {}, "the string at byte 7 has no closing quote"),
        (b'{"id": None}', {}, "'None' at byte 7 is no JSON value"),
        (b"{'id': 1}", {}, "at byte 1 is no JSON value"),
        (b'{"id": 1e999}', {}, "'1e999' at byte 7"),
        (b'{"id": [1,]}', {}, "a comma, a colon or a bracket"),
        (b"{}\0\0\x80?", {}, "4 bytes follow its end at byte 2; binary tensors need the header"),
        (b"\0\0\x80?", {"Inference-Header-Content-Length": "0"}, "1 elements do not fill"),
        (b'{"id": ' + b"[" * 5000 + b"]" * 5000 + b"}", {}, "nested too deeply"),
        (request(), {"Cookie": "a=" + "b" * 9000}, "the header 'Cookie' is too long"),
        (b" " * (8 << 20), {"Cookie": "a=" + "b" * 9000}, "up to 8192 bytes, got 9008"),
        (request(), {"Cookie": "a=" + "b" * 40_000}, "a header is malformed or too long"),
        (request(), {f"X-{i}": "1" for i in range(101)}, "up to 100 headers"),
        (request(datatype="INT32", data=[math.nan]), {}, "is no int32"),
        (request(datatype="INT64", data=[2.0**53]), {}, "is no int64"),
        ({}, {}, "'inputs' is missing"),
        ({"inputs": [3]}, {}, "an object for each tensor"),
        (request(data=[1, 2, 3]), {}, "input 'x': expected 16 bytes"),
        (request(data=[1, "two"]), {}, "input 'x': \"two\" is no float32"),
        (request(datatype="UINT8", data=[256]), {}, "256 is no uint8"),
        (request(datatype="UINT64", data=[-1]), {}, "-1 is no uint64"),
        (request(datatype="INT32", data=[1.5]), {}, "1.5 is no int32"),
        (request(shape=[1.5]), {}, "integers as its shape"),
        (request(parameters={"binary_data_size": 16}), {}, "16 bytes of binary data, got 0"),
        (request() | {"parameters": {"priority": "high"}}, {}, "parameter 'priority'"),
        (request(), {"Inference-Header-Content-Length": "9999"}, "at most"),
        (request(), {"Content-Encoding": "gzip"}, "Content-Encoding"),
        (request(), {"Content-Type": "multipart/form-data; boundary=x"}, "not a form"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_names_its_cause(daemon, body, headers, cause):
    daemon.load("rest", scaler(2))
    status, reply = rest(daemon, "/v2/models/rest/infer", body, **headers)
    assert status == 400
    assert cause in reply["error"]


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        ("GET /v2/models/a b HTTP/1.1", 400, "no space in its path"),
        ("PRI * HTTP/2.0", 400, "gRPC has a port of its own"),
        (f"GET /v2?{'a' * 9000} HTTP/1.1", 414, "up to 8192 bytes, got 9004"),
        ("GET /v2 HTTP/1.1\r\nRange: bytes=9000-", 416, "the Range header"),
        ("POST /v2 HTTP/1.1\r\nContent-Length: 1\r\nTransfer-Encoding: chunked", 400, "got both"),
        ("GET /v2/models/m/infer HTTP/1.1", 404, "it takes POST"),
    ],
    ids=range(6),
)
def test_a_request_that_reaches_no_route_names_its_cause(daemon, sent, status, cause):
    with socket.create_connection(daemon.http_address.split(":"), timeout=60) as connection:
        connection.sendall(f"{sent}\r\n\r\n".encode())
        with http.client.HTTPResponse(connection) as reply:
            reply.begin()
            assert reply.status == status
            assert cause in json.loads(reply.read())["error"]


def test_paths_are_only_names(daemon):
    assert rest(daemon, "/v2/repository/models/../load", {})[0] == 400
    assert rest(daemon, "/v2/repository/models/..%2Fx/load", {})[0] == 404
    assert [rest(daemon, f"/v2/models/{name}")[0] for name in ("a%0Ab", "%FF", "n" * 5000)] == [
        400
    ] * 3


def test_plans_and_profiles(daemon):
    daemon.load("shown", small_network())
    status, plan = rest(daemon, "/quern/v1/models/shown/plan?shapes=x=3,3,20,20")
    assert (status, plan["arena_bytes"]) == (
        200,
        daemon.query("plan", "shown", "--shape=x=3,3,20,20")["arena_bytes"],
    )
    nodes = rest(daemon, "/quern/v1/models/shown/profile")[1]["nodes"]
    assert sum(node["share"] for node in nodes) == pytest.approx(1)
    assert rest(daemon, "/quern/v1/devices")[1]["devices"][0]["name"] == "cpu"


def test_latency_histograms_count_every_request(daemon, client):
    daemon.load("timed", scaler(2))
    for _ in range(3):
        client.infer("timed", tensors({"x": normal(1, 4)}, triton))
    assert (
        daemon.metric(
            "quern_request_duration_seconds_bucket", 'model="timed",version="1",le="+Inf"'
        )
        == 3
    )
    seconds = daemon.metric("quern_request_duration_seconds_sum", '"timed"')
    assert seconds == pytest.approx(daemon.statistics("timed").success.ns / 1e9, abs=1e-8)
    assert (
        0 < daemon.metric("nv_cpu_memory_used_bytes") < daemon.metric("nv_cpu_memory_total_bytes")
    )
