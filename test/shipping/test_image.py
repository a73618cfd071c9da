import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT
from harness.daemon import tensors
from harness.graphs import parse
from harness.repositories import write_files
from serving import (
    assert_right,
    connect_when_ready,
    expected_answer,
    loopback_variables,
    stopped_afterwards,
)

# It needs a locale.
UPPER = parse(
    """g (string[1] x) => (string[1] y) { y = StringNormalizer<case_change_action = "UPPER">(x) }"""
)


@pytest.fixture
def buildah(tmp_path, monkeypatch):
    """With a store of its own, and needing no container runtime."""
    settings = tmp_path / "storage.conf"
    settings.write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{tmp_path}/store"\nrunroot = "{tmp_path}/run"\n'
    )
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(settings))
    monkeypatch.setenv("BUILDAH_ISOLATION", "chroot")
    return lambda *arguments: subprocess.check_output(["buildah", *arguments], text=True).strip()


def files_in(root):
    return {file: file.stat().st_size for file in root.rglob("*") if file.is_file()}


@pytest.mark.parametrize(("flags", "most_bytes"), [([], 140e6), (["--no-onednn"], 70e6)])
def test_it_is_small_and_serves(buildah, repository, tmp_path, flags, most_bytes):
    write_files(repository, {"upper/1/model.onnx": UPPER})
    image = [sys.executable, ROOT / "tools/image.py", "--engine=buildah", "--tag=quern:test"]
    subprocess.run([*image, *flags], check=True)
    config = json.loads(buildah("inspect", "--type=image", "quern:test"))["Docker"]["config"]
    container = buildah("from", "--pull=never", "quern:test")
    root = Path(buildah("mount", container))
    assert sum(files_in(root).values()) <= most_bytes
    assert (config["User"], list(config["Volumes"])) == ("65532:65532", ["/data"])
    # So its user can write nowhere else.
    assert [path.name for path in root.rglob("*") if path.stat().st_uid != 0] == ["data"]
    assert not any(path.stat().st_mode & 0o022 for path in root.rglob("*"))

    variables = loopback_variables()
    variables["QUERN_SERVER"] = f"127.0.0.1:{variables['QUERN_GRPC_PORT']}"
    (data := tmp_path / "data").mkdir()
    os.chown(data, 65532, 65532)
    run = ["buildah", "run", f"--volume={repository}:/models:ro", f"--volume={data}:/data"]
    run += [*(f"--env={name}={value}" for name, value in variables.items()), container]
    health_check = [*run, *config["Healthcheck"]["Test"][1:]]
    assert subprocess.run(health_check, capture_output=True).returncode == 1
    with stopped_afterwards(subprocess.Popen([*run, *config["Entrypoint"]])) as daemon:
        client = connect_when_ready(variables["QUERN_GRPC_PORT"], daemon)
        assert_right(client, expected_answer(repository))
        answer = client.infer("upper", tensors({"x": np.array(["é"], object)}))
        assert answer.as_numpy("y")[0].decode() == "É"
        assert subprocess.check_output(health_check, text=True) == "ready\n"
    assert (data / "algorithms/cpu.cache").stat().st_uid == 65532
