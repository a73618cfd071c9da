"""For daemons that something other than the harness starts."""

import contextlib
import socket
import subprocess
import time

import tritonclient.grpc as triton
from harness import ROOT
from harness.daemon import tensors
from harness.graphs import normal, relative_error
from harness.oracle import expected_outputs
from tritonclient.utils import InferenceServerException

INPUTS = {"x": normal(1, 3, 32, 32)}


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def loopback_variables():
    names = (f"QUERN_{name}_PORT" for name in ("GRPC", "HTTP", "METRICS"))
    return {"QUERN_HOST": "127.0.0.1", **dict(zip(names, map(str, free_ports(3)), strict=True))}


def expected_answer(repository):
    return expected_outputs((repository / "net/1/model.onnx").read_bytes(), INPUTS)["y"]


def assert_right(client, expected):
    answer = client.infer("net", tensors(INPUTS), client_timeout=60).as_numpy("y")
    assert relative_error(answer, expected) < 1e-5


def connect_when_ready(port, process):
    deadline = time.monotonic() + 120
    while True:
        assert process.poll() is None
        assert time.monotonic() < deadline
        client = triton.InferenceServerClient(f"127.0.0.1:{port}")
        with contextlib.suppress(InferenceServerException):
            if client.is_server_ready():
                return client
        client.close()
        time.sleep(0.02)


@contextlib.contextmanager
def stopped_afterwards(process):
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


def start_nginx(folder, ports, defaults=""):
    """With the shipped site, on its own port and those of two replicas."""
    site = (ROOT / "deploy/nginx/quern.conf").read_text()
    for old, new in zip((8001, 8101, 8201), ports, strict=True):
        site = site.replace(f"127.0.0.1:{old}", f"127.0.0.1:{new}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    folders = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        "daemon off; user root; master_process off; pid nginx.pid; error_log stderr crit; events {}"
        f"http {{ access_log off; {folders} {defaults}\n{site} }}"
    )
    return subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
