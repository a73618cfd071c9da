"""Acknowledged state outlasts kills, failed writes, changes of version and other daemons."""

import contextlib
import resource
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from checks import refused, rest, until
from gated import GatedDaemon, softmax
from harness.daemon import Daemon
from harness.graphs import Builder
from harness.networks import scaler
from harness.repositories import write_files
from soak import kills

GOLDEN = Path(__file__).parent / "golden/format1"
ALL_VERSIONS = "version_policy { all {} }"
ONES = {"x": np.ones((1, 4), np.float32)}


def accumulator(name="total", initial=0, size=1):
    """Adds `x` to each element, and answers with the least and the greatest."""
    graph = Builder()
    variable = graph.quern("Variable", graph.constant(np.full(size, initial)), name=name)
    updated = graph.quern("AddUpdate", variable, graph.input("x", [1]))
    ends = (graph.node(op, updated) for op in ("ReduceMin", "ReduceMax"))
    return graph.model(graph.node("Concat", *ends, axis=0, name="y"))


def add(daemon, amount=1, version=""):
    least, greatest = daemon.infer("m", {"x": np.float32([amount])}, model_version=version)["y"]
    assert least == greatest
    return least


def totals(daemon, *versions):
    return [add(daemon, 0, str(version)) for version in versions]


class Site:
    """A repository with the model `m`, and a data folder."""

    def __init__(self, folder):
        self.model, self.data = folder / "repository/m", folder / "data"
        self.file = self.data / "state/m/variables"
        self.serve({1: accumulator()})

    def serve(self, versions, config=ALL_VERSIONS):
        shutil.rmtree(self.model, ignore_errors=True)
        files = {f"{number}/model.onnx": graph for number, graph in versions.items()}
        write_files(self.model, {**files, "config.pbtxt": config})

    def start(self):
        return Daemon(f"--data-dir={self.data}", f"--model-repository={self.model.parent}")

    @contextlib.contextmanager
    def killed(self):
        with self.start() as daemon:
            yield daemon
            daemon.process.kill()


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_a_thousand_acknowledged_updates_survive_a_kill(site):
    with site.killed() as daemon, ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: add(daemon), range(1000))) == list(range(1, 1001))
    with site.start() as daemon:
        assert totals(daemon, 1) == [1000]


def test_kills_amid_updates_lose_nothing_and_mix_nothing():
    kills.during_updates(5)


def test_every_way_to_change_state_survives_a_kill(site):
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [2]}]}
    changes = [
        (lambda daemon: daemon.query("state", "set", "m", "total=40"), 40),
        (lambda daemon: rest(daemon, "/v2/models/m/infer", body), 42),
        (lambda daemon: daemon.query("state", "set", "m", "total.bias=100"), 142),
        (lambda daemon: daemon.query("state", "reset", "m", "total.bias"), 142),
        (lambda daemon: daemon.query("state", "reset", "m"), 0),
    ]
    for change, expected in changes:
        with site.killed() as daemon:
            change(daemon)
        with site.killed() as daemon:
            assert totals(daemon, 1) == [expected]


def test_updates_are_synced_unasked_and_then_the_file_is_left_alone(site):
    def all_is_synced():
        content = site.file.read_bytes()
        return struct.unpack_from("<q", content, 16) == (len(content),)

    with site.start() as daemon:
        add(daemon)
        until(all_is_synced)
        before = site.file.read_bytes()
        daemon.query("state", "get", "m")
        daemon.query("profile", "m")
    assert site.file.read_bytes() == before


def test_a_write_that_a_kill_tore_leaves_the_last_acknowledged_value(site):
    with site.start() as daemon:
        add(daemon, 5)
    acknowledged = site.file.read_bytes()
    with site.start() as daemon:
        add(daemon, 1)
    site.file.write_bytes(acknowledged + site.file.read_bytes()[len(acknowledged) : -1])
    with site.killed() as daemon:
        assert add(daemon, 10) == 15
    with site.start() as daemon:
        assert totals(daemon, 1) == [15]


@pytest.mark.parametrize("size", [1, 300_000])
@pytest.mark.parametrize("earlier_writes", [1, 3])
def test_a_write_that_fails_fails_the_request_and_leaves_the_old_value(site, size, earlier_writes):
    def failed_add(daemon):
        # There is room for a part of a record, and none for a new file with a large value.
        room = site.file.stat().st_size + 20 if size == 1 else 1000
        limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (room, limits[1]))
        with refused("INTERNAL", "state is unchanged", "File too large"):
            add(daemon, 100)
        assert "state is unchanged" in daemon.run("state", "reset", "m").stderr
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)

    site.serve({1: accumulator(size=size)})
    with site.killed() as daemon:
        for _ in range(earlier_writes):
            add(daemon)
        failed_add(daemon)
        assert add(daemon) == earlier_writes + 1
        failed_add(daemon)
    with site.start() as daemon:
        assert totals(daemon, 1) == [earlier_writes + 1]
    assert list(site.file.parent.iterdir()) == [site.file]


@pytest.mark.parametrize(("size", "requests"), [(4000, 300), (4 << 20, 8)])
def test_the_disk_holds_only_a_few_copies(site, size, requests):
    site.serve({1: accumulator(size=size)})
    with site.killed() as daemon:
        for _ in range(requests):
            add(daemon)
            used = sum(file.stat().st_size for file in site.file.parent.iterdir())
            assert used < 3 * 4 * size + (1 << 20) + 4096
    with site.start() as daemon:
        assert totals(daemon, 1) == [requests]


@pytest.mark.parametrize("stop", ["start", "killed"])
@pytest.mark.parametrize(
    "second",
    [{"name": "other"}, {"size": 3}, {"initial": 1000}, {}],
    ids=["name", "shape", "initial value", "alike"],
)
def test_each_version_keeps_its_own_state(site, stop, second):
    site.serve({1: accumulator(), 2: accumulator(**second), 3: scaler(2)})
    expected = [1, second.get("initial", 0) + 20]
    with getattr(site, stop)() as daemon:
        assert [add(daemon, 1, "1"), add(daemon, 20, "2")] == expected
        daemon.client.load_model("m")
        assert totals(daemon, 1, 2) == expected
    with site.start() as daemon:
        assert totals(daemon, 1, 2) == expected
        assert "dropped" not in daemon.log


def test_the_state_commands_take_a_version(site):
    site.serve({1: accumulator(), 2: accumulator()})
    with site.start() as daemon:
        daemon.query("state", "set", "m", "total=1", "--model-version=1")
        daemon.query("state", "set", "m", "total=2")
        assert totals(daemon, 1, 2) == [1, 2]
        [total] = daemon.query("state", "get", "m", "total", "--model-version=1")["variables"]
        assert total["floats"] == [1]
        daemon.query("state", "reset", "m", "--model-version=1")
        assert totals(daemon, 1, 2) == [0, 2]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_version_that_is_absent_for_a_while_finds_its_state(site, restarts):
    graphs = {number: accumulator(size=100_000) for number in (1, 2, 3)}
    # Version 2 replaces version 1 and starts from its value, but version 3 replaces nothing.
    stages = [{1: 1}, {2: 1 + 8}, {1: 1 + 8}, {2: 9 + 8}, {1: 9 + 8, 2: 17 + 8, 3: 8}]
    with contextlib.ExitStack() as running:
        daemon = None
        for expected in stages:
            site.serve({number: graphs[number] for number in expected})
            if restarts or daemon is None:
                running.close()
                daemon = running.enter_context(site.killed())
            else:
                daemon.client.load_model("m")
            for number, total in expected.items():
                # Eight are enough for the file to be written anew.
                answers = [add(daemon, 1, str(number)) for _ in range(min(total, 8))]
                assert answers[-1] == total


def test_without_a_data_folder_a_new_version_still_starts_from_the_one_it_replaces(site):
    with Daemon(f"--model-repository={site.model.parent}") as daemon:
        add(daemon, 5)
        site.serve({2: accumulator(), 3: accumulator()})
        daemon.client.load_model("m")
        assert [add(daemon, 1, "2"), add(daemon, 2, "3")] == [6, 7]


def test_a_load_that_fails_changes_no_state(site):
    sound = {1: accumulator(), 2: accumulator("other")}
    broken = {1: accumulator(initial=7), 2: b"no graph"}
    site.serve(sound)
    with site.killed() as daemon:
        assert [add(daemon, 1, "1"), add(daemon, 2, "2")] == [1, 2]
        site.serve(broken)
        with refused("INVALID_ARGUMENT", "version 2"):
            daemon.client.load_model("m")
        assert totals(daemon, 1, 2) == [1, 2]
    with site.start() as daemon:
        assert not daemon.client.is_model_ready("m")
    site.serve(sound)
    with site.start() as daemon:
        assert totals(daemon, 1, 2) == [1, 2]


def test_what_was_dropped_or_unloaded_does_not_return_after_a_kill(site):
    with site.killed() as daemon:
        add(daemon, 5)
        for initial in (100, 0):
            site.serve({1: accumulator(initial=initial)})
            daemon.client.load_model("m")
        assert daemon.log.count("dropped the value of variable 'total'") == 1
    with site.killed() as daemon, ThreadPoolExecutor(4) as pool:
        assert add(daemon, 5) == 5
        answers = [pool.submit(add, daemon) for _ in range(200)]
        answers[20].result()
        daemon.client.unload_model("m")
    assert not site.file.exists()


def test_state_of_format_1_goes_to_each_version_and_waits_for_an_absent_one(site):
    def new_total(daemon, version):
        pixels = np.uint8([[[[12, 10], [11, 14], [13, 9]]]])
        return daemon.infer("m", {"pixels": pixels}, model_version=version)["new_total"].item()

    write_files(
        site.file.parent, {"variables": (GOLDEN / "data/state/golden/variables").read_bytes()}
    )
    with site.killed() as daemon:
        assert add(daemon) == 1
    for number in (2, 3):
        write_files(site.model, {f"{number}/graph.quern": (GOLDEN / "graph.quern").read_bytes()})
    # The saved total is 100, and each request halves it and adds 19/8.
    first = 100 / 2 + 19 / 8
    with site.killed() as daemon:
        assert new_total(daemon, "2") == first
    with site.start() as daemon:
        assert [new_total(daemon, "2"), new_total(daemon, "3")] == [first / 2 + 19 / 8, first]
        assert totals(daemon, 1) == [1]


def test_an_idle_daemon_on_the_same_folder_overwrites_nothing(site):
    with contextlib.ExitStack() as later, site.start() as owner:
        later.enter_context(site.start())
        assert [add(owner) for _ in range(100)][-1] == 100
    with site.start() as daemon:
        assert totals(daemon, 1) == [100]


def test_a_second_daemon_refuses_what_would_overwrite_and_serves_the_rest(site):
    def stored():
        return {file: file.read_bytes() for file in site.data.glob("models/*")}

    write_files(site.model.parent, {f"{name}/1/model.onnx": scaler(2) for name in ("plain", "own")})
    cause = ("another daemon", str(site.data))
    with site.start() as owner:
        owner.load("own", scaler(3))
        add(owner, 5)
        before = stored()
        with site.start() as second:
            assert [second.infer(name, ONES)["y"][0, 0] for name in ("plain", "own")] == [2, 3]
            with refused("UNAVAILABLE", "variables", *cause):
                add(second)
            for attempt in (
                lambda: second.load("own", scaler(4)),
                lambda: second.load("new", scaler(4)),
                lambda: second.client.load_model("own"),
                lambda: second.client.unload_model("own"),
                lambda: second.client.load_model("m"),
            ):
                with refused("FAILED_PRECONDITION", *cause):
                    attempt()
            for name in ("plain", "m"):
                second.client.unload_model(name)
            second.client.load_model("plain")
        assert stored() == before
        assert site.file.exists()
        assert add(owner) == 6


@pytest.mark.parametrize("stop", ["terminate", "kill"])
def test_the_second_daemon_takes_over_when_the_owner_has_gone(site, stop):
    with site.start() as owner, site.killed() as second:
        assert add(owner, 5) == 5
        getattr(owner.process, stop)()
        owner.process.wait()
        until(second.client.is_server_ready)
        until(lambda: second.client.is_model_ready("m"))
        assert add(second) == 6
        second.load("upload", scaler(2))
    with site.start() as daemon:
        assert totals(daemon, 1) == [6]
        assert daemon.client.is_model_ready("upload")


def test_a_daemon_that_starts_leaves_anothers_upload_in_progress_alone(site, plugin_folder):
    with GatedDaemon(plugin_folder("libfaulty.so"), f"--data-dir={site.data}") as owner:
        owner.gate.touch()
        upload = owner.pool.submit(owner.load, "slow", softmax(), **{"pin.gate": "faulty/waiting"})
        until(owner.gate.read_bytes)
        with site.start():
            owner.gate.unlink()
        upload.result()
    assert (site.data / "models/slow").exists()
