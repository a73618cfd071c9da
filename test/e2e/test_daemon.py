"""Starting, finding plugins and stopping."""

import json
import os
import shutil
import signal
import socket
import subprocess

import pytest
import tritonclient.grpc as triton
from checks import assert_matches_onnx_runtime, failure_to_start, refused, small_network
from harness import DIST
from harness.daemon import Daemon
from harness.graphs import Builder, normal


def test_unfit_plugins_are_skipped_with_the_reason(plugin_folder):
    folder = plugin_folder("libfuture.so", "libneedy.so")
    shutil.copy(DIST / "lib/libz.so.1", folder / "libother.so")
    (folder / "libtext.so").write_text("This is no shared object at all. " * 10)
    (folder / "libcut.so").write_bytes((folder / "libquern_cpu.so").read_bytes()[:20_000])
    (folder / "libsame.so").symlink_to(folder / "libquern_cpu.so")
    reasons = {
        "libfuture.so": "expected plugin ABI major version 1, got 2",
        "libneedy.so": "libunrelated.so: cannot open shared object file",
        "libother.so": "not a plugin",
        "libtext.so": "invalid ELF header",
        "libcut.so": "truncated",
        "libsame.so": "already loaded",
    }
    with Daemon(f"--plugin-dir={folder}") as daemon:
        for report in (daemon.log, daemon.run("devices").stdout):
            for name, reason in reasons.items():
                assert any(name in line and reason in line for line in report.splitlines()), name
        # This is also Quern without oneDNN.
        assert [p["name"] for p in daemon.query("devices")["devices"][0]["plugins"]] == ["cpu"]
        assert_matches_onnx_runtime(daemon, small_network(), {"x": normal(1, 3, 20, 20)})


def test_without_plugins_it_is_live_but_not_ready(tmp_path):
    with Daemon(f"--plugin-dir={tmp_path}") as daemon:
        assert not daemon.client.is_server_ready()
        with refused("UNIMPLEMENTED", "no plugin can run"):
            daemon.load("model", small_network())


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "plugin", sorted((DIST / "lib/quern/plugins").iterdir()), ids=lambda p: p.name
)
def test_a_plugin_exports_one_symbol_and_brings_no_protobuf(plugin):
    def read(*flags):
        return subprocess.check_output(["readelf", "--wide", *flags, plugin], text=True)

    rows = [line.split() for line in read("--dyn-syms").splitlines()]
    exported = [row[7] for row in rows if row[4:5] in (["GLOBAL"], ["WEAK"]) and row[6] != "UND"]
    assert exported == ["quern_plugin_query"]
    assert not any(name in read("--dynamic") for name in ("protobuf", "grpc", "spdlog", "absl"))


@pytest.mark.unsanitized
def test_dist_works_elsewhere_on_its_own_libraries(tmp_path):
    moved = shutil.copytree(DIST, tmp_path / "moved")
    for binary in [*moved.glob("bin/*"), *moved.glob("lib/quern/plugins/*")]:
        libraries = subprocess.check_output(["ldd", binary], text=True)
        assert str(moved) in libraries
        assert "not found" not in libraries
        assert "/env/build-" not in libraries


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_even_while_tuning(stop):
    with Daemon(env={"QUERN_THREADS": "3"}) as daemon:
        assert daemon.query("devices")["devices"][0]["threads"] == 3
        daemon.load("model", small_network(channels=64), tuning_budget="0s")
        daemon.infer("model", {"x": normal(16, 3, 20, 20)})
        daemon.process.send_signal(stop)
        assert daemon.process.wait(timeout=30) == 0


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--tuning=fast", "expected heuristic"),
        ("--memory-limit=lots", "512MiB"),
        ("--port=1", "--port"),
        ("--drain-time=-1s", "--drain-time: expected a duration"),
        ("--drain-time=30", "such as 30s"),
    ],
)
def test_a_bad_flag_gives_one_line(flag, message):
    result = subprocess.run([DIST / "bin/quernd", flag], capture_output=True, text=True, timeout=30)
    assert result.returncode == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "setting",
    [
        "max-queue-size=1k",
        "threads=2.5",
        "threads=-1",
        "http-port=80000",
        "grpc-port=:8001",
        "metrics-port=off",
        "max-nodes=0",
        "max-nesting=deep",
        "max-plans=1e3",
        "log-level=INFO",
        "log-format=xml",
        "memory-limit=lots",
        "drain-time=soon",
        "grpc-max-connection-age=-1",
        "tuning=fast",
        "reproducible=maybe",
        "strict-readiness=maybe",
        "open-administration=maybe",
        "allow-client-shm=maybe",
        "tls-key=server.key",
    ],
)
def test_a_variable_gets_the_refusal_of_its_flag(setting):
    def refusal(*flags, **variables):
        # If the setting is passed over, the daemon stops at this folder instead of listening.
        command = [DIST / "bin/quernd", "--model-repository=/dev/null", *flags]
        result = subprocess.run(
            command, env=os.environ | variables, capture_output=True, timeout=30
        )
        assert result.returncode == 2
        return result.stderr

    name, value = setting.split("=")
    variable = f"QUERN_{name.upper().replace('-', '_')}"
    assert refusal(**{variable: value}) == refusal(f"--{setting}")


def test_variables_that_are_not_meant_for_it_are_left_alone():
    link = "tcp://10.96.0.7:8001"
    variables = {
        # What Kubernetes sets for Services named quern and quern-grpc.
        "QUERN_PORT": link,
        "QUERN_PORT_8001_TCP": link,
        "QUERN_SERVICE_HOST": "10.96.0.7",
        "QUERN_SERVICE_PORT_GRPC": "8001",
        "QUERN_GRPC_PORT": link,
        "QUERN_MAX_PLANS": "",
        "QUERN_THREADS": "overridden",
    }
    command = [DIST / "bin/quernd", "--threads=1", "--model-repository=/dev/null"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, timeout=30)
    assert b"--model-repository: cannot read" in result.stderr


@pytest.mark.parametrize(
    ("flag", "name"), [("grpc", "gRPC"), ("http", "HTTP"), ("metrics", "metrics")]
)
def test_a_port_in_use_gives_one_line(daemon, flag, name):
    taken = daemon.http_address if flag == "http" else daemon.address
    assert f"cannot serve {name} on {taken}" in failure_to_start(
        f"--{flag}-port={taken.split(':')[1]}"
    )


def test_a_folder_that_is_no_use_gives_one_line(tmp_path):
    assert "--data-dir: cannot create /proc/quern" in failure_to_start("--data-dir=/proc/quern")
    assert "--model-repository: cannot read" in failure_to_start(
        f"--model-repository={tmp_path}/no"
    )


def test_json_logs_keep_names_as_text():
    name = 'a "quoted" \\ na\u00efve name'
    with Daemon("--log-format=json") as daemon:
        daemon.load(name, small_network())
        with refused("UNIMPLEMENTED"):
            daemon.load(name, (graph := Builder()).model(graph.node("Magic", name="x\n{}")))
        records = [json.loads(line) for line in daemon.log.splitlines()]
    loaded, failed = (
        record
        for record in records
        if "gRPC" not in record["message"] and name in record["message"]
    )
    assert f"loaded model '{name}'" in loaded["message"]
    assert (failed["level"], "'x\n{}'" in failed["message"]) == ("warning", True)


def test_unix_sockets_are_shared_with_no_one_and_outlive_a_crash(tmp_path):
    flags = [f"--grpc-socket={tmp_path}/grpc", f"--http-socket={tmp_path}/http", "--host=localhost"]
    for _ in range(2):
        with Daemon(*flags) as daemon, socket.socket(socket.AF_UNIX) as connection:
            assert triton.InferenceServerClient(f"unix:{tmp_path}/grpc").is_server_ready()
            connection.connect(f"{tmp_path}/http")
            connection.sendall(b"GET /v2/health/ready HTTP/1.1\r\nHost: any\r\n\r\n")
            assert connection.recv(12) == b"HTTP/1.1 200"
            for flag in flags[:2]:
                assert "it is in use" in failure_to_start(flag)
            daemon.process.kill()


def test_a_cache_that_cannot_be_imported_costs_a_warning(tmp_path):
    (tmp_path / "damaged").write_text("no cache")
    for name in ("absent", "damaged"):
        with Daemon(f"--import-cache={tmp_path / name}") as daemon:
            assert "--import-cache: " in daemon.log
            assert daemon.query("ready") == {"ready": True}


def test_the_health_check_fails_while_it_is_not_ready(tmp_path):
    with Daemon(f"--plugin-dir={tmp_path}") as daemon:
        result = daemon.run("ready")
        assert (result.returncode, result.stderr) == (1, "quern: quernd is not ready\n")
