"""Requests that spend long in a single kernel. Open axes keep the runs at load short."""

from collections.abc import Callable

import numpy as np

from harness.graphs import Array, Arrays, Builder, normal

Request = tuple[bytes, Arrays]


def _node(op: str, *arrays: Array) -> Request:
    graph = Builder()
    inputs = {
        graph.input(f"x{i}", [f"n{extent}" for extent in array.shape], array.dtype): array
        for i, array in enumerate(arrays)
    }
    return graph.model(graph.node(op, *inputs)), inputs


def convolution() -> Request:
    graph = Builder()
    y = graph.conv(graph.input("x", [1, 8, "height", "width"]), 8, 8, size=301)
    return graph.model(y), {"x": normal(1, 8, 1400, 1400)}


def attention() -> Request:
    graph = Builder(opset=23)
    x = graph.input("x", [1, 1, "length", 8])
    return graph.model(graph.node("Attention", x, x, x)), {"x": normal(1, 1, 400_000, 8)}


def suppression() -> Request:
    """No two boxes overlap, so each is compared with all before it."""
    count, graph = 2 << 20, Builder()
    corners = np.stack(np.divmod(np.arange(count), 2048), -1).astype(np.float32)
    operands = graph.input("boxes", [1, "n", 4]), graph.input("scores", [1, 1, "n"])
    limits = graph.constant([count], np.int64), graph.constant([0.5])
    inputs = {"boxes": np.hstack([corners, corners + 0.5])[None], "scores": normal(1, 1, count)}
    return graph.model(graph.node("NonMaxSuppression", *operands, *limits)), inputs


def product() -> Request:
    return _node("MatMul", normal(4096, 8192), normal(8192, 4096))


def integer_product() -> Request:
    return _node("MatMulInteger", np.ones((4096, 16384), np.uint8), np.ones((16384, 4096), np.int8))


def recurrence() -> Request:
    graph = Builder()
    weights = graph.weights(1, 4096, 8), graph.weights(1, 4096, 1024)
    y = graph.node("LSTM", graph.input("x", ["steps", 1, 8]), *weights, hidden_size=1024)
    return graph.model(y), {"x": normal(20_000, 1, 8)}


def sorting() -> Request:
    graph = Builder()
    x = graph.input("x", ["n"])
    graph.graph.node.add(op_type="TopK", input=[x, graph.node("Shape", x)], output=["y", "i"])
    return graph.model("y", "i"), {"x": normal(16 << 20)}


def determinant() -> Request:
    return _node("Det", normal(4096, 4096))


# Each of these takes minutes.
ENDLESS: list[Callable[[], Request]] = [convolution, attention, suppression]
LONG = [*ENDLESS, product, integer_product, recurrence, sorting, determinant]
