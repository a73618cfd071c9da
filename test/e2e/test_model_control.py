"""Triton's three modes of model control, and several repositories."""

import shutil

import pytest
from checks import failure_to_start, refused, until
from harness.daemon import Daemon
from harness.networks import scaler
from harness.repositories import write_files
from test_repository import factor, index
from test_state import count, counter

POLLING = "--model-control-mode=poll", "--repository-poll-secs=20ms", "--tuning=heuristic"
ENSEMBLE = """platform: "ensemble"
input { name: "x" data_type: TYPE_FP32 dims: [-1, 4] }
output { name: "y" data_type: TYPE_FP32 dims: [-1, 4] }
ensemble_scheduling { step { model_name: "late" model_version: -1
  input_map { key: "x" value: "x" } output_map { key: "y" value: "y" } } }"""


@pytest.fixture
def models(tmp_path):
    write_files(tmp_path / "models", {"a/1/model.onnx": scaler(2), "b/1/model.onnx": scaler(3)})
    return tmp_path / "models"


def publish(models, path, content):
    """Moves a file or a new folder into place whole, as a careful operator does."""
    draft = models.parent / "draft"
    write_files(draft, {path: content})
    moved = next(
        (
            part
            for part in reversed((draft / path).relative_to(draft).parents)
            if not (models / part).exists()
        ),
        path,
    )
    (draft / moved).replace(models / moved)


def loads(daemon, name):
    return daemon.log.count(f" loaded model '{name}'")


@pytest.mark.parametrize("mode", ["none", "poll"])
def test_clients_change_nothing(models, mode):
    with Daemon(f"--model-store={models}", f"--model-control-mode={mode}") as daemon:
        for attempt in (
            lambda: daemon.client.load_model("a"),
            lambda: daemon.client.unload_model("a"),
            lambda: daemon.load("a", scaler(5)),
        ):
            with refused("UNAVAILABLE", f"--model-control-mode is {mode}"):
                attempt()
        assert (factor(daemon, "a"), factor(daemon, "b")) == (2, 3)


def test_explicit_loads_what_it_is_told_and_only_what_has_changed(models):
    flags = f"--model-store={models}", "--model-control-mode=explicit"
    with Daemon(*flags, "--load-model", "a") as daemon:
        assert daemon.client.is_server_ready()
        assert index(daemon) == {("a", "1"): ("READY", ""), ("b", ""): ("UNAVAILABLE", "unloaded")}
        for name in "abab":
            daemon.client.load_model(name)
        assert (loads(daemon, "a"), loads(daemon, "b")) == (1, 1)
        daemon.load("a", scaler(9))
        daemon.client.load_model("a")
        assert factor(daemon, "a") == 2
        publish(models, "a/1/model.onnx", scaler(4))
        daemon.client.load_model("a")
        assert factor(daemon, "a") == 4
        publish(models, "a/1/model.onnx", b"nonsense")
        for _ in range(2):
            with refused("INVALID_ARGUMENT", "cannot load model 'a'"):
                daemon.client.load_model("a")
        assert factor(daemon, "a") == 4
    with Daemon(*flags, "--load-model=*") as daemon:
        assert factor(daemon, "b") == 3
    with Daemon(*flags, "--load-model=b", "--load-model=misspelt") as daemon:
        assert "no model named 'misspelt'" in index(daemon)["misspelt", ""][1]
        assert not daemon.client.is_server_ready()
        daemon.client.unload_model("misspelt")
        assert daemon.client.is_server_ready()
    assert "--load-model: expected a model name" in failure_to_start(*flags, "--load-model=../a")


def test_poll_follows_the_repository(models):
    with Daemon(f"--model-store={models}", *POLLING) as daemon:
        publish(models, "a/2/model.onnx", scaler(5))
        until(lambda: factor(daemon, "a") == 5)
        publish(models, "a/2/model.onnx", b"nonsense")
        daemon.wait_for_log("cannot load model 'a'")
        publish(models, "job/config.pbtxt", ENSEMBLE)
        until(lambda: not daemon.client.is_server_ready())
        publish(models, "late/1/model.onnx", scaler(7))
        until(daemon.client.is_server_ready)
        assert (factor(daemon, "job"), factor(daemon, "a")) == (7, 5)
        assert (loads(daemon, "b"), daemon.log.count("cannot load model 'a'")) == (1, 1)

        away = models.rename(models.with_name("away"))
        daemon.wait_for_log("polling: cannot read")
        assert factor(daemon, "b") == 3
        shutil.rmtree(away / "b")
        away.rename(models)
        until(lambda: not daemon.client.is_model_ready("b"))
        assert daemon.client.is_server_ready()
        assert daemon.log.count("unloaded model") == 1


def test_a_folder_that_comes_back_finds_its_variables(models, tmp_path):
    publish(models, "counter/1/model.onnx", counter())
    with Daemon(f"--model-store={models}", f"--data-dir={tmp_path}/data", *POLLING) as daemon:
        assert [count(daemon)["count"].item() for _ in range(2)] == [0, 1]
        away = (models / "counter").rename(tmp_path / "away")
        daemon.wait_for_log("unloaded model 'counter'")
        away.rename(models / "counter")
        until(lambda: daemon.client.is_model_ready("counter"))
        assert count(daemon)["count"].item() == 2


def test_repositories_add_up_but_share_no_name(models, tmp_path):
    other = tmp_path / "other"
    write_files(other, {"b/1/model.onnx": scaler(4), "c/1/model.onnx": scaler(5)})
    with Daemon(*(f"--model-repository={root}" for root in (models, other, f"{other}/"))) as daemon:
        assert (factor(daemon, "a"), factor(daemon, "c")) == (2, 5)
        with refused("UNAVAILABLE", str(models / "b"), str(other / "b")):
            factor(daemon, "b")
        shutil.rmtree(models / "b")
        daemon.client.load_model("b")
        assert factor(daemon, "b") == 4
