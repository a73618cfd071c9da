# Tests and Python linters. PyPI has the newest clients.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - grpcurl
  - pyyaml
  - pip
  - pip:
      - tritonclient[grpc,http]==2.75.0
      - grpcio-health-checking
      - grpcio-reflection
      - onnx==1.22.0
      - onnxruntime==1.32.0
      - opentelemetry-proto==1.46.2
      - pillow==13.0.0
      - pytest==9.2.0
      - ruff==0.17.8
      - mypy==2.5.0
