import pytest
from harness.graphs import Builder


@pytest.fixture
def repository(tmp_path):
    """It has one model, `net`, which is large enough to be tuned."""
    graph = Builder()
    x = graph.node("Relu", graph.conv(graph.input("x", [1, 3, 32, 32]), 3, 16))
    version = tmp_path / "models/net/1"
    version.mkdir(parents=True)
    (version / "model.onnx").write_bytes(graph.model(graph.conv(x, 16, 16, name="y")))
    return tmp_path / "models"
