import argparse
import os
import shutil
import site
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import DIST

from gpu_check import batch_convolution, conformance, models, scaling, serving, speed
from gpu_check.run import Run, Steps

# For each part, its sections in order, and the second by which each has ended.
PARTS: dict[str, dict[str, tuple[Callable[[Run], Steps], int]]] = {
    "correctness": {
        "models": (models.steps, 170),
        "serving": (serving.steps, 220),
        "conformance": (conformance.steps, 380),
        "sanitizer": (conformance.sanitizer_steps, 470),
    },
    "speed": {
        "networks": (speed.steps, 350),
        "batch-convolution": (batch_convolution.steps, 410),
        "scaling": (scaling.steps, 470),
    },
}


def find_nvidia_libraries() -> None:
    """PyTorch's own come first, so that both sides of a timing have the same cuDNN."""
    folders = [lib for root in site.getsitepackages() for lib in Path(root).glob("nvidia/*/lib")]
    nvcc = shutil.which("nvcc")
    for toolkit in (os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).parents[1], "/usr/local/cuda"):
        folders += [Path(toolkit, name) for name in ("lib64", "lib") if toolkit]
    existing = [os.environ["LD_LIBRARY_PATH"]] if os.environ.get("LD_LIBRARY_PATH") else []
    os.environ["LD_LIBRARY_PATH"] = ":".join([*map(str, folders), *existing])


def find_gpu(run: Run) -> str:
    with run.daemon() as daemon:
        found = daemon.query("devices")
    if len(found["devices"]) == 1:
        raise RuntimeError("; ".join(plugin["reason"] for plugin in found["skipped_plugins"]))
    return str(found["devices"][1]["description"])


def main() -> int:
    parser = argparse.ArgumentParser("run.sh", description="Checks and times the CUDA plugin.")
    sections = [name for part in PARTS.values() for name in part]
    parser.add_argument(
        "--part", choices=PARTS, default="correctness", help="each takes under eight minutes"
    )
    parser.add_argument("--only", nargs="+", choices=sections, help="these sections of the part")
    parser.add_argument("--output", type=Path, help="a folder for report.txt and details.txt")
    parser.add_argument(
        "--rehearse", type=Path, metavar="PLUGIN", help="small sizes on the emulated GPU, untimed"
    )
    arguments = parser.parse_args()
    if strangers := set(arguments.only or ()) - PARTS[arguments.part].keys():
        parser.error(f"the part {arguments.part} has no section {min(strangers)}")
    find_nvidia_libraries()
    with tempfile.TemporaryDirectory() as scratch:
        plugins = Path(scratch, "plugins")
        plugins.mkdir()
        installed = DIST / "lib/quern/plugins"
        plugin = (arguments.rehearse or installed / "libquern_cuda.so").resolve()
        for source in (installed / "libquern_cpu.so", plugin):
            (plugins / source.name).symlink_to(source)
        run = Run(Path(scratch), plugin, arguments.rehearse is not None, arguments.output)

        if not run.step("A GPU is found", lambda: find_gpu(run)):
            return run.finish()
        for name, (steps, until) in PARTS[arguments.part].items():
            if name in (arguments.only or [name]):
                run.take(steps(run), until)
        if arguments.part == "correctness":
            run.say("For the timings, run it again with --part speed.")
        return run.finish()


if __name__ == "__main__":
    sys.exit(main())
