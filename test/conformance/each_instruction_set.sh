#!/usr/bin/env bash
# Runs the suite $1 on the CPU plugin $2, for each instruction set. Those that the processor lacks skip.
set -euo pipefail
for instruction_set in AVX512 AVX2 SSE2 NEON; do
  echo "== $instruction_set"
  QUERN_CPU_ISA=$instruction_set "$@" --gtest_brief=1
done
