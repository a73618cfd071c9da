# Bazel has an environment of its own because its package pins an older gRPC.
channels: [conda-forge, nodefaults]
dependencies:
  - bazel=7.7.1
