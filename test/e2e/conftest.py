import shutil

import pytest
from gated import GatedDaemon
from harness import DIST, ROOT
from harness.daemon import Daemon


@pytest.fixture(scope="session")
def daemon():
    """Shared, so every test also checks that the ones before it left it serving."""
    with Daemon("--threads=2") as running:
        yield running


@pytest.fixture
def plugin_folder(tmp_path):
    """Returns a function that fills a folder with the CPU plugin and some test plugins."""

    def fill(*names):
        folder = tmp_path / "plugins"
        folder.mkdir()
        (folder / "libquern_cpu.so").symlink_to(DIST / "lib/quern/plugins/libquern_cpu.so")
        for name in names:
            shutil.copy(ROOT / "bazel-bin/test/plugins" / name, folder)
        return folder

    return fill


@pytest.fixture
def gated(plugin_folder):
    with GatedDaemon(plugin_folder("libfaulty.so"), "--max-queue-size=6") as daemon:
        yield daemon
