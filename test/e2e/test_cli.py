"""The `quern` command, on files as people save them."""

import socket
import subprocess

import numpy as np
import pytest
from harness import DIST, ROOT
from harness.graphs import Builder, normal
from PIL import Image, ImageOps

EDGES = ROOT / "docs/examples/edges.txtpb"


@pytest.fixture
def echo(daemon, tmp_path):
    """Returns the tensor that `quern infer` makes of a file."""

    def send(file, shape, *flags, dtype=np.float32):
        graph = Builder()
        daemon.load("echo", graph.model(graph.node("Identity", graph.input("x", shape, dtype))))
        daemon.query("infer", "echo", file, "-o", tmp_path / "out.npy", *flags)
        return np.load(tmp_path / "out.npy")

    return send


@pytest.fixture
def vertical_edge(tmp_path):
    image = np.zeros((1, 1, 8, 8), np.float32)
    image[..., 4:] = 1
    np.save(tmp_path / "edge.npy", image)
    return tmp_path / "edge.npy"


def picture(width=48, height=32):
    noise = np.random.default_rng(0).integers(40, 215, (height // 4, width // 4, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BILINEAR)


def test_load_list_infer_unload(daemon, vertical_edge):
    assert "image FP32[-1,1,8,8] -> scores FP32[-1,2]" in daemon.run("load", EDGES).stdout
    assert "edges" in [model["name"] for model in daemon.query("list")["models"]]
    assert (
        "scores FP32[1,2]: 0 5.33333"
        in daemon.run("infer", "edges", f"image={vertical_edge}").stdout
    )
    assert daemon.run("unload", "edges").returncode == 0
    assert "edges" not in daemon.run("list").stdout


def test_load_passes_options(daemon):
    flags = ["--pin=gradients=naive", "--shape=image=2,1,8,8", "--workspace-limit=1MiB"]
    daemon.query("load", EDGES, "--name=pinned", *flags)
    profile = daemon.query("profile", "pinned")
    assert profile["shapes"] == "image=2,1,8,8"
    assert profile["nodes"][0]["algorithm"] == "cpu/naive"


@pytest.mark.parametrize(
    ("text", "newline"),
    [("flat\nthé\n", "\n"), ("\ufeffflat\r\nthé", "\r\n"), ("flat \rthé\r\r", "\r")],
)
def test_labels_and_text_graphs_from_any_editor(daemon, tmp_path, vertical_edge, text, newline):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    (tmp_path / "EDGES.TXTPB").write_text(EDGES.read_text(), encoding="utf-8-sig", newline=newline)
    daemon.query("load", tmp_path / "EDGES.TXTPB")
    result = daemon.query(
        "infer", "EDGES", vertical_edge, "--softmax", "--labels", tmp_path / "labels.txt"
    )
    [classes] = result["classes"]
    assert [entry["label"] for entry in classes] == ["thé", "flat"]
    assert classes[0]["score"] == pytest.approx(1 / (1 + np.exp(-16 / 3)))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f8", "F"), ("<i2", "F"), ("?", "C")])
def test_npy_in_any_version_and_order(echo, tmp_path, version, dtype, order):
    array = np.array(normal(2, 3, 4).round(), dtype, order=order)
    with open(tmp_path / "in.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    result = echo(tmp_path / "in.npy", array.shape, dtype=array.dtype.newbyteorder("="))
    np.testing.assert_array_equal(result, array)


@pytest.mark.parametrize("name", ["RGB.png", "RGBA.png", "L.png", "P.png", "RGB.jpg", "L.jpg"])
def test_pictures_decode_as_in_pillow(echo, tmp_path, name):
    picture().convert(name.split(".")[0]).save(tmp_path / name)
    expected = np.asarray(Image.open(tmp_path / name).convert("RGB"))[None]
    np.testing.assert_allclose(echo(tmp_path / name, [1, "h", "w", 3]) * 255, expected, atol=1.01)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photograph_is_turned_upright(echo, tmp_path, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    picture().save(tmp_path / "photo.jpg", exif=exif)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "photo.jpg")))
    np.testing.assert_allclose(
        echo(tmp_path / "photo.jpg", ["h", "w", 3]) * 255, expected, atol=1.01
    )


def test_resize_crop_and_normalize_as_in_pillow(echo, tmp_path):
    picture(120, 80).save(tmp_path / "photo.png")
    mean, std = np.array([0.5, 0.4, 0.3]), np.array([0.2, 0.25, 0.3])
    flags = ["--resize=28", "--mean=0.5,0.4,0.3", "--std=0.2,0.25,0.3"]
    result = echo(tmp_path / "photo.png", ["n", 3, 24, 24], *flags)
    expected = picture(120, 80).resize((42, 28), Image.Resampling.BICUBIC).crop((9, 2, 33, 26))
    pixels = (result[0].transpose(1, 2, 0) * std + mean) * 255
    np.testing.assert_allclose(pixels, np.asarray(expected), atol=1.5)


def test_failures_are_one_line_that_names_the_cause(daemon, tmp_path, vertical_edge, monkeypatch):
    monkeypatch.chdir(tmp_path)
    daemon.query("load", EDGES)
    picture().save("whole.jpg")
    picture().save("whole.png")
    for whole in [vertical_edge, tmp_path / "whole.jpg", tmp_path / "whole.png"]:
        whole.with_stem("cut").write_bytes(whole.read_bytes()[:-200])
    np.save("doubles.npy", np.zeros((1, 1, 8, 8)))
    np.save("words.npy", np.array(["a"]))
    (tmp_path / "three.txt").write_text("a\nb\nc\n")
    (tmp_path / "wide.txt").write_text("a\nb\n", encoding="utf-16")
    for arguments, message in [
        ("load absent.onnx", "cannot read absent.onnx: No such file"),
        ("load three.txt", "ending in .onnx"),
        ("unload nobody", "no model named 'nobody'"),
        ("infer edges cut.npy", "cut.npy: expected 256 bytes of data, got 56"),
        ("infer edges cut.jpg", "cut.jpg: it is a damaged JPEG"),
        ("infer edges cut.png", "cut.png: it is a damaged PNG"),
        ("infer edges doubles.npy", "expected type float32, got float64"),
        ("infer edges words.npy", "got dtype '<U1'"),
        ("infer edges three.txt", "no .npy, JPEG or PNG"),
        ("infer edges picture=edge.npy", "the model's are image"),
        ("infer edges edge.npy --labels three.txt", "2 classes, but the label file has 3"),
        ("infer edges edge.npy --labels wide.txt", "not UTF-8"),
        ("infer edges whole.png --resize 4", "cannot cut"),
        ("infer edges edge.npy -o absent/out.npy", "cannot write absent/out.npy"),
        ("infer", "model is required"),
    ]:
        result = daemon.run(*arguments.split())
        assert result.returncode != 0, arguments
        assert message in result.stderr
        assert result.stderr.count("\n") == 1


def test_an_absent_daemon_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        result = subprocess.run(
            [DIST / "bin/quern", "list", "--server", address], capture_output=True, text=True
        )
    assert result.returncode == 1
    assert result.stderr.startswith(f"quern: cannot reach quernd at {address}")
