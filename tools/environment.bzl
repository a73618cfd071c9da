"""Exposes the libraries and programs of the build environment (tools/env/build.yml).

The environment's headers are system headers of the toolchain (see bazel.sh), so a library here
is only its flags. Each has its own target, which keeps gRPC and protobuf out of the plugins.
"""

_ABSEIL = [
    "absl_flat_hash_map",
    "absl_flat_hash_set",
    "absl_log_internal_check_op",
    "absl_log_internal_message",
    "absl_status_builder",
    "absl_statusor",
    "absl_strings",
    "absl_synchronization",
    "absl_time",
]

_LIBRARIES = {
    "absl": struct(packages = _ABSEIL),
    "absl_log": struct(packages = ["absl_log_globals", "absl_log_initialize", "absl_log_sink_registry"]),
    "grpc": struct(packages = ["grpc++", "protobuf"]),
    "grpc_reflection": struct(flags = ["-Wl,--push-state,--no-as-needed,-lgrpc++_reflection,--pop-state"]),
    "gtest": struct(flags = ["-lgmock", "-lgtest", "-pthread"]),
    "gtest_main": struct(flags = ["-lgmock_main", "-lgmock", "-lgtest", "-pthread"]),
    "highway": struct(packages = ["libhwy"]),
    "hwloc": struct(flags = ["-lhwloc"]),
    "jpeg": struct(packages = ["libturbojpeg"]),
    "onednn": struct(flags = ["-ldnnl"]),
    "onnx": struct(flags = ["-lonnx", "-lonnx_proto"], defines = ["ONNX_ML=1", "ONNX_NAMESPACE=onnx"]),
    "openssl": struct(flags = ["-lssl", "-lcrypto"]),
    "opentelemetry": struct(
        flags = ["-lopentelemetry_" + part for part in ["common", "exporter_otlp_http", "otlp_recordable", "resources", "trace"]],
        defines = ["OPENTELEMETRY_ABI_VERSION_NO=1", "ENABLE_OTLP_RETRY_PREVIEW"],
    ),
    "png": struct(packages = ["libpng"]),
    "prometheus": struct(flags = ["-lprometheus-cpp-core"]),
    "protobuf": struct(packages = ["protobuf"]),
    "re2": struct(flags = ["-lre2"]),
    "simdjson": struct(flags = ["-lsimdjson"]),
    "spdlog": struct(flags = ["-lspdlog", "-lfmt"], defines = ["SPDLOG_COMPILED_LIB", "SPDLOG_FMT_EXTERNAL"]),
    "xxhash": struct(flags = ["-lxxhash"]),
    "zlib": struct(flags = ["-lz"]),
}

_PROGRAMS = ["clang-tidy", "flatc", "grpc_cpp_plugin", "protoc"]

def _link_flags(ctx, prefix, packages):
    if not packages:
        return []
    result = ctx.execute(
        [prefix + "/bin/pkg-config", "--libs-only-l"] + packages,
        environment = {"PKG_CONFIG_PATH": prefix + "/lib/pkgconfig"},
    )
    if result.return_code != 0:
        fail(result.stderr)
    return [flag for flag in result.stdout.strip().split(" ") if flag]

def _build_environment(ctx):
    prefix = ctx.getenv("QUERN_BUILD_ENV")
    if not prefix:
        fail("Run Bazel through `./dev bazel`, which installs the build environment.")
    build = ['package(default_visibility = ["//visibility:public"])']
    for name, library in _LIBRARIES.items():
        build.append("cc_library(name = %r, defines = %r, linkopts = %r)" % (
            name,
            getattr(library, "defines", []),
            getattr(library, "flags", []) + _link_flags(ctx, prefix, getattr(library, "packages", [])),
        ))
    for program in _PROGRAMS:
        ctx.symlink(prefix + "/bin/" + program, program)
    build.append("exports_files(%r)" % _PROGRAMS)
    ctx.file("BUILD.bazel", "\n".join(build))
    ctx.file("prefix.bzl", "PREFIX = %r\nTRIPLE = %r\n" % (prefix, ctx.getenv("QUERN_TRIPLE")))

build_environment = repository_rule(implementation = _build_environment, local = True)
