workspace(name = "quern")

load("//tools:environment.bzl", "build_environment")

local_repository(
    name = "rules_cc",
    path = "tools/rules_cc",
)

build_environment(name = "env")
