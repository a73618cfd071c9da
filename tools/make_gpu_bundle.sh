#!/usr/bin/env bash
# Packs dist/ and the GPU checks into one archive.
set -euo pipefail
archive=$PWD/gpu-bundle/quern-gpu.tar.xz
most_bytes=$((40 << 20))

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/quern-gpu
mkdir -p "$bundle" gpu-bundle
cp -r --parents dist/{bin,lib} test/{gpu_check,harness}/*.py tools/export_model.py "$bundle"
install test/gpu_check/run.sh "$bundle"
rm "$bundle"/dist/lib/{libdnnl*,quern/plugins/libquern_onednn.so}

XZ_OPT=-T0 tar -C "$scratch" -cJf "$archive" quern-gpu
bytes=$(stat --format=%s "$archive")
echo "$archive: $((bytes >> 20)) MiB"
((bytes <= most_bytes)) || { echo "That is over $((most_bytes >> 20)) MiB." >&2 && exit 1; }
