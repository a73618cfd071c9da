"""Builds a container image of dist/, with the first of docker, podman and buildah that works."""

import argparse
import platform
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from package import BUILD_ENV, DIST, ROOT, copy_licences, version

ENGINES = ["docker", "podman", "buildah"]
GLIBC = BUILD_ENV / f"{platform.machine()}-conda-linux-gnu/sysroot/lib64"
GLIBC_PACKAGE = f"sysroot_linux-{platform.machine().removeprefix('x86_')}"


def works(engine: str) -> bool:
    """Docker's client is often there without its daemon."""
    found = shutil.which(engine)
    return bool(found) and subprocess.run([engine, "info"], capture_output=True).returncode == 0


def needed_libraries(binaries: list[Path]) -> set[str]:
    listing = subprocess.check_output(["ldd", *binaries], text=True)
    return {Path(name).name for name in re.findall(r"^\t(\S+)", listing, re.MULTILINE)}


def lay_out(root: Path, plugins: list[str]) -> set[str]:
    """Returns the names of all the libraries that it needs."""
    binaries = [DIST / "bin/quernd", DIST / "bin/quern"]
    binaries += [DIST / f"lib/quern/plugins/libquern_{name}.so" for name in plugins]
    if missing := [binary for binary in binaries if not binary.exists()]:
        raise SystemExit(f"The build left out {missing[0].name}.")
    needed = needed_libraries(binaries)
    for file in [*binaries, *(lib for lib in (DIST / "lib").iterdir() if lib.name in needed)]:
        copy = root / "opt/quern" / file.relative_to(DIST)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    # For images that add an interpreter to this one.
    shutil.copytree(DIST / "lib/quern/python", root / "opt/quern/lib/quern/python")
    return needed


def add_glibc(root: Path, needed: set[str]) -> None:
    """The one that Quern is built against, which its loader looks for in /lib64."""
    (root / "lib64").mkdir()
    for library in GLIBC.iterdir():
        if library.name in needed:
            shutil.copy(library, root / "lib64")
    # StringNormalizer needs it for letters beyond ASCII.
    (locale := root / "usr/lib/locale/C.utf8").mkdir(parents=True)
    shutil.copy(GLIBC.parent / "usr/lib64/locale/C.utf8/LC_CTYPE", locale)


def strip(root: Path) -> None:
    """The loader keeps the symbols that debuggers need in order to follow libraries."""
    tool = BUILD_ENV / f"bin/{platform.machine()}-conda-linux-gnu-strip"
    patterns = ["opt/quern/bin/*", "opt/quern/lib/quern/plugins/*", "lib64/lib*"]
    subprocess.run([tool, *(file for each in patterns for file in root.glob(each))], check=True)
    for loader in root.glob("lib64/ld-*"):
        subprocess.run([tool, "--strip-debug", loader], check=True)


def main() -> None:
    parser = argparse.ArgumentParser("./dev image", description=__doc__)
    parser.add_argument("--cuda", action="store_true", help="on NVIDIA's runtime image")
    parser.add_argument("--no-onednn", action="store_true", help="leave that plugin out")
    parser.add_argument("--engine", choices=ENGINES)
    parser.add_argument("--tag", help="by default quern:VERSION, or quern:VERSION-cuda")
    options = parser.parse_args()
    engine = options.engine or next(filter(works, ENGINES), None)
    if engine is None:
        raise SystemExit(
            f"It needs one of {', '.join(ENGINES)}, and none is installed and working."
        )
    tag = options.tag or f"quern:{version()}{'-cuda' * options.cuda}"

    with tempfile.TemporaryDirectory() as context:
        root = Path(context) / "root"
        plugins = ["cpu"] + ["onednn"] * (not options.no_onednn) + ["cuda"] * options.cuda
        needed = lay_out(root, plugins)
        if not options.cuda:
            add_glibc(root, needed)
        strip(root)
        copy_licences(root / "opt/quern", [] if options.cuda else [GLIBC_PACKAGE])
        (root / "models").mkdir()
        # The image's user owns none of it, and may only read it.
        subprocess.run(["chmod", "-R", "u=rwX,go=rX", root], check=True)
        (Path(context) / "empty/data").mkdir(parents=True)
        command = [engine, "build", f"--tag={tag}", f"--file={ROOT}/deploy/container/Containerfile"]
        if options.cuda:
            command.append("--build-arg=BASE=nvidia/cuda:13.0.2-cudnn-runtime-ubuntu24.04")
        if engine != "docker":
            # The OCI format has no health check.
            command.append("--format=docker")
        if subprocess.run([*command, context]).returncode != 0:
            raise SystemExit(f"{engine} could not build the image.")
    print(f"Built {tag} with {engine}.")


if __name__ == "__main__":
    main()
