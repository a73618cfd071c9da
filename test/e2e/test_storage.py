"""Uploads under --data-dir."""

import resource

import numpy as np
import onnx
import pytest
from checks import assert_close, refused, small_network
from harness.daemon import Daemon
from harness.graphs import normal
from harness.networks import perceptron, scaler
from harness.oracle import expected_outputs
from harness.repositories import write_files

X = {"x": np.ones((1, 4), np.float32)}


def factor(daemon, name="m"):
    return daemon.infer(name, X)["y"][0, 0]


def test_an_upload_is_back_after_a_kill_until_it_is_unloaded(tmp_path):
    odd, data = ".. %2F$(x) \u00e9" + "n" * 240, tmp_path / "data"
    model = onnx.load_from_string(small_network())
    onnx.save(model, tmp_path / "chunked.onnx", save_as_external_data=True, size_threshold=0)
    with Daemon(f"--data-dir={data}") as daemon:
        daemon.load(odd, scaler(2))
        daemon.load(odd, scaler(3), config={"max_batch_size": 5})
        with refused("INVALID_ARGUMENT"):
            daemon.load(odd, b"junk")
        daemon.query("load", tmp_path / "chunked.onnx", "--tuning=heuristic")
        daemon.process.kill()
    with Daemon(f"--data-dir={data}") as daemon:
        assert (factor(daemon, odd), daemon.client.get_model_config(odd).config.max_batch_size) == (
            3,
            5,
        )
        image = {"x": normal(1, 3, 20, 20)}
        assert_close(daemon.infer("chunked", image), expected_outputs(small_network(), image))
        assert "quern.tuning" in daemon.client.get_model_config("chunked").config.parameters
        daemon.client.load_model("chunked", config='{"max_batch_size": 6}')
        daemon.client.unload_model(odd)
        daemon.process.kill()
    with Daemon(f"--data-dir={data}") as daemon:
        assert [model["name"] for model in daemon.query("list")["models"]] == ["chunked"]
        assert daemon.client.get_model_config("chunked").config.max_batch_size == 6
    assert list((data / "drafts").iterdir()) == []


def test_an_upload_stands_in_for_the_repositorys_model_until_that_is_loaded(tmp_path):
    write_files(tmp_path, {"repository/m/1/model.onnx": scaler(1)})
    flags = f"--data-dir={tmp_path}/data", f"--model-repository={tmp_path}/repository"
    with Daemon(*flags) as daemon:
        daemon.load("m", scaler(2))
    with Daemon(*flags) as daemon:
        assert factor(daemon) == 2
        daemon.client.load_model("m")
    with Daemon(*flags) as daemon:
        assert factor(daemon) == 1


def test_a_disk_that_takes_no_more_fails_the_upload_and_damages_nothing(tmp_path):
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        daemon.load("m", scaler(2))
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))
        with refused("OUT_OF_RANGE", "cannot write to", "File too large"):
            daemon.load("m", perceptron(512, 1))
        assert factor(daemon) == 2
        assert list((tmp_path / "drafts").iterdir()) == []
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        assert factor(daemon) == 2


@pytest.mark.parametrize("position", [10, -30, -12, -1])
def test_a_damaged_file_fails_its_model_alone(tmp_path, position):
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        for name in ("m", "other"):
            daemon.load(name, scaler(2))
    content = bytearray((tmp_path / "models/m").read_bytes())
    content[position] ^= 1
    write_files(tmp_path, {"models/m": content, "drafts/left": "by a crash"})
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        assert factor(daemon, "other") == 2
        with refused("UNAVAILABLE", "models/m is damaged"):
            factor(daemon)
        daemon.client.unload_model("m")
    assert [file.name for file in [*tmp_path.glob("models/*"), *tmp_path.glob("drafts/*")]] == [
        "other"
    ]
