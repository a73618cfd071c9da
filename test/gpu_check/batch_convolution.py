"""int8 BatchConvBias beside PyTorch's float16 grouped convolution, with operands resident."""

from functools import partial

import numpy as np
from harness.graphs import Array, Builder

from gpu_check.run import Run, Steps, infer, save_inputs

LAYERS = [(64, 56, 1), (64, 56, 3), (256, 14, 1), (256, 14, 3)]


def quern_seconds(run: Run, inputs: list[Array], taps: int) -> tuple[float, str]:
    """Also checks the bits against the CPU's."""
    graph = Builder()
    operands = [
        graph.quern("Reinterpret", graph.input(f"x{i}", array.shape, array.dtype), scale=scale)
        for i, (array, scale) in enumerate(zip(inputs, (0.5, 0.01, 0.005), strict=True))
    ]
    y = graph.quern(
        "BatchConvBias", *operands, output_scale=9.0, activation="RELU", pads=[taps // 2] * 4
    )
    files = save_inputs(run.scratch / "batch-convolution", inputs)
    (file := files[0].with_name("model.onnx")).write_bytes(graph.model(y))
    with run.daemon() as daemon:
        for device in ("cpu", "cuda"):
            daemon.query("load", file, "--name", device, "--device", device, "--fallback", "false")
        np.testing.assert_array_equal(infer(daemon, "cuda", files), infer(daemon, "cpu", files))
        nodes = daemon.query("profile", "cuda")["nodes"]
    [node] = [node for node in nodes if node["name"] == y]
    return node["seconds"], node["algorithm"]


def pytorch_seconds(rehearsal: bool, batch: int, channels: int, size: int, taps: int) -> float:
    """In its faster layout, and without the ReLU that Quern's time includes."""
    import torch

    from gpu_check.peer import Peer

    peer = Peer(rehearsal)
    random = partial(torch.randn, device=peer.device, dtype=torch.float16)
    wide = batch * channels
    x, filters, bias = random(1, wide, size, size), random(wide, channels, taps, taps), random(wide)
    convolve = partial(torch.nn.functional.conv2d, bias=bias, padding=taps // 2, groups=batch)
    return min(
        peer.kernel_seconds(partial(convolve, *(t.to(memory_format=layout) for t in (x, filters))))
        for layout in (torch.contiguous_format, torch.channels_last)
    )


def compare(run: Run, channels: int, size: int, taps: int) -> str:
    batch, channels, size = (2, 8, 5) if run.rehearsal else (32, channels, size)
    draw = np.random.default_rng(0).integers
    inputs: list[Array] = [
        draw(-128, 128, (batch, channels // 4, size, size, 4), np.int8),
        draw(-128, 128, (batch, channels, channels // 4, taps, taps, 4), np.int8),
        draw(-128, 128, (1, channels // 4, 1, 1, 4), np.int32),
    ]
    own, algorithm = quern_seconds(run, inputs, taps)
    other = run.in_own_process(partial(pytorch_seconds, run.rehearsal, batch, channels, size, taps))
    operations = 2 * inputs[0].size * channels * taps**2
    return run.figures(
        f"{own * 1e6:.1f} us by {algorithm}, {operations / own / 1e12:.0f} TOPS; "
        f"PyTorch {other * 1e6:.1f} us; {other / own:.2f}x for an aim of 2x"
    )


def steps(run: Run) -> Steps:
    return {
        f"BatchConvBias, {channels} channels at {size}x{size}, {taps}x{taps}": partial(
            compare, run, channels, size, taps
        )
        for channels, size, taps in LAYERS[: 2 if run.rehearsal else None]
    }
