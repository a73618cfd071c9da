"""What the shipped nginx site passes on to a daemon that has default settings."""

import queue
import subprocess
import time

import pytest
from harness import DIST
from harness.daemon import Daemon, tensors
from serving import (
    INPUTS,
    assert_right,
    connect_when_ready,
    expected_answer,
    free_ports,
    start_nginx,
    stopped_afterwards,
)
from tritonclient.utils import InferenceServerException

# nginx's defaults for these are a minute or so. What the site leaves alone then ends much sooner.
TIMEOUTS = ["client_body", "client_header", "send", "keepalive", "grpc_read", "grpc_send"]


@pytest.fixture
def proxied(repository, tmp_path):
    """The daemon, the proxy's address, and a client of the proxy."""
    ports = free_ports(3)
    defaults = "".join(f"{name}_timeout 1s;" for name in TIMEOUTS)
    flags = [f"--model-repository={repository}", f"--grpc-port={ports[1]}", "--tuning=heuristic"]
    with (
        Daemon(*flags) as daemon,
        stopped_afterwards(start_nginx(tmp_path, ports, defaults)) as proxy,
        connect_when_ready(ports[0], proxy) as client,
    ):
        yield daemon, f"127.0.0.1:{ports[0]}", client


def test_an_idle_stream_stays_open_and_its_header_arrives(proxied):
    client, answers = proxied[2], queue.Queue()
    client.start_stream(
        lambda result, error: answers.put(error or result), headers={"triton_grpc_error": "true"}
    )
    for pause in (0, 2):
        time.sleep(pause)
        client.async_stream_infer("net", tensors(INPUTS))
        assert answers.get(timeout=60).as_numpy("y").shape == (1, 16, 32, 32)
    client.async_stream_infer("absent", tensors(INPUTS))
    assert answers.get(timeout=60).status() == "StatusCode.NOT_FOUND"


def test_a_long_error_arrives(proxied):
    with pytest.raises(InferenceServerException, match="no model named 'ééé"):
        proxied[2].infer("é" * 2000, tensors(INPUTS))


def test_strangers_may_infer_but_not_administer(proxied, repository, tmp_path):
    daemon, address, client = proxied
    file = repository / "net/1/model.onnx"
    for arguments in [
        ["load", file],
        ["unload", "net"],
        ["plan", file],
        ["export", "net", tmp_path / "net.quern"],
        ["state", "reset", "net"],
        ["cache", "clear"],
    ]:
        command = [DIST / "bin/quern", *arguments, f"--server={address}"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert "administration is off through a proxy" in result.stderr, arguments
    for call in (client.load_model, client.unload_model):
        with pytest.raises(InferenceServerException, match="PERMISSION_DENIED"):
            call("net", headers={"x-forwarded-for": ""})
    assert_right(client, expected_answer(repository))
    daemon.query("unload", "net")
