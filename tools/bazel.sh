# shellcheck shell=bash
# Sourced by ./dev. Runs Bazel with the build environment's compiler, headers and libraries.

# Replaces file $1 with the standard input in one step, since another ./dev may be reading it.
write_whole() {
  cat >"$1.$$"
  chmod +x "$1.$$"
  mv "$1.$$" "$1"
}

# Prints a command that runs the environment's clang against its GCC's libraries.
clang_command() {
  local build_env=$1 triple=$2
  # Abseil changes its layouts under a sanitizer, and the packaged library was built without one.
  mkdir -p "$build_env/unsanitized/absl/base"
  write_whole "$build_env/unsanitized/absl/base/config.h" <<HEADER
#include_next "absl/base/config.h"
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
HEADER
  write_whole "$build_env/bin/quern-clang" <<SCRIPT
#!/bin/sh
exec $build_env/bin/clang-22 --target=$triple --gcc-toolchain=$build_env \\
  --sysroot=$build_env/$triple/sysroot -isystem $build_env/unsanitized "\$@"
SCRIPT
  echo "$build_env/bin/quern-clang"
}

# Compiles with GCC, or with clang if $compiler says so.
run_bazel() {
  local bazel_env build_env triple cc startup=()
  bazel_env=$(environment bazel)
  build_env=$(environment build)
  triple=$(uname -m)-conda-linux-gnu
  cc=$build_env/bin/$triple-gcc
  if [[ ${compiler:=gcc} == clang ]]; then
    cc=$(clang_command "$build_env" "$triple")
    startup=(--output_base="$QUERN_CACHE/bazel/clang-$(pwd | sha256sum | cut -c1-12)")
  fi
  write_whole "$build_env/$compiler.bazelrc" <<RC
common --repo_env=QUERN_BUILD_ENV=$build_env --repo_env=QUERN_TRIPLE=$triple
common --repo_env=CC=$cc --repo_env=AR=$build_env/bin/$triple-ar
common --repo_env=BAZEL_CXXOPTS=-isystem:$build_env/include
common --repo_env=BAZEL_LINKOPTS=-L$build_env/lib:-Wl,-rpath,$build_env/lib
common --repo_env=BAZEL_LINKLIBS=-lstdc++:-lm
build --disk_cache=$QUERN_CACHE/bazel-disk
RC
  # Only the package's own unpacked copy of Bazel's helpers can find their libraries.
  local install_base=("$bazel_env"/share/bazel/install/*/)
  JAVA_HOME=$bazel_env/lib/jvm "$bazel_env/bin/bazel-real" --install_base="${install_base[0]}" \
    --output_user_root="$QUERN_CACHE/bazel" "${startup[@]}" \
    --bazelrc="$build_env/$compiler.bazelrc" "$@"
}
