"""A failed request is logged with its cause, at a bounded rate."""

import contextlib
import json
import queue
import re
import time

import grpc
import numpy as np
import pytest
from checks import refused, rest, until
from harness.daemon import Daemon, tensors
from harness.networks import scaler
from tritonclient.utils import InferenceServerException

GOOD, BAD = {"x": np.ones((1, 4), np.float32)}, {"x": np.ones((1, 5), np.float32)}


@pytest.fixture
def serving():
    with Daemon() as daemon:
        daemon.load("m", scaler(2))
        yield daemon


def failures(daemon):
    return [line for line in daemon.log.splitlines() if " failed with " in line]


def held_back(daemon):
    return sum(map(int, re.findall(r"held back the lines of failed requests: (\d+)", daemon.log)))


def unary(daemon, name, inputs):
    with contextlib.suppress(InferenceServerException):
        daemon.infer(name, inputs)


def streamed(daemon, name, inputs):
    answers = queue.Queue()
    daemon.client.start_stream(lambda result, error: answers.put(error))
    daemon.client.async_stream_infer(name, tensors(inputs))
    answers.get(timeout=30)
    daemon.client.stop_stream()


def posted(daemon, name, inputs):
    tensor = {"name": "x", "datatype": "FP32", "shape": inputs["x"].shape}
    rest(daemon, f"/v2/models/{name}/infer", {"inputs": [tensor | {"data": inputs["x"].tolist()}]})


@pytest.mark.parametrize("send", [unary, streamed, posted])
def test_each_failure_has_one_line_with_its_model_and_cause(serving, send):
    send(serving, "m", GOOD)
    send(serving, "m", BAD)
    send(serving, "absent", GOOD)
    wrong_shape, unknown_model = failures(serving)
    assert re.search(r"warning .*('m'|/m/).*INVALID_ARGUMENT.*expected shape \[-1,4\]", wrong_shape)
    assert "NOT_FOUND: no model named 'absent' is loaded" in unknown_model


def test_requests_that_reach_no_model_are_logged_too(serving):
    causes = [
        rest(serving, "/v2/models/m/infer", b'{"inputs": [')[1]["error"],
        rest(serving, "/v2/models/m/infer", b"{}", Origin="http://localhost")[1]["error"],
        rest(serving, "/v3")[1]["error"],
    ]
    with refused("NOT_FOUND"):
        serving.client.get_model_metadata("absent")
    assert rest(serving, "/v2/models/absent/ready")[0] == 400
    lines = failures(serving)
    for line, cause in zip(lines, [*causes, "'absent' is loaded"], strict=True):
        assert line.endswith(cause)


def test_a_grpc_message_that_cannot_be_decoded_is_logged(serving):
    with grpc.insecure_channel(serving.address) as channel, pytest.raises(grpc.RpcError):
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"\xff\xff\xff")
    (line,) = failures(serving)
    assert "INTERNAL" in line


def test_a_flood_is_bounded_and_every_failure_is_written_or_counted(serving):
    start = time.monotonic()
    for i in range(300):
        unary(serving, f"absent{i}", GOOD)
    periods = int(time.monotonic() - start) + 1
    assert len(failures(serving)) <= 10 * periods
    until(lambda: len(failures(serving)) + held_back(serving) == 300)


def test_one_repeated_failure_hides_no_other_and_the_count_comes_before_the_end(serving):
    for _ in range(30):
        unary(serving, "absent", GOOD)
    unary(serving, "m", BAD)
    assert "expected shape" in failures(serving)[-1]
    serving.process.terminate()
    serving.process.wait(timeout=30)
    assert len(failures(serving)) + held_back(serving) == 31


FORGERY = "a\n2026 error forged\x1b[2J\x9b\u2028{}%s\u00e9"


def test_a_clients_text_stays_text_on_one_short_line(serving):
    unary(serving, FORGERY, GOOD)
    unary(serving, "\u00e9" * 100_000 + "n", GOOD)
    forged, long = failures(serving)
    assert r"'a\n2026 error forged\x1b[2J\xc2\x9b\xe2\x80\xa8{}%s" + "\u00e9' is loaded" in forged
    assert len(long) < 1500
    assert long.endswith("n' is loaded")


def test_a_clients_text_stays_one_string_in_a_json_log():
    with Daemon("--log-format=json") as daemon:
        unary(daemon, FORGERY, GOOD)
        last = json.loads(daemon.log.split("\n")[-2])
    assert (last["level"], f"'{FORGERY}' is loaded" in last["message"]) == ("warning", True)
