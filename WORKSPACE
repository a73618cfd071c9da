workspace(name = "quern")

load("//tools:cuda_toolkit.bzl", "cuda_toolkit")
load("//tools:environment.bzl", "build_environment")

local_repository(
    name = "rules_cc",
    path = "tools/rules_cc",
)

build_environment(name = "env")

cuda_toolkit(name = "cuda")
