# What Triton's perf_analyzer needs. Its wheel wants a newer C library than many hosts have, so
# test/harness/perf_analyzer.py runs it on this one.
channels: [conda-forge, nodefaults]
dependencies:
  - sysroot_linux-64=2.39
  - libstdcxx
  - openssl=3
  - libzlib
