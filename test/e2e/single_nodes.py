"""Models of one node, in any domain and with any number of outputs."""

import numpy as np
import onnx
from checks import assert_close
from harness.graphs import Builder
from harness.oracle import expected_outputs
from onnx import helper


def single_node(op, *operands, outputs=1, domain="", opset=22, opened=0, **attributes):
    """Returns the model and its request. Arrays are inputs, and the rest are constants.

    The model imports only the node's domain. The first `opened` axes of its first input are open.
    """
    graph, names, inputs = Builder(), [], {}
    for i, operand in enumerate(operands):
        if isinstance(operand, np.ndarray):
            shape = [None if i == 0 and j < opened else n for j, n in enumerate(operand.shape)]
            names.append(graph.input(f"x{i}", shape, operand.dtype))
            inputs[f"x{i}"] = operand
        else:
            names.append("" if operand is None else graph.constant(operand, None))
    results = [f"y{i}" for i in range(outputs)]
    graph.graph.node.append(helper.make_node(op, names, results, domain=domain, **attributes))
    graph.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    opsets = [helper.make_opsetid(domain, opset)]
    model = helper.make_model(graph.graph, opset_imports=opsets, ir_version=10)
    return model.SerializeToString(), inputs


def answer(daemon, model, inputs, **options):
    daemon.load("single", model, poison="true", **options)
    return daemon.infer("single", inputs)


def assert_as_onnx_runtime(daemon, model, inputs, tolerance=1e-5, **options):
    actual = answer(daemon, model, inputs, **options)
    assert_close(actual, expected_outputs(model, inputs), tolerance)
