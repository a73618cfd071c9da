"""An ONNX model's metadata_props reach its clients."""

import onnx
import pytest
from checks import rest
from harness.daemon import Daemon
from harness.graphs import parse

# The last one must not be taken for an option.
PROPERTIES = {
    "character": 'a\n"\\\n<b>\n\u4e2d\n\U0001f600',
    "empty": "",
    "quern.optimize": "maybe",
}


def annotated(properties):
    model = onnx.load_from_string(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"))
    onnx.helper.set_model_props(model, properties)
    return model.SerializeToString()


def properties_of(daemon, name):
    return rest(daemon, f"/v2/models/{name}")[1]["properties"]


def test_every_kind_of_client_can_read_them(daemon, tmp_path):
    (tmp_path / "annotated.onnx").write_bytes(annotated(PROPERTIES))
    assert daemon.query("load", tmp_path / "annotated.onnx")["properties"] == PROPERTIES
    assert properties_of(daemon, "annotated") == PROPERTIES
    parameters = daemon.client.get_model_config("annotated").config.parameters
    for key, value in PROPERTIES.items():
        assert parameters[f"metadata.{key}"].string_value == value


@pytest.mark.parametrize("ending", ["quern", "txtpb"])
def test_an_export_keeps_them(daemon, tmp_path, ending):
    daemon.load("annotated", annotated(PROPERTIES))
    file = tmp_path / f"exported.{ending}"
    daemon.query("export", "annotated", file)
    assert "\u4e2d".encode() in file.read_bytes()
    assert daemon.query("load", file)["properties"] == PROPERTIES


def test_a_stored_upload_keeps_them(tmp_path):
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        daemon.load("annotated", annotated(PROPERTIES))
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        assert properties_of(daemon, "annotated") == PROPERTIES


def test_bytes_that_are_not_text_arrive_escaped(daemon):
    daemon.load("annotated", annotated({"key": "<#>"}).replace(b"<#>", b"<\xff>"))
    assert properties_of(daemon, "annotated") == {"key": "<\\xff>"}
