"""Layers are joined or left apart as their timings say, and those are cached."""

import pytest
from checks import assert_close, until
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs

WHOLE, PARTS = "one step", "several steps"
REQUEST = {"x": normal(1, 16, 48, 48)}


def inverted_residual(side=48):
    graph = Builder()
    wide = graph.conv(graph.input("x", [1, 16, side, side]), 16, 96, 1, name="widen")
    mixed = graph.conv(wide, 96, 96, group=96, name="depthwise")
    return graph.model(graph.conv(mixed, 96, 16, 1, name="narrow"))


def layers(daemon):
    steps = daemon.query("plan", "m", "--shape", "x=1,16,48,48")["steps"]
    return [step["name"] for step in steps if "Convolution" in step["operators"]]


def race_of_three(daemon):
    """The seconds of the three layers, joined and apart."""
    for record in daemon.query("cache", "list")["records"]:
        if "or in 3 steps" in record["problem"]:
            return {trial["algorithm"]: trial["seconds"] for trial in record["trials"]}
    return None


def assert_follows_the_race(daemon):
    seconds = race_of_three(daemon)
    assert seconds[WHOLE] > 0
    assert (layers(daemon) != ["widen"]) == (seconds[PARTS] * 1.06 < seconds[WHOLE])


def test_the_race_decides_and_is_not_run_again(tmp_path):
    model = inverted_residual()
    with Daemon(f"--data-dir={tmp_path}", "--threads=2") as daemon:
        daemon.load("m", model)
        assert_follows_the_race(daemon)
        assert_close(daemon.infer("m", REQUEST), expected_outputs(model, REQUEST))
        chosen = layers(daemon)
    with Daemon(f"--data-dir={tmp_path}", "--threads=2") as daemon:
        assert layers(daemon) == chosen
        assert daemon.metric("quern_tuning_trials_total") == 0


def test_a_new_size_is_raced_while_idle():
    model = inverted_residual("side")
    with Daemon("--threads=2") as daemon:
        daemon.load("m", model)
        assert race_of_three(daemon) is None
        daemon.infer("m", REQUEST)
        until(lambda: "tuned x=1,16,48,48 while idle" in daemon.log)
        assert_follows_the_race(daemon)
        assert_close(daemon.infer("m", REQUEST), expected_outputs(model, REQUEST))


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        ({"pin.depthwise": "cpu/depthwise"}, ["widen", "depthwise", "narrow"]),
        ({"pin.widen": "cpu/naive"}, ["widen", "depthwise"]),
        ({}, ["widen"]),
    ],
)
def test_a_pin_keeps_its_layer_apart(daemon, pins, expected):
    daemon.load("m", inverted_residual(), tuning="heuristic", **pins)
    assert layers(daemon) == expected
