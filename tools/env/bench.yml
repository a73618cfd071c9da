# Only `./dev bench` needs these: the newest of each engine that Quern is timed beside.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - pip:
      - tritonclient[grpc]==2.75.0
      - onnx==1.22.0
      - onnxruntime==1.32.0
      - openvino==2026.5.1
      - MNN==3.6.1
      - matplotlib==3.11.2
