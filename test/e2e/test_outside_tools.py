"""Programs that people already point at Triton."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import perf_analyzer
from harness.daemon import Daemon
from harness.networks import scaler


@pytest.fixture(scope="module")
def served():
    with Daemon("--allow-client-shm") as daemon:
        daemon.load("m", scaler(2), config={"max_batch_size": 8, "dynamic_batching": {}})
        yield daemon


@pytest.mark.parametrize(
    "options",
    [
        "-i http",
        "-i http --shared-memory system",
        "-i http --input-tensor-format json --output-tensor-format json",
        "-i grpc --async",
        "-i grpc --streaming",
        "-i grpc --shared-memory system",
    ],
)
def test_perf_analyzer(served, tmp_path, options):
    address = served.address if "grpc" in options else served.http_address
    brief = "-b 2 --concurrency-range 4 --request-count 100"
    before = served.statistics("m")
    command = [*perf_analyzer.command(), "-m", "m", "-u", address, "-f", "report.csv"]
    result = subprocess.run(
        [*command, *f"{brief} {options}".split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    after = served.statistics("m")
    assert (after.success.count - before.success.count, after.fail.count) == (100, 0)


def test_grpcurl(served):
    def run(*arguments, request=None):
        body = ["-d", json.dumps(request)] if request else []
        command = [
            Path(sys.executable).with_name("grpcurl"),
            "-plaintext",
            *body,
            served.address,
            *arguments,
        ]
        return subprocess.check_output(command, text=True, timeout=60)

    assert "quern.v1.Quern" in run("list").split()
    tensor = {
        "name": "x",
        "datatype": "FP32",
        "shape": [1, 4],
        "contents": {"fp32_contents": [1, 0, 0, 0]},
    }
    reply = run(
        "inference.GRPCInferenceService/ModelInfer", request={"model_name": "m", "inputs": [tensor]}
    )
    assert json.loads(reply)["raw_output_contents"] == ["AAAAQAAAAAAAAAAAAAAAAA=="]
