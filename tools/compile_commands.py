"""Turns `bazel aquery`'s JSON on the standard input into compile_commands.json, for clangd."""

import json
import os
import platform
import re
import sys
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD_ENV = os.environ["QUERN_BUILD_ENV"]
TRIPLE = f"{platform.machine()}-conda-linux-gnu"
TOOLCHAIN = [
    f"--target={TRIPLE}",
    f"--gcc-toolchain={BUILD_ENV}",
    f"--sysroot={BUILD_ENV}/{TRIPLE}/sysroot",
]
PATH_FLAGS = ("-iquote", "-isystem", "-include")


def parsing_flags(arguments: list[str]) -> list[str]:
    """The others only steer GCC's output, and clang lacks some of them."""
    flags = []
    for flag, value in pairwise(arguments):
        if flag in PATH_FLAGS:
            flags += [flag, re.sub("^external/", f"bazel-{ROOT.name}/external/", value)]
        elif flag.startswith(("-D", "-std", "-x")) and "redacted" not in flag:
            flags.append(flag)
    return flags


def sources_of(compiled: Path) -> list[Path]:
    """A library is compiled as one generated file, but edited as many."""
    if compiled.parts[0] != "bazel-out":
        return [compiled]
    if ".unit." not in compiled.name:
        return []
    return list(map(Path, re.findall(r'"(.*)"', (ROOT / compiled).read_text())))


def main() -> None:
    commands: dict[Path, list[str]] = {}
    for action in json.load(sys.stdin)["actions"]:
        arguments = action["arguments"]
        compiled = Path(arguments[arguments.index("-c") + 1])
        for source in sources_of(compiled):
            commands[source] = ["clang", *TOOLCHAIN, *parsing_flags(arguments), str(source)]
    entries = [
        {"directory": str(ROOT), "file": str(source), "arguments": arguments}
        for source, arguments in sorted(commands.items())
    ]
    (ROOT / "compile_commands.json").write_text(json.dumps(entries, indent=1))
    print(f"Wrote compile_commands.json, with {len(entries)} files.")


if __name__ == "__main__":
    main()
