"""Checks a tuned kernel and its reference against an answer that came from elsewhere."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness.daemon import Daemon
from harness.graphs import Builder
from harness.oracle import expected_outputs
from onnx import helper

TUNED = {
    *("Gather", "GatherElements", "Scatter", "TopIndices", "NonZero", "FindWhere", "Accumulate"),
    *("RecurrentSteps", "GridSample", "RoiAlign", "NonMaxSuppression", "Iota", "Random"),
}


def cpu_fixture():
    """A daemon for each width of vector, and each with another number of threads."""
    cpus = [("", 2), ("AVX2", 3), ("SSE2", 1)]
    return pytest.fixture(_start_daemon, scope="module", params=cpus, ids=str)


def _start_daemon(request):
    instruction_set, threads = request.param
    flags = Path("/proc/cpuinfo").read_text().split()
    if instruction_set and instruction_set.lower() not in flags:
        pytest.skip(f"the processor lacks {instruction_set}")
    environment = {"QUERN_CPU_ISA": instruction_set} if instruction_set else {}
    with Daemon(f"--threads={threads}", env=environment) as running:
        running.checks_references = not instruction_set
        yield running


class Nodes(Builder):
    """Many unrelated nodes in one model, since a load takes longer than they do."""

    def __init__(self, opset=22):
        super().__init__(opset)
        self.inputs, self.outputs = {}, []

    def given(self, array, order=None):
        """With an `order`, the nodes read a view whose axes lie in memory in that order."""
        stored = array if order is None else array.transpose(order)
        name = self.input(f"x{len(self.inputs)}", stored.shape, stored.dtype)
        self.inputs[name] = stored.copy()
        if order is None:
            return name
        return self.node("Transpose", name, perm=np.argsort(order).tolist())

    def add(self, op, *operands, outputs=1, **attributes):
        """An operand is a name or an array. Returns the outputs' names."""
        names = [x if isinstance(x, str) else self.given(x) for x in operands]
        results = [f"{op}{len(self.graph.node)}_{i}" for i in range(outputs)]
        self.graph.node.append(helper.make_node(op, names, results, results[0], **attributes))
        self.outputs += results
        return results

    def file(self):
        return self.model(*self.outputs)

    def check(self, daemon, expected=None, tolerance=0.0):
        """By default ONNX Runtime gives the answer. `tolerance` is relative and absolute."""
        expected = expected or expected_outputs(self.file(), self.inputs)
        assert sorted(expected) == sorted(self.outputs)
        for options in [{}, {"require": "NAIVE"}][: 1 + daemon.checks_references]:
            daemon.load("nodes", self.file(), poison="true", tuning="heuristic", **options)
            actual = daemon.infer("nodes", self.inputs)
            for name, want in expected.items():
                node = next(n for n in self.graph.node if name in n.output)
                note = f"{options} {onnx.printer.to_text(node)}"
                assert (actual[name].dtype, actual[name].shape) == (want.dtype, want.shape), note
                if tolerance:
                    np.testing.assert_allclose(
                        actual[name], want, tolerance, tolerance, err_msg=note
                    )
                else:
                    np.testing.assert_array_equal(actual[name], want, note)
            if not options:
                self._assert_is_tuned(daemon)

    def _assert_is_tuned(self, daemon):
        for step in daemon.query("plan", "nodes")["steps"]:
            if TUNED.intersection(step["operators"]):
                assert "naive" not in step["algorithm"], step
