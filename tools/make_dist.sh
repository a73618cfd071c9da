#!/usr/bin/env bash
# Lays Bazel's outputs out in dist/, with the libraries they need from the build environment $1.
set -euo pipefail
build_env=$1

# Copies $1 to $2 unless it is there already, and has it look for libraries in $3 from its folder.
install_binary() {
  local stamp
  stamp=dist/.stamps/$(basename "$2")
  local identity
  identity=$(stat --dereference --format='%i %s %y' "$1")
  [[ -e $2 && -e $stamp && $(<"$stamp") == "$identity" ]] && return
  # A running daemon keeps the old file, which it would not survive being overwritten.
  rm -f "$2"
  install -D "$1" "$2"
  # Quern's own binaries keep their symbols, for backtraces and profilers.
  [[ $1 != "$build_env"/* ]] || "$build_env/bin/$(uname -m)-conda-linux-gnu-strip" "$2"
  "$build_env/bin/patchelf" --set-rpath "\$ORIGIN/$3" "$2"
  echo "$identity" >"$stamp"
}

mkdir -p dist/.stamps dist/include/quern
programs=(bazel-bin/server/quernd bazel-bin/client/quern bazel-bin/test/conformance/conformance)
plugins=(bazel-bin/plugins/*/libquern_*.so)
for program in "${programs[@]}"; do
  name=$(basename "$program")
  install_binary "$program" "dist/bin/${name/conformance/quern-conformance}" ../lib
done
for plugin in "${plugins[@]}"; do
  install_binary "$plugin" "dist/lib/quern/plugins/$(basename "$plugin")" ../..
done
ldd "${programs[@]}" "${plugins[@]}" | sed -n 's/^\t[^ ]* => \(.*\) (0x.*/\1/p' |
  grep -F "$build_env/" | sort -u | while read -r library; do
  install_binary "$library" "dist/lib/$(basename "$library")" .
done
install -m 644 plugins/abi/plugin.h dist/include/quern/plugin.h
install -D -m 644 -t dist/lib/quern/python python/*.py
install -D -m 644 -t dist/lib/quern/python/quern_worker python/quern_worker/*.py
install -D -m 644 -t dist/share/quern plugins/example/example.c deploy/systemd/quernd.service
