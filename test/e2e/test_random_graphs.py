"""Graphs full of views, shared readers, in-place candidates and updates, on poisoned memory.

Their values are small multiples of a unit, or not finite, so that every order of arithmetic gives
the same bits.
"""

import dataclasses
import random

import numpy as np
import pytest
from checks import assert_plan_is_sound
from harness.graphs import Builder

LIMIT = 60


@dataclasses.dataclass(frozen=True)
class Numbers:
    dtype: type = np.float32
    unit: float = 1
    # The share of elements that are NaN or infinite.
    holes: float = 0
    # Products flush subnormal numbers and take no int64, and a variable would round float16.
    has_products: bool = True
    has_variables: bool = True


PLAIN = Numbers()
AWKWARD = {
    "not finite": Numbers(holes=0.02),
    "subnormal": Numbers(unit=2.0**-149, has_products=False),
    "large integers": Numbers(np.int64, unit=2**54 + 1, has_products=False),
    "float16": Numbers(np.float16, unit=2047, has_variables=False),
}


class RandomGraph:
    """Builds a graph, and beside it a NumPy function for each tensor."""

    def __init__(self, seed, kind=PLAIN):
        self.kind = kind
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.graph = Builder()
        self.steps = {}
        self.initial, self.updates = {}, {}
        self.shapes = {
            self.graph.input(name, (2, 4, 3, 4), kind.dtype): (2, 4, 3, 4) for name in "xy"
        }
        makers = [self.view] * 3 + [self.elementwise] * 3 + [self.concat] * 2
        makers += [self.convolution] * kind.has_products + [self.reduce]
        makers += [self.update] * kind.has_variables + [self.constant]
        for _ in range(self.random.randint(5, 40)):
            self.random.choice(makers)(self.pick())
        names = list(self.shapes)
        self.outputs = {*names[-3:], *self.random.sample(names, 2)}

    def pick(self, shape=None):
        """Favours recent tensors, which makes long chains."""
        names = [name for name, own in self.shapes.items() if shape in (None, own)]
        return self.random.choice(names[-3:] if self.random.random() < 0.7 else names)

    def add(self, op, inputs, function, *constants, **attributes):
        shape = function(*(np.zeros(self.shapes[name], np.float32) for name in inputs)).shape
        if np.prod(shape) > 3000:
            return inputs[0]
        name = self.graph.quern(op, *inputs, *constants, **attributes)
        self.shapes[name], self.steps[name] = shape, (function, inputs)
        return name

    def ints(self, *values):
        return self.graph.constant(values, np.int64)

    def small(self, shape):
        return self.kind.dtype(self.numbers.integers(-2, 3, shape))

    def data(self, shape):
        values = self.small(shape) * self.kind.dtype(self.kind.unit)
        if self.kind.holes:
            holes = self.numbers.random(shape) < self.kind.holes
            values[holes] = self.numbers.choice([np.nan, np.inf, -np.inf], holes.sum())
        return values

    def tensor(self, values):
        return self.graph.constant(values, self.kind.dtype)

    def bounded(self, x):
        bounds = [-LIMIT, LIMIT]
        return self.add("Elemwise", [x], lambda a: a.clip(*bounds), mode="CLAMP", parameters=bounds)

    def constant(self, x):
        value = self.data(self.shapes[x])
        name = self.tensor(value)
        self.shapes[name], self.steps[name] = value.shape, (lambda: value, [])

    def view(self, x):
        shape, axis = self.shapes[x], self.random.randrange(4)
        order = self.random.sample(range(4), 4)
        match self.random.randrange(5):
            case 0:
                self.add("Identity", [x], lambda a: a)
            case 1:
                self.add("Transpose", [x], lambda a: a.transpose(order), permutation=order)
            case 2:
                target = [shape[i] for i in order]
                self.add("Reshape", [x], lambda a: a.reshape(target), self.ints(*target))
            case 3:
                target = [3 if extent == 1 else extent for extent in shape]
                self.add("Broadcast", [x], lambda a: np.broadcast_to(a, target), self.ints(*target))
            case 4:
                start, step = self.random.randrange(shape[axis]), self.random.choice([1, 1, 2, -1])
                cut = (slice(None),) * axis + (slice(start, 999 * step, step),)
                self.add(
                    "Slice", [x], lambda a: a[cut], *map(self.ints, (start, 999 * step, axis, step))
                )

    def elementwise(self, x):
        mode, function = self.random.choice(
            [("ADD", np.add), ("SUB", np.subtract), ("MAX", np.maximum)]
        )
        result = self.add("Elemwise", [x, self.pick(self.shapes[x])], function, mode=mode)
        if self.random.random() < 0.5:
            self.add("Elemwise", [result], lambda a: np.maximum(a, 0), mode="RELU")

    def concat(self, x):
        axis = self.random.choice([0, 1, 1, 1, 2, 3])
        inputs = [x] + [self.pick(self.shapes[x]) for _ in range(self.random.randint(0, 2))]
        for count in range(self.random.randint(1, len(inputs)), len(inputs) + 1):
            self.add("Concat", inputs[:count], lambda *a: np.concatenate(a, axis), axis=axis)

    def convolution(self, x):
        x, channels = self.bounded(x), self.shapes[x][1]
        weights = self.small((channels, channels))
        filters = self.tensor(weights[..., None, None])
        result = self.add(
            "Convolution", [x], lambda a: np.einsum("nchw,kc->nkhw", a, weights), filters
        )
        self.elementwise(result)

    def reduce(self, x):
        axis = self.random.randrange(4)
        self.add("Reduce", [x], lambda a: a.max(axis, keepdims=True), mode="MAX", axes=[axis])

    def update(self, x):
        initial = self.data(self.shapes[x])
        variable = self.graph.quern("Variable", self.tensor(initial))
        self.shapes[variable], self.initial[variable] = initial.shape, initial
        # Some readers of the old value come before the update, and some after.
        self.view(variable)
        bias = int(self.kind.unit == 1)
        self.updates[variable] = self.add(
            "AddUpdate", [variable, x], lambda a, b: b - a + bias, alpha=-1.0, bias=float(bias)
        )

    def evaluate(self, inputs, state):
        def widened(value):
            return np.float32(value) if value.dtype == np.float16 else value

        values = {name: widened(value) for name, value in (inputs | state).items()}
        with np.errstate(invalid="ignore"):
            for name, (function, operands) in self.steps.items():
                values[name] = widened(function(*(values[operand] for operand in operands)))
        if self.kind.dtype != np.int64:
            assert all((abs(value[np.isfinite(value)]) < 2**24).all() for value in values.values())
        return values, {variable: values[update] for variable, update in self.updates.items()}


def check_random_graph(daemon, seed, kind=PLAIN):
    graph = RandomGraph(seed, kind)
    model = graph.graph.model(*sorted(graph.outputs))
    for name in ("true", "false"):
        daemon.load(name, model, optimize=name, poison="true", tuning="heuristic")
    assert_plan_is_sound(daemon.query("plan", "true"))

    state = graph.initial
    for _ in range(2):
        inputs = {name: graph.data((2, 4, 3, 4)) for name in "xy"}
        values, state = graph.evaluate(inputs, state)
        for name in ("true", "false"):
            expected = {output: kind.dtype(values[output]) for output in graph.outputs}
            np.testing.assert_equal(
                daemon.infer(name, inputs), expected, f"seed {seed}, optimize={name}"
            )
    for name in ("true", "false"):
        daemon.client.unload_model(name)


@pytest.mark.parametrize(
    "seeds", [range(first, first + 50) for first in range(0, 300, 50)], ids=str
)
def test_optimizing_changes_no_result(daemon, seeds):
    for seed in seeds:
        check_random_graph(daemon, seed)


@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_numbers_come_through(daemon, kind):
    for seed in range(50):
        check_random_graph(daemon, seed, AWKWARD[kind])
