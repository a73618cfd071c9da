"""Choosing algorithms: policies, the tuner, the cache and reproducibility."""

import re

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, nodes_by_name, refused, small_network
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs

NETWORK = small_network(channels=32)
ONE = {"x": normal(1, 3, 20, 20)}


def trials(daemon):
    return daemon.metric("quern_tuning_trials_total")


def choices(daemon, model):
    return {name: node["algorithm"] for name, node in nodes_by_name(daemon, model).items()}


def test_a_restart_needs_no_trials_even_after_a_kill(tmp_path):
    with Daemon(f"--data-dir={tmp_path}") as first:
        first.load("model", NETWORK)
        first.load("hurried", small_network(channels=24), tuning_budget="0s")
        assert trials(first) > 0
        assert first.metric("quern_algorithm_cache_misses_total") > 0
        chosen = choices(first, "model")
        first.process.kill()
    with Daemon(f"--data-dir={tmp_path}") as second:
        second.load("model", NETWORK)
        second.load("hurried", small_network(channels=24))
        assert trials(second) == 0
        assert second.metric("quern_algorithm_cache_misses_total") == 0
        assert second.metric("quern_algorithm_cache_hits_total") > 0
        assert choices(second, "model") == chosen
        assert "budget ran out" in nodes_by_name(second, "hurried")["body"]["reason"]


def test_a_damaged_or_foreign_cache_costs_a_warning_and_a_retune(tmp_path):
    def start_and_load(*flags):
        with Daemon(f"--data-dir={tmp_path}", *flags) as daemon:
            assert_matches_onnx_runtime(daemon, NETWORK, ONE)
            return trials(daemon) > 0, bool(re.search("warning (?!skipped plugin)", daemon.log))

    assert start_and_load("--threads=1") == (True, False)
    assert start_and_load("--threads=2") == (True, True)
    assert start_and_load("--threads=1") == (False, False)
    file = tmp_path / "algorithms/cpu.cache"
    file.write_bytes(file.read_bytes().replace(b"winograd_f4", b"winograd_f6"))
    assert start_and_load("--threads=1") == (True, True)
    assert start_and_load("--threads=1") == (False, False)


def test_two_daemons_share_a_cache(tmp_path):
    (repository := tmp_path / "repository").mkdir()
    flags = f"--data-dir={tmp_path}/data", f"--model-repository={repository}"
    with Daemon(*flags) as owner, Daemon(*flags) as other:
        (repository / "model/1").mkdir(parents=True)
        (repository / "model/1/model.onnx").write_bytes(NETWORK)
        for daemon in (other, owner):
            daemon.client.load_model("model")
        assert trials(other) > trials(owner) == 0


def test_cache_commands(tmp_path):
    exported = tmp_path / "exported"
    with Daemon() as source, Daemon(f"--data-dir={tmp_path}") as target:
        source.load("model", NETWORK)
        count = len(source.query("cache", "list")["records"])
        assert "Convolution" in source.run("cache", "list").stdout
        source.query("cache", "export", exported)
        assert target.query("cache", "import", exported) == {
            "records": count,
            "usable_records": count,
        }
        target.load("model", NETWORK)
        assert trials(target) == 0

        exported.write_bytes(exported.read_bytes()[:-5])
        assert "truncated" in target.run("cache", "import", exported).stderr
        target.query("cache", "clear")
        assert target.query("cache", "list")["records"] == []
        target.load("model", NETWORK)
        assert trials(target) > 0


def test_only_the_profile_policy_measures():
    with Daemon("--tuning=cache") as daemon:
        daemon.load("cache", NETWORK)
        daemon.load("heuristic", NETWORK, tuning="heuristic")
        assert trials(daemon) == 0
        daemon.load("profile", NETWORK, tuning="profile")
        assert trials(daemon) > 0
        daemon.load("cache", NETWORK)
        assert choices(daemon, "cache") == choices(daemon, "profile")
        assert "cached" in nodes_by_name(daemon, "cache")["body"]["reason"]
        assert nodes_by_name(daemon, "heuristic")["body"]["reason"] == "heuristic"


def test_declared_shapes_are_tuned_at_load_and_unseen_ones_when_idle():
    with Daemon() as daemon:
        daemon.load("model", NETWORK, shapes="x=2,3,20,20; x=4,3,20,20")
        at_load = trials(daemon)
        misses = daemon.metric("quern_algorithm_cache_misses_total")
        # A batch of 3 is in the size class of 4.
        for batch in (4, 3):
            daemon.infer("model", {"x": normal(batch, 3, 20, 20)})
        assert daemon.metric("quern_algorithm_cache_misses_total") == misses

        inputs = {"x": normal(7, 3, 20, 20)}
        assert_close(daemon.infer("model", inputs), expected_outputs(NETWORK, inputs))
        daemon.wait_for_log("tuned x=7,3,20,20 while idle")
        assert trials(daemon) > at_load
        assert (
            "not yet" not in nodes_by_name(daemon, "model", "--shape=x=7,3,20,20")["body"]["reason"]
        )
        assert_close(daemon.infer("model", inputs), expected_outputs(NETWORK, inputs))


def test_every_candidate_can_be_pinned(daemon):
    daemon.load("model", NETWORK)
    candidates = nodes_by_name(daemon, "model")["body"]["candidates"]
    usable = [c for c in candidates if "seconds" in c or c["name"] == "naive"]
    assert {c["category"] for c in usable} == {"NAIVE", "DIRECT", "IM2COL", "WINOGRAD"}
    assert {c["plugin"] for c in usable} == {"cpu", "onednn"}
    for candidate in usable:
        algorithm = f"{candidate['plugin']}/{candidate['name']}"
        assert_matches_onnx_runtime(daemon, NETWORK, ONE, **{"pin.body": algorithm})
        node = nodes_by_name(daemon, "checked")["body"]
        assert (node["algorithm"], node["reason"]) == (algorithm, "pinned")


@pytest.mark.parametrize(
    ("options", "code", "parts"),
    [
        (
            {"pin.body": "quantum"},
            "INVALID_ARGUMENT",
            ["node 'body'", "cpu/naive", "got 'quantum'"],
        ),
        ({"pin.body": "depthwise"}, "FAILED_PRECONDITION", ["needs one channel a group"]),
        ({"pin.nobody": "naive"}, "INVALID_ARGUMENT", ["cannot pin 'nobody'"]),
        ({"tunning": "cache"}, "INVALID_ARGUMENT", ["option 'tunning'"]),
        ({"require": "FAST"}, "INVALID_ARGUMENT", ["REPRODUCIBLE", "got 'FAST'"]),
        ({"shapes": "z=1"}, "INVALID_ARGUMENT", ["option 'shapes'", "'z=1'"]),
        (
            {"forbid": "naive,accuracy_depends_on_batch", "workspace_limit": 0},
            "FAILED_PRECONDITION",
            [
                "node 'stem'",
                "cpu/naive has the forbidden NAIVE",
                "of workspace, over the limit of 0 B",
            ],
        ),
    ],
)
def test_options_that_cannot_be_met(daemon, options, code, parts):
    with refused(code, *parts):
        daemon.load("impossible", NETWORK, **options)


def test_attributes_and_limits_bind_a_cached_choice(daemon):
    daemon.load("model", NETWORK)
    daemon.load("model", NETWORK, require="NAIVE")
    assert set(choices(daemon, "model").values()) == {"cpu/naive"}
    assert_matches_onnx_runtime(daemon, NETWORK, ONE, workspace_limit="32KiB")
    candidates = nodes_by_name(daemon, "checked")["body"]["candidates"]
    assert all(c["workspace_bytes"] <= 32 << 10 for c in candidates if c["chosen"])
    assert any("over the limit of 32.0 KiB" in c["rejection"] for c in candidates)


def test_workspace_is_what_the_budget_leaves():
    graph = Builder()
    model = graph.model(graph.conv(graph.input("x", [1, 256, 14, 14]), 256, 256, name="layer"))
    # The weights, 2.3 MiB, fit. Winograd's would take at least 4.
    with Daemon("--memory-limit=4MiB", "--tuning=heuristic") as daemon:
        assert_matches_onnx_runtime(daemon, model, {"x": normal(1, 256, 14, 14)})
        candidates = nodes_by_name(daemon, "checked")["layer"]["candidates"]
        rejections = [c["rejection"] for c in candidates if c["category"] == "WINOGRAD"]
        assert rejections
        assert all("the memory limit leaves" in rejection for rejection in rejections)


def test_a_kept_arena_makes_way_for_inputs_and_outputs():
    graph = Builder()
    floats = graph.node("Cast", graph.input("x", ["n"], np.uint8), to=1)
    inner = graph.node("Softmax", graph.node("Softmax", floats))
    deep = graph.model(graph.node("ReduceMax", inner))
    graph = Builder()
    wide = graph.model(
        graph.node("Expand", graph.input("x", ["n"]), graph.constant([1 << 20, 1], np.int64))
    )
    graph = Builder()
    narrow = graph.model(graph.node("ReduceSum", graph.input("x", ["n"])))
    with Daemon("--memory-limit=12MiB") as daemon:
        daemon.load("wide", wide)
        daemon.load("deep", deep)
        daemon.load("sum", narrow)
        for name, elements, output_bytes in [("wide", 2, 8 << 20), ("sum", 2 << 20, 4)]:
            daemon.infer("deep", {"x": np.ones(2 << 20, np.uint8)})
            assert daemon.metric("quern_memory_used_bytes") >= 8 << 20
            (output,) = daemon.infer(name, {"x": normal(elements)}).values()
            assert output.nbytes == output_bytes


def test_plans_share_packed_weights():
    graph = Builder()
    x = graph.input("x", ["n", 512])
    with Daemon("--reproducible") as daemon:
        daemon.load("model", graph.model(graph.node("MatMul", x, graph.weights(512, 512))))
        before = daemon.metric("quern_memory_used_bytes")
        for batch in range(2, 10):
            daemon.infer("model", {x: normal(batch, 512)})
        assert before >= 1 << 20
        assert daemon.metric("quern_memory_used_bytes") - before < 64 << 10


def test_a_fast_wrong_algorithm_is_never_chosen(plugin_folder):
    with Daemon(f"--plugin-dir={plugin_folder('libfaulty.so')}") as daemon:
        unseen = {"x": normal(2, 3, 20, 20)}
        for options in [{"tuning": "heuristic"}, {"tuning_budget": "0s"}, {}]:
            daemon.query("cache", "clear")
            assert_matches_onnx_runtime(daemon, NETWORK, ONE, unseen, **options)
        candidates = nodes_by_name(daemon, "checked")["body"]["candidates"]
        faulty = {c["name"]: c["rejection"] for c in candidates if c["plugin"] == "faulty"}
        assert faulty["zeros"].startswith("gave a wrong answer: relative error")
        assert faulty["idle"].startswith("gave a wrong answer: element")
        assert faulty["failing"] == "failed: out of order"


class TestReproducibleMode:
    # At this size the best algorithm for one sample is not the best for many.
    MODEL = small_network(channels=256, size=7)
    BATCH = normal(12, 3, 7, 7)

    def bits(self, daemon, samples):
        return daemon.infer("model", {"x": samples})["y"].view(np.uint32)

    @pytest.fixture
    def daemon(self):
        with Daemon("--reproducible") as running:
            running.load("model", self.MODEL)
            yield running

    def test_run_to_run(self, daemon):
        first = self.bits(daemon, self.BATCH)
        for _ in range(20):
            np.testing.assert_array_equal(self.bits(daemon, self.BATCH), first)

    def test_across_restarts(self, daemon):
        with Daemon() as restarted:
            # Whatever has been tuned meanwhile.
            restarted.load("model", self.MODEL, shapes="x=12,3,7,7")
            restarted.load("model", self.MODEL, reproducible="true")
            np.testing.assert_array_equal(
                self.bits(restarted, self.BATCH), self.bits(daemon, self.BATCH)
            )

    def test_whatever_the_batch(self, daemon):
        alone = np.concatenate([self.bits(daemon, sample[None]) for sample in self.BATCH])
        for size in (2, 5, 12):
            np.testing.assert_array_equal(self.bits(daemon, self.BATCH[-size:]), alone[-size:])

    def test_whatever_the_batch_does_to_strides(self, daemon):
        graph = Builder()
        columns = graph.node("Transpose", graph.input("x", ["n", 300]))
        shares = graph.node("Softmax", columns, axis=0)
        daemon.load("model", graph.model(graph.node("Transpose", shares, name="y")))
        batch = normal(9, 300)
        np.testing.assert_array_equal(self.bits(daemon, batch)[:1], self.bits(daemon, batch[:1]))
