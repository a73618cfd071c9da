#!/usr/bin/env bash
# Checks and times Quern's CUDA plugin. It needs a GPU, compute-sanitizer, and Python 3.11 or later
# (PYTHON, or python3) with PyTorch, torchvision and onnx. Try --help.
set -euo pipefail
PYTHONPATH=$(dirname "$0")/test${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 \
  exec "${PYTHON:-python3}" -m gpu_check "$@"
