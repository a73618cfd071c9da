"""What users store keeps opening. The files in golden/ must never be rewritten."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from checks import small_network
from harness import ROOT, networks
from harness.daemon import Daemon
from harness.graphs import normal
from test_operators import CASES, one_node

GOLDEN = Path(__file__).parent / "golden/format1"


def assert_export_is_the_same(daemon, folder, inputs, suffix=".quern"):
    daemon.query("export", "original", folder / f"copy{suffix}")
    daemon.query("load", folder / f"copy{suffix}", "--reproducible")
    np.testing.assert_equal(daemon.infer("copy", inputs), daemon.infer("original", inputs))


def test_every_onnx_operator_survives_export(daemon, tmp_path):
    for case in CASES:
        model, inputs = one_node(*case)
        daemon.load("original", model, reproducible="true")
        assert_export_is_the_same(daemon, tmp_path, inputs)


@pytest.mark.parametrize("suffix", [".quern", ".txtpb"])
def test_whole_graphs_survive_export(daemon, tmp_path, suffix):
    daemon.load("original", small_network(), reproducible="true")
    assert_export_is_the_same(daemon, tmp_path, {"x": normal(3, 3, 20, 20)}, suffix)
    daemon.load("original", networks.u_net(size=16, width=4, depth=2), reproducible="true")
    assert_export_is_the_same(daemon, tmp_path, {"image": normal(1, 3, 16, 16)}, suffix)
    daemon.query("load", ROOT / "docs/examples/running_mean.txtpb", "--name=original")
    assert_export_is_the_same(daemon, tmp_path, {"rows": normal(2, 3)}, suffix)


@pytest.mark.parametrize("file", ["graph.txtpb", "graph.quern"])
def test_format_1(tmp_path, file):
    shutil.copytree(GOLDEN / "data", tmp_path, dirs_exist_ok=True)
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        outcomes = {
            t["outcome"] for r in daemon.query("cache", "list")["records"] for t in r["trials"]
        }
        assert outcomes == {"UNTIMED", "TIMED"}
        daemon.query("load", GOLDEN / file, "--name=golden")
        results = daemon.infer("golden", {"pixels": np.uint8([[[[12, 10], [11, 14], [13, 9]]]])})
    # The sums are 3*2 - 0 + 1, 3*1 - 2*4 + 1 and 3*3 + 2*1 + 1, in eighths.
    assert results["positive"].tolist() == [7 / 8, 12 / 8]
    assert results["where"].tolist() == [0, 2]
    # The saved total is 100.
    assert results["new_total"].tolist() == [100 / 2 + 19 / 8]


def test_upload_format_1(tmp_path):
    shutil.copytree(GOLDEN / "uploads", tmp_path / "models")
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        assert daemon.client.get_model_config("scaler", "2").config.max_batch_size == 4
        outputs = [triton.InferRequestedOutput("y", class_count=1)]
        results = daemon.infer("scaler", {"x": np.float32([[1, 5]])}, outputs=outputs)
    # The factors, 3 and 0.5, are external data.
    assert results["y"].tolist() == [[b"3.000000:0:first"]]


def test_an_upload_whose_warm_up_never_ran_still_opens(tmp_path):
    shutil.copytree(GOLDEN / "uploads_with_warm_up", tmp_path / "models")
    with Daemon(f"--data-dir={tmp_path}") as daemon:
        for name in ("from_file", "misshapen"):
            assert daemon.infer(name, {"x": np.float32([[1, 2, 3, 4]])})["y"].tolist() == [
                [2, 4, 6, 8]
            ]
            assert f"model '{name}': ignoring model_warmup 'sample'" in daemon.log
