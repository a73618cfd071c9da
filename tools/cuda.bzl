"""Compiles CUDA kernels. Without a toolkit, whatever needs one is left out."""

load("@cuda//:toolkit.bzl", "NOTE", "ROOT")
load("@env//:prefix.bzl", "PREFIX", "TRIPLE")

NEEDS_CUDA = [] if ROOT else ["//tools:cuda_toolkit"]

def if_cuda(targets):
    """The targets, or none and a message that says why."""
    if not ROOT:
        # buildifier: disable=print
        print("Leaving out the CUDA plugin: " + NOTE)
    return targets if ROOT else []

_FLAGS = [
    "-ccbin=%s/bin/%s-g++" % (PREFIX, TRIPLE),
    "-std=c++20",
    "-O2",
    "-DNDEBUG",
    "-I.",
    "-Xcompiler=-fPIC",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90,code=[sm_90,compute_90]",
    # Kernels call the SDK's constexpr functions.
    "--expt-relaxed-constexpr",
    # As on the CPU: multiply-adds are fused only where the source says so.
    "-fmad=false",
    # A spilled register fails the build.
    "-Werror=all-warnings",
    "-Xptxas=--warn-on-spills,--warning-as-error",
]

def _cuda_objects(ctx):
    headers = depset(transitive = [dep[CcInfo].compilation_context.headers for dep in ctx.attr.deps])
    objects = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file("%s/%s.pic.o" % (ctx.label.name, source.short_path))
        ctx.actions.run(
            executable = ROOT + "/bin/nvcc",
            arguments = _FLAGS + ["-c", source.path, "-o", output.path],
            # The version makes a new toolkit recompile.
            env = {"NVCC_VERSION": NOTE, "PATH": "/usr/bin:/bin"},
            inputs = depset([source], transitive = [headers]),
            outputs = [output],
            mnemonic = "Nvcc",
            progress_message = "Compiling " + source.short_path,
        )
        objects.append(output)
    return [DefaultInfo(files = depset(objects))]

cuda_objects = rule(
    implementation = _cuda_objects,
    attrs = {
        "deps": attr.label_list(providers = [CcInfo]),
        "srcs": attr.label_list(allow_files = [".cu"]),
    },
)
