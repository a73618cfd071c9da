"""Requests that share the processor: side by side, short ones first, and none in vain."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from checks import assert_close, refused, small_network, until
from gated import GatedDaemon, X, counter
from harness import long_kernels
from harness.daemon import Daemon, tensors
from harness.graphs import normal
from harness.networks import scaler
from harness.oracle import expected_outputs


@pytest.fixture
def four_cores(plugin_folder):
    with GatedDaemon(plugin_folder("libfaulty.so"), threads=4) as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("groups", "at_once"),
    [
        ([], 4),
        ([{}], 4),
        ([{"count": 1}], 1),
        ([{"count": 1}, {"count": 2}], 3),
        ([{"count": 9}], 4),
    ],
)
def test_a_model_runs_on_as_many_teams_as_the_cores_and_its_count_allow(
    four_cores, groups, at_once
):
    four_cores.load_gated("m", instance_group=groups)
    with four_cores.closed():
        requests = [four_cores.pool.submit(four_cores.infer, "m", X) for _ in range(6)]
        until(lambda: (four_cores.arrivals(), four_cores.pending()) == (at_once, 6 - at_once))
    for request in requests:
        request.result()


def test_a_negative_count_is_refused(daemon):
    with refused("INVALID_ARGUMENT", "count of 0 or more, got -1"):
        daemon.load("m", scaler(2), config={"instance_group": [{"count": -1}]})


def test_a_stateful_model_runs_one_request_at_a_time_whatever_its_count(four_cores):
    four_cores.load("m", counter(), config={"instance_group": [{"count": 4}]})
    totals = four_cores.pool.map(lambda _: four_cores.infer("m", X)["y"].item(), range(300))
    assert sorted(totals) == list(range(1, 301))


@pytest.mark.parametrize(
    ("threads", "machine"),
    [(2, {}), (16, {}), (2, {"HWLOC_SYNTHETIC": "numa:2 l3:1 core:1 pu:1"})],
    ids=["2", "16", "two nodes"],
)
def test_teams_of_changing_sizes_give_the_bits_of_a_lone_request(threads, machine):
    model = small_network(channels=32, size=40)
    inputs = [{"x": normal(1 + i % 3 * 4, 3, 40, 40, seed=i)} for i in range(12)]
    flags = f"--threads={threads}", "--tuning=heuristic"
    with Daemon(*flags, env=machine) as daemon, ThreadPoolExecutor(6) as pool:
        daemon.load("m", model)
        alone = [daemon.infer("m", each) for each in inputs]
        for answer, each in zip(alone, inputs, strict=True):
            assert_close(answer, expected_outputs(model, each))
        for i, answer in enumerate(pool.map(lambda each: daemon.infer("m", each), inputs * 10)):
            np.testing.assert_array_equal(answer["y"], alone[i % len(inputs)]["y"])


@contextlib.contextmanager
def running(daemon, request):
    """The daemon is inside its kernel. On leaving, the call is cancelled."""
    model, inputs = request
    daemon.load("endless", model, tuning="heuristic")
    before = daemon.processor_seconds()
    call = daemon.client.async_infer("endless", tensors(inputs), lambda result, error: None)
    try:
        until(lambda: daemon.processor_seconds() > before + 1)
        yield
    finally:
        call.cancel()


def has_stopped(daemon):
    return daemon.statistics("endless").fail.count == 1


def test_short_requests_and_loads_go_on_beside_an_endless_kernel():
    model, inputs = small_network(), {"x": normal(2, 3, 20, 20)}
    with Daemon("--threads=1") as daemon, running(daemon, long_kernels.attention()):
        daemon.load("short", model, tuning_budget="1s")
        for _ in range(20):
            assert_close(daemon.infer("short", inputs), expected_outputs(model, inputs))
        daemon.client.unload_model("short")
        assert not has_stopped(daemon)


@pytest.mark.parametrize("make", long_kernels.ENDLESS)
def test_a_cancelled_request_stops_inside_its_kernel(daemon, make):
    with running(daemon, make()):
        assert not has_stopped(daemon)
    until(lambda: has_stopped(daemon))
    daemon.client.unload_model("endless")


def test_a_deadline_stops_a_kernel_and_the_model_goes_on_serving(daemon):
    model, inputs = long_kernels.attention()
    daemon.load("endless", model, tuning="heuristic")
    with refused("DEADLINE_EXCEEDED"):
        daemon.infer("endless", inputs, client_timeout=2)
    until(lambda: has_stopped(daemon))
    brief = {"x": inputs["x"][:, :, :100]}
    assert_close(daemon.infer("endless", brief), expected_outputs(model, brief))
    daemon.client.unload_model("endless")


def test_sigterm_stops_a_kernel_once_the_drain_time_is_over():
    with Daemon("--drain-time=0s") as daemon, running(daemon, long_kernels.attention()):
        daemon.process.terminate()
        assert daemon.process.wait(timeout=60) == 0
