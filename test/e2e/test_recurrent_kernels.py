"""LSTM, GRU and RNN at the edges of panels and blocks, against ONNX Runtime."""

import numpy as np
import pytest
from harness.graphs import normal
from tuned_kernels import Nodes, cpu_fixture

any_cpu = cpu_fixture()

CELLS = [
    ("LSTM", 4, {}),
    ("LSTM", 4, {"clip": 0.7, "activations": ["Tanh", "Relu", "Sigmoid"] * 2}),
    ("GRU", 3, {}),
    ("GRU", 3, {"linear_before_reset": 1}),
    ("RNN", 1, {}),
]


@pytest.mark.parametrize(("op", "gates", "attributes"), CELLS, ids=str)
def test_batches_of_unequal_lengths(any_cpu, op, gates, attributes):
    graph = Nodes()
    random = graph.random
    # Threads share out the samples where the weights are small, and otherwise the units.
    for batch, size, is_full in [(1, 1, 0), (3, 17, 1), (50, 65, 1), (1, 225, 0), (26, 225, 1)]:
        recurrent = np.float32(random.normal(size=(2, gates * size, size)) / np.sqrt(size))
        operands = [
            normal(4, batch, 5),
            graph.constant(random.normal(size=(2, gates * size, 5)) / 2),
            # Weights that come with the request are packed in each run.
            recurrent if size == 17 else graph.constant(recurrent),
        ]
        if is_full:
            lengths = np.int32(random.integers(0, 5, batch))
            operands += [graph.weights(2, 2 * gates * size), lengths, normal(2, batch, size)]
            if op == "LSTM":
                operands += [normal(2, batch, size, seed=1), graph.weights(2, 3 * size)]
        settings = {"hidden_size": size, "direction": "bidirectional", **attributes}
        graph.add(op, *operands, outputs=3 if op == "LSTM" else 2, **settings)
    graph.check(any_cpu, tolerance=2e-5)
