"""Past a limit there is a refusal with the figures, and nothing stays behind."""

import gzip

import numpy as np
import onnx
import pytest
from checks import refused, rest
from harness import networks
from harness.daemon import Daemon
from harness.graphs import Builder, normal


@pytest.fixture(scope="module")
def small():
    limits = ["request-size=1MiB", "upload-size=512KiB", "tensor-size=4MiB", "nodes=50", "plans=2"]
    with Daemon("--memory-limit=64MiB", *(f"--max-{limit}" for limit in limits)) as daemon:
        yield daemon


def test_requests(small):
    small.load("m", networks.scaler(2))
    with refused("RESOURCE_EXHAUSTED", "1048576"):
        small.infer("m", {"x": normal(70_000, 4)})
    bomb = gzip.compress(b" " * (200 << 20), 1)
    for body, headers in [(b" " * (1 << 20 | 1), {}), (bomb, {"Content-Encoding": "gzip"})]:
        status, reply = rest(small, "/v2/models/m/infer", body, **headers)
        assert (status, "--max-request-size is 1.0 MiB" in reply["error"]) == (413, True)
    small.client.unload_model("m")


@pytest.mark.parametrize("limit", ["1MiB", "1000"])
def test_the_command_loads_a_model_larger_than_one_request(tmp_path, limit):
    model = networks.perceptron(640, 1)
    assert len(model) > 1.5 * 2**20
    (tmp_path / "whole.onnx").write_bytes(model)
    onnx.save(onnx.load_from_string(model), tmp_path / "split.onnx", save_as_external_data=True)
    with Daemon(f"--max-request-size={limit}", "--tuning=heuristic") as daemon:
        for name in ("whole", "split"):
            daemon.query("load", tmp_path / f"{name}.onnx")
            assert daemon.query("plan", name)["weight_bytes"] == 640 * 640 * 4
        # These are single messages.
        for command in (["plan"], ["cache", "import"]):
            refusal = daemon.run(*command, tmp_path / "whole.onnx").stderr
            assert "raise quernd's --max-request-size" in refusal


def test_uploads_and_graphs(small, tmp_path):
    (tmp_path / "m.onnx").write_bytes(networks.perceptron(1024, 1))
    assert (
        "4.0 MiB, and --max-upload-size is 512.0 KiB"
        in small.run("load", tmp_path / "m.onnx").stderr
    )
    with refused("RESOURCE_EXHAUSTED", "more than 50 nodes (--max-nodes)"):
        small.load("m", networks.long_graph(52))
    with refused("INVALID_ARGUMENT", "fewer than 2 declared shapes (--max-plans)"):
        small.load("m", networks.scaler(2), shapes="x=1,4; x=2,4")


@pytest.mark.parametrize(
    ("elements", "cause"),
    [(2 << 20, "8.0 MiB, and --max-tensor-size is 4.0 MiB"), (2**30, "4.0 GiB")],
)
def test_a_tiny_graph_of_a_huge_constant(small, elements, cause):
    graph = Builder()
    huge = graph.node(
        "Cos", graph.node("Expand", graph.constant(1), graph.constant([elements], np.int64))
    )
    with refused("RESOURCE_EXHAUSTED", cause):
        small.load("huge", graph.model(graph.node("ReduceMax", huge)))
    assert small.metric("quern_memory_used_bytes") == 0


@pytest.mark.unsanitized
def test_the_same_failing_load_a_thousand_times(tmp_path):
    model = networks.perceptron(256, 1)
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        resident = []
        for i in range(1000):
            with refused("INVALID_ARGUMENT", "cannot pin 'absent'"):
                daemon.load(f"m{i}", model, **{"pin.absent": "naive"})
            resident.append(daemon.resident_bytes())
        assert min(resident[-100:]) < max(resident[:100]) + (4 << 20)
        assert (daemon.metric("quern_memory_used_bytes"), daemon.query("list")["models"]) == (0, [])
    assert [file.name for file in tmp_path.rglob("*") if file.is_file()] == ["owner.lock"]
