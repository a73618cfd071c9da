"""Runs each page's commands and Python in order, as a reader would. It leaves out those that build
Quern or deploy it, which are checked here only to exist."""

import contextlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
from checks import make_certificates
from harness import DIST, ROOT
from harness.daemon import Daemon
from harness.graphs import Builder, normal, parse
from harness.networks import scaler
from harness.process import DaemonProcess
from harness.repositories import write_files
from PIL import Image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = r"^    ((?:dist/bin/)?(?:quern(?:d|-conformance)?|curl|cc|cp|until) (?:.*\\\n)*.*)"
PYTHON = r"^```python\n(?!# models/)((?s:.*?))^```"
# A block that starts with a path is that file.
FILE = r"^```\w+\n# (models/\S+)\n((?s:.*?))^```"
EMULATED_GPU = ROOT / "bazel-bin/test/emulated_gpu/libemulated_cuda.so"


PAST, PRESENT = '"past_key_values.0.key"', '"present.0.key"'
DECODER = parse(f"""g (int64[b, n] input_ids, float[b, t] {PAST})
        => (float[b, 1] logits, float[b, u] {PRESENT}) {{
    new = Cast<to = 1>(input_ids)
    {PRESENT} = Concat<axis = 1>({PAST}, new)
    logits = ReduceSum({PRESENT})
}}""")


def classifier():
    graph = Builder()
    features = graph.conv(graph.input("image", ["batch", 3, 224, 224]), 3, 4, strides=[16, 16])
    pooled = graph.node("GlobalAveragePool", features)
    return graph.model(graph.node("Flatten", pooled, name="logits"))


@pytest.fixture
def desk(tmp_path):
    """A folder with the files that the manual speaks of."""
    write_files(
        tmp_path,
        {
            "model.onnx": classifier(),
            "models/resnet18/1/model.onnx": classifier(),
            "models/m/1/model.onnx": scaler(2, [1, 2]),
            "models/running_mean/1/m.txtpb": (
                ROOT / "docs/examples/running_mean.txtpb"
            ).read_text(),
            "decoder.onnx": DECODER,
            "network.mge": (ROOT / "test/e2e/golden/mge/mobile.nchw88.v1.mge").read_bytes(),
            "labels.txt": "a\nb\nc\nd\n",
            "user.token": "user",
            "admin.token": "admin",
        },
    )
    np.save(tmp_path / "input.npy", normal(1, 3, 224, 224))
    np.savez(tmp_path / "request.npz", image=normal(2, 3, 224, 224))
    np.save(tmp_path / "mean.npy", normal(1, 3))
    Image.radial_gradient("L").convert("RGB").save(tmp_path / "photo.jpg")
    make_certificates(tmp_path)
    shutil.copytree(DIST, tmp_path / "dist", copy_function=os.symlink)
    compiler = f"{os.environ['QUERN_BUILD_ENV']}/bin/{platform.machine()}-conda-linux-gnu-gcc"
    (tmp_path / "dist/bin/cc").symlink_to(compiler)
    (tmp_path / "venv").symlink_to(sys.prefix)
    with contextlib.chdir(tmp_path):
        yield tmp_path


def follow(steps, folder, variables):
    """A `quernd` line replaces the daemon, which stays on loopback and takes any free ports."""
    with contextlib.ExitStack() as running:
        daemon = running.enter_context(DaemonProcess(env=variables))
        for command, python in steps:
            if command.startswith(("quernd", "dist/bin/quernd")):
                line = command.replace("\\\n", "").replace("0.0.0.0", "127.0.0.1")
                flags = shlex.split(line.replace("~", str(folder)).removesuffix("&"))[1:]
                running.close()
                daemon = running.enter_context(DaemonProcess(*flags, env=variables))
                continue
            text = command or python
            for port, address in [(8000, daemon.http_address), (8001, daemon.address)]:
                text = re.sub(
                    rf"(localhost|127\.0\.0\.1):{port}", rf"\1:{address.split(':')[1]}", text
                )
            result = subprocess.run(
                ["bash", "-c", text] if command else [sys.executable, "-c", text],
                env={
                    "PATH": f"{folder}/dist/bin:{os.environ['PATH']}",
                    "QUERN_SERVER": daemon.address,
                },
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0, f"{text}\n{result.stderr}"
            assert '"error"' not in result.stdout, text


def steps_of(page):
    return re.findall(f"{COMMAND}|{PYTHON}", page.read_text(), re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(steps_of, PAGES)), ids=lambda page: page.name)
def test_its_commands_work(page, desk):
    variables = {
        "QUERN_MODEL_REPOSITORY": "models",
        "QUERN_PLUGIN_DIR": "dist/lib/quern/plugins",
        "QUERN_TUNING_BUDGET": "1s",
    }
    if page.name == "gpu.md":
        if not EMULATED_GPU.exists():
            pytest.skip("there is no CUDA toolkit")
        plugin = desk / "dist/lib/quern/plugins/libquern_cuda.so"
        plugin.unlink()
        plugin.symlink_to(EMULATED_GPU)
        variables |= {"QUERN_EMULATED_GPUS": "2", "QUERN_EMULATED_FOLDER": str(desk)}
    write_files(desk, dict(re.findall(FILE, page.read_text(), re.MULTILINE)))
    follow(steps_of(page), desk, variables)


def test_the_cpp_example(desk):
    with Daemon() as daemon:
        program = ROOT / "bazel-bin/docs/examples/classify"
        printed = subprocess.check_output([program, daemon.address, "model.onnx"], text=True)
        gray = {"image": np.full((1, 3, 224, 224), 0.5, np.float32)}
        assert printed == f"class {daemon.infer('classifier', gray)['logits'].argmax()}\n"


def test_its_links_and_dev_commands_exist():
    usage = subprocess.check_output([ROOT / "dev", "help"], text=True)
    for page in PAGES:
        for command in re.findall(r"\./dev ([a-z][\w-]*)", page.read_text()):
            assert f"\n  {command} " in usage, (page.name, command)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
                assert anchor in anchors, (page.name, path, anchor)


def test_it_covers_every_flag_and_command():
    manual = "".join(page.read_text() for page in PAGES)
    daemon, client = (
        subprocess.check_output([DIST / "bin" / program, "--help"], text=True)
        for program in ("quernd", "quern")
    )
    flags = set(re.findall(r"--[a-z-]+", daemon)) - {"--help", "--version"}
    commands = re.findall(r"^  ([a-z]+)  ", client, re.MULTILINE)
    assert min(len(flags), len(commands)) > 10
    assert [flag for flag in flags if flag not in manual] == []
    assert [command for command in commands if f"`{command}" not in manual] == []
