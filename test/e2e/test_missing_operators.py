"""A refusal names every operator that a model lacks, whatever its domain."""

import onnx
from checks import assert_close, refused
from harness.graphs import Builder, normal
from onnx import helper

DOMAINS = ["", "ai.onnx", "ai.onnx.ml", "ai.onnx.preview", "com.microsoft", "quern", "org.example"]


def test_operators_of_all_domains_are_named_at_once(daemon):
    graph = Builder()
    x = graph.input("x", [2])
    for i, domain in enumerate(DOMAINS):
        x = graph.node(f"Absent{i}", x, domain=domain, name=f"n{i}")
    # Its name alone is that of an operator in another domain.
    x = graph.node("Relu", x, domain="com.microsoft", name="relu")
    names = [
        f"{'' if i < 2 else domain + '.'}Absent{i} (node 'n{i}')"
        for i, domain in enumerate(DOMAINS)
    ]
    with refused("UNIMPLEMENTED", *names, "com.microsoft.Relu (node 'relu')"):
        daemon.load("lacking", graph.model(x))


def test_long_names_of_nodes_do_not_crowd_out_operators(daemon):
    graph = Builder()
    x, names = graph.input("x", [2]), [f"Absent{i:02}" for i in range(60)]
    for name in names:
        x = graph.node(
            name, x, domain="com.microsoft", name="/model/decoder/layers.0" * 5 + name.lower()
        )
    with refused("UNIMPLEMENTED", *names):
        daemon.load("lacking", graph.model(x))


def test_the_unused_function_of_a_known_operator_may_need_anything(daemon):
    graph = Builder()
    y = graph.node("BiasAdd", *[graph.input("x", [2])] * 3, domain="com.microsoft", name="y")
    model = onnx.load_from_string(graph.model(y))
    body = [helper.make_node("Absent", ["a"], ["d"])]
    model.functions.append(helper.make_function("com.microsoft", "BiasAdd", "abc", "d", body, []))
    daemon.load("defined", model.SerializeToString())
    assert_close(daemon.infer("defined", {"x": normal(2)}), {"y": 3 * normal(2)})
