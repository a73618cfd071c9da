"""Graphs with `Branch` and `Recurrence`, as release 0.1.0 stored them, keep their meaning.

Each file in golden/format1/control_flow is what that release's `quern export` wrote for the ONNX
model of the same name here. The files must never be rewritten.
"""

from pathlib import Path

import numpy as np
import pytest
from checks import assert_close
from harness.graphs import Builder, normal, parse
from harness.oracle import expected_outputs

GOLDEN = Path(__file__).parent / "golden/format1/control_flow"


def nested_branches():
    """The outer one has two results, and the inner one a condition from within the outer."""
    model = parse("""
        g (float[4] t, int64 i) => (float[4] y, float picked) {
          limit = Constant<value = int64 {3}>()
          zero = Constant<value = float {0}>()
          inside = Less(i, limit)
          y, picked = If(inside) <
            then_branch = a () => (float[4] signed, float element) {
              element = Gather(t, i)
              positive = Greater(element, zero)
              signed = If(positive) <
                then_branch = b () => (float[4] same) { same = Identity(t) },
                else_branch = c () => (float[4] negated) { negated = Neg(t) }>
            },
            else_branch = d () => (float[4] doubled, float nothing) {
              doubled = Add(t, t)
              nothing = Identity(zero)
            }>
        }""")
    return model, [{"t": np.float32([1, -2, 3, 4]), "i": np.array(i)} for i in (0, 1, 3)]


def branch_on_a_shape():
    """Its branches give different lengths, and one cannot reshape the other's input."""
    model = parse("""
        g (float[n] x) => (float[m] y) {
          four = Constant<value = int64 {4}>()
          count = Size(x)
          is_square = Equal(count, four)
          y = If(is_square) <
            then_branch = a () => (float[2] sums) {
              square = Constant<value = int64[2] {2, 2}>()
              last = Constant<value = int64[1] {1}>()
              matrix = Reshape(x, square)
              sums = ReduceSum<keepdims = 0>(matrix, last)
            },
            else_branch = b () => (float[k] twice) { twice = Concat<axis = 0>(x, x) }>
        }""")
    return model, [{"x": normal(length)} for length in (4, 3)]


def recurrence(op, gates, states, directions=1, **attributes):
    """With every optional input and output, and sequences of unequal length."""
    graph, hidden = Builder(), 2
    inputs = [
        graph.input("x", ["steps", "batch", 3]),
        graph.weights(directions, gates * hidden, 3),
        graph.weights(directions, gates * hidden, hidden),
        graph.weights(directions, 2 * gates * hidden),
        graph.input("lengths", ["batch"], np.int32),
        *(graph.input(f"start{i}", [directions, "batch", hidden]) for i in range(states)),
        *([graph.weights(directions, 3 * hidden)] if op == "LSTM" else []),
    ]
    graph.node(op, *inputs, name="y", hidden_size=hidden, **attributes)
    finals = [f"final{i}" for i in range(states)]
    graph.graph.node[-1].output.extend(finals)
    requests = [
        {
            "x": normal(max(lengths), len(lengths), 3),
            "lengths": np.int32(lengths),
            **{
                f"start{i}": normal(directions, len(lengths), hidden, seed=i) for i in range(states)
            },
        }
        for lengths in ([4, 2], [1])
    ]
    return graph.model("y", *finals), requests


SOURCES = {
    "nested_branches.quern": nested_branches(),
    "nested_branches.txtpb": nested_branches(),
    "branch_on_a_shape.quern": branch_on_a_shape(),
    "lstm.quern": recurrence("LSTM", 4, 2, directions=2, direction="bidirectional"),
    "gru.txtpb": recurrence("GRU", 3, 1, direction="reverse"),
    "gru_linear_before_reset.quern": recurrence("GRU", 3, 1, linear_before_reset=1),
    "rnn.quern": recurrence("RNN", 1, 1, activations=["Relu"], clip=0.75),
}


@pytest.mark.parametrize("file", SOURCES)
def test_it_gives_the_answers_of_its_source(daemon, file):
    model, requests = SOURCES[file]
    daemon.query("load", GOLDEN / file, "--name=stored")
    for inputs in requests:
        assert_close(daemon.infer("stored", inputs), expected_outputs(model, inputs))
