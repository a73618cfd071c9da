import argparse
import os
import shutil
import site
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import DIST

from gpu_check import batch_convolution, conformance, models, resnet, scaling
from gpu_check.run import Run

CHECKS_END, TIMINGS_END, SCALING_END = 190, 460, 550
SECTIONS = ["conformance", "sanitizer", "models", "batch-convolution", "resnet", "scaling"]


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
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--output", type=Path, help="a folder for report.txt and details.txt")
    parser.add_argument(
        "--rehearse", type=Path, metavar="PLUGIN", help="small sizes on the emulated GPU, untimed"
    )
    arguments = parser.parse_args()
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
        run.ends_after(CHECKS_END)
        with ThreadPoolExecutor(2 if run.rehearsal else 10) as pool:
            # The slowest first.
            if "sanitizer" in arguments.only:
                conformance.sanitize(run, pool)
            if "models" in arguments.only:
                models.check(run, pool)
            if "conformance" in arguments.only:
                conformance.check(run, pool)
        run.ends_after(TIMINGS_END)
        if "batch-convolution" in arguments.only:
            batch_convolution.measure(run)
        if "resnet" in arguments.only:
            resnet.measure(run)
        run.ends_after(SCALING_END)
        if "scaling" in arguments.only:
            scaling.measure(run)
        return run.finish()


sys.exit(main())
