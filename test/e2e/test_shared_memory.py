"""Tensors in POSIX shared memory."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from checks import refused
from harness.daemon import Daemon, tensors
from harness.graphs import Builder
from tritonclient.utils import InferenceServerException


@pytest.fixture(scope="module")
def sharing():
    graph = Builder()
    x, z = graph.input("x", [4]), graph.input("z", [4])
    with Daemon("--allow-client-shm") as daemon:
        daemon.load(
            "m", graph.model(graph.node("Add", x, z, name="y"), graph.node("Neg", x, name="n"))
        )
        yield daemon


@pytest.fixture(params=[tritonclient.grpc, tritonclient.http], ids=["grpc", "http"])
def region(request, sharing):
    """Floats 4 to 19 of a file that holds 0 to 19, and a way to use them."""
    protocol = request.param
    address = sharing.address if protocol is tritonclient.grpc else sharing.http_address
    with (
        tempfile.NamedTemporaryFile(dir="/dev/shm", buffering=0) as file,
        protocol.InferenceServerClient(address) as client,
    ):
        file.write(np.arange(20, dtype="f4").tobytes())
        client.register_system_shared_memory("r", f"/{Path(file.name).name}", 64, offset=16)

        def infer(input_offset=8, output_bytes=16):
            x, y = protocol.InferInput("x", [4], "FP32"), protocol.InferRequestedOutput("y")
            x.set_shared_memory("r", 16, input_offset)
            y.set_shared_memory("r", output_bytes, 32)
            inputs = [x, *tensors({"z": np.full(4, 100, "f4")}, protocol)]
            return client.infer("m", inputs, outputs=[y, protocol.InferRequestedOutput("n")])

        yield file, client, infer
        client.unregister_system_shared_memory()


def test_each_offset_applies_once(region, sharing):
    file, client, infer = region
    assert infer().as_numpy("n").tolist() == [-6, -7, -8, -9]
    assert np.fromfile(file.name, "f4").tolist() == [*range(12), 106, 107, 108, 109, *range(16, 20)]
    assert "16" in str(client.get_system_shared_memory_status("r"))
    with refused("ALREADY_EXISTS", "'r'"):
        sharing.client.register_system_shared_memory("r", f"/{Path(file.name).name}", 4)


def test_nothing_outside_the_region_is_touched_even_if_it_shrinks(region):
    file, client, infer = region
    with pytest.raises(InferenceServerException, match="input 'x': region 'r' has 64 bytes"):
        infer(input_offset=52)
    with pytest.raises(
        InferenceServerException, match="output 'y': it has 16 bytes, and its shared memory only 12"
    ):
        infer(output_bytes=12)
    for size, tensor in [(48, "output 'y'"), (0, "input 'x'")]:
        file.truncate(size)
        with pytest.raises(InferenceServerException, match=f"{tensor}: .* has {size} bytes"):
            infer()
    client.unregister_system_shared_memory("r")
    with pytest.raises(InferenceServerException, match="no shared memory region named 'r'"):
        infer()


def test_a_key_is_no_path_and_it_is_off_by_default(sharing, daemon, tmp_path):
    (tmp_path / "secret").write_bytes(bytes(8))
    with refused("INVALID_ARGUMENT", "cannot open shared memory"):
        sharing.client.register_system_shared_memory("s", f"../..{tmp_path}/secret", 8)
    with refused("FAILED_PRECONDITION", "--allow-client-shm"):
        daemon.client.register_system_shared_memory("s", "/any", 8)
