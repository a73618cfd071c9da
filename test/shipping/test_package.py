import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from harness import DIST, ROOT
from serving import (
    assert_right,
    connect_when_ready,
    expected_answer,
    loopback_variables,
    stopped_afterwards,
)

SYSROOT = Path(os.environ["QUERN_BUILD_ENV"]) / f"{platform.machine()}-conda-linux-gnu/sysroot"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A root with glibc 2.28, the package in /opt/quern, and nothing else."""
    root = tmp_path_factory.mktemp("machine")
    archive = subprocess.check_output(
        [
            sys.executable,
            ROOT / "tools/package.py",
            "--output",
            tmp_path_factory.mktemp("packages"),
        ],
        text=True,
    ).strip()
    with tarfile.open(archive) as packed:
        packed.extractall(root / "opt", filter="data")
    (unpacked,) = (root / "opt").iterdir()
    assert Path(archive).name.startswith(f"{unpacked.name}-linux-")
    unpacked.rename(root / "opt/quern")
    assert (SYSROOT / "lib64/libc-2.28.so").exists()
    (root / "lib64").mkdir()
    for library in SYSROOT.glob("lib64/*.so.?"):
        shutil.copy(library, root / "lib64")
    for folder in ("proc", "dev"):
        (root / folder).mkdir()
    random = os.stat("/dev/urandom")
    os.mknod(root / "dev/urandom", random.st_mode, random.st_rdev)
    return root


def inside(root, *command):
    """The loader needs /proc to find the program's folder."""
    namespaces = ["--map-root-user", "--mount", "--pid", "--kill-child", "--mount-proc"]
    return [shutil.which("unshare"), *namespaces, f"--root={root}", *command]


def test_it_serves_with_only_glibc(machine, repository):
    shutil.copytree(repository, machine / "models")
    variables = loopback_variables()
    port = variables["QUERN_GRPC_PORT"]
    command = inside(machine, "/opt/quern/bin/quernd", "--model-repository=/models")
    with subprocess.Popen(command, env=variables) as daemon:
        try:
            assert_right(connect_when_ready(port, daemon), expected_answer(repository))
            query = inside(machine, "/opt/quern/bin/quern", "devices", f"--server=127.0.0.1:{port}")
            devices = subprocess.check_output(query, env={}, text=True)
            assert re.findall(r"^  (cpu|onednn) ", devices, re.MULTILINE) == ["cpu", "onednn"]
        finally:
            daemon.kill()
    suite = ["/opt/quern/bin/quern-conformance", "/opt/quern/lib/quern/plugins/libquern_cpu.so"]
    subprocess.run(inside(machine, *suite, "--gtest_filter=*/Softmax"), env={}, check=True)


def test_it_carries_its_licences(machine):
    licences = machine / "opt/quern/share/licenses"
    names = {
        folder.name.rsplit("-", 1)[0]
        for folder in licences.iterdir()
        if len(os.listdir(folder)) > 1
    }
    assert names >= {"libgrpc", "libprotobuf", "openssl", "onednn", "libstdcxx", "cli11", "libhwy"}


def test_the_systemd_unit_starts_it(machine, tmp_path):
    unit = (machine / "opt/quern/share/quern/quernd.service").read_text()
    (program,) = re.findall(r"^ExecStart=/(\S+)$", unit, re.MULTILINE)
    (variable,) = re.findall(r"^Environment=(\w+)=/var/lib/quern$", unit, re.MULTILINE)
    variables = {**loopback_variables(), variable: str(tmp_path / "data")}
    with stopped_afterwards(subprocess.Popen([machine / program], env=variables)) as daemon:
        connect_when_ready(variables["QUERN_GRPC_PORT"], daemon).close()
    assert (daemon.returncode, (tmp_path / "data").is_dir()) == (0, True)


def test_a_clone_builds_the_same_programs(tmp_path):
    """It has only what is committed, and shares the build cache."""
    subprocess.run(["git", "clone", "--quiet", ROOT.as_uri(), tmp_path / "clone"], check=True)
    dev = tmp_path / "clone/dev"
    try:
        subprocess.run([dev, "build"], check=True)
    finally:
        subprocess.run([dev, "bazel", "clean", "--expunge"], check=True)
    built = tmp_path / "clone/dist"
    assert sorted(os.listdir(built / "bin")) == sorted(os.listdir(DIST / "bin"))
    subprocess.run([built / "bin/quernd", "--version"], env={}, check=True)
