"""Decoupled models, and the routes /generate and /generate_stream."""

import contextlib
import http.client
import json

import numpy as np
import pytest
from checks import refused, rest
from gated import open_stream
from harness.daemon import tensors
from harness.graphs import parse
from harness.repositories import DECOUPLED, X_TO_Y, ensemble, python_model
from jobs import serving, unary

# It gives each element of `x` as a response of its own, from a thread. At -1 it fails, and at -2 it
# goes on until it is cancelled.
SPREAD = """
def execute(self, requests):
    for request in requests:
        threading.Thread(target=self.spread, args=(x(request),
                request.get_response_sender())).start()
def spread(self, values, sender):
    for value in values:
        while value == -2 and not sender.is_cancelled():
            time.sleep(0.01)
        if value == -2:
            return pb.Logger.log_info("gave up")
        failure = pb.InferenceResponse(error=pb.TritonError("at -1"))
        sender.send(y([value]) if value != -1 else failure)
    sender.send(flags=FINAL)
"""
GATHER = """
def execute(self, requests):
    call = pb.InferenceRequest(model_name="spread", inputs=requests[0].inputs(),
            requested_output_names=["y"])
    assert call.exec().has_error()
    parts = [t.as_numpy() for response in call.exec(decoupled=True)
            for t in response.output_tensors()]
    requests[0].get_response_sender().send(y(np.concatenate(parts)), FINAL)
"""
MODELS = [
    python_model("spread", SPREAD, X_TO_Y + DECOUPLED),
    python_model("gather", GATHER, X_TO_Y + DECOUPLED),
    unary("neg", "Neg"),
    {
        "sum/1/model.onnx": parse(
            "g (float[n] a, float[m] b) => (float[n] y) { s = ReduceSum(b) y = Add(a, s) }"
        )
    },
    # Each response meets a tensor that is worked out once.
    ensemble(
        "pipeline",
        X_TO_Y,
        ("spread", {"x": "x"}, {"y": "each"}),
        ("neg", {"x": "x"}, {"y": "negated"}),
        ("sum", {"a": "each", "b": "negated"}, {"y": "y"}),
    ),
    {
        "text/1/model.onnx": parse("""g (string[b, 1] text_input, int32[b, n] ids)
                => (string[b, 1] text_output, int32[b, n] y) {
            text_output = StringConcat(text_input, text_input) y = Neg(ids) }""")
    },
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("models"), *MODELS) as daemon:
        yield daemon


def ask(client, name, values, request_id="", **options):
    client.async_stream_infer(
        name, tensors({"x": np.float32(values)}), request_id=request_id, **options
    )


def told(result):
    response, values = result.get_response(), result.as_numpy("y")
    return (
        response.id,
        None if values is None else values.tolist(),
        response.parameters["triton_final_response"].bool_param,
    )


@contextlib.contextmanager
def events(daemon, name, **body):
    """Gives the reply, and a function that reads its next event."""
    with contextlib.closing(
        http.client.HTTPConnection(daemon.http_address, timeout=60)
    ) as connection:
        connection.request("POST", f"/v2/models/{name}/generate_stream", json.dumps(body))
        with connection.getresponse() as reply:

            def read():
                line = reply.readline()
                if not line:
                    return None
                assert (line[:6], reply.readline()) == (b"data: ", b"\n")
                return json.loads(line[6:])

            yield reply, read


def test_a_stream_gets_each_response_and_the_end_if_it_asks(server):
    client, answer = open_stream(server)
    with client:
        ask(client, "spread", [], "none")
        ask(client, "spread", [1, 2], "two", enable_empty_final_response=True)
        assert [told(answer()) for _ in range(3)] == [
            ("two", [1], False),
            ("two", [2], False),
            ("two", None, True),
        ]
        ask(client, "gather", [3, 4], "one")
        assert told(answer()) == ("one", [3, 4], True)
        ask(client, "spread", [5, -1, 6])
        assert told(answer())[1] == [5]
        assert answer().message() == "at -1"
        ask(client, "neg", [1])
        assert told(answer()) == ("", [-1], True)


def test_a_long_answer_holds_up_no_other_and_hears_when_its_client_leaves(server):
    client, answer = open_stream(server)
    ask(client, "spread", [7, -2], "endless")
    assert told(answer()) == ("endless", [7], False)
    ask(client, "neg", [1], "quick")
    assert told(answer())[0] == "quick"
    client.stop_stream(cancel_requests=True)
    server.wait_for_log("gave up")


def test_single_calls_are_refused(server):
    for name in ("spread", "pipeline"):
        with refused("UNIMPLEMENTED", "is decoupled"):
            server.infer(name, {"x": np.float32([1])})
    assert rest(server, "/v2/models/spread/generate", {"x": 1})[0] == 501


def test_later_steps_run_once_for_each_response_and_in_order(server):
    values = list(range(300))
    with events(server, "pipeline", x=values) as (_, read):
        assert [event["y"] for event in iter(read, None)] == [
            value - sum(values) for value in values
        ]
    with events(server, "pipeline", x=[-1]) as (reply, _):
        assert (reply.status, json.load(reply)) == (
            500,
            {"error": "in ensemble 'pipeline', step 'spread': at -1"},
        )


def test_events_come_as_they_are_made(server):
    before = server.log.count("gave up")
    with events(server, "spread", x=[4, -2], id="r") as (reply, read):
        assert reply.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        assert read() == {"id": "r", "model_name": "spread", "model_version": "1", "y": 4}
    server.wait_for_log(f"(?s)(gave up.*){{{before + 1}}}")
    with events(server, "spread", x=[4, -1]) as (reply, read):
        assert (reply.status, list(iter(read, None))[1:]) == (200, [{"error": "at -1"}])
    with events(server, "neg", x=[1, 2]) as (_, read):
        assert [event["y"] for event in iter(read, None)] == [[-1, -2]]


def test_generate_takes_and_gives_one_flat_object(server):
    def generate(**body):
        return rest(server, "/v2/models/text/versions/1/generate", body)

    reply = {"model_name": "text", "model_version": "1", "text_output": "é\né\n", "y": [-1, -2]}
    assert generate(text_input="é\n", parameters={"ids": [1, 2], "stream": False}, heat=0.5) == (
        200,
        reply,
    )
    for body, cause in [
        ({"text_input": "a"}, "input 'ids' is missing"),
        ({"text_input": "a", "ids": 0.5}, "0.5 is no int32"),
        ({"text_input": "a", "ids": 1, "stop": ["x"]}, "'stop' is no input"),
    ]:
        status, reply = generate(**body)
        assert (status, cause in reply["error"]) == (400, True)


def test_a_raw_body_is_the_one_input(server):
    with contextlib.closing(http.client.HTTPConnection(server.http_address)) as connection:
        connection.request(
            "POST",
            "/v2/models/neg/infer",
            np.float32([1, 2]).tobytes(),
            {"Inference-Header-Content-Length": 0},
        )
        assert connection.getresponse().read().endswith(np.float32([-1, -2]).tobytes())
    status, reply = rest(
        server, "/v2/models/sum/infer", bytes(8), Inference_Header_Content_Length=0
    )
    assert (status, "a model of one input" in reply["error"]) == (400, True)
