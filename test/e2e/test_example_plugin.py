"""A plugin by someone else: built outside the repository, with nothing but the header."""

import os
import platform
import shutil
import subprocess

import numpy as np
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused
from harness import DIST, ROOT
from harness.daemon import Daemon
from harness.graphs import Builder, normal

CC = f"{os.environ['QUERN_BUILD_ENV']}/bin/{platform.machine()}-conda-linux-gnu-gcc"
SOURCE = (DIST / "share/quern/example.c").read_text()
HEADERS = {"today": DIST / "include", "abi_1_0": ROOT / "test/plugins/abi_1_0"}


def build(folder, source=SOURCE, headers=DIST / "include", name="libexample.so"):
    (folder / "example.c").write_text(source)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Werror", "-O2", "-shared", "-fPIC", f"-I{headers}"]
    subprocess.run([CC, *flags, "example.c", "-o", name, "-lm"], cwd=folder, check=True)
    return folder / name


def changed(old, new):
    assert old in SOURCE
    return SOURCE.replace(old, new)


def stretch(graph, x, **attributes):
    return graph.node("Stretch", x, domain="com.example", **attributes)


def stretcher(shape=(2, 3), **attributes):
    graph = Builder()
    return graph.model(stretch(graph, graph.input("x", shape), name="y", **attributes))


@pytest.fixture(scope="module", params=HEADERS)
def extended(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    build(folder, headers=HEADERS[request.param])
    (folder / "libquern_cpu.so").symlink_to(DIST / "lib/quern/plugins/libquern_cpu.so")
    with Daemon(f"--plugin-dir={folder}") as daemon:
        yield daemon


def test_its_algorithm_competes_and_can_be_pinned(extended):
    graph = Builder()
    model = graph.model(graph.node("Softmax", graph.input("x", [4, 50, 400]), axis=1, name="y"))
    options = {"pin.y": "example/three_passes"}
    assert_matches_onnx_runtime(extended, model, {"x": normal(4, 50, 400)}, **options)
    extended.load("tuned", model)
    (node,) = extended.query("profile", "tuned")["nodes"]
    (entry,) = (candidate for candidate in node["candidates"] if candidate["plugin"] == "example")
    assert entry["seconds"] > 0


def test_its_operator_takes_open_shapes_views_and_constants(extended, tmp_path):
    graph = Builder()
    turned = graph.node("Transpose", graph.input("x", ["rows", 2]))
    offsets = stretch(graph, graph.constant([[1], [2]]), times=1)
    extended.load(
        "m", graph.model(graph.node("Add", stretch(graph, turned, times=3), offsets, name="y"))
    )
    assert list(extended.client.get_model_metadata("m").outputs[0].shape) == [2, -1]
    extended.query("export", "m", tmp_path / "again.txtpb")
    extended.query("load", tmp_path / "again.txtpb")
    for name, rows in [("m", 5), ("m", 0), ("again", 70)]:
        x = normal(rows, 2)
        expected = np.repeat(x.T, 3, -1) + np.float32([[1], [2]])
        assert_close(extended.infer(name, {"x": x}), {"y": expected}, 0)


def test_its_shape_rule_has_defaults_and_refuses(extended, daemon):
    extended.load("m", stretcher())
    assert extended.infer("m", {"x": normal(2, 3)})["y"].shape == (2, 6)
    with refused("INVALID_ARGUMENT", "'y'", "expected `times` from 1 to 1024"):
        extended.load("m", stretcher(times=0))
    with refused("INVALID_ARGUMENT", "unknown attribute 'axis'"):
        extended.load("m", stretcher(axis=0))
    with refused("UNIMPLEMENTED", "com.example.Stretch"):
        daemon.load("m", stretcher())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("output->rank = x->rank", "output->rank = 9", "gave no valid type or rank"),
        ("*last *= times", "*last = -1", "left an extent open"),
    ],
)
def test_a_wrong_shape_rule_fails_the_load(plugin_folder, old, new, message):
    folder = build(plugin_folder(), changed(old, new)).parent
    with Daemon(f"--plugin-dir={folder}") as daemon, refused("INTERNAL", message):
        daemon.load("m", stretcher())


def test_its_operator_keeps_float16_where_the_cpu_widens_the_rest(plugin_folder, tmp_path):
    folder = build(plugin_folder(), changed("QUERN_FLOAT32", "QUERN_FLOAT16")).parent
    graph = Builder()
    x = graph.input("x", [2, 3], np.float16)
    product = graph.node("MatMul", x, graph.constant(normal(3, 3), np.float16))
    (tmp_path / "half.onnx").write_bytes(graph.model(stretch(graph, product, name="y")))
    with Daemon(f"--plugin-dir={folder}") as daemon:
        steps = daemon.query("plan", tmp_path / "half.onnx")["steps"]
    assert steps[-1]["algorithm"] == "example/stretch"


def test_an_operator_needs_a_name_of_its_own(plugin_folder):
    folder = build(plugin_folder()).parent
    build(folder, changed('.name = "example"', '.name = "second"'), name="libsecond.so")
    build(folder, changed('"com.example.Stretch"', '"Softmax"'), name="libthird.so")
    with Daemon(f"--plugin-dir={folder}") as daemon:
        assert [skipped["reason"] for skipped in daemon.query("devices")["skipped_plugins"]] == [
            "plugin 'example' already declares com.example.Stretch",
            "expected an operator named DOMAIN.TYPE, got 'Softmax'",
        ]


def test_the_conformance_program_passes_it_and_fails_a_wrong_one(tmp_path):
    def check(plugin):
        command = [DIST / "bin/quern-conformance", plugin.name]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    sound = check(build(tmp_path))
    assert (sound.returncode, "Ran example/three_passes" in sound.stdout) == (0, True), sound.stdout
    wrong = check(build(tmp_path, changed("expf(x[i] - largest)", "expf(x[i])")))
    assert (wrong.returncode, "example/three_passes: " in wrong.stdout) == (1, True)
    shutil.copy(tmp_path / "example.c", tmp_path / "text.so")
    assert "invalid ELF header" in check(tmp_path / "text.so").stdout
