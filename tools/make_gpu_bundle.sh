#!/usr/bin/env bash
# Packs dist/ and the GPU checks into one archive, given the build environment $1.
set -euo pipefail
build_env=$1
archive=$PWD/gpu-bundle/quern-gpu.tar.xz
most_bytes=$((40 << 20))

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/quern-gpu
mkdir -p "$bundle" gpu-bundle
cp -r --parents dist/{bin,lib} test/{gpu_check,harness}/*.py tools/export_model.py "$bundle"
install test/gpu_check/run.sh "$bundle"
rm "$bundle"/dist/lib/{libdnnl*,quern/plugins/libquern_onednn.so}

suite=bazel-bin/test/conformance/conformance
install "$suite" "$bundle/dist/bin"
install "$build_env"/lib/lib{gmock,gmock_main,gtest}.so.* "$bundle/dist/lib"
"$build_env/bin/$(uname -m)-conda-linux-gnu-strip" "$bundle"/dist/{bin/conformance,lib/libg{mock,test}*}
"$build_env/bin/patchelf" --set-rpath "\$ORIGIN/../lib" "$bundle"/dist/{bin/conformance,lib/libg{mock,test}*}
ldd "$suite" | sed -n 's/^\t[^ ]* => \(.*\) (0x.*/\1/p' | grep -F "$build_env/" |
  xargs cp --no-clobber --dereference --target-directory="$bundle/dist/lib"

XZ_OPT=-T0 tar -C "$scratch" -cJf "$archive" quern-gpu
bytes=$(stat --format=%s "$archive")
echo "$archive: $((bytes >> 20)) MiB"
((bytes <= most_bytes)) || { echo "That is over $((most_bytes >> 20)) MiB." >&2 && exit 1; }
