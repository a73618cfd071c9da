"""Stands in for rules_java, which Bazel would otherwise download."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
