"""Where Triton's `instance_group` puts a model."""

import numpy as np
import pytest
from checks import refused
from harness.daemon import Daemon
from harness.networks import scaler
from test_gpu import EMULATED, GpuDaemon

needs_emulation = pytest.mark.skipif(not EMULATED.exists(), reason="there is no CUDA toolkit")
CPU, GPU = {"kind": "KIND_CPU"}, {"kind": "KIND_GPU"}


@pytest.fixture(scope="module")
def two_gpus(tmp_path_factory):
    with GpuDaemon(tmp_path_factory.mktemp("gpus"), gpus=2) as daemon:
        yield daemon


def place(daemon, *groups, **options):
    """Returns the device that answers, and what the load logged."""
    logged = len(daemon.log)
    daemon.load("placed", scaler(2), config={"instance_group": groups}, **options)
    assert daemon.infer("placed", {"x": np.float32([[1, 2, 3, 4]])})["y"].tolist() == [[2, 4, 6, 8]]
    return daemon.query("plan", "placed")["device"], daemon.log[logged:]


@needs_emulation
@pytest.mark.parametrize(
    ("groups", "device", "warning"),
    [
        ([CPU], "cpu", None),
        ([CPU, CPU], "cpu", None),
        ([GPU], "cuda:0", None),
        ([{}], "cuda:0", None),
        ([{"kind": "KIND_MODEL"}], "cuda:0", None),
        ([{"gpus": [1]}], "cuda:1", None),
        ([GPU | {"gpus": [1]}], "cuda:1", None),
        ([GPU | {"gpus": [1, 0]}], "cuda:1", "one copy of a model, on cuda:1"),
        ([CPU, GPU | {"gpus": [1]}], "cuda:1", "one copy of a model, on cuda:1"),
        ([{"gpus": [2]}], "cpu", "cuda:2, but there is no such GPU"),
    ],
)
def test_groups_place_the_model(two_gpus, groups, device, warning):
    placed, log = place(two_gpus, *groups)
    assert placed == device
    assert warning in log if warning else "instance_group" not in log


@needs_emulation
def test_a_gpu_that_must_be_there_and_is_not_refuses_the_load(two_gpus):
    with refused("FAILED_PRECONDITION", "instance_group asks for cuda:2"):
        place(two_gpus, GPU | {"gpus": [2]})


@needs_emulation
def test_the_models_own_option_outranks_its_groups(two_gpus):
    device, log = place(two_gpus, CPU, device="cuda:1")
    assert device == "cuda:1"
    assert "ignoring instance_group (quern.device places the model)" in log


@needs_emulation
@pytest.mark.parametrize(("default", "any_gpu"), [("cpu", "cuda:0"), ("cuda:1", "cuda:1")])
def test_groups_outrank_the_daemons_default(tmp_path, default, any_gpu):
    with GpuDaemon(tmp_path, f"--device={default}", gpus=2) as daemon:
        groups = [{"count": 2}, CPU, GPU, {"gpus": [0]}]
        assert [place(daemon, g)[0] for g in groups] == [default, "cpu", any_gpu, "cuda:0"]


def test_with_no_gpu_the_cpu_serves_with_a_warning(plugin_folder):
    with Daemon(f"--plugin-dir={plugin_folder()}", "--device=auto") as daemon:
        for group in (GPU, GPU | {"gpus": [1]}, {"gpus": [0]}):
            device, log = place(daemon, group)
            assert device == "cpu"
            assert "warning model 'placed': instance_group asks for cuda" in log
            assert "there is no GPU, so the model runs on the CPU" in log
