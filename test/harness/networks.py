"""Networks that no package exports for us."""

from collections.abc import Sequence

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
