"""`quern infer` on .npz files and literals."""

import io
import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness.graphs import Builder, normal

SAVERS = [np.savez, np.savez_compressed]
REQUEST = {"audio/in": normal(2, 3), "rate": np.int64([16000])}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load_echo(daemon, **inputs):
    """Each input is a shape and a type. Returns a function that gives what the daemon received."""
    graph = Builder()
    outputs = [graph.node("Identity", graph.input(name, *kind)) for name, kind in inputs.items()]
    daemon.load("echo", graph.model(*outputs))

    def send(*arguments):
        daemon.query("infer", "echo", *arguments, *(f"--output={name}.npy" for name in outputs))
        return {name: np.load(f"{out}.npy") for name, out in zip(inputs, outputs, strict=True)}

    return send


@pytest.fixture
def echo(daemon):
    return load_echo(daemon, **{"audio/in": (["n", 3], np.float32), "rate": ([1], np.int64)})


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name, strict=True)


def refusal(daemon, *arguments):
    result = daemon.run("infer", "echo", *arguments)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


def saved(save, **arrays):
    file = io.BytesIO()
    save(file, **arrays)
    return file.getvalue()


@pytest.mark.parametrize("save", SAVERS)
def test_arrays_go_by_name_and_are_converted(echo, save):
    # It is large enough to be inflated in several pieces.
    audio = normal(20_000, 3)
    save("in.npz", rate=np.int16([16000]), **{"audio/in": np.array(audio, ">f8", order="F")})
    assert_same(echo("in.npz"), {**REQUEST, "audio/in": audio})


@pytest.mark.parametrize("save", SAVERS)
def test_the_zip64_records_of_a_large_file(echo, save, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    save("in.npz", **REQUEST)
    assert b"PK\6\6" in Path("in.npz").read_bytes()
    assert_same(echo("in.npz"), REQUEST)


@pytest.mark.parametrize("save", SAVERS)
def test_a_file_that_was_written_to_a_pipe(echo, save):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    save(pipe := Pipe(), **REQUEST)
    Path("piped").write_bytes(pipe.getvalue())
    assert_same(echo("piped"), REQUEST)


def test_archives_files_and_literals_mix(echo, daemon):
    np.savez("both.npz", **REQUEST)
    np.savez("audio.npz", **{"audio/in": REQUEST["audio/in"]})
    np.savez("rate.npz", rate=[8000])
    np.save("rate.npy", [8000])
    for arguments in [
        "audio.npz rate.npz",
        "audio.npz rate=rate.npy",
        "rate.npy audio.npz",
        "both.npz rate=8000",
        "rate=8000 both.npz",
    ]:
        assert_same(echo(*arguments.split()), {**REQUEST, "rate": np.int64([8000])})
    for arguments, message in [
        ("both.npz rate.npz", "input 'rate' is given twice"),
        ("audio.npz rate=1 rate=2", "input 'rate' is given twice"),
        ("both.npz rate.npy", "'rate.npy' matches no input"),
        ("audio.npz rate=rate.npz", "give it without 'rate='"),
        ("audio.npz", "'rate'"),
    ]:
        assert message in refusal(daemon, *arguments.split())


@pytest.mark.usefixtures("echo")
def test_what_is_no_request_is_named(daemon):
    np.savez("unknown.npz", speed=[1])
    np.savez("unnamed.npz", [1])
    np.savez("objects.npz", rate=np.array([{}]))
    np.savez("fraction.npz", rate=[0.5])
    Path("pickle.npz").write_bytes(pickle.dumps(REQUEST))
    with zipfile.ZipFile("torch.npz", "w") as archive:
        archive.writestr("data.pkl", pickle.dumps(REQUEST))
    with zipfile.ZipFile("bzip.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("rate.npy", "")
    for file, message in {
        "unknown.npz": "array 'speed' matches no input; the model's are audio/in, rate",
        "unnamed.npz": "np.savez(file, NAME=array)",
        "objects.npz": "pickled Python objects",
        "fraction.npz": "array 'rate': cannot convert FP64 to INT64: element 0 is 0.5",
        "pickle.npz": "no .npz",
        "torch.npz": "array 'data.pkl': it is no .npy file",
        "bzip.npz": "stored or deflated",
    }.items():
        error = refusal(daemon, file)
        assert error.startswith(f"quern: {file}: ")
        assert message in error


@pytest.mark.usefixtures("echo")
@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [
        (16, 0, "its checksum is wrong"),
        (20, 2**31, "leads past its end"),
        (24, 100, "it claims 100 bytes, and has more"),
        (24, 2**32 - 2, "it claims 4294967294 bytes, and has 136"),
        (24, 2**32 - 1, "a zip64 size is missing"),
        (42, 1, "expected a ZIP header at byte 1"),
    ],
)
def test_a_directory_that_lies(daemon, save, offset, value, message):
    content = bytearray(saved(save, rate=REQUEST["rate"]))
    struct.pack_into("<I", content, content.rindex(b"PK\1\2") + offset, value)
    Path("in.npz").write_bytes(content)
    assert message in refusal(daemon, "in.npz")


@pytest.mark.usefixtures("echo")
def test_a_size_beyond_any_request_is_refused_before_it_is_unpacked(daemon):
    with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rate.npy", "")
        archive.getinfo("rate.npy").file_size = 2**60
    assert "too much for a request" in refusal(daemon, "in.npz")


@pytest.mark.parametrize("save", SAVERS)
def test_damage_never_changes_a_value(echo, daemon, save):
    whole = saved(save, **REQUEST)
    for at in range(4, len(whole), 13):
        Path("in.npz").write_bytes(whole[:at])
        assert "truncated" in refusal(daemon, "in.npz")
        Path("in.npz").write_bytes(whole[:at] + bytes([whole[at] ^ 0x81]) + whole[at + 1 :])
        status = daemon.run("infer", "echo", "in.npz").returncode
        assert status in (0, 1)
        if status == 0:
            assert_same(echo("in.npz"), REQUEST)


@pytest.mark.parametrize(
    ("text", "shape", "expected"),
    [
        ("16000", [], np.int64(16000)),
        ("16000", [1, 1], np.float32([[16000]])),
        ("1e3", ["n"], np.int32([1000])),
        ("true", [], np.bool_(True)),
        ("True,false,1", [3], np.bool_([1, 0, 1])),
        ("1,2,3", ["batch", "length"], np.int64([[1, 2, 3]])),
        ("1,2,3,4", ["n", 2], np.uint8([[1, 2], [3, 4]])),
        ("-1, +2,3,4", [2, 2], np.int8([[-1, 2], [3, 4]])),
        ("0.1,-inf,nan,16777217", [4], np.float32([0.1, -np.inf, np.nan, 16777216])),
        ("0.1", [], np.float16(0.1)),
        (f"{-(2**63)},{2**63 - 1}", [2], np.int64([-(2**63), 2**63 - 1])),
        (f"{2**64 - 1}", [], np.uint64(2**64 - 1)),
        pytest.param("7," * 999 + "7", ["n"], np.full(1000, 7), id="longer than a path"),
    ],
)
def test_a_literal_takes_the_inputs_type_and_shape(daemon, text, shape, expected):
    assert_same(load_echo(daemon, x=(shape, expected.dtype))(f"x={text}"), {"x": expected})


@pytest.mark.parametrize(
    ("text", "shape", "dtype", "message"),
    [
        ("0.5", [], "i8", "input 'x': expected a value of type INT64, got '0.5'"),
        ("1,256", [2], "u1", "UINT8, got '256'"),
        (f"{-(2**63) - 1}", [], "i8", "INT64, got"),
        ("2", [], "?", "BOOL, got '2'"),
        ("1e39", [], "f4", "FP32, got '1e39'"),
        ("1e999", [], "f8", "FP64, got '1e999'"),
        ("1,2", [], "f4", "its shape [] needs 1 value, got 2"),
        ("1", [2, 2], "f4", "needs 4 values, got 1"),
        ("1,2,3", ["n", 2], "f4", "needs a multiple of 2 values, got 3"),
        ("1,,2", ["n"], "f4", "takes a file or values such as 1,2,3"),
        ("", ["n"], "f4", "takes a file or values such as 1,2,3"),
        ("absent.npy", ["n"], "f4", "cannot read absent.npy: No such file"),
    ],
)
def test_a_literal_that_does_not_fit_is_refused(daemon, text, shape, dtype, message):
    load_echo(daemon, x=(shape, dtype))
    assert message in refusal(daemon, f"x={text}")


def test_a_file_wins_over_a_literal_but_a_folder_does_not(daemon):
    send = load_echo(daemon, x=([1], np.int64))
    Path("1").write_bytes(saved(np.save, arr=[5]))
    Path("2").mkdir()
    assert [send(f"x={text}")["x"].item() for text in "12"] == [5, 2]
