# Only exporting models to ONNX needs these.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch-cpu
  - torchvision
  - timm
  - onnx
  - scikit-image
