"""Triton's sequence_batching."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from checks import refused, rest, until
from gated import open_stream
from harness.daemon import Daemon, tensors
from harness.graphs import parse
from jobs import ADDER, FAILS, add, adding
from tritonclient.utils import InferenceServerException

STATE = {"input_name": "total", "output_name": "next", "data_type": "TYPE_FP32", "dims": [2]}


def load(daemon, max_batch_size=4, state=STATE, **batching):
    batching = {"state": [state], "max_sequence_idle_microseconds": 60_000_000, **batching}
    daemon.load(
        "adder", ADDER, config={"max_batch_size": max_batch_size, "sequence_batching": batching}
    )


def test_each_sequence_has_its_own_state(daemon):
    load(daemon)
    ids = [1, "1", 2**63 + 5, "ünï"]
    assert [add(daemon, own, 10 * i, start=True) for i, own in enumerate(ids[:2] + ids[3:])] == [
        0,
        10,
        20,
    ]
    assert [add(daemon, own, 1) for own in ids[:2] + ids[3:]] == [1, 11, 21]
    assert add(daemon, 1, 5, start=True) == 5
    assert add(daemon, 1, 1, end=True) == 6
    with refused("INVALID_ARGUMENT", "sequence 1 is not live", "sequence_start"):
        add(daemon, 1, 1)
    assert add(daemon, 1, 3, start=True, end=True) == 3
    assert daemon.metric("quern_live_sequences", "adder") == 2
    given = [
        {"name": n, "datatype": t, "shape": s, "data": d}
        for n, t, s, d in [("x", "FP32", [1, 2], [7, 7]), ("i", "INT64", [1, 1], [0])]
    ]
    for start, total in [(True, 7), (False, 14)]:
        body = {"inputs": given, "parameters": {"sequence_id": ids[2], "sequence_start": start}}
        assert rest(daemon, "/v2/models/adder/infer", body)[1]["outputs"][0]["data"] == [total] * 2


def test_a_sequence_goes_on_over_any_transport(daemon):
    load(daemon)
    add(daemon, 9, 1, start=True)
    with tritonclient.http.InferenceServerClient(daemon.http_address) as client:
        result = client.infer("adder", tensors(adding(2), tritonclient.http), sequence_id=9)
    assert result.as_numpy("y")[0, 0] == 3
    assert add(daemon, 9, 4) == 7


def test_states_are_hidden_unless_listed(daemon):
    load(daemon)
    metadata = daemon.client.get_model_metadata("adder")
    assert [[t.name for t in side] for side in (metadata.inputs, metadata.outputs)] == [
        ["x", "i"],
        ["y"],
    ]
    assert [t.name for t in daemon.client.get_model_config("adder").config.input] == ["x", "i"]
    with refused("INVALID_ARGUMENT", "'total' cannot be sent"):
        daemon.infer(
            "adder",
            {**adding(1), "total": np.float32([[1, 1]])},
            sequence_id=1,
            sequence_start=True,
        )
    with refused("INVALID_ARGUMENT", "'next' is a state"):
        add(daemon, 1, 1, start=True, outputs=[tritonclient.grpc.InferRequestedOutput("next")])
    config = {
        "max_batch_size": 1,
        "sequence_batching": {"state": [STATE]},
        "output": [{"name": "next"}],
    }
    daemon.load("adder", ADDER, config=config)
    for start, total in [(True, 2), (False, 4)]:
        answer = daemon.infer("adder", adding(2), sequence_id=1, sequence_start=start)
        assert {name: value.tolist() for name, value in answer.items()} == {
            "next": [[total, -total]]
        }


def test_bad_steps_are_refused_and_change_nothing(daemon):
    load(daemon)
    with refused("INVALID_ARGUMENT", "needs a sequence_id"):
        daemon.infer("adder", adding(1))
    with refused("INVALID_ARGUMENT", "batch of 1, got 2"):
        daemon.infer(
            "adder",
            {"x": np.ones((2, 2), "f4"), "i": np.zeros((2, 1), "i8")},
            sequence_id=1,
            sequence_start=True,
        )
    with refused("INVALID_ARGUMENT", "out of range"):
        add(daemon, 1, 100, start=True, index=FAILS)
    with refused("INVALID_ARGUMENT", "not live"):
        add(daemon, 1, 1)
    add(daemon, 1, 1, start=True)
    for flags in [{}, {"start": True}, {"end": True}]:
        with refused("INVALID_ARGUMENT", "out of range"):
            add(daemon, 1, 100, index=FAILS, **flags)
    assert add(daemon, 1, 1) == 2
    status, reply = rest(
        daemon, "/v2/models/adder/infer", {"inputs": [], "parameters": {"sequence_id": -1}}
    )
    assert (status, "sequence_id" in reply["error"]) == (400, True)


def test_an_idle_sequence_expires_and_frees_its_state(daemon):
    load(daemon, max_sequence_idle_microseconds=200_000)
    add(daemon, 1, 1, start=True)
    until(lambda: daemon.metric("quern_live_sequences", "adder") == 0)
    with refused("INVALID_ARGUMENT", "not live", "200ms idle"):
        add(daemon, 1, 1)


def test_steps_sent_without_waiting_run_in_order(daemon):
    load(daemon)
    client, answer = open_stream(daemon)
    steps = [(own, step) for step in range(40) for own in (1, 2, 3)]
    with client:
        for own, step in steps:
            flags = {"sequence_start": step % 20 == 0, "sequence_end": step % 20 == 19}
            client.async_stream_infer("adder", tensors(adding(own)), sequence_id=own, **flags)
        assert [answer().as_numpy("y")[0, 0] for _ in steps] == [
            own * (step % 20 + 1) for own, step in steps
        ]


def test_steps_of_different_sequences_share_a_batch_and_fail_alone(gated):
    load(gated)
    for own in (1, 2, 3):
        add(gated, own, own, start=True)
    for failing in (None, 2):
        with gated.busy():
            steps = {
                own: gated.enqueue("adder", adding(10, FAILS * (own == failing)), sequence_id=own)
                for own in (1, 2, 3)
            }
        assert [own for own, step in steps.items() if step.exception()] == [failing] * bool(failing)
    assert gated.batches("adder")[3] == 1
    assert [add(gated, own, 0) for own in (1, 2, 3)] == [21, 12, 23]


def test_a_cancelled_step_takes_the_waiting_ones_with_it(gated):
    load(gated)
    add(gated, 1, 1, start=True)
    with gated.busy():
        first = gated.client.async_infer(
            "adder", tensors(adding(10)), lambda result, error: None, sequence_id=1
        )
        until(gated.pending)
        second = gated.enqueue("adder", adding(100), sequence_id=1)
        first.cancel()
        with refused("CANCELLED", "earlier step"):
            second.result()
    assert add(gated, 1, 1) == 2


def test_sequences_beyond_the_candidates_wait_in_a_bounded_backlog(gated):
    load(gated, oldest={"max_candidate_sequences": 1})
    add(gated, 1, 1, start=True)
    with refused("UNAVAILABLE", "timeout"):
        add(gated, 9, 1, start=True, timeout=20_000)
    waiting = [
        gated.enqueue("adder", adding(own), sequence_id=own, sequence_start=True, sequence_end=True)
        for own in range(2, 8)
    ]
    with refused("UNAVAILABLE", "queue is full"):
        add(gated, 8, 1, start=True)
    assert not any(step.done() for step in waiting)
    assert add(gated, 1, 1, end=True) == 2
    assert [step.result()["y"][0, 0] for step in waiting] == list(range(2, 8))


def test_control_inputs_tell_the_graph_where_it_stands(daemon):
    graph = parse("""g (float[b, 1] x, float[b, 1] start, int32[b, 1] end, bool[b, 1] ready,
            int32[b, 1] id)
        => (float[b, 1] s, int32[b, 1] e, bool[b, 1] r, int32[b, 1] i) {
        s = Identity(start) e = Identity(end) r = Identity(ready) i = Identity(id) }""")
    controls = {
        "start": {"kind": "CONTROL_SEQUENCE_START", "fp32_false_true": [-1, 2.5]},
        "end": {"kind": "CONTROL_SEQUENCE_END", "int32_false_true": [3, 4]},
        "ready": {"kind": "CONTROL_SEQUENCE_READY", "bool_false_true": [False, True]},
        "id": {"kind": "CONTROL_SEQUENCE_CORRID", "data_type": "TYPE_INT32"},
    }
    listed = [{"name": name, "control": [control]} for name, control in controls.items()]
    batching = {"control_input": listed, "max_sequence_idle_microseconds": 60_000_000}
    daemon.load("controlled", graph, config={"max_batch_size": 2, "sequence_batching": batching})

    def step(sequence=2**32 + 7, **flags):
        answer = daemon.infer(
            "controlled", {"x": np.ones((1, 1), "f4")}, sequence_id=sequence, **flags
        )
        return [answer[name].item() for name in "seri"]

    assert step(sequence_start=True) == [2.5, 3, True, 7]
    assert step(sequence_end=True) == [-1, 4, True, 7]
    with refused("INVALID_ARGUMENT", "sequence_id as a number"):
        step("text", sequence_start=True)


def test_an_initial_state_comes_from_its_file_after_a_restart_too(tmp_path):
    initial = {"name": "first", "data_type": "TYPE_FP32", "dims": [2], "data_file": "first.bin"}
    config = json.dumps(
        {
            "max_batch_size": 1,
            "sequence_batching": {"state": [{**STATE, "initial_state": [initial]}]},
        }
    )
    files = {
        "file:1/model.onnx": ADDER,
        "file:initial_state/first.bin": np.float32([40, 0]).tobytes(),
    }
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        with refused("INVALID_ARGUMENT", "state 'total'", "truncated"):
            daemon.client.load_model(
                "adder", config=config, files={**files, "file:initial_state/first.bin": b"1234"}
            )
        daemon.client.load_model("adder", config=config, files=files)
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        assert add(daemon, 1, 2, start=True, end=True) == 42


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"input_name": "absent"}, "unknown input 'absent'"),
        ({"output_name": "absent"}, "unknown output 'absent'"),
        ({"data_type": "TYPE_INT32"}, "but int32 in the configuration"),
        ({"dims": [3]}, "expected dims that fit"),
        ({"initial_state": [{"data_type": "TYPE_FP32", "dims": [-1], "zero_data": True}]}, "no -1"),
    ],
)
def test_a_state_that_does_not_fit_fails_the_load(daemon, change, cause):
    with refused("INVALID_ARGUMENT", cause):
        load(daemon, state=STATE | change)


def test_memory_bounds_the_live_sequences():
    graph = parse("""g (float[1] x, float[262144] kept) => (float[1] y, float[262144] next) {
        next = Add(kept, x) y = ReduceMax(next) }""")
    with Daemon("--memory-limit=32MiB", "--tuning=heuristic") as daemon:
        daemon.load("large", graph, state="kept=next")

        def step(sequence, **flags):
            return daemon.infer(
                "large", {"x": np.float32([sequence])}, sequence_id=sequence, **flags
            )["y"][0]

        def fill():
            for sequence in range(1, 40):
                step(sequence, sequence_start=True)

        with refused("UNAVAILABLE", "no memory for a new sequence", "try again"):
            fill()
        live = int(daemon.metric("quern_live_sequences"))
        assert 16 <= live < 32
        assert [step(own, sequence_end=True) for own in range(1, live + 1)] == [
            2 * own for own in range(1, live + 1)
        ]
        assert step(99, sequence_start=True, sequence_end=True) == 99


def test_a_stopping_daemon_lets_live_sequences_finish_and_starts_none():
    with Daemon("--tuning=heuristic") as daemon, ThreadPoolExecutor(1) as pool:
        load(daemon)
        add(daemon, 1, 0, start=True)

        def until_refused():
            for count in range(1, 10_000):
                assert add(daemon, 1, 1) == count
                try:
                    add(daemon, 2, 0, start=True, end=True)
                except InferenceServerException as error:
                    return count, error.message()
                time.sleep(0.01)
            return None

        stepping = pool.submit(until_refused)
        daemon.process.terminate()
        count, refusal = stepping.result()
        assert "stopping" in refusal
        assert not daemon.client.is_server_ready()
        assert add(daemon, 1, 1, end=True) == count + 1
