channels: [conda-forge, nodefaults]
dependencies:
  # Compiler
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - pkg-config
  - patchelf
  # Libraries
  - libgrpc=1.82.1
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - libonnx=1.22.0
  - spdlog=1.17.0
  - gtest
  - gmock
  - libhwy=1.4.0
  - onednn=3.13.4=threadpool*
  - prometheus-cpp
  - cpp-httplib=0.43.2
  - simdjson=4
  - cli11
  - xxhash
  - libhwloc=2.13.0=default*
  # hwloc links it, and its usual build would add 36 MB of ICU to the image.
  - libxml2-16=2.15.4=hbdfff7e_1
  - libopentelemetry-cpp=1.27.0
  # OpenTelemetry links it, and later builds would add ICU as well.
  - libcurl=8.21.0=hcf29cc6_1
  - flatbuffers=25.12.19
  - libjpeg-turbo
  - libpng
  - zlib
  # Linters
  - clang-tools=22.1.0
  - clang-22=22.1.0
  - buildifier
  - shellcheck
