"""The kinds of target that Quern has beyond plain C++ libraries."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

# Tests spend their time compiling, not running.
TEST_COPTS = ["-O0", "-U_FORTIFY_SOURCE"]

def translation_unit(name, srcs):
    """A source named *.unit.* that includes the others, so their private names must differ.

    Reading the standard, Abseil and protobuf headers is four fifths of the time that a file takes
    to compile or lint, and this reads them once.
    """
    paths = " ".join(["%s/%s" % (native.package_name(), source) for source in srcs])
    native.genrule(
        name = name.replace(".", "_"),
        outs = [name],
        cmd = "printf '#include \"%%s\"  // NOLINT(bugprone-suspicious-include)\\n' %s >$@" % paths,
    )

def quern_library(name, srcs = None, hdrs = None, **kwargs):
    """A library in one translation unit, by default of all the folder's C++ files but its tests."""
    srcs = srcs or native.glob(["*.cc"], exclude = ["*_test.cc"])
    translation_unit(name + ".unit.cc", srcs)
    cc_library(
        name = name,
        srcs = [name + ".unit.cc"],
        hdrs = hdrs or native.glob(["*.h"]),
        textual_hdrs = srcs,
        **kwargs
    )

def quern_test(name, srcs, deps, **kwargs):
    """A GoogleTest program."""
    cc_test(name = name, srcs = srcs, copts = TEST_COPTS, deps = deps + ["@env//:gtest_main"], **kwargs)

def quern_plugin(name, **kwargs):
    """A shared object that exports the plugin entry point and nothing else."""

    # Clang's builds are sanitized, and find the sanitizer's functions in the program that loads them.
    all_defined = select({"//tools:clang": [], "//conditions:default": ["-Wl,-z,defs"]})
    cc_binary(
        name = name,
        additional_linker_inputs = ["//tools:plugin.lds"],
        linkopts = ["-Wl,--version-script=$(location //tools:plugin.lds)"] + kwargs.pop("linkopts", all_defined),
        linkshared = True,
        **kwargs
    )

def quern_proto(name, imports = [], grpc = False):
    """A C++ library generated from NAME.proto.

    Args:
      name: the file's stem, and the library's name.
      imports: the stems of the files that it imports.
      grpc: whether to generate its services too.
    """
    stems = [name + ".pb"] + ([name + ".grpc.pb"] if grpc else [])
    sources = [stem + ".cc" for stem in stems]
    headers = [stem + ".h" for stem in stems]
    services = "--plugin=protoc-gen-grpc=$(location @env//:grpc_cpp_plugin) --grpc_out=$(GENDIR)"
    native.genrule(
        name = name + "_generated",
        srcs = [stem + ".proto" for stem in [name] + imports],
        outs = sources + headers,
        cmd = "$(location @env//:protoc) -I. --cpp_out=$(GENDIR) %s $(location %s.proto)" % (services if grpc else "", name),
        tools = ["@env//:grpc_cpp_plugin", "@env//:protoc"],
    )
    cc_library(
        name = name,
        srcs = sources,
        hdrs = headers,
        copts = ["-w", "-Os", "-ffunction-sections", "-fdata-sections"],
        deps = [":" + stem for stem in imports] + ["@env//:grpc" if grpc else "@env//:protobuf"],
    )
