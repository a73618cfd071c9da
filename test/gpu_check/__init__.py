"""What the GPU bundle runs. docs/gpu.md gives the method."""
