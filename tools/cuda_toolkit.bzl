"""Exposes the CUDA toolkit that CUDA_HOME names, or else the one whose nvcc is on PATH."""

_BUILD = """
package(default_visibility = ["//visibility:public"])
cc_library(
    name = "headers",
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/**", "include/nv/**"]),
    includes = ["include"],
)
cc_library(name = "libraries", linkopts = %r)
"""

def _find(ctx):
    """Returns the toolkit's folder and nvcc's version, or None and why."""
    home = ctx.getenv("CUDA_HOME")
    ctx.getenv("PATH")
    nvcc = ctx.path(home + "/bin/nvcc") if home != None else ctx.which("nvcc")
    if not nvcc or not nvcc.exists:
        return None, "there is no nvcc in CUDA_HOME or on PATH"
    version = ctx.execute([nvcc, "--version"]).stdout.strip().split("\n")[-1]
    if "cuda_13." not in version:
        return None, "%s is not CUDA 13" % nvcc
    root = nvcc.realpath.dirname.dirname
    for header in ["cudnn_graph.h", "cublasLt.h"]:
        if not root.get_child("include", header).exists:
            return None, "%s/include has no %s" % (root, header)
    return root, version

def _cuda_toolkit(ctx):
    root, note = _find(ctx)
    flags = []
    if root:
        ctx.symlink(root.get_child("include"), "include")
        libraries = root.get_child("lib64" if root.get_child("lib64").exists else "lib")
        flags = ["-L%s" % libraries, "-Wl,-rpath,%s" % libraries, "-lcudart", "-lcudnn"]
    ctx.file("BUILD.bazel", _BUILD % flags)
    ctx.file("toolkit.bzl", "ROOT = %r\nNOTE = %r\n" % (str(root) if root else "", note))

cuda_toolkit = repository_rule(implementation = _cuda_toolkit, local = True)
