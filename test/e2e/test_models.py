"""Real architectures, exported by PyTorch, against ONNX Runtime."""

import pytest
from checks import assert_matches_onnx_runtime, nodes_by_name
from harness import networks
from harness.graphs import normal


@pytest.mark.parametrize(
    "name", ["resnet50", "vgg11_bn", "squeezenet1_1", "mobilenet_v2", "densenet121"]
)
def test_classifier(daemon, name):
    model = networks.read(f"torchvision/{name}")
    requests = [{"image": normal(batch, 3, 224, 224)} for batch in (1, 3)]
    assert_matches_onnx_runtime(daemon, model, *requests, tolerance=1e-4, tuning="heuristic")
    daemon.client.unload_model("checked")


def test_a_tuned_resnet_is_fully_fused_and_runs_no_reference_kernel(daemon):
    model = networks.read("torchvision/resnet18")
    assert_matches_onnx_runtime(daemon, model, {"image": normal(1, 3, 224, 224)}, tolerance=1e-4)
    for node in nodes_by_name(daemon, "checked").values():
        assert node["operators"][0] in ("Convolution", "Pooling", "Reduce", "MatMul")
        assert "naive" not in node["algorithm"]
    daemon.client.unload_model("checked")
