"""Triton's load generator, as NVIDIA builds it."""

import os
import subprocess
import sys
from pathlib import Path

VERSION = "2.60.0"


def command() -> list[str]:
    """Installs it the first time."""
    environment = Path(os.environ["QUERN_PERF_ANALYZER_ENV"])
    program = environment / VERSION / "perf_analyzer/bin/perf_analyzer"
    if not program.exists():
        options = ["--quiet", "--no-deps", "--platform=manylinux_2_38_x86_64"]
        package = [f"--target={environment / VERSION}", f"perf-analyzer=={VERSION}"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *package], check=True)
    libraries = environment / "x86_64-conda-linux-gnu/sysroot/lib64"
    loader = str(libraries / "ld-linux-x86-64.so.2")
    return [loader, "--library-path", f"{libraries}:{environment / 'lib'}", str(program)]
