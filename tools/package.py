"""./dev package: packs dist/ into packages/, with the licences of what it bundles."""

import argparse
import json
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"
BUILD_ENV = Path(os.environ["QUERN_BUILD_ENV"])
# Their code is in Quern's own binaries.
HEADER_ONLY = ["cli11", "cpp-httplib", "flatbuffers"]


def version() -> str:
    return subprocess.check_output([DIST / "bin/quernd", "--version"], text=True).strip()


def copy_licences(tree: Path, also: Iterable[str] = ()) -> None:
    """For each package of the build environment that has a library in the tree."""
    bundled = {f"lib/{library.name}" for library in (tree / "lib").iterdir()}
    for record in sorted((BUILD_ENV / "conda-meta").glob("*.json")):
        package = json.loads(record.read_text())
        if package["name"] not in [*HEADER_ONLY, *also] and bundled.isdisjoint(package["files"]):
            continue
        unpacked = Path(package["extracted_package_dir"])
        texts = [unpacked / name for name in ("info/licenses", "share/licenses")]
        if not any(folder.is_dir() for folder in texts):
            raise SystemExit(
                f"The licence of {package['name']} is not in {unpacked}. If the package manager's "
                f"cache was cleaned, remove {BUILD_ENV} to install it again."
            )
        copy = tree / "share/licenses" / f"{package['name']}-{package['version']}"
        for folder in filter(Path.is_dir, texts):
            shutil.copytree(folder, copy, dirs_exist_ok=True)
        (copy / "SPDX").write_text(package["license"] + "\n")


def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    return entry.replace(uid=0, gid=0, uname="root", gname="root", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser("./dev package")
    parser.add_argument("--output", type=Path, default=ROOT / "packages", metavar="FOLDER")
    folder = parser.parse_args().output
    name = f"quern-{version()}"
    archive = folder / f"{name}-linux-{platform.machine()}.tar.gz"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        tree = shutil.copytree(DIST, Path(scratch) / name, ignore=shutil.ignore_patterns(".*"))
        copy_licences(tree)
        with tarfile.open(archive, "w:gz", compresslevel=6) as packed:
            packed.add(tree, name, filter=owned_by_root)
    print(archive)


if __name__ == "__main__":
    main()
