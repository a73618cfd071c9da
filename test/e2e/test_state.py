"""Variables, and the other operators with effects."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from checks import refused
from harness import ROOT
from harness.daemon import Daemon
from harness.graphs import Builder, normal

RUNNING_MEAN = ROOT / "docs/examples/running_mean.txtpb"
ROWS = {"rows": np.float32([[10, 0, -30], [30, 0, 10]])}


def state(daemon, model):
    variables = daemon.query("state", "get", model)["variables"]
    return {v["name"]: v["floats"] or v["ints"] for v in variables}


def counter(initial=0):
    """Adds `step` to two variables, and then fails unless `check` is 0."""
    graph = Builder()
    step, check = graph.input("step", [1], np.int64), graph.input("check", [1])
    for name in ("count", "twin"):
        variable = graph.quern("Variable", graph.constant([initial], np.int64), name=name)
        graph.quern("AddUpdate", variable, step, name=f"new_{name}")
    # The search puts the assertion in a later stage than the updates.
    found = graph.node(
        "ReduceSum", graph.node("Gather", check, graph.node("NonZero", check)), keepdims=0
    )
    graph.quern("AssertEqual", graph.constant(0), found, name="guard")
    return graph.model("count", "twin", "new_count")


def count(daemon, step=1, check=0):
    return daemon.infer("counter", {"step": np.array([step]), "check": np.float32([check])})


def test_running_mean_example_and_the_state_commands(daemon, tmp_path):
    daemon.query("load", RUNNING_MEAN)
    daemon.query("profile", "running_mean")
    assert state(daemon, "running_mean")["mean"] == [0, 0, 0]
    daemon.infer("running_mean", ROWS)
    results = daemon.infer("running_mean", ROWS)
    np.testing.assert_allclose(results["centered"], ROWS["rows"] - [2, 0, -1], 1e-6)
    np.testing.assert_allclose(results["new_mean"], [[3.8, 0, -1.9]], 1e-6)

    np.save(tmp_path / "mean.npy", np.float32([[4, np.nan, 4]]))
    daemon.query(
        "state", "set", "running_mean", f"mean={tmp_path}/mean.npy", "mean.alpha=0", "mean.beta=1"
    )
    daemon.query("state", "get", "running_mean", "-o", f"mean={tmp_path}/back.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "back.npy"), [[4, np.nan, 4]])
    # Those coefficients make it a plain copy, which erases the NaN.
    assert daemon.infer("running_mean", ROWS)["new_mean"].tolist() == [[20, 0, -10]]

    for values, message in [
        (["mean.bias=1", "mean=1,2"], "needs 3 values, got 2"),
        (["median=1"], "'mean.alpha'"),
    ]:
        assert message in daemon.run("state", "set", "running_mean", *values).stderr
    daemon.query("state", "reset", "running_mean", "mean")
    assert state(daemon, "running_mean") == {
        "mean": [0, 0, 0],
        "mean.alpha": [0],
        "mean.beta": [1],
        "mean.bias": [0],
    }
    daemon.query("state", "reset", "running_mean")
    assert "mean.alpha FP32[]: 0.9" in daemon.run("state", "get", "running_mean").stdout


@pytest.mark.parametrize(
    ("data_type", "third"), [("FLOAT16", 1365 / 4096), ("BFLOAT16", 171 / 512)]
)
def test_numbers_are_rounded_to_a_variable_of_16_bits(daemon, tmp_path, data_type, third):
    (tmp_path / "half.txtpb").write_text(f"""format_version: 1
        inputs {{ name: "x" data_type: {data_type} shape: 2 }}
        variables {{ name: "v" data_type: {data_type} shape: 2 floats: [1, 2] }}
        nodes {{ op: "Concat" inputs: ["x", "v"] outputs: "y" }}
        outputs: "y"
    """)
    daemon.query("load", tmp_path / "half.txtpb")
    assert state(daemon, "half") == {"v": [1, 2]}
    daemon.query("state", "set", "half", f"v={1 / 3},-4")
    assert state(daemon, "half") == {"v": [third, -4]}


def test_saved_and_printed_state_is_of_one_moment(daemon, tmp_path):
    daemon.load("counter", counter())
    saves = [f"--output={name}={tmp_path}/{name}.npy" for name in ("count", "twin")]
    with ThreadPoolExecutor(1) as pool:
        counting = pool.submit(lambda: [count(daemon) for _ in range(500)])
        while not counting.done():
            (printed,) = daemon.query("state", "get", "counter", "twin", *saves)["variables"]
            saved = {np.load(tmp_path / f"{name}.npy").item() for name in ("count", "twin")}
            assert saved == {int(printed["ints"][0])}
    counting.result()
    assert "no variable 'sum'" in daemon.run("state", "get", "counter", "-o", "sum=x.npy").stderr


def test_concurrent_requests_take_a_serial_order_and_failures_change_nothing(daemon):
    daemon.load("counter", counter())
    daemon.query("state", "reset", "counter")

    def ask(i):
        if i % 5 == 0:
            with refused("INVALID_ARGUMENT", "node 'guard'", "expected 0, got 7"):
                count(daemon, 1000, check=7)
        if i % 40 == 0:
            daemon.load("counter", counter())
        results = count(daemon)
        assert results["count"] == results["twin"] == results["new_count"] - 1
        return results["count"].item()

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(ask, range(200))) == list(range(200))


def test_a_request_that_is_past_its_deadline_changes_nothing():
    graph = Builder()
    x = graph.input("x", [1])
    # Some hundreds of milliseconds of work.
    cosines = graph.node("Cos", graph.node("Expand", x, graph.constant([30 << 20], np.int64)))
    total = graph.quern("Variable", graph.constant([0]), name="total")
    model = graph.model(graph.quern("AddUpdate", total, graph.node("ReduceMax", cosines), name="y"))
    with Daemon("--threads=1") as daemon:
        daemon.load("slow", model)
        tensor = triton.InferInput(x, [1], "FP32").set_data_from_numpy(np.float32([0]))
        for _ in range(3):
            with refused("DEADLINE_EXCEEDED"):
                daemon.client.infer("slow", [tensor], client_timeout=0.02)
        assert daemon.infer("slow", {x: np.float32([0])})["y"] == 1


def test_replacing_a_model_leaves_its_last_requests_their_state(daemon):
    daemon.load("counter", counter(0))
    daemon.query("state", "reset", "counter")
    with ThreadPoolExecutor(9) as pool:
        counts = pool.map(lambda _: count(daemon)["count"].item(), range(600))
        daemon.load("counter", counter(1000))
        assert len(set(counts)) == 600


def test_an_integer_variable_needs_whole_coefficients(daemon):
    daemon.load("counter", counter(2**60))
    daemon.query("state", "set", "counter", "count.beta=-3", "count.bias=1")
    assert count(daemon, 5)["new_count"].item() == 2**60 - 14
    daemon.query("state", "set", "counter", "count.beta=0.5")
    with refused("INVALID_ARGUMENT", "node 'new_count'", "whole", "0.5"):
        count(daemon)
    daemon.client.unload_model("counter")


def test_a_variable_has_one_updater(daemon):
    graph = Builder()
    variable = graph.quern("Variable", graph.constant([0]), name="v")
    one = graph.constant(1)
    for name in ("first", "second"):
        graph.quern("AddUpdate", variable, graph.constant([1]), one, one, one, name=name)
    with refused("INVALID_ARGUMENT", "node 'second'", "'v' is also updated by node 'first'"):
        daemon.load("twice", graph.model("first"))


def test_state_survives_a_clean_stop(tmp_path):
    def restart(model):
        with Daemon(f"--data-dir={tmp_path}") as daemon:
            daemon.load("counter", model)
            return count(daemon)["count"].item(), "dropped the value" in daemon.log

    assert restart(counter()) == (0, False)
    with Daemon(f"--data-dir={tmp_path}"):
        pass
    assert restart(counter()) == (1, False)
    assert restart(counter(100)) == (100, True)

    file = tmp_path / "state/counter/variables"
    sound = file.read_bytes()
    file.write_bytes(sound[:-1] + bytes([sound[-1] ^ 1]))
    with refused("DATA_LOSS", str(file), "damaged"):
        restart(counter(100))
    file.write_bytes(sound)
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        daemon.load("counter", counter(100))
        assert state(daemon, "counter")["count"] == [101]
        daemon.client.unload_model("counter")
    assert not file.exists()


@pytest.mark.parametrize(("actual", "passes"), [(1000.09, True), (1000.2, False), (np.nan, False)])
def test_assert_equal_is_relative_and_never_dropped(daemon, actual, passes):
    graph = Builder()
    x = graph.input("x", [1])
    checked = graph.quern("AssertEqual", graph.constant([1000]), x, name="close")
    daemon.load("assert", graph.model(graph.quern("VirtualDep", x, checked, name="y")))
    if passes:
        assert daemon.infer("assert", {x: np.float32([actual])})["y"] == np.float32(actual)
    else:
        with refused("INVALID_ARGUMENT", "node 'close'", "expected 1000"):
            daemon.infer("assert", {x: np.float32([actual])})


def test_template_matching_example(daemon):
    daemon.query("load", ROOT / "docs/examples/template_matching.txtpb")
    images, templates = normal(2, 1, 12, 10) / 10, normal(2, 1, 1, 3, 3, seed=1)
    images[0, 0, 2:5, 6:9] += templates[0, 0, 0]
    images[1, 0, 7:10, 0:3] += templates[1, 0, 0]
    matches = daemon.infer("template_matching", {"images": images, "templates": templates})[
        "matches"
    ]
    assert matches.T.tolist() == [[0, 0, 2, 6], [1, 0, 7, 0]]
