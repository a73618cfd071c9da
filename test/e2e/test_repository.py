"""Triton's model repository, and its configuration files."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from checks import assert_close, refused, small_network
from harness.daemon import Daemon, tensors
from harness.graphs import Builder, normal
from harness.networks import scaler
from harness.oracle import expected_outputs
from harness.repositories import write_files

X = {"x": np.float32([[1, 4, 2, 3]])}
CONFIG = """# As Triton's users write them.
name: "m"
platform: "onnxruntime_onnx"
max_batch_size : 8
input [ { name: "x" data_type: TYPE_FP32 format: FORMAT_NHWC dims: [ 4 ] optional: false } ]
output [
  {
    name: "y"
    data_type: TYPE_FP32
    dims: [ -1 ]
    label_filename: "labels.txt"
  }
]
instance_group [ { count: 2, kind: KIND_CPU }, { gpus: [ 0 ] } ]
model_warmup [ { name: "[w]" batch_size: 0 inputs [ { key: "x" value { dims: [ -1 ] } } ] } ]
dynamic_batching { preferred_batch_size: [ 2, 4 ] }
parameters { key: "intra_op_thread_count" value: { string_value: "0" } }
"""
LABELS = "ant\ncaf\u00e9: au lait\n\ndog\n"


@pytest.fixture
def serving(tmp_path):
    """A daemon on a repository that the test fills afterwards."""
    with Daemon(f"--model-repository={tmp_path}") as daemon:
        yield daemon


def factor(daemon, name, version=""):
    return daemon.infer(name, X, model_version=version)["y"][0, 0]


def index(daemon):
    return {
        (m.name, m.version): (m.state, m.reason)
        for m in daemon.client.get_model_repository_index().models
    }


def top(daemon, count):
    outputs = [triton.InferRequestedOutput("y", class_count=count)]
    return [text.decode() for text in daemon.infer("m", X, outputs=outputs)["y"][0]]


def test_versions_follow_their_policy_and_a_broken_model_stops_no_other(tmp_path):
    policies = {
        "latest": "",
        "all": "all {}",
        "two": "latest { num_versions: 2 }",
        "one": "specific { versions: [2] }",
    }
    for name, policy in policies.items():
        files = {
            f"{version}/model.onnx": scaler(int(version)) for version in ("1", "2", "10", "011")
        }
        write_files(
            tmp_path / name,
            files | ({"config.pbtxt": f"version_policy {{ {policy} }}"} if policy else {}),
        )
    write_files(
        tmp_path,
        {
            "broken/1/model.onnx": b"\xff",
            "plan/config.pbtxt": 'backend: "tensorrt"',
            ".ipynb_checkpoints/1/model.onnx": b"",
            "latest/10/.DS_Store": b"",
            "README.md": "",
        },
    )
    with Daemon(f"--model-repository={tmp_path}") as daemon:
        served = {name: daemon.client.get_model_metadata(name).versions for name in policies}
        assert served == {
            "latest": ["10"],
            "all": ["1", "2", "10"],
            "two": ["2", "10"],
            "one": ["2"],
        }
        assert [factor(daemon, "all", version) for version in ("", "1", "2")] == [10, 1, 2]
        assert [
            s.inference_count for s in daemon.client.get_inference_statistics("all").model_stats
        ] == [1, 1, 1]
        with refused("NOT_FOUND", "2, 10 loaded, not '1'"):
            factor(daemon, "two", "1")
        with refused("UNAVAILABLE", "'broken' failed to load", "no ONNX model"):
            factor(daemon, "broken")
        failed = {
            name: reason for (name, _), (state, reason) in index(daemon).items() if state != "READY"
        }
        assert failed.keys() == {"broken", "plan"}
        assert "'tensorrt'" in failed["plan"]
        assert "tensorrt" in daemon.run("list").stdout


def test_loading_by_name_reads_the_folder_again(serving, tmp_path):
    write_files(tmp_path, {"m/1/model.onnx": scaler(1)})
    assert index(serving) == {("m", ""): ("UNAVAILABLE", "unloaded")}
    serving.client.load_model("m")
    write_files(tmp_path, {"m/2/model.onnx": scaler(2)[:-3]})
    with refused("INVALID_ARGUMENT", "truncated"):
        serving.client.load_model("m")
    assert factor(serving, "m") == 1
    write_files(tmp_path, {"m/2/model.onnx": scaler(2)})
    serving.client.load_model("m")
    assert factor(serving, "m") == 2
    serving.client.load_model(
        "m",
        config=json.dumps(
            {"version_policy": {"specific": {"versions": [1]}}, "responseCache": {"enable": True}}
        ),
    )
    assert factor(serving, "m") == 1
    assert "ignoring response_cache.enable" in serving.log
    serving.client.unload_model("m")
    assert (tmp_path / "m/1/model.onnx").exists()


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.replace("\n", " \t\n").rstrip().encode(),
    ],
    ids=["clean", "windows", "carriage returns", "trailing blanks"],
)
def test_a_configuration_and_its_labels_however_they_are_saved(serving, tmp_path, save):
    write_files(
        tmp_path / "m",
        {"1/model.onnx": scaler(2), "config.pbtxt": save(CONFIG), "labels.txt": save(LABELS)},
    )
    serving.client.load_model("m")
    assert top(serving, 9) == [
        "8.000000:1:caf\u00e9: au lait",
        "6.000000:3:dog",
        "4.000000:2",
        "2.000000:0:ant",
    ]
    assert "ignoring the parameter intra_op_thread_count" in serving.log
    config = serving.client.get_model_config("m").config
    assert (config.dynamic_batching.preferred_batch_size, config.output[0].dims) == ([2, 4], [4])
    assert config.input[0].format == config.input[0].FORMAT_NHWC


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"config.pbtxt": CONFIG.encode("utf-16")}, "config.pbtxt: it is not UTF-8"),
        ({"labels.txt": LABELS.encode("cp1252")}, "label file 'labels.txt': it is not UTF-8"),
        ({"config.pbtxt": CONFIG.replace('"y"', "\u201cy\u201d")}, "config.pbtxt: line 8"),
        ({"config.pbtxt": CONFIG.replace(": 8", ": eight")}, "line 4"),
        (
            {"config.pbtxt": CONFIG.replace("labels.txt", "../m/labels.txt")},
            "not in the model's folder",
        ),
        (
            {"config.pbtxt": CONFIG.replace("2, 4", "16")},
            "preferred_batch_size from 1 to max_batch_size, 8",
        ),
        ({"config.pbtxt": "version_policy { specific { versions: 7 } }"}, "has a folder, only [7]"),
        (
            {"config.pbtxt": 'input { name: "x" dims: 5 reshape { shape: [1, 4] } }'},
            "from [5] to [1,4]",
        ),
        ({"config.pbtxt": "a {" * 10_000}, 'no field named "a"'),
    ],
)
def test_a_bad_file_is_named_with_its_cause(serving, tmp_path, files, cause):
    write_files(
        tmp_path / "m",
        {"1/model.onnx": scaler(2), "config.pbtxt": CONFIG, "labels.txt": LABELS} | files,
    )
    with refused("INVALID_ARGUMENT", cause):
        serving.client.load_model("m")


def test_version_0_and_a_named_version_that_has_no_folder(serving, tmp_path):
    write_files(tmp_path, {"m/0/model.onnx": scaler(5), "m/00/model.onnx": scaler(6)})
    serving.client.load_model("m")
    assert [factor(serving, "m", version) for version in ("", "0")] == [5, 5]
    config = "version_policy { specific { versions: [0, 1, 7] } }"
    write_files(tmp_path / "m", {"1/model.onnx": scaler(1), "config.pbtxt": config})
    serving.client.load_model("m")
    assert serving.client.get_model_metadata("m").versions == ["0", "1"]
    assert "ignoring version 7 (it has no folder)" in serving.log


@pytest.mark.parametrize("labels", [b"", b"\xef\xbb\xbf", b"\r\n"])
def test_an_empty_label_file_gives_classes_without_labels(serving, tmp_path, labels):
    write_files(
        tmp_path / "m", {"1/model.onnx": scaler(2), "config.pbtxt": CONFIG, "labels.txt": labels}
    )
    serving.client.load_model("m")
    assert top(serving, 1) == ["8.000000:1"]


@pytest.mark.parametrize("name", ["./net.onnx", "net", "net.bin"])
def test_default_model_filename_may_name_any_file(serving, tmp_path, name):
    config = f'default_model_filename: "{name}"'
    write_files(tmp_path / "m", {f"1/{name}": scaler(3), "config.pbtxt": config})
    serving.client.load_model("m")
    assert factor(serving, "m") == 3


def test_a_stored_upload_that_is_refused_stays_whole_until_it_is_mended(tmp_path):
    stored = (Path(__file__).parent / "golden/format1/refused_upload").read_bytes()
    write_files(tmp_path, {"models/m": stored})
    with Daemon(f"--data-dir={tmp_path}", "--forbid=REPRODUCIBLE") as daemon:
        with refused("UNAVAILABLE", "failed to load", "REPRODUCIBLE"):
            factor(daemon, "m")
        with pytest.raises(triton.InferenceServerException, match="REPRODUCIBLE"):
            daemon.client.load_model("m")
    assert (tmp_path / "models/m").read_bytes() == stored
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        # Its configuration has sequence_batching, which 0.1.0 ignored.
        with refused("INVALID_ARGUMENT", "sequence_id"):
            factor(daemon, "m")
        assert daemon.infer("m", X, sequence_id=1, sequence_start=True)["y"][0, 0] == 2
        daemon.client.load_model("m", config="{}")
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        assert factor(daemon, "m") == 2


def test_reshapes_stand_between_the_client_and_the_graph(serving, tmp_path):
    config = """input { name: "x" dims: [ -1, 4 ] reshape { shape: [ 1, -1, 2, 2 ] } }
                output { name: "y" dims: [ -1, 4, 1 ] reshape { shape: [ 1, -1, 2, 2 ] } }"""
    write_files(tmp_path / "m", {"1/model.onnx": scaler(2, [1, "n", 2, 2]), "config.pbtxt": config})
    serving.client.load_model("m")
    assert serving.client.get_model_metadata("m").inputs[0].shape == [-1, 4]
    assert_close(serving.infer("m", {"x": normal(3, 4)}), {"y": 2 * normal(3, 4, 1)})

    config = """max_batch_size: 4 default_model_filename: "scalars.onnx"
                input { name: "x" dims: [ 1 ] reshape: { shape: [ ] } }"""
    write_files(tmp_path / "m", {"1/scalars.onnx": scaler(3, ["n"]), "config.pbtxt": config})
    serving.client.load_model("m")
    assert_close(serving.infer("m", {"x": normal(3, 1)}), {"y": 3 * normal(3)})


def test_external_data_in_a_folder_named_like_the_graph(serving, tmp_path):
    (folder := tmp_path / "m/1/model.onnx").mkdir(parents=True)
    onnx.save(
        onnx.load_from_string(small_network()),
        folder / "model.onnx",
        save_as_external_data=True,
        location="w",
    )
    serving.client.load_model("m")
    image = {"x": normal(1, 3, 20, 20)}
    assert_close(serving.infer("m", image), expected_outputs(small_network(), image))


def test_classes_of_any_type_and_without_a_batch_axis(daemon):
    for values, expected in [
        (np.float16([[0.5, np.nan], [0.5, -1]]), [b"0.500000:0", b"0.500000:2", b"-1.000000:3"]),
        (np.int64([[2**60, -7], [2**60 + 1, 0]]), [b"%d:2" % (2**60 + 1), b"%d:0" % 2**60, b"0:3"]),
    ]:
        graph = Builder()
        daemon.load(
            "classes",
            graph.model(graph.node("Identity", graph.input("x", [2, 2], values.dtype), name="y")),
        )
        result = daemon.client.infer(
            "classes", tensors({"x": values}), outputs=[triton.InferRequestedOutput("y", 3)]
        )
        assert result.as_numpy("y").tolist() == expected
