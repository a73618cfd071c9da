from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from checks import refused, rest, until
from gated import GatedDaemon, X, open_stream
from harness.daemon import tensors
from harness.graphs import parse
from harness.repositories import DECOUPLED, X_TO_Y, chain, ensemble, port, python_model, write_files
from jobs import ADDER, FAILS, add, adding, serving, states, unary

ONE_TO_THREE = {"x": np.float32([1, 2, 3])}
SUM = {"sum/1/model.onnx": parse("g (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")}
PARTS = [unary("neg", "Neg"), unary("exp", "Exp"), SUM]
# Its steps are listed against the flow of their data.
DIAMOND = ensemble(
    "diamond",
    X_TO_Y + port("output", "negated"),
    ("sum", {"a": "negated", "b": "raised"}, {"y": "y"}),
    ("neg", {"x": "x"}, {"y": "negated"}),
    ("exp", {"x": "x"}, {"y": "raised"}),
)


def test_tensors_flow_through_branches_and_nested_ensembles(tmp_path):
    with serving(tmp_path, *PARTS, DIAMOND, chain("a_outer", "neg", "diamond", "neg")) as daemon:
        x = ONE_TO_THREE["x"]
        answer = daemon.infer("diamond", ONE_TO_THREE)
        assert list(answer) == ["negated", "y"]
        np.testing.assert_allclose([answer["negated"], answer["y"]], [-x, np.exp(x) - x], 1e-6)
        np.testing.assert_allclose(
            daemon.infer("a_outer", ONE_TO_THREE)["y"], -x - np.exp(-x), 1e-6
        )
        daemon.infer("diamond", ONE_TO_THREE, outputs=[triton.InferRequestedOutput("negated")])
        counts = {
            name: daemon.statistics(name).success.count for name in ("diamond", "neg", "exp", "sum")
        }
        assert counts == {"diamond": 3, "neg": 5, "exp": 2, "sum": 2}
        assert daemon.client.get_model_metadata("diamond").platform == "ensemble"


def test_branches_run_at_the_same_time(plugin_folder, tmp_path):
    ports = (
        port("input", "x", dims="1, 4")
        + port("output", "a", dims="1, 4")
        + port("output", "b", dims="1, 4")
    )
    steps = [(f"gate_{side}", {"x": "x"}, {"gate": side}) for side in "ab"]
    write_files(tmp_path / "models", ensemble("both", ports, *steps))
    with GatedDaemon(
        plugin_folder("libfaulty.so"), f"--model-repository={tmp_path}/models", threads=2
    ) as daemon:
        for side in "ab":
            daemon.load_gated(f"gate_{side}")
        daemon.client.load_model("both")
        with daemon.closed():
            request = daemon.pool.submit(daemon.infer, "both", X)
            until(lambda: daemon.arrivals() == 2)
            # The request keeps the models that it began with.
            daemon.client.unload_model("gate_a")
        assert list(request.result()) == ["a", "b"]


def test_batch_axes_are_added_and_dropped_between_steps(tmp_path):
    batched = {
        "batched/1/model.onnx": parse("g (float[b, 3] x) => (float[b, 3] y) { y = Neg(x) }"),
        "batched/config.pbtxt": "max_batch_size: 4",
    }
    with serving(
        tmp_path, batched, unary("exp", "Exp"), chain("mixed", "batched", "exp", "batched")
    ) as daemon:
        np.testing.assert_allclose(
            daemon.infer("mixed", ONE_TO_THREE)["y"], -np.exp(-ONE_TO_THREE["x"]), 1e-6
        )
        with refused(
            "INVALID_ARGUMENT", "in ensemble 'mixed', step 'batched'", "expected shape [-1,3]"
        ):
            daemon.infer("mixed", {"x": np.float32([1, 2])})


BROKEN = {
    "no step": ensemble("e", X_TO_Y),
    "step 'absent'": chain("e", "absent"),
    "'b' is not in its input_map": ensemble("e", X_TO_Y, ("sum", {"a": "x"}, {"y": "y"})),
    "unknown input 'q'": ensemble("e", X_TO_Y, ("neg", {"x": "x", "q": "x"}, {"y": "y"})),
    "unknown output 'q'": ensemble("e", X_TO_Y, ("neg", {"x": "x"}, {"q": "y"})),
    "two producers": ensemble("e", X_TO_Y, *[("neg", {"x": "x"}, {"y": "y"})] * 2),
    "no step takes the ensemble's input 'z'": chain("e", "neg", ports=X_TO_Y + port("input", "z")),
    "no step gives the ensemble's output 'z'": chain(
        "e", "neg", ports=X_TO_Y + port("output", "z")
    ),
    "takes 'y', which": ensemble("e", X_TO_Y, ("sum", {"a": "x", "b": "y"}, {"y": "y"})),
    "but the tensor 'x' is int32": chain("e", "neg", ports=X_TO_Y.replace("FP32", "INT32", 1)),
    "but the tensor 'x' is float32[2,2,2]": chain(
        "e", "neg", ports=X_TO_Y.replace("-1", "2, 2, 2", 1)
    ),
    "no instance_group": chain("e", "neg", ports=X_TO_Y + "instance_group { count: 1 }"),
    "cycle": chain("e", "f") | chain("f", "e"),
}


def test_an_ensemble_that_does_not_fit_together_fails_its_load(tmp_path):
    with serving(tmp_path, *PARTS) as daemon:
        for cause, files in BROKEN.items():
            write_files(tmp_path, files)
            with pytest.raises(Exception, match=cause.replace("[", r"\[")):
                daemon.client.load_model("e")
        write_files(tmp_path, chain("e", "neg"))
        daemon.client.load_model("f")
        write_files(tmp_path, chain("e", "f"))
        with refused("INVALID_ARGUMENT", "cycle: e, f, e"):
            daemon.client.load_model("e")
        assert daemon.infer("f", ONE_TO_THREE)["y"].tolist() == [-1, -2, -3]


def test_steps_load_and_unload_with_their_ensemble(tmp_path):
    with serving(tmp_path, *PARTS, DIAMOND, chain("other", "exp")) as daemon:
        daemon.client.unload_model("neg")
        assert "step 'neg'" in states(daemon)["diamond"]
        assert not daemon.client.is_model_ready("diamond")
        with refused("UNAVAILABLE", "step 'neg'"):
            daemon.infer("diamond", ONE_TO_THREE)
        for name in ("exp", "sum"):
            daemon.client.unload_model(name)
        daemon.client.load_model("diamond")
        daemon.client.load_model("sum")
        assert set(states(daemon).values()) == {"READY"}
        assert (
            rest(
                daemon,
                "/v2/repository/models/diamond/unload",
                {"parameters": {"unload_dependents": True}},
            )[0]
            == 200
        )
        assert [name for name, state in states(daemon).items() if state == "READY"] == [
            "exp",
            "other",
            "sum",
        ]
        daemon.load("exp", parse("g (float[n] x) => (float[n] y) { y = Abs(x) }"))
        assert daemon.infer("other", {"x": np.float32([-2])})["y"] == 2
        daemon.load("exp", parse("g (int32[n] x) => (int32[n] y) { y = Abs(x) }"))
        with refused("UNAVAILABLE", "but the tensor 'x' is float32"):
            daemon.infer("other", ONE_TO_THREE)


STATEFUL_ADDER = {
    "adder/1/model.onnx": ADDER,
    "adder/config.pbtxt": 'parameters { key: "quern.state" value { string_value: "total=next" } }',
}
PAIRS = X_TO_Y.replace("-1", "-1, 2")
SLOW_AT_FIRST = """
def execute(self, requests):
    time.sleep(0.2 * (x(requests[0])[0, 0] == 1))
    return [y(x(request)) for request in requests]
"""
REJECTS_LARGE = """
def execute(self, requests):
    assert x(requests[0]).max() < 1000, "too large"
    return [y(x(request)) for request in requests]
"""


def test_a_sequence_keeps_its_order_and_its_state_through_an_ensemble(tmp_path):
    models = [
        STATEFUL_ADDER,
        python_model("before", SLOW_AT_FIRST, PAIRS + "instance_group { count: 2 }"),
        python_model("after", REJECTS_LARGE, PAIRS),
        ensemble(
            "job",
            PAIRS + port("input", "i", "INT64", "-1, 1"),
            ("before", {"x": "x"}, {"y": "a"}),
            ("adder", {"x": "a", "i": "i"}, {"y": "b"}),
            ("after", {"x": "b"}, {"y": "y"}),
        ),
    ]
    with serving(tmp_path, *models) as daemon:
        client, answer = open_stream(daemon)
        with client:
            for value in (1, 10, 100):
                client.async_stream_infer(
                    "job", tensors(adding(value)), sequence_id=1, sequence_start=value == 1
                )
            assert [answer().as_numpy("y")[0, 0] for _ in range(3)] == [1, 11, 111]
        for flags in [{}, {"start": True}, {"end": True}]:
            with refused("INTERNAL", "step 'after'", "too large"):
                add(daemon, 1, 5000, name="job", **flags)
        with refused("INVALID_ARGUMENT", "step 'adder'"):
            add(daemon, 1, 2, index=FAILS, name="job")
        assert add(daemon, 1, 2, end=True, name="job") == 113
        with refused("INTERNAL", "too large"):
            add(daemon, 2, 5000, start=True, name="job")
        assert daemon.metric("quern_live_sequences") == 0


# It holds a request whose sum is 1000 or more until the file `go` exists, and fails one of 5000.
HOLDS_LARGE = """
def execute(self, requests):
    total = x(requests[0])
    if total.max() >= 1000:
        open(pb.get_model_dir() + "/held", "w")
        while not os.path.exists(pb.get_model_dir() + "/go"): time.sleep(0.01)
    assert total.max() < 5000, "too large"
    return [y(total)]
"""
HELD_JOB = [
    STATEFUL_ADDER,
    python_model("after", HOLDS_LARGE, PAIRS),
    ensemble(
        "job",
        PAIRS + port("input", "i", "INT64", "-1, 1"),
        ("adder", {"x": "x", "i": "i"}, {"y": "b"}),
        ("after", {"x": "b"}, {"y": "y"}),
    ),
]


@pytest.mark.parametrize("flag", ["start", "end"])
def test_undoing_a_request_spares_what_another_caller_has_done_since(tmp_path, flag):
    with serving(tmp_path, *HELD_JOB) as daemon, ThreadPoolExecutor() as pool:
        add(daemon, 7, 1, start=True, name="job")
        failing = pool.submit(add, daemon, 7, 5000, name="job", **{flag: True})
        until((tmp_path / "after/1/held").exists)
        add(daemon, 7, 20, start=True)
        (tmp_path / "after/1/go").touch()
        with refused("INTERNAL", "too large"):
            failing.result()
        assert add(daemon, 7, 3) == 23


def test_a_cancelled_request_is_undone_and_takes_those_behind_it_along(tmp_path):
    with serving(tmp_path, *HELD_JOB) as daemon, ThreadPoolExecutor() as pool:
        add(daemon, 7, 1, start=True, name="job")
        held = daemon.client.async_infer(
            "job", tensors(adding(1000)), lambda **_: None, sequence_id=7
        )
        until((tmp_path / "after/1/held").exists)
        behind = pool.submit(add, daemon, 7, 10, name="job")
        until(lambda: daemon.metric("nv_inference_pending_request_count") == 1)
        held.cancel()
        # The daemon hears of that before it answers a later call on the same connection.
        daemon.client.is_server_live()
        (tmp_path / "after/1/go").touch()
        with refused("CANCELLED", "an earlier step of its sequence"):
            behind.result()
        assert add(daemon, 7, 3, name="job") == 4


def test_a_decoupled_step_may_answer_once_it_has_seen_the_whole_sequence(tmp_path):
    collects = """
    seen = []
    def execute(self, requests):
        for request in requests:
            self.seen.append(request)
            if request.flags() & pb.TRITONSERVER_REQUEST_FLAG_SEQUENCE_END:
                self.seen[0].get_response_sender().send(y([x(r)[0] for r in self.seen]))
                self.seen.clear()
    """
    config = X_TO_Y + DECOUPLED + "sequence_batching { max_sequence_idle_microseconds: 60000000 }"
    models = [python_model("collects", collects, config), chain("job", "neg", "collects", "neg")]
    with serving(tmp_path, *PARTS, *models) as daemon:
        client, answer = open_stream(daemon)
        with client:
            for i in range(200):
                flags = {
                    "sequence_id": 1,
                    "sequence_start": i % 50 == 0,
                    "sequence_end": i % 50 == 49,
                }
                client.async_stream_infer("job", tensors({"x": np.float32([i])}), **flags)
            answers = sorted(answer().as_numpy("y").tolist() for _ in range(4))
        assert answers == np.arange(200).reshape(4, 50).tolist()


def test_a_limit_on_waiting_responses_is_only_a_hint(tmp_path):
    text = chain("e", "neg")["e/config.pbtxt"].replace("step {", "max_inflight_requests: 2 step {")
    with serving(tmp_path, *PARTS, {"e/config.pbtxt": text}) as daemon:
        assert "ignoring ensemble_scheduling.max_inflight_requests" in daemon.log
        assert daemon.infer("e", ONE_TO_THREE)["y"].tolist() == [-1, -2, -3]


def test_an_ensemble_may_repeat_the_reshapes_of_its_steps(tmp_path):
    ports = "max_batch_size: 2 " + port("input", "x", dims="4", more="reshape { shape: [2, 2] }")
    ports += port("output", "y", dims="1", more="reshape { shape: [] }")
    corner = "def execute(self, requests): return [y(x(r)[:, 1, {}]) for r in requests]"
    models = [python_model("flat", corner.format("0"), ports), chain("a", "flat", ports=ports)]
    models += [python_model("tall", corner.format(":1"), ports), chain("b", "tall", ports=ports)]
    with serving(tmp_path, *models) as daemon:
        for name in "ab":
            assert daemon.infer(name, {"x": np.float32([[1, 2, 3, 4]])})["y"].tolist() == [[3]]


def test_a_profile_covers_the_steps(tmp_path):
    twice = python_model(
        "twice", "def execute(self, requests): return [y(2 * x(r)) for r in requests]"
    )
    np.savez(tmp_path / "request.npz", **ONE_TO_THREE)
    with serving(
        tmp_path / "models", *PARTS, DIAMOND, twice, chain("job", "twice", "diamond")
    ) as daemon:
        daemon.infer("job", ONE_TO_THREE)
        for choice in [("--request", tmp_path / "request.npz"), ("--shape", "x=64"), ("--last",)]:
            profile = daemon.query("profile", "job", *choice)
            assert [(node["name"], node["stage"]) for node in profile["nodes"]] == [
                ("twice", 0),
                ("diamond/neg/y", 1),
                ("diamond/exp/y", 2),
                ("diamond/sum/y", 3),
            ]
            assert sum(node["share"] for node in profile["nodes"]) == pytest.approx(1)
        assert "twice" in daemon.run("profile", "job", "--last", "--brief").stdout
        assert daemon.statistics("twice").success.count == 1
        assert "is an ensemble; ask about one of its steps" in daemon.run("plan", "job").stderr
