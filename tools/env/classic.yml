# For `./dev models` and `./dev bench`, to train scikit-learn's models and export them to ONNX.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - scikit-learn
  - skl2onnx
