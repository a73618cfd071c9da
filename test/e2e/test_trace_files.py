"""Triton's trace settings and trace files, through its clients."""

import http.client
import json
import queue
import subprocess
import time

import numpy as np
import pytest
import tritonclient.http as triton_http
from checks import failure_to_start, refused, rest, until
from harness import DIST
from harness.daemon import tensors
from harness.repositories import DECOUPLED, X_TO_Y, chain, python_model
from jobs import serving, unary

X = {"x": np.float32([1, 2])}
PAIR = [unary("neg", "Neg"), unary("exp", "Exp")]
REQUEST = ["REQUEST_START", "QUEUE_START", "REQUEST_END"]
COMPUTE = ["COMPUTE_START", "COMPUTE_INPUT_END", "COMPUTE_OUTPUT_START", "COMPUTE_END"]
VISIT = [*REQUEST[:2], *COMPUTE, REQUEST[2]]


def tracing(folder, *settings, models=PAIR):
    flags = [f"--trace-config={s}" for s in [f"triton,file={folder}/trace.json", *settings]]
    return serving(folder / "models", *models, flags=flags)


def traces_in(file):
    """The two records of each id as one, in order of id."""
    traces = {}
    for record in json.loads(file.read_text()):
        traces.setdefault(record["id"], {}).update(record)
    return [traces[number] for number in sorted(traces)]


def names(trace):
    return [timestamp["name"] for timestamp in trace["timestamps"]]


def ids_in(file):
    return [trace["request_id"] for trace in traces_in(file)]


def send(daemon, model, *ids):
    for number in ids:
        daemon.infer(model, X, request_id=str(number))


def test_each_transport_gives_its_timestamps_in_order(tmp_path):
    odd_id = 'a "b"\n\\é'
    start = time.monotonic_ns()
    with tracing(tmp_path, "level=TIMESTAMPS", "rate=1") as daemon:
        client = triton_http.InferenceServerClient(daemon.http_address)
        client.infer("neg", tensors(X, triton_http), request_id=odd_id)
        send(daemon, "neg", "unary")
        answers = queue.Queue()
        daemon.client.start_stream(lambda result, error: answers.put(error))
        daemon.client.async_stream_infer("neg", tensors(X), request_id="streamed")
        assert answers.get(timeout=30) is None
        daemon.client.stop_stream()
    traces = traces_in(tmp_path / "trace.json")
    assert [(t["model_name"], t["model_version"], t["request_id"]) for t in traces] == [
        ("neg", 1, name) for name in (odd_id, "unary", "streamed")
    ]
    over_http = ["HTTP_RECV_START", "HTTP_RECV_END", *VISIT, "HTTP_SEND_START", "HTTP_SEND_END"]
    grpc = [
        name.replace("HTTP_RECV", "GRPC_WAITREAD").replace("HTTP", "GRPC") for name in over_http
    ]
    assert list(map(names, traces)) == [over_http, grpc, grpc]
    assert all(start < s["ns"] < time.monotonic_ns() for t in traces for s in t["timestamps"])
    assert [file.name for file in tmp_path.glob("trace*")] == ["trace.json"]


def test_sending_lasts_until_the_last_event_of_a_stream(tmp_path):
    source = """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        sender.send(y([1]))
        time.sleep(0.05)
        sender.send(y([2]), FINAL)
    """
    models = [python_model("twice", source, X_TO_Y + DECOUPLED)]
    with tracing(tmp_path, "level=TIMESTAMPS", "rate=1", models=models) as daemon:
        connection = http.client.HTTPConnection(daemon.http_address, timeout=30)
        connection.request("POST", "/v2/models/twice/generate_stream", '{"x": [1]}')
        assert connection.getresponse().read().count(b"data:") == 2
        connection.close()
    (trace,) = traces_in(tmp_path / "trace.json")
    assert names(trace)[-2:] == ["REQUEST_END", "HTTP_SEND_END"]


def test_the_steps_of_ensembles_name_their_parents(tmp_path):
    slow = python_model(
        "slow", "def execute(self, requests): time.sleep(0.05); return [y(x(requests[0]))]"
    )
    models = [*PAIR, slow, chain("inner", "exp", "slow"), chain("outer", "neg", "inner")]
    with tracing(tmp_path, "level=TIMESTAMPS", "rate=1", models=models) as daemon:
        send(daemon, "outer", 7)
    traces = {t["model_name"]: t for t in traces_in(tmp_path / "trace.json")}
    models_by_id = {t["id"]: name for name, t in traces.items()}
    parents = {name: models_by_id.get(t.get("parent_id")) for name, t in traces.items()}
    assert parents == dict(outer=None, neg="outer", inner="outer", exp="inner", slow="inner")
    assert (names(traces["inner"]), names(traces["slow"])) == (REQUEST, VISIT)
    times = {stamp["name"]: stamp["ns"] for stamp in traces["slow"]["timestamps"]}
    assert times["COMPUTE_OUTPUT_START"] - times["COMPUTE_INPUT_END"] >= 50e6


def test_rate_count_and_frequency_by_the_older_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.0").write_text("of an earlier run")
    flags = "--trace-file t --trace-level MAX --trace-rate 3 --trace-count 5"
    with serving(
        tmp_path / "m", *PAIR, flags=[*flags.split(), "--trace-log-frequency=2"]
    ) as daemon:
        send(daemon, "neg", *range(1, 22))
        # The last file is short, and comes as soon as the count is spent.
        until((tmp_path / "t.3").exists)
        assert rest(daemon, "/v2/trace/setting")[1]["trace_count"] == "0"
    assert [ids_in(tmp_path / f"t.{n}") for n in (1, 2, 3)] == [["3", "6"], ["9", "12"], ["15"]]
    assert (tmp_path / "t.0").read_text() == "of an earlier run"
    assert len(list(tmp_path.glob("t*"))) == 4


def test_a_model_follows_what_it_has_not_set(tmp_path):
    with tracing(tmp_path) as daemon:
        client = triton_http.InferenceServerClient(daemon.http_address)
        defaults = {
            "trace_level": ["OFF"],
            "trace_rate": "1000",
            "trace_count": "-1",
            "log_frequency": "0",
            "trace_file": f"{tmp_path}/trace.json",
            "trace_mode": "triton",
        }
        assert client.get_trace_settings() == client.get_trace_settings("neg") == defaults
        on = {"trace_level": ["TIMESTAMPS"]}
        assert client.update_trace_settings("neg", on) == defaults | on
        answer = daemon.client.update_trace_settings(settings={"trace_rate": "1"})
        assert answer.settings["trace_rate"].value == ["1"]
        assert client.get_trace_settings("neg") == defaults | on | {"trace_rate": "1"}
        send(daemon, "neg", "own level")
        send(daemon, "exp", "off")
        daemon.client.update_trace_settings("neg", {"trace_level": None})
        send(daemon, "neg", "cleared")
        client.update_trace_settings(settings=on)
        client.update_trace_settings("exp", {"trace_count": "1"})
        send(daemon, "exp", "counted", "spent")
        send(daemon, "neg", "for all")
        assert client.update_trace_settings(settings=dict.fromkeys([*on, "trace_rate"])) == defaults
        with refused("NOT_FOUND", "absent"):
            daemon.client.get_trace_settings("absent")
    assert ids_in(tmp_path / "trace.json") == ["own level", "counted", "for all"]


@pytest.mark.parametrize(
    ("setting", "status", "cause"),
    [
        ({"trace_rate": "-1"}, 400, "trace_rate"),
        ({"trace_count": "many"}, 400, "trace_count"),
        ({"trace_count": ["1", "2"]}, 400, "trace_count"),
        ({"trace_count": {"a": 1}}, 400, "trace_count"),
        ({"trace_level": ["LOUD"]}, 400, "LOUD"),
        ({"trace_level": ["OFF", "TIMESTAMPS"]}, 400, "both"),
        ({"trace_level": ["TIMESTAMPS"]}, 400, "nowhere to go"),
        ({"trace_colour": "red"}, 400, "trace_colour"),
        ({"trace_level": ["TENSORS"]}, 501, "TENSORS"),
        ({"trace_file": "elsewhere"}, 501, "trace_file"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(daemon, setting, status, cause):
    answer = rest(daemon, "/v2/trace/setting", {"log_frequency": 5} | setting)
    assert (answer[0], cause in answer[1]["error"]) == (status, True)
    assert rest(daemon, "/v2/trace/setting")[1]["log_frequency"] == "0"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("rate", "KEY=VALUE"),
        ("rate=often", "trace_rate"),
        ("mode=zipkin", "zipkin"),
        ("level=TENSORS", "TENSORS"),
        ("triton,colour=red", "triton,colour"),
        ("opentelemetry,resource=name", "resource=KEY=VALUE"),
    ],
)
def test_a_bad_flag_is_named(setting, cause):
    command = [DIST / "bin/quernd", "--trace-config", setting]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (result.returncode, cause in result.stderr) == (2, True)


def test_it_does_not_start_if_traces_cannot_be_written(tmp_path):
    assert "nowhere to go" in failure_to_start("--trace-level=TIMESTAMPS")
    assert "absent/t" in failure_to_start(f"--trace-file={tmp_path}/absent/t")
    assert "not an ordinary file" in failure_to_start(f"--trace-file={tmp_path}")
