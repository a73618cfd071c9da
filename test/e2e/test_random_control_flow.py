"""Random branches and loops over open axes, each sent one shape after another.

A plan is bound from the outline of an earlier request, so the order of the shapes is part of the
test. The values are small integers, which makes ONNX Runtime's answers exact.
"""

import itertools
import random

import numpy as np
import onnx
import pytest
from harness.oracle import onnx_runtime
from onnx import helper, numpy_helper

CHANNELS = 4
FLOAT, INT64, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64, onnx.TensorProto.BOOL


class RandomBody:
    """One graph, which also reads the graphs around it.

    Each tensor has the shape [batch, CHANNELS, length]. `lengths` gives each a label, and tensors
    with one label have one length in every request.
    """

    def __init__(self, chance, names, lengths, depth=0):
        self.chance, self.names, self.lengths, self.depth = chance, names, dict(lengths), depth
        self.nodes = []

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [next(self.names) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def constant(self, values, dtype=np.int64):
        return self.node("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def weights(self, *shape):
        values = [self.chance.randint(-1, 1) for _ in range(np.prod(shape))]
        return self.constant(np.reshape(values, shape), np.float32)

    def pick(self, like=None):
        names = [n for n, own in self.lengths.items() if like is None or own == self.lengths[like]]
        return self.chance.choice(names[-3:] if self.chance.random() < 0.6 else names)

    def keep(self, name, like=None):
        self.lengths[name] = self.lengths[like] if like else name
        return name

    def bounded(self, x):
        return self.node("Clip", x, self.constant(-9, np.float32), self.constant(9, np.float32))

    def grow(self, count):
        makers = [self.combine, self.convolve, self.attend, self.append, self.cut, self.fold]
        makers = makers * 2 + [self.search] + [self.branch, self.loop, self.scan] * (self.depth < 2)
        for _ in range(count):
            self.chance.choice(makers)(self.pick())

    def combine(self, x):
        op = self.chance.choice(["Add", "Sub", "Max"])
        self.keep(self.node("Relu", self.bounded(self.node(op, x, self.pick(x)))), x)

    def convolve(self, x):
        result = self.node("Conv", x, self.weights(CHANNELS, CHANNELS, 3), pads=[1, 1])
        self.keep(self.bounded(self.node("Add", result, self.pick(x))), x)

    def attend(self, x):
        keys = self.pick()
        scores = self.node("MatMul", self.node("Transpose", keys, perm=[0, 2, 1]), x)
        self.keep(self.bounded(self.node("MatMul", keys, self.bounded(scores))), x)

    def append(self, x):
        self.keep(self.cut_to(self.node("Concat", x, self.pick(), axis=2), -40, 99, 1))

    def cut_to(self, x, start, end, step):
        return self.node("Slice", x, *(self.constant([n]) for n in (start, end, 2, step)))

    def cut(self, x):
        bounds = [(0, 3, 1), (-2, 99, 1), (0, 99, 2), (-1, -99, -1), (-1, -99, -3)]
        self.keep(self.cut_to(x, *self.chance.choice(bounds)))

    def fold(self, x):
        """Through a shape that is worked out from the request's."""
        turned = self.node("Transpose", x, perm=[2, 0, 1])
        rows = self.node("Reshape", turned, self.constant([-1, CHANNELS]))
        product = self.bounded(self.node("MatMul", rows, self.weights(CHANNELS, CHANNELS)))
        self.keep(self.node("Reshape", product, self.node("Shape", x)), x)

    def search(self, x):
        sums = self.node("ReduceSum", x, self.constant([0, 1]), keepdims=0)
        large = self.node("GreaterOrEqual", sums, self.node("ReduceMax", self.node("Neg", sums)))
        largest = self.node("Equal", sums, self.node("ReduceMax", sums))
        self.keep(self.node("Compress", x, self.node("Or", large, largest), axis=2))

    def condition(self, x):
        if self.chance.random() < 0.5:
            return self.node("Greater", self.node("Size", x), self.constant(8 * CHANNELS))
        return self.node(
            "Less", self.node("ReduceSum", x, keepdims=0), self.constant(0, np.float32)
        )

    def inner(self, **lengths):
        body = RandomBody(self.chance, self.names, self.lengths | lengths, self.depth + 1)
        body.grow(self.chance.randint(0, 4))
        return body

    def graph(self, inputs, outputs):
        """Both map names to element types."""
        copies = [(self.node("Identity", name), kind) for name, kind in outputs]
        return helper.make_graph(
            self.nodes,
            next(self.names),
            [helper.make_tensor_value_info(*item) for item in inputs],
            [helper.make_tensor_value_info(name, kind, None) for name, kind in copies],
        )

    def branch(self, x):
        bodies = [self.inner(), self.inner()]
        then, other = (b.graph([], [(b.pick(x), FLOAT), (b.pick(), FLOAT)]) for b in bodies)
        same, free = self.node(
            "If", self.condition(x), outputs=2, then_branch=then, else_branch=other
        )
        self.keep(same, x)
        self.keep(free)

    def loop(self, x):
        trip, goes_on, same, free = itertools.islice(self.names, 4)
        body = self.inner(**{same: self.lengths[x], free: free})
        condition = self.chance.choice([goes_on, body.condition(body.pick())])
        graph = body.graph(
            [(trip, INT64, []), (goes_on, BOOL, []), (same, FLOAT, None), (free, FLOAT, None)],
            [(condition, BOOL), (body.pick(x), FLOAT), (body.pick(), FLOAT)],
        )
        results = self.node(
            "Loop", "trips", self.constant(True, bool), x, self.pick(), outputs=2, body=graph
        )
        self.keep(results[0], x)
        self.keep(results[1])

    def scan(self, x):
        last, column = itertools.islice(self.names, 2)
        body = RandomBody(self.chance, self.names, {})
        state = body.bounded(body.node("Sub", column, last))
        shape = ["batch", CHANNELS]
        graph = body.graph([(last, FLOAT, shape), (column, FLOAT, shape)], [(state, FLOAT)] * 2)
        start = self.node("ReduceMax", x, self.constant([2]), keepdims=0)
        axes = {"scan_input_axes": [2], "scan_output_axes": [2]}
        self.keep(
            self.node("Scan", start, x, outputs=2, body=graph, num_scan_inputs=1, **axes)[1], x
        )


def random_model(seed):
    body = RandomBody(
        random.Random(seed), (f"t{i}" for i in itertools.count()), {"x": "n", "y": "m"}
    )
    body.grow(body.chance.randint(3, 14))
    inputs = [(name, FLOAT, ["batch", CHANNELS, body.lengths[name]]) for name in "xy"]
    outputs = [(name, FLOAT) for name in [*list(body.lengths)[-2:], body.pick()]]
    graph = body.graph([*inputs, ("trips", INT64, [])], outputs)
    opsets = [helper.make_opsetid("", 22)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def check_random_control_flow(daemon, seed):
    model = random_model(seed)
    oracle = onnx_runtime(model, optimize=False)
    daemon.load("random", model, poison="true", tuning="heuristic")
    numbers = np.random.default_rng(seed)
    for _ in range(10):
        # Extents that happen to be equal, to each other or to the channels, are the hard case.
        batch, n, m = numbers.choice([1, 2, 2, 3, 4, 4, 5, 8, 17], 3)
        x, y = (np.float32(numbers.integers(-3, 4, (batch, CHANNELS, k))) for k in (n, m))
        inputs = {"x": x, "y": y, "trips": np.array(numbers.integers(4))}
        actual = daemon.infer("random", inputs).values()
        for got, want in zip(actual, oracle.run(None, inputs), strict=True):
            np.testing.assert_array_equal(got, want, f"seed {seed}", strict=True)


@pytest.mark.parametrize("seeds", [range(0, 60), range(60, 120)], ids=str)
def test_every_request_gets_onnx_runtimes_answer(daemon, seeds):
    for seed in seeds:
        check_random_control_flow(daemon, seed)
