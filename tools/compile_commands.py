"""Turns `bazel aquery`'s JSON on the standard input into compile_commands.json, for clangd."""

import json
import os
import platform
import sys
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
    for flag, value in zip(arguments, arguments[1:], strict=False):
        if flag in PATH_FLAGS:
            flags += [
                flag,
                value.replace("external/", f"bazel-{ROOT.name}/external/", 1)
                if value.startswith("external/")
                else value,
            ]
        elif flag.startswith(("-D", "-std", "-x")) and "redacted" not in flag:
            flags.append(flag)
    return flags


def sources_of(compiled: Path) -> list[Path]:
    """A library is compiled as one generated file, but edited as many."""
    if not compiled.name.endswith(".unit.cc"):
        return [] if compiled.parts[0] == "bazel-out" else [compiled]
    package = Path(*compiled.parts[3:-1])
    part = package / compiled.name.removesuffix(".unit.cc")
    return [
        file.relative_to(ROOT)
        for file in (ROOT / (part if (ROOT / part).is_dir() else package)).glob("*.cc")
    ]


def main() -> None:
    commands: dict[Path, list[str]] = {}
    for action in json.load(sys.stdin)["actions"]:
        arguments = action["arguments"]
        compiled = Path(arguments[arguments.index("-c") + 1])
        for source in sources_of(compiled):
            if source == compiled or source not in commands:
                commands[source] = ["clang", *TOOLCHAIN, *parsing_flags(arguments), str(source)]
    entries = [
        {"directory": str(ROOT), "file": str(source), "arguments": arguments}
        for source, arguments in sorted(commands.items())
    ]
    (ROOT / "compile_commands.json").write_text(json.dumps(entries, indent=1))
    print(f"Wrote compile_commands.json, with {len(entries)} files.")


if __name__ == "__main__":
    main()
