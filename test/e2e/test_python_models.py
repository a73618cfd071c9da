import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from checks import assert_close, refused, rest, until
from harness.daemon import Daemon, tensors
from harness.repositories import X_TO_Y, port, python_model, write_files
from jobs import serving, states, unary

TWICE = python_model("twice", "def execute(self, requests): return [y(2 * x(r)) for r in requests]")
ONE = {"x": np.float32([1])}
# It answers with its process's id, unless `x` tells it to misbehave.
RAISES, REFUSES, EXITS, CRASHES, HANGS, FORGETS = range(1, 7)
MOODY = """
def execute(self, requests):
    mood = x(requests[0])[0]
    if mood == 1: raise ValueError("no such é")
    if mood == 2: return [pb.InferenceResponse(error=pb.TritonError("not here",
            pb.TritonError.NOT_FOUND))]
    if mood == 3: os._exit(3)
    if mood == 4: os.kill(os.getpid(), 11)
    if mood == 5: time.sleep(600)
    if mood == 6: return []
    return [y([os.getpid()])]
"""


def mood(daemon, number=0, name="moody", **options):
    return int(daemon.infer(name, {"x": np.float32([number])}, **options)["y"][0])


def is_running(process):
    status = Path(f"/proc/{process}/stat")
    return status.exists() and status.read_text().rpartition(") ")[2][0] != "Z"


def test_every_type_and_size_makes_the_trip(tmp_path):
    kinds = {
        "BOOL": bool,
        "STRING": object,
        "FP16": "f2",
        "FP64": "f8",
        "UINT8": "u1",
        "INT64": "i8",
    }
    config = "".join(
        port("input", f"{k}_in", k, "-1, -1") + port("output", k, k, "-1, -1") for k in kinds
    )
    echo = """
    def execute(self, requests):
        given = requests[0].inputs()
        return [pb.InferenceResponse([pb.Tensor(t.name()[:-3], t.as_numpy().T) for t in given])]
    """
    with serving(tmp_path, python_model("echo", echo, config)) as daemon:
        for rows in (0, 3, 50_000):
            numbers = np.arange(rows * 2).reshape(rows, 2) % 7
            arrays = {
                k: (numbers.astype("S") if k == "STRING" else numbers).astype(own)
                for k, own in kinds.items()
            }
            answer = daemon.infer("echo", {f"{k}_in": array for k, array in arrays.items()})
            assert_close(answer, {k: array.T for k, array in arrays.items()}, 0)
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_model_learns_what_triton_tells_it(tmp_path):
    methods = """
    def initialize(self, args):
        import helper
        config = json.loads(args["model_config"])
        kind = pb.triton_string_to_numpy(pb.get_output_config_by_name(config, "y")["data_type"])
        self.known = [args["model_name"], args["model_version"], args["model_instance_kind"],
                helper.WORD,
                      os.path.relpath(pb.get_model_dir(),
                              args["model_repository"]), kind is np.object_,
                      config["parameters"]["word"]["string_value"], config["input"][0]["dims"]]
        pb.Logger.log_warn("two\\nlines")
    def execute(self, requests):
        r = requests[0]
        told = [r.request_id(), r.correlation_id(), r.flags(), json.loads(r.parameters()),
                r.requested_output_names(), pb.get_input_tensor_by_name(r, "absent")]
        return [pb.InferenceResponse([pb.Tensor("y", np.array([json.dumps(self.known + told)]))],
                parameters={"n": 3})]
    def finalize(self):
        pb.Logger.log_info("finalized")
    """
    config = (
        port("input", "x")
        + port("input", "absent", more="optional: true")
        + port("output", "y", "STRING", "1")
    )
    config += 'parameters { key: "word" value { string_value: "mill" } }'
    with serving(
        tmp_path, python_model("told", methods, config), {"told/1/helper.py": "WORD = 'near'"}
    ) as daemon:
        options = {
            "request_id": "r",
            "sequence_id": "s",
            "sequence_end": True,
            "parameters": {"heat": 0.5, "top": 2},
        }
        result = daemon.client.infer("told", tensors(ONE), **options)
        known = ["told", "1", "CPU", "near", "1", True, "mill", [-1]]
        assert json.loads(result.as_numpy("y")[0]) == [
            *known,
            "r",
            "s",
            2,
            {"heat": 0.5, "top": 2},
            ["y"],
            None,
        ]
        assert result.get_response().parameters["n"].int64_param == 3
        assert "model 'told': two\\nlines" in daemon.log
        assert "ignoring" not in daemon.log
        daemon.client.unload_model("told")
        assert "finalized" in daemon.log


def test_a_model_completes_its_own_configuration_and_is_warmed_up(tmp_path):
    methods = """
    calls = 0
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "x", "data_type": "TYPE_FP32", "dims": [1]})
        config.add_output({"name": "y", "data_type": "TYPE_FP32", "dims": [1]})
        config.set_max_batch_size(4)
        return config
    async def execute(self, requests):
        self.calls += 1
        return [y(x(request) * self.calls) for request in requests]
    """
    warm_up = """model_warmup { name: "w" batch_size: 1 count: 2
        inputs { key: "x" value { data_type: TYPE_FP32 dims: 1 zero_data: true } } }"""
    bare = {"bare/1/model.py": python_model("bare", methods)["bare/1/model.py"]}
    with serving(tmp_path, bare, python_model("warm", methods, warm_up)) as daemon:
        assert daemon.client.get_model_config("bare").config.max_batch_size == 4
        assert [
            daemon.infer(name, {"x": np.float32([[5]])})["y"].item() for name in ("bare", "warm")
        ] == [5, 15]


def test_waiting_requests_arrive_as_one_list(tmp_path):
    config = (
        X_TO_Y + "max_batch_size: 3 dynamic_batching { max_queue_delay_microseconds: 60000000 }"
    )
    methods = """
    def execute(self, requests):
        reused, responses = np.zeros((1, 2), "f4"), []
        for request in requests:
            reused[0] = x(request)[0, 0], len(requests)
            responses.append(pb.InferenceResponse([pb.Tensor("y", reused)]))
        return responses
    """
    with (
        serving(tmp_path, python_model("batched", methods, config)) as daemon,
        ThreadPoolExecutor(3) as pool,
    ):
        answers = pool.map(
            lambda i: daemon.infer("batched", {"x": np.float32([[i]])})["y"].tolist(), range(3)
        )
        assert list(answers) == [[[i, 3]] for i in range(3)]


def test_a_model_calls_others(tmp_path):
    methods = """
    def execute(self, requests):
        name = json.loads(requests[0].parameters())["callee"]
        call = pb.InferenceRequest(model_name=name, requested_output_names=["y"],
                inputs=requests[0].inputs())
        response = call.exec()
        if response.has_error():
            return [response]
        return [y(pb.get_output_tensor_by_name(response,
                "y").as_numpy() + 100 * pb.is_model_ready(name))]
    """
    with serving(
        tmp_path,
        python_model("caller", methods),
        TWICE,
        unary("neg", "Neg"),
        python_model("moody", MOODY),
    ) as daemon:
        assert [
            daemon.infer("caller", ONE, parameters={"callee": name})["y"][0]
            for name in ("neg", "twice")
        ] == [99, 102]
        with refused("NOT_FOUND", "no model named 'absent'"):
            daemon.infer("caller", ONE, parameters={"callee": "absent"})
        with refused("INTERNAL", "ValueError"):
            daemon.infer("caller", ONE, parameters={"callee": "moody"})


def test_a_worker_fails_its_own_requests_and_comes_back(tmp_path):
    with serving(tmp_path, python_model("moody", MOODY), TWICE, flags=["--hang-time=3s"]) as daemon:
        first = mood(daemon)
        for number, code, cause in [
            (RAISES, "INTERNAL", "raised ValueError: no such é (model.py, line 11)"),
            (REFUSES, "NOT_FOUND", "not here"),
            (FORGETS, "INTERNAL", "a response for each of 1 requests"),
        ]:
            with refused(code, cause):
                mood(daemon, number)
        assert mood(daemon) == first
        assert "Traceback" in daemon.log
        for number, cause in [
            (EXITS, "exited with status 3"),
            (CRASHES, "signal 11"),
            (HANGS, "silent for 3s"),
        ]:
            before = mood(daemon)
            with refused("INTERNAL", cause):
                mood(daemon, number)
            assert mood(daemon) != before
            assert not is_running(before)
        assert daemon.infer("twice", ONE)["y"] == 2


def test_a_worker_that_hangs_after_its_caller_has_left_is_replaced(tmp_path):
    with serving(tmp_path, python_model("moody", MOODY)) as daemon:
        before = mood(daemon)
        with refused("DEADLINE_EXCEEDED"):
            mood(daemon, HANGS, client_timeout=0.3)
        assert mood(daemon) != before
        assert "its callers had left while others waited" in daemon.log


def test_a_slow_worker_outlives_a_caller_that_gives_up(tmp_path):
    slow = (
        "def execute(self, requests): time.sleep(int(x(requests[0])[0])); return [y([os.getpid()])]"
    )
    with serving(tmp_path, python_model("moody", slow)) as daemon:
        before = mood(daemon, 2)
        with refused("DEADLINE_EXCEEDED"):
            mood(daemon, 6, client_timeout=0.3)
        assert mood(daemon) == before


def test_a_worker_that_cannot_restart_leaves_the_requests_to_the_others(tmp_path):
    slow = "def execute(self, requests): time.sleep(0.02); return [y([os.getpid()])]"
    with serving(
        tmp_path, python_model("moody", slow, X_TO_Y + "instance_group { count: 2 }")
    ) as daemon:
        doomed, spared = mood(daemon), mood(daemon)
        write_files(tmp_path, {"moody/1/model.py": "import no_such_module"})
        os.kill(doomed, signal.SIGKILL)
        until(lambda: "no_such_module" in daemon.log)
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(lambda _: mood(daemon), range(12))) == {spared}


def test_any_model_may_answer_after_execute_has_returned(tmp_path):
    later = """
    def execute(self, requests):
        if x(requests[0])[0]:
            threading.Timer(0.05, requests[0].get_response_sender().send, [y([8]), FINAL]).start()
    """
    with serving(tmp_path, python_model("moody", later)) as daemon:
        assert mood(daemon, 1) == 8
        with refused("INTERNAL", "no response"):
            mood(daemon, 0)


def test_a_model_has_metrics_of_its_own(tmp_path):
    counts = r"""
    def initialize(self, args):
        kinds = pb.MetricFamily
        self.calls = kinds("calls_total", "Two\nlines", kinds.COUNTER).Metric({"who": 'a"b'})
        self.last = kinds(name="last", description="", kind=kinds.GAUGE).Metric()
        self.sizes = kinds("sizes", "", kinds.HISTOGRAM).Metric(labels={}, buckets=[2, 4])
    def execute(self, requests):
        self.calls.increment(1)
        self.last.set(x(requests[0])[0])
        self.sizes.observe(x(requests[0])[0])
        return [y([self.calls.value()])]
    """
    with serving(
        tmp_path, python_model("moody", counts, X_TO_Y + "instance_group { count: 2 }")
    ) as daemon:
        assert [mood(daemon, size) for size in (9, 2, 3)] == [1, 1, 2]
        lines = set(daemon.metrics().splitlines())
    buckets = {f'sizes_bucket{{le="{le}"}} {n}' for le, n in [(2, 1), (4, 2), ("+Inf", 3)]}
    assert lines >= buckets | {r'calls_total{who="a\"b"} 3', "last 3", "sizes_sum 14"}
    assert r"# HELP calls_total Two\nlines" in lines


def test_a_model_that_cannot_restart_says_why_until_it_can(tmp_path):
    with serving(tmp_path, python_model("moody", MOODY)) as daemon:
        write_files(tmp_path, {"moody/1/model.py": "import no_such_module"})
        os.kill(mood(daemon), signal.SIGKILL)
        until(lambda: not daemon.client.is_model_ready("moody"))
        with refused("UNAVAILABLE", "cannot start", "no_such_module"):
            mood(daemon)
        write_files(tmp_path, python_model("moody", MOODY))
        until(lambda: daemon.client.is_model_ready("moody"))
        assert is_running(mood(daemon))


def test_a_sequence_stays_with_its_worker_and_ends_with_it(tmp_path):
    config = (
        X_TO_Y
        + """instance_group { count: 2 }
        sequence_batching { max_sequence_idle_microseconds: 60000000
        control_input { name: "START" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0,
                7] } } }"""
    )
    methods = """
    def execute(self, requests):
        return [y([os.getpid(), *pb.get_input_tensor_by_name(r, "START").as_numpy()])
                for r in requests]
    """
    with serving(tmp_path, python_model("kept", methods, config)) as daemon:

        def step(sequence, **flags):
            return (
                daemon.infer("kept", ONE, sequence_id=sequence, **flags)["y"].astype(int).tolist()
            )

        (first, flag), (second, _) = step(1, sequence_start=True), step(2, sequence_start=True)
        assert (flag, first == second) == (7, False)
        assert [step(own) for own in (2, 2, 1)] == [[second, 0], [second, 0], [first, 0]]
        os.kill(first, signal.SIGKILL)
        daemon.wait_for_log("starting another")
        with refused("INVALID_ARGUMENT", "has lost this sequence"):
            step(1)
        assert step(2, sequence_end=True) == [second, 0]
        assert step(1, sequence_start=True, sequence_end=True)[1] == 7


def test_workers_hold_nothing_of_the_daemons_and_die_with_it(tmp_path):
    with serving(
        tmp_path / "models", python_model("moody", MOODY), flags=[f"--data-dir={tmp_path}/data"]
    ) as daemon:
        worker = mood(daemon)
        assert sorted(int(file.name) for file in Path(f"/proc/{worker}/fd").iterdir())[:5] == list(
            range(5)
        )
        held = [
            str(file.resolve())
            for file in Path(f"/proc/{worker}/fd").iterdir()
            if int(file.name) > 4
        ]
        assert all("memfd" in name or "/fd/" in name for name in held)
        assert "python" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
        daemon.process.kill()
        until(lambda: not is_running(worker))


def test_python_comes_only_from_the_repository(tmp_path):
    marker = tmp_path / "ran"
    source = f"open({str(marker)!r}, 'w')".encode()
    hidden = {"twice/1/other.py": source}
    with serving(
        tmp_path / "models", TWICE, hidden, flags=[f"--data-dir={tmp_path}/data"]
    ) as daemon:
        python = json.dumps({"backend": "python"})
        for name, config, files in [
            ("sent", python, {"file:1/model.py": source}),
            ("sent", "{}", {"file:1/model.py": source}),
            ("twice", python, {"file:1/model.py": source}),
            (
                "twice",
                json.dumps({"backend": "python", "default_model_filename": "other.py"}),
                None,
            ),
        ]:
            with refused("PERMISSION_DENIED", "only from --model-repository"):
                daemon.client.load_model(name, config=config, files=files)
        (tmp_path / "model.py").write_bytes(source)
        assert daemon.run("load", tmp_path / "model.py").returncode == 1
        daemon.client.load_model("twice")
        assert daemon.infer("twice", ONE)["y"] == 2
    assert not marker.exists()
    with Daemon(f"--model-repository={tmp_path}/models") as daemon:
        assert "needs --python" in states(daemon)["twice"]
        assert rest(daemon, "/v2/health/ready")[0] == 400


@pytest.mark.parametrize(
    ("source", "interpreter", "cause"),
    [
        ("def broken(:", sys.executable, "SyntaxError"),
        ("", sys.executable, "no attribute 'TritonPythonModel'"),
        ("import os; os._exit(4)", sys.executable, "exited with status 4"),
        ("", "/no/such/python", "cannot run --python /no/such/python"),
        ("", "/bin/false", "exited with status 1"),
    ],
)
def test_a_model_that_cannot_start_fails_its_load(tmp_path, source, interpreter, cause):
    write_files(tmp_path, TWICE | {"twice/1/model.py": source})
    with Daemon(f"--model-repository={tmp_path}", f"--python={interpreter}") as daemon:
        assert cause in states(daemon)["twice"]
