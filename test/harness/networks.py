"""Networks that no package exports for us."""

from collections.abc import Sequence

import numpy as np

from harness import zoo
from harness.graphs import Builder


def u_net(size: int = 256, width: int = 32, depth: int = 4) -> bytes:
    graph = Builder()

    def block(x: str, inputs: int, outputs: int) -> str:
        x = graph.node("Relu", graph.conv(x, inputs, outputs))
        return graph.node("Relu", graph.conv(x, outputs, outputs))

    x = block(graph.input("image", ["batch", 3, size, size]), 3, width)
    skips = []
    for _ in range(depth):
        skips.append(x)
        x = block(graph.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), width, 2 * width)
        width *= 2
    for skip in reversed(skips):
        up = graph.node("ConvTranspose", x, graph.weights(width, width // 2, 2, 2), strides=[2, 2])
        x = block(graph.node("Concat", skip, up, axis=1), width, width // 2)
        width //= 2
    return graph.model(graph.conv(x, width, 2, size=1, name="mask"))


def long_graph(nodes: int) -> bytes:
    """Small residual blocks, each with weights of its own."""
    graph = Builder()
    x = graph.input("x", [1, 8])
    for _ in range(nodes // 4):
        inner = graph.node("Relu", graph.node("MatMul", x, graph.weights(8, 8)))
        x = graph.node("Softmax", graph.node("Add", inner, x))
    return graph.model(x)


def read(name: str) -> bytes:
    """Takes the names of zoo.fetch, and `u-net`."""
    return u_net() if name == "u-net" else (zoo.fetch(name) / "model.onnx").read_bytes()


def scaler(factor: float, shape: Sequence[int | str] = ("batch", 4)) -> bytes:
    """y = factor * x, so an answer shows which model gave it, and to which request."""
    graph = Builder()
    return graph.model(graph.node("Mul", graph.input("x", shape), graph.constant(factor), name="y"))


def perceptron(width: int, depth: int) -> bytes:
    """At a small batch, its time goes into reading its weights."""
    graph = Builder()
    x = graph.input("x", ["batch", width])
    for _ in range(depth):
        x = graph.node("Relu", graph.node("MatMul", x, graph.weights(width, width)))
    return graph.model(graph.node("Identity", x, name="y"))


def encoder(width: int = 64, heads: int = 2, depth: int = 2, is_masked: bool = True) -> bytes:
    """A BERT as exporters spell it out, from `ids` below 100 and their `mask` to `y`."""
    graph = Builder()
    node, constant = graph.node, graph.constant
    ids, mask = (graph.input(name, ["batch", "length"], np.int64) for name in ("ids", "mask"))
    positions = node("CumSum", mask, constant(1, np.int64))
    x = node(
        "Add",
        node("Gather", graph.weights(100, width), ids),
        node("Gather", graph.weights(600, width), positions),
    )
    is_padding = node(
        "Equal", node("Unsqueeze", mask, constant([1, 2], np.int64)), constant(0, np.int64)
    )
    penalties = node("Where", is_padding, constant(np.finfo(np.float32).min), constant(0))

    def dense(x: str, inputs: int, outputs: int) -> str:
        return node(
            "Add", node("MatMul", x, graph.weights(inputs, outputs)), graph.weights(outputs)
        )

    def by_heads(x: str, order: list[int]) -> str:
        shape = constant([0, 0, heads, width // heads], np.int64)
        return node("Transpose", node("Reshape", dense(x, width, width), shape), perm=order)

    def normalized(x: str, branch: str) -> str:
        return node(
            "LayerNormalization",
            node("Add", x, branch),
            constant(np.ones(width)),
            graph.weights(width),
        )

    for _ in range(depth):
        scores = node("MatMul", by_heads(x, [0, 2, 1, 3]), by_heads(x, [0, 2, 3, 1]))
        scores = node("Mul", scores, constant((width // heads) ** -0.5))
        weights = node("Softmax", node("Add", scores, penalties) if is_masked else scores)
        weights = node("Where", node("IsNaN", weights), constant(0), weights)
        blend = node(
            "Transpose", node("MatMul", weights, by_heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3]
        )
        x = normalized(
            x, dense(node("Reshape", blend, constant([0, 0, width], np.int64)), width, width)
        )
        inner = dense(x, width, 4 * width)
        bend = node("Add", node("Erf", node("Div", inner, constant(2**0.5))), constant(1))
        x = normalized(
            x, dense(node("Mul", node("Mul", inner, bend), constant(0.5)), 4 * width, width)
        )
    return graph.model(node("Identity", x, name="y"))
