"""`./dev models`: pretrained models through the daemon, beside ONNX Runtime."""
