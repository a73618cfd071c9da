"""Equal weights exist once, and their packed forms outlast the process."""

import pytest
from checks import assert_close
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from harness.repositories import write_files

MIB = 1 << 20


def layers(count=4, width=512, seed=0, last="Identity"):
    """At the default width, each layer has 1 MiB of weights."""
    graph = Builder(seed=seed)
    x = graph.input("x", [8, width])
    for _ in range(count):
        x = graph.node("MatMul", x, graph.weights(width, width))
    return graph.model(graph.node(last, x))


def used_mib(daemon):
    return daemon.metric("quern_memory_used_bytes") // MIB


def assert_answers(daemon, name, model, width=512):
    inputs = {"x": normal(8, width)}
    assert_close(daemon.infer(name, inputs), expected_outputs(model, inputs))


def test_models_and_versions_share_weights_by_their_content(tmp_path):
    models = {"a": layers(), "b": layers(last="Tanh"), "other": layers(seed=1)}
    files = {f"{name}/1/model.onnx": model for name, model in models.items()}
    files |= {"a/2/model.onnx": models["a"], "a/config.pbtxt": "version_policy { all {} }"}
    write_files(tmp_path, files)
    with Daemon(f"--model-repository={tmp_path}", "--tuning=heuristic") as daemon:
        assert used_mib(daemon) == 8
        daemon.client.unload_model("a")
        assert used_mib(daemon) == 8
        for name in ("b", "other"):
            assert_answers(daemon, name, models[name])
        daemon.client.unload_model("b")
        assert used_mib(daemon) == 4


def test_overwriting_a_file_does_not_touch_the_loaded_model(tmp_path):
    graph = Builder()
    table = graph.weights(1000, 64)
    model = graph.model(graph.node("Add", graph.input("x", [1000, 64]), table))
    write_files(tmp_path, {"model/1/model.onnx": model})
    with Daemon(f"--model-repository={tmp_path}") as daemon:
        (tmp_path / "model/1/model.onnx").write_bytes(bytes(100))
        inputs = {"x": normal(1000, 64)}
        assert_close(daemon.infer("model", inputs), expected_outputs(model, inputs))


def test_one_file_with_most_of_the_memory_in_weights_loads_and_is_packed():
    model = layers(count=16, width=1024)
    with Daemon("--memory-limit=100MiB") as daemon:
        daemon.load("model", model, tuning="heuristic")
        assert_answers(daemon, "model", model, width=1024)
        assert daemon.query("plan", "model")["packed_weight_bytes"] >= 64 * MIB


class TestTheCacheOnDisk:
    @pytest.fixture
    def start(self, tmp_path):
        def start(*flags):
            return Daemon(f"--data-dir={tmp_path}", "--tuning=heuristic", *flags)

        with start() as daemon:
            daemon.load("model", layers())
        return start

    @pytest.fixture
    def files(self, start, tmp_path):
        return sorted((tmp_path / "weights").iterdir())

    def test_it_is_read_at_the_next_start_and_goes_with_its_model(self, start, files):
        assert len(files) == 4
        written = [file.stat().st_mtime_ns for file in files]
        with start() as daemon:
            assert_answers(daemon, "model", layers())
            assert "packing anew" not in daemon.log
            # Reading a file marks it as used.
            assert all(f.stat().st_mtime_ns > t for f, t in zip(files, written, strict=True))
            daemon.client.unload_model("model")
        assert not any(file.exists() for file in files)

    def test_damage_costs_only_time(self, start, files):
        sound = [file.read_bytes() for file in files]
        files[0].write_bytes(sound[0][:1000])
        files[1].write_bytes(sound[1][:5000] + b"\xff\xff" + sound[1][5002:])
        files[2].write_bytes(sound[3])
        files[3].unlink()
        with start() as daemon:
            assert_answers(daemon, "model", layers())
            assert daemon.log.count("packing anew") == 3
        assert [file.read_bytes() for file in files] == sound

    def test_it_keeps_the_latest_within_its_bound(self, start, files, tmp_path):
        with start("--weight-cache-size=4.5MiB") as daemon:
            daemon.load("later", layers(count=3, seed=1))
        kept = list((tmp_path / "weights").iterdir())
        assert (len(kept), len(set(kept) & set(files))) == (4, 1)
