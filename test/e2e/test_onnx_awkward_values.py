"""Every operator on NaN, infinities, subnormal numbers, large integers and float16.

The nodes are those of operator_cases.py and of ONNX's node tests, with other values and types.
"""

import collections
import dataclasses
import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import ROOT
from harness.oracle import onnx_runtime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from operator_cases import CASES, one_node
from tritonclient.utils import InferenceServerException

NODE_TESTS = Path(onnx.__file__).parent / "backend/test/data/node"
NODE_TESTS_PER_OPERATOR = 2
SUPPORTED = set((ROOT / "docs/onnx-operators.md").read_text().replace(",", " ").split())
# The first input is no data, or the result is random.
LEFT_OUT = {"Bernoulli", "Constant", "Dropout", "If", "Multinomial", "Range", "RandomUniformLike"}
# Its attribute fits only one width of input.
LEFT_OUT.add("BitCast")
PLAIN_TYPES = {1, 2, 3, 6, 7, 9}
# These round their input to an integer, which ONNX leaves undefined for one that is not finite.
ROUNDING = {"DynamicQuantizeLinear", "OneHot", "QuantizeLinear"}
# These skip a neighbour that has no weight, where ONNX Runtime makes NaN of its infinity.
INTERPOLATING = {"DeformConv", "GridSample", "Resize", "RoiAlign", "Upsample"}
# Which part of a complex number a NaN or an infinity reaches depends on the order of the steps.
FOURIER = {"DFT", "STFT"}
# These may flush subnormal numbers.
SUMS_OF_PRODUCTS = {
    *("Attention", "CausalConvWithState", "Conv", "ConvTranspose", "DeformConv", "Einsum"),
    *("AffineGrid", "GRU", "Gemm", "LSTM", "LinearAttention", "MatMul", "RNN"),
}


@dataclasses.dataclass
class Case:
    """One node, with its float32 operands as inputs and the others as constants."""

    name: str
    node: onnx.NodeProto
    opset: int
    operands: dict

    @property
    def op(self):
        return self.node.op_type

    @property
    def data_name(self):
        return self.node.input[self.op == "Where"]

    @property
    def data(self):
        return self.operands[self.data_name]

    @property
    def inputs(self):
        return {name: self.operands[name] for name in self.typed_like_data()}

    def formal_type(self, index):
        formal = onnx.defs.get_schema(self.op, self.opset).inputs
        return formal[min(index, len(formal) - 1)]

    def typed_like_data(self):
        own = self.formal_type(self.op == "Where").type_str
        names = enumerate(self.node.input)
        return sorted({name for i, name in names if name and self.formal_type(i).type_str == own})

    def takes(self, type_name):
        return f"tensor({type_name})" in self.formal_type(self.op == "Where").types

    def with_data(self, data):
        return dataclasses.replace(self, operands={**self.operands, self.data_name: data})

    def with_element(self, value):
        data = self.data.copy()
        # ONNX Runtime's LRN has a running sum, which would carry it into all later channels.
        data.flat[-1 if self.op == "LRN" else data.size * 2 // 5] = value
        return self.with_data(data)

    def mapped(self, function):
        changed = {name: np.asarray(function(value)) for name, value in self.inputs.items()}
        return dataclasses.replace(self, operands={**self.operands, **changed})

    def model(self):
        inputs = self.inputs
        graph = helper.make_graph(
            [self.node],
            "case",
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in inputs.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in self.node.output if name],
            [numpy_helper.from_array(x, n) for n, x in self.operands.items() if n not in inputs],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()

    def by_numpy(self):
        with np.errstate(all="ignore"):
            return ReferenceEvaluator(self.model()).run(None, self.inputs)

    def by_onnx_runtime(self):
        """NumPy stands in where ONNX Runtime has no kernel."""
        try:
            session = onnx_runtime(self.model(), optimize=False)
        except Exception:  # Its errors have no common base of their own.
            return self.by_numpy()
        return session.run(None, self.inputs)

    def by_quern(self, daemon):
        daemon.load("case", self.model(), tuning="heuristic", poison="true")
        outputs = daemon.infer("case", self.inputs)
        return [outputs[name] for name in self.node.output if name]


def read_case(name, model, inputs):
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return Case(name, model.graph.node[0], model.opset_import[0].version, inputs | constants)


def node_test_cases():
    taken = collections.Counter()
    for folder in sorted(NODE_TESTS.iterdir()):
        model = onnx.load(folder / "model.onnx")
        graph = model.graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        op = graph.node[0].op_type
        # The other domains have tests of their own.
        if graph.node[0].domain:
            continue
        if len(graph.node) > 1 or op not in SUPPORTED - LEFT_OUT or not types <= PLAIN_TYPES:
            continue
        inputs = {
            value.name: numpy_helper.to_array(
                onnx.load_tensor(folder / f"test_data_set_0/input_{i}.pb")
            )
            for i, value in enumerate(graph.input)
        }
        case = read_case(folder.name, model, inputs)
        if is_usable(case) and taken[op] < NODE_TESTS_PER_OPERATOR:
            taken[op] += 1
            yield case


def is_usable(case):
    trains = any(attribute.name == "training_mode" for attribute in case.node.attribute)
    if trains or case.op in LEFT_OUT or not case.operands or not case.data_name:
        return False
    return case.data.dtype == np.float32 and case.data.size > 0


@functools.cache
def all_cases():
    own = []
    for i, node in enumerate(CASES):
        model, inputs = one_node(*node)
        own.append(read_case(f"{node[0]} (case {i})", onnx.load_from_string(model), inputs))
    return [*filter(is_usable, own), *node_test_cases()]


def assert_same(actual, expected, relative=1e-4, absolute=0.0):
    """Finite floats may differ by a share of the largest."""
    for got, want in zip(actual, expected, strict=True):
        want = np.asarray(want)
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, strict=True)
            continue
        largest = float(abs(want[np.isfinite(want)]).max(initial=0))
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(np.float64(got), want, 0, relative * largest + absolute)


def as_whole_numbers(spectra):
    """Makes NaN of both parts of each complex number that is not finite."""
    return [np.where(np.isfinite(x).all(-1, keepdims=True), x, np.nan) for x in spectra]


def check_nan(daemon, case):
    """An output is NaN if it depends on the element that is, and otherwise is as before."""
    if case.op in ROUNDING:
        return
    planted = case.with_element(np.nan)
    actual = planted.by_quern(daemon)
    if case.op == "Hardmax":
        # NaN counts as the largest. NumPy's evaluator lacks the older opsets' meaning.
        assert_same(actual, case.with_element(np.inf).by_onnx_runtime())
    elif case.op in FOURIER:
        assert_same(as_whole_numbers(actual), as_whole_numbers(planted.by_numpy()))
    elif case.op in ("Shrink", "ThresholdedRelu") or actual[-1].dtype.kind != "f":
        assert_same(actual, planted.by_numpy())
    else:
        tried = [case.with_element(value).by_onnx_runtime() for value in (-1e3, 0.7, 1e3, np.nan)]
        for got, low, usual, high, with_nan in zip(actual, *tried, strict=True):
            depends = (low != usual) | (high != usual)
            # A weight of zero, or a result at its bound, hides a dependence.
            may_depend = np.isnan(got) & (np.isnan(with_nan) | (case.op == "RNN"))
            assert_same([got], [np.where(depends | may_depend, np.nan, usual)])


def check_infinities(daemon, case):
    for value in (np.inf, -np.inf) if case.op not in ROUNDING else ():
        planted = case.with_element(value)
        actual = planted.by_quern(daemon)
        # ONNX Runtime clips at the largest float, and loses the infinity in a running mean.
        by_numpy = case.op in ("Clip", "LayerNormalization")
        expected = planted.by_numpy() if by_numpy else planted.by_onnx_runtime()
        if case.op in FOURIER:
            actual, expected = as_whole_numbers(actual), as_whole_numbers(expected)
        if case.op in INTERPOLATING:
            expected = [np.where(np.isnan(expected[0]), actual[0], expected[0])]
        assert_same(actual, expected)


def check_subnormals(daemon, case):
    # ONNX Runtime takes exp(x) - 1 for the negative side of these, which cancels.
    data = abs(case.data) if case.op in ("Elu", "Selu") else case.data
    tiny = case.with_data(np.asarray(data * np.float32(1e-40)))
    if case.op == "MeanVarianceNormalization":
        # It leaves out the definition's epsilon, beside which this deviation is nothing.
        expected = [(tiny.data - tiny.data.mean((0, 2, 3), keepdims=True)) / np.float32(1e-9)]
    elif case.op in ("ReduceL2", "Tanh"):
        # Its own steps underflow here.
        expected = map(np.float32, tiny.mapped(np.float64).by_numpy())
    else:
        expected = tiny.by_onnx_runtime()
    slack = 1e-36 if case.op in SUMS_OF_PRODUCTS else 1e-44
    assert_same(tiny.by_quern(daemon), expected, absolute=slack)


def check_large_integers(daemon, case):
    """Both oracles often go through float64. So this takes the nodes whose results are whole and
    move in a line with an offset to their data, and follows that line out to 2**55.
    """
    if not case.takes("int64") or case.op in ("Cast", "GridSample", "OneHot"):
        return
    whole = case.mapped(lambda x: np.round(x * 3))

    def shifted(offset, dtype):
        typed = whole.mapped(lambda x: x.astype(dtype))
        if case.op in SUMS_OF_PRODUCTS | {"Mul"}:
            return typed.with_data(np.asarray(typed.data + offset))
        return typed.mapped(lambda x: x + offset)

    expected = []
    results = [shifted(offset, np.float32).by_onnx_runtime() for offset in (1000, 1001, 1003)]
    for samples in zip(*results, strict=True):
        if not np.all(np.abs(samples) < 2.0**63):
            return
        first, second = map(np.int64, samples[:2])
        step = second - first
        if not np.array_equal(samples, [first, second, first + 3 * step]):
            return
        dtype = np.int64 if samples[0].dtype.kind == "f" else samples[0].dtype
        expected.append((first + step * (2**55 - 1000)).astype(dtype))
    assert_same(shifted(2**55, np.int64).by_quern(daemon), expected)


def check_float16(daemon, case):
    """The squares of these numbers overflow float16, and must not be formed in it."""
    if not case.takes("float16"):
        return
    with np.errstate(over="ignore"):
        half = case.with_data(np.asarray(case.data * 300)).mapped(np.float16)
        actual = half.by_quern(daemon)
        wide = half.mapped(np.float32).by_onnx_runtime()
        expected = [np.asarray(want, got.dtype) for got, want in zip(actual, wide, strict=True)]
    assert_same(actual, expected, 1e-3, 1e-7)


CHECKS = [check_nan, check_infinities, check_subnormals, check_large_integers, check_float16]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_every_operator(daemon, check):
    failures = {}
    for case in all_cases():
        try:
            check(daemon, case)
        except (AssertionError, InferenceServerException) as failure:
            failures[case.name] = " ".join(str(failure).split())[:300]
    assert not failures, "\n".join(map(": ".join, failures.items()))
