# For `./dev models` and `./dev bench`, to fetch pretrained models and export them to ONNX.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch-cpu
  - torchvision
  - timm
  - transformers
  - onnx
  - scikit-image
