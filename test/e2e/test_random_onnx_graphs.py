"""Random graphs of ONNX's own operators with open extents, against ONNX Runtime."""

import random

import numpy as np
import pytest
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs

SMOOTH = [
    "Relu",
    "Sigmoid",
    "Tanh",
    "Elu",
    "Softplus",
    "Softsign",
    "LeakyRelu",
    "HardSwish",
    "Abs",
    "Neg",
    "Erf",
    "Atan",
]


class HalfBuilder(Builder):
    """Rounds its data to float16, and stores it as the given type."""

    def __init__(self, seed, dtype):
        super().__init__(23, seed)
        self.dtype = dtype

    def input(self, name, shape):
        return super().input(name, shape, self.dtype)

    def constant(self, values, dtype=None):
        if dtype is None:
            values, dtype = np.float16(values), self.dtype
        return super().constant(values, dtype)


class RandomOnnxGraph:
    """Every tensor has rank 4. The first extent is a multiple of the batch, and is not tracked."""

    def __init__(self, seed, graph=None, ranks=True):
        self.random = random.Random(seed)
        self.graph = graph or Builder(23, seed)
        self.shapes = {self.graph.input("x", ["batch", 4, 6, 5]): [4, 6, 5]}
        makers = [
            self.unary,
            self.binary,
            self.where,
            self.convolution,
            self.pool,
            self.pad,
            self.split,
            self.tile,
            self.transpose,
            self.reduce,
            self.normalize,
            self.product,
            self.resize,
            self.gather,
            self.along,
            self.standardize,
            self.attend,
            *[self.top] * ranks,
        ]
        for _ in range(self.random.randint(4, 20)):
            x = self.random.choice(list(self.shapes)[-3:])
            if np.prod(self.shapes[x]) < 1000:
                self.random.choice(makers)(x, list(self.shapes[x]), self.random.randrange(3))
        names = list(self.shapes)
        self.model = self.graph.model(*sorted({*names[-2:], self.random.choice(names[1:])} - {"x"}))

    def add(self, shape, op, *inputs, **attributes):
        name = self.graph.node(op, *inputs, **attributes)
        self.shapes[name] = shape
        return name

    def ints(self, *values):
        return self.graph.constant(values, np.int64)

    def twin(self, shape):
        return self.random.choice([name for name, own in self.shapes.items() if own == shape])

    def unary(self, x, shape, _):
        self.add(shape, self.random.choice(SMOOTH), x)

    def binary(self, x, shape, axis):
        other = self.random.choice([self.twin(shape), self.graph.weights(*shape[axis:])])
        self.add(shape, self.random.choice(["Add", "Sub", "Mul", "Max", "Mean"]), x, other)

    def where(self, x, shape, axis):
        mask = self.graph.constant(self.graph.random.random(shape[axis:]) < 0.5, np.bool_)
        self.add(shape, "Where", mask, x, self.twin(shape))

    def convolution(self, x, shape, _):
        outputs, size = self.random.choice([shape[0], 3, 8]), self.random.choice([1, 3])
        self.shapes[self.graph.conv(x, shape[0], outputs, size)] = [outputs, *shape[1:]]

    def pool(self, x, shape, _):
        halved = [shape[0], *((extent + 1) // 2 for extent in shape[1:])]
        self.add(
            halved,
            self.random.choice(["MaxPool", "AveragePool"]),
            x,
            kernel_shape=[3, 3],
            pads=[1] * 4,
            strides=[2, 2],
        )

    def pad(self, x, shape, axis):
        before, after = (self.random.randrange(min(shape[axis], 3)) for _ in range(2))
        shape[axis] += before + after
        mode = self.random.choice(["constant", "edge", "reflect", "wrap"])
        self.add(shape, "Pad", x, self.ints(before, after), "", self.ints(axis + 1), mode=mode)

    def split(self, x, shape, axis):
        if shape[axis] == 1:
            return
        first = self.random.randrange(1, shape[axis])
        sizes = first, shape[axis] - first
        head = self.graph.node("Split", x, self.ints(*sizes), axis=axis + 1)
        self.graph.graph.node[-1].output.append(tail := f"{head}_tail")
        for name, size in zip((head, tail), sizes, strict=True):
            self.shapes[name] = [*shape[:axis], size, *shape[axis + 1 :]]
        self.add(shape, "Concat", tail, head, axis=axis + 1)

    def tile(self, x, shape, axis):
        shape[axis] *= 2
        self.add(shape, "Tile", x, self.ints(*(1 + (i == axis + 1) for i in range(4))))

    def transpose(self, x, shape, _):
        order = self.random.sample(range(3), 3)
        self.add([shape[i] for i in order], "Transpose", x, perm=[0, *(i + 1 for i in order)])

    def reduce(self, x, shape, axis):
        shape[axis] = 1
        op = self.random.choice(["ReduceMean", "ReduceMax", "ReduceL2", "ReduceLogSumExp"])
        self.add(shape, op, x, self.ints(axis - 3))

    def normalize(self, x, shape, axis):
        scale = self.graph.weights(*shape[axis:])
        self.add(shape, "LayerNormalization", x, scale, scale, axis=axis + 1, epsilon=0.1)

    def product(self, x, shape, axis):
        if axis == 0:
            self.add([*shape[:2], 7], "MatMul", x, self.graph.weights(shape[2], 7))
        else:
            self.add(
                [shape[0], shape[1], shape[1]],
                "Einsum",
                x,
                self.twin(shape),
                equation="ncik,ncjk->ncij",
            )

    def standardize(self, x, shape, axis):
        """Written out, with squares that float16 cannot hold."""
        node, axes = self.graph.node, self.ints(axis + 1)
        large = node("Mul", x, self.graph.constant(500))
        centred = node("Sub", large, node("ReduceMean", large, axes))
        variance = node("ReduceMean", node("Mul", centred, centred), axes)
        self.add(
            shape, "Div", centred, node("Sqrt", node("Add", variance, self.graph.constant(3e4)))
        )

    def attend(self, x, shape, _):
        mask = self.graph.constant(self.graph.random.random([shape[1]] * 2) < 0.4, np.bool_)
        bounded = self.graph.node("Tanh", x)
        self.add(shape, "Attention", bounded, bounded, self.twin(shape), mask)

    def resize(self, x, shape, _):
        # Most are not exact in float32. None leaves an axis empty.
        choices = [2, 1.2, 5 / 3, 2.2] + [1 / 3, 0.6] * (min(shape[1:]) >= 3)
        scales = np.float32([1, 1, *self.random.choices(choices, k=2)])
        resized = np.int64(np.float32(shape) * scales[1:])
        # ONNX Runtime refuses a graph if its inference, in float64, gives other extents.
        if (resized != np.int64(np.float64(shape) * scales[1:])).any():
            return
        self.add(
            resized.tolist(),
            "Resize",
            x,
            "",
            self.graph.constant(scales, np.float32),
            mode=self.random.choice(["nearest", "nearest", "linear", "cubic"]),
            nearest_mode=self.random.choice(["floor", "ceil", "round_prefer_floor"]),
            coordinate_transformation_mode=self.random.choice(
                ["half_pixel", "asymmetric", "align_corners"]
            ),
        )

    def gather(self, x, shape, axis):
        indices = [self.random.randrange(-shape[axis], shape[axis]) for _ in range(3)]
        shape[axis] = 3
        self.add(shape, "Gather", x, self.ints(*indices), axis=axis + 1)

    def top(self, x, shape, axis):
        shape[axis] = self.random.randint(1, shape[axis])
        name = self.add(shape, "TopK", x, self.ints(shape[axis]), axis=axis + 1, largest=axis % 2)
        self.graph.graph.node[-1].output.append(f"{name}_indices")

    def along(self, x, shape, axis):
        match self.random.randrange(3):
            case 0:
                self.add(
                    shape, "CumSum", x, self.graph.constant(axis + 1, np.int64), reverse=axis % 2
                )
            case 1:
                self.add(shape, "Trilu", x, upper=axis % 2)
            case 2:
                self.add(shape, self.random.choice(["Softmax", "LogSoftmax"]), x, axis=axis + 1)


def assert_near(actual, expected, seed, tolerance=1e-4):
    for name, want in expected.items():
        scale = abs(want[np.isfinite(want)]).max(initial=1)
        np.testing.assert_allclose(
            actual[name], want, 0, tolerance * scale, err_msg=f"seed {seed}: {name}", strict=True
        )


@pytest.mark.parametrize(
    "seeds", [range(first, first + 100) for first in range(0, 400, 100)], ids=str
)
def test_random_onnx_graphs(daemon, seeds):
    for seed in seeds:
        model = RandomOnnxGraph(seed).model
        daemon.load("model", model, poison="true", tuning="heuristic")
        for batch in (1, 3):
            inputs = {"x": normal(batch, 4, 6, 5, seed=seed)}
            assert_near(daemon.infer("model", inputs), expected_outputs(model, inputs), seed)


def test_a_float16_graph_is_the_float32_one_rounded_once(daemon):
    for seed in range(100):
        half, single = (RandomOnnxGraph(seed, HalfBuilder(seed, t)).model for t in ("f2", "f4"))
        daemon.load("model", half, poison="true", tuning="heuristic", optimize=bool(seed % 4))
        x = np.float16(normal(2, 4, 6, 5, seed=seed))
        actual = {name: np.float32(y) for name, y in daemon.infer("model", {"x": x}).items()}
        assert_near(actual, expected_outputs(single, {"x": np.float32(x)}), seed, 2**-11 + 1e-4)


def test_nan_reaches_what_depends_on_it_and_stays_in_its_sample(daemon):
    for seed in range(100):
        # TopK may rightly leave a NaN out.
        model = RandomOnnxGraph(seed, ranks=False).model
        daemon.load("model", model, poison="true", tuning="heuristic")
        x = normal(3, 4, 6, 5, seed=seed)
        usual, place = expected_outputs(model, {"x": x}), random.Random(seed).randrange(x[0].size)
        x[0].flat[place] += 10
        moved = expected_outputs(model, {"x": x})
        x[0].flat[place], x[2].flat[place] = np.nan, (-1) ** seed * np.inf
        for name, actual in daemon.infer("model", {"x": x}).items():
            first, second, _ = usual[name]
            lost = np.isnan(actual[0]) | ~np.isclose(first, moved[name][0], 1e-3, 1e-3)
            expected = np.stack([np.where(lost, np.nan, first), second])
            assert_near({name: actual[:2]}, {name: expected}, seed)
