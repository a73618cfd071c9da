"""Runs clang-tidy as one cached action for each translation unit."""

load("@env//:prefix.bzl", "PREFIX", "TRIPLE")

_TOOLCHAIN_FLAGS = [
    "-std=c++20",
    "-DNDEBUG",
    "--target=" + TRIPLE,
    "--gcc-toolchain=" + PREFIX,
    "--sysroot=%s/%s/sysroot" % (PREFIX, TRIPLE),
    "-isystem" + PREFIX + "/include",
    "-iquote.",
]

def _clang_tidy(target, ctx):
    if CcInfo not in target or not ctx.rule.kind.startswith("cc_") or "no-tidy" in ctx.rule.attr.tags:
        return []
    context = target[CcInfo].compilation_context
    files = getattr(ctx.rule.files, "srcs", [])
    flags = _TOOLCHAIN_FLAGS + ["-isystem" + ctx.bin_dir.path]
    flags += ["-D" + define for define in context.defines.to_list() + context.local_defines.to_list()]
    flags += ["-isystem" + folder for folder in context.system_includes.to_list()]

    # Kernels are linted as the emulation compiles them.
    copts = ctx.rule.attr.copts
    if "-xc++" in copts:
        flags += copts
    stamps = []
    for source in files:
        ours = source.is_source or ".unit." in source.basename
        if not ours or source.extension not in (["cc", "cu"] if source.owner.package == ctx.label.package else ["cu"]):
            continue

        # Kernels index in 32 bits for speed, and refuse tensors that are too large for that.
        options = ["--checks=-bugprone-implicit-widening-of-multiplication-result"] if source.extension == "cu" else []
        stamp = ctx.actions.declare_file("%s.tidy/%s" % (ctx.label.name, source.short_path))
        ctx.actions.run_shell(
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            tools = [ctx.file._program],
            outputs = [stamp],
            command = 'stamp=$1; shift; "$@" >"$stamp" 2>&1 || { cat "$stamp"; exit 1; }',
            arguments = [stamp.path, ctx.file._program.path, "--quiet"] + options + [source.path, "--"] + flags,
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = stamps)]

clang_tidy = aspect(
    implementation = _clang_tidy,
    attrs = {
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
        "_program": attr.label(default = "@env//:clang-tidy", allow_single_file = True),
    },
)
