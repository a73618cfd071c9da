"""The `quern` command, on files as people save them."""

import io
import socket
import struct
import subprocess
import zlib

import numpy as np
import pytest
from harness import DIST, ROOT
from harness.graphs import Builder, normal
from PIL import Image, ImageOps, PngImagePlugin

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


@pytest.mark.parametrize(
    ("values", "saved", "wanted"),
    [
        ([0.1, -1e-60, np.inf, np.nan], "f8", "f4"),
        ([0.1, 65504], ">f8", "f2"),
        ([0.1, -np.inf], "f2", "f8"),
        ([-(2**31), 2**31 - 1], "i8", "i4"),
        ([2**63 - 1, 0], "u8", "i8"),
        ([2**24, -3], "i8", "f4"),
        ([255, 0], "f8", "u1"),
        ([0, 1], "i8", "?"),
        ([True, False], "?", "f4"),
    ],
)
def test_an_array_is_converted_where_no_meaning_is_lost(echo, tmp_path, values, saved, wanted):
    np.save(tmp_path / "in.npy", np.array(values, saved))
    result = echo(tmp_path / "in.npy", [len(values)], dtype=wanted)
    np.testing.assert_array_equal(result, np.array(values, saved).astype(wanted), strict=True)


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        (1e39, "f4"),
        (0.5, "i8"),
        (np.nan, "i4"),
        (2**31, "i4"),
        (-1, "u8"),
        (2**24 + 1, "f4"),
        (2, "?"),
    ],
)
def test_a_value_that_would_change_is_named(echo, tmp_path, value, wanted):
    np.save(tmp_path / "in.npy", [0, value])
    with pytest.raises(RuntimeError) as refusal:
        echo(tmp_path / "in.npy", [2], dtype=wanted)
    assert f"element 1 is {value}, which" in str(refusal.value)


def test_a_variable_is_set_from_an_array_of_another_type(daemon, tmp_path):
    daemon.query("load", ROOT / "docs/examples/running_mean.txtpb", "--name=converted")
    np.save(tmp_path / "mean.npy", [[0.5, 2, 3]])
    daemon.query("state", "set", "converted", f"mean={tmp_path}/mean.npy")
    assert daemon.query("state", "get", "converted", "mean")["variables"][0]["floats"] == [
        0.5,
        2,
        3,
    ]


def assert_as_in_pillow(echo, file):
    with Image.open(file) as image:
        upright = ImageOps.exif_transpose(image)
    # Pillow's conversion would clip these at 255, and so make nearly every picture white.
    if upright.mode == "I;16":
        upright = Image.fromarray(np.uint8(np.asarray(upright) >> 8))
    upright.info.pop("transparency", None)
    expected = np.asarray(upright.convert("RGB"))
    tolerance = 1.01 if file.suffix == ".jpg" else 0.01
    np.testing.assert_allclose(echo(file, ["h", "w", 3]) * 255, expected, atol=tolerance)


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("color", "channels", "depths"),
    [
        (0, 1, [1, 2, 4, 8, 16]),
        (2, 3, [8, 16]),
        (3, 1, [1, 4, 8]),
        (4, 2, [8, 16]),
        (6, 4, [8, 16]),
    ],
    ids=["gray", "rgb", "palette", "gray and alpha", "rgba"],
)
@pytest.mark.parametrize("gamma", [None, 1, 1 / 1.8])
def test_a_png_gives_its_stored_values(echo, tmp_path, color, channels, depths, gamma):
    noise = np.random.default_rng(0).bytes
    for depth in depths:
        chunks = [(b"IHDR", struct.pack(">2I5B", 8, 5, depth, color, 0, 0, 0))]
        if gamma:
            chunks.append((b"gAMA", struct.pack(">I", round(gamma * 1e5))))
        if color == 3:
            chunks += [(b"PLTE", noise(3 << depth)), (b"tRNS", noise(1 << depth))]
        rows = b"".join(b"\0" + noise(channels * depth) for _ in range(5))
        chunks += [(b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
        content = b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)
        (tmp_path / "in.png").write_bytes(content)
        assert_as_in_pillow(echo, tmp_path / "in.png")


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_decodes_as_in_pillow(echo, tmp_path, mode, progressive):
    bands = [*picture().split(), picture().convert("L")]
    image = Image.merge(mode, bands[: len(mode)])
    image.save(tmp_path / "in.jpg", progressive=progressive)
    assert_as_in_pillow(echo, tmp_path / "in.jpg")


def test_stray_bytes_in_a_jpeg_are_harmless_but_hide_no_truncation(echo, tmp_path):
    content = encoded(picture(), "JPEG").replace(b"\xff\xc0", b"\0\0\xff\xc0", 1)
    (tmp_path / "in.jpg").write_bytes(content)
    assert_as_in_pillow(echo, tmp_path / "in.jpg")
    (tmp_path / "in.jpg").write_bytes(content[:-100])
    with pytest.raises(RuntimeError, match="it is truncated"):
        echo(tmp_path / "in.jpg", ["h", "w", 3])


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["photo.jpg", "photo.png"])
def test_a_photograph_is_turned_upright(echo, tmp_path, name, orientation):
    picture().save(tmp_path / name, exif=turned(orientation))
    assert_as_in_pillow(echo, tmp_path / name)


def test_the_orientation_is_found_wherever_programs_put_it(echo, tmp_path):
    exif, xmp = turned(6), '<rdf:Description tiff:Orientation="6"/>'
    png, jpeg = encoded(picture(), "PNG"), encoded(picture(), "JPEG", exif=exif)
    in_text, in_xmp = PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    in_text.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex()}\n", zip=True)
    in_xmp.add_itxt("XML:com.adobe.xmp", xmp)
    for name, content in {
        "late.png": png[:-12] + png_chunk(b"eXIf", exif[6:]) + png[-12:],
        "text.png": encoded(picture(), "PNG", pnginfo=in_text),
        "xmp.png": encoded(picture(), "PNG", pnginfo=in_xmp),
        "late.jpg": jpeg[:2] + (b"\xff\xfe\xff\xff" + bytes(0xFFFD)) * 2 + jpeg[2:],
        "xmp.jpg": encoded(picture(), "JPEG", xmp=xmp.encode()),
    }.items():
        (tmp_path / name).write_bytes(content)
        assert echo(tmp_path / name, ["h", "w", 3]).shape == (48, 32, 3), name
        assert_as_in_pillow(echo, tmp_path / name)


@pytest.mark.parametrize(("dtype", "white"), [("u1", 255), ("f2", 1), ("f8", 1)])
def test_a_picture_takes_the_inputs_type(echo, tmp_path, dtype, white):
    picture().save(tmp_path / "in.png")
    result = echo(tmp_path / "in.png", [1, "h", "w", 3], dtype=dtype)
    np.testing.assert_allclose(result[0], np.asarray(picture()) / 255 * white, rtol=1e-3)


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
        ("infer edges words.npy", "cannot convert BYTES to FP32"),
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
