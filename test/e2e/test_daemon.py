"""Starting, finding plugins and stopping."""

import shutil
import signal
import subprocess

import pytest
from checks import assert_matches_onnx_runtime, refused, small_network
from harness import DIST
from harness.daemon import Daemon
from harness.graphs import normal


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
    ],
)
def test_a_bad_flag_gives_one_line(flag, message):
    result = subprocess.run([DIST / "bin/quernd", flag], capture_output=True, text=True, timeout=30)
    assert result.returncode == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_port_in_use_is_an_error(daemon):
    flags = [f"--grpc-port={daemon.address.split(':')[1]}", "--metrics-port=0"]
    result = subprocess.run(
        [DIST / "bin/quernd", *flags], capture_output=True, text=True, timeout=30
    )
    assert result.returncode == 1
    assert f"cannot serve gRPC on {daemon.address}" in result.stderr
