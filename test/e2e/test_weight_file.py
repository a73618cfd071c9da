"""Original weights wait on disk once they are packed."""

from pathlib import Path

from checks import assert_matches_onnx_runtime
from harness.daemon import Daemon
from harness.graphs import Builder, normal


def layer():
    graph = Builder()
    return graph.model(graph.conv(graph.input("x", [1, 96, "height", "width"]), 96, 96))


# Winograd suits only the large one, so the weights are packed twice.
REQUESTS = [{"x": normal(1, 96, side, side)} for side in (1, 40)]


def mapped_from(daemon, folder):
    return str(folder) in Path(f"/proc/{daemon.process.pid}/maps").read_text()


def test_they_are_read_again_for_repacking_and_leave_no_file(tmp_path):
    with Daemon(env={"TMPDIR": str(tmp_path)}) as daemon:
        assert_matches_onnx_runtime(daemon, layer(), *REQUESTS, tuning="heuristic")
        plans = (daemon.query("plan", "checked", f"--shape=x=1,96,{n},{n}") for n in (1, 40))
        assert [any("winograd" in s["algorithm"] for s in plan["steps"]) for plan in plans] == [
            False,
            True,
        ]
        assert mapped_from(daemon, tmp_path)
        assert list(tmp_path.iterdir()) == []
        daemon.client.unload_model("checked")
        assert not mapped_from(daemon, tmp_path)


def test_they_stay_in_memory_if_nothing_can_be_written():
    with Daemon(env={"TMPDIR": "/proc"}) as daemon:
        assert_matches_onnx_runtime(daemon, layer(), *REQUESTS)
        assert "cannot write to /proc" in daemon.log
