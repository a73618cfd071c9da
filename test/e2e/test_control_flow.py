"""Branches, loops, sequences and optionals, and ranks that only a request gives."""

import time

import numpy as np
import pytest
from checks import assert_close, refused, until
from harness.daemon import Daemon, tensors
from harness.graphs import normal, parse
from harness.oracle import expected_outputs

TRUE, FALSE = np.array(True), np.array(False)


def trips(count, **others):
    return {"trips": np.array(count), **others}


CASES = {
    "an index that only the untaken branch would read": (
        """g (float[1000] t, int64 i) => (float[1000] y) <int64 n = {1000}, float zero = {0}> {
          inside = Less(i, n)
          y = If(inside) <
            then_branch = a () => (float[1000] signed) {
              element = Gather(t, i)
              positive = Greater(element, zero)
              signed = If(positive) <
                then_branch = b () => (float[1000] same) { same = Identity(t) },
                else_branch = c () => (float[1000] negated) { negated = Neg(t) }>
            },
            else_branch = d () => (float[1000] kept) { kept = Identity(t) }>
        }""",
        [{"t": normal(1000), "i": np.array(i)} for i in (1000, 0, 1, 999, 10**12)],
    ),
    "PyTorch's squeeze of an open axis": (
        """g (float[n, m] x) => (float[] y, int64[r] shape) <int64[1] one = {1}> {
          extent = Shape<start = 1>(x)
          is_one = Equal(extent, one)
          squeezed = If(is_one) <
            then_branch = a () => (float[n] less) { less = Squeeze(x, one) },
            else_branch = b () => (float[n, m] same) { same = Identity(x) }>
          y = Softmax(squeezed)
          shape = Shape(y)
        }""",
        [{"x": normal(*shape)} for shape in [(3, 1), (3, 2), (1, 1), (5, 1)]],
    ),
    "Squeeze without axes": (
        "g (float[n, 1] x) => (float[] y) { squeezed = Squeeze(x) y = Neg(squeezed) }",
        [{"x": normal(n, 1)} for n in (3, 1, 0, 4)],
    ),
    "an input with no rank": (
        """g (float[] x) => (float[] y) <float[2, 3] w = {1, 2, 3, 4, 5, 6}> {
          product = MatMul(x, w)
          y = Transpose(product)
        }""",
        [{"x": normal(*shape)} for shape in [(2,), (4, 2), (3, 5, 2), (7, 2)]],
    ),
    "a shape of any length": (
        """g (float[12] x, int64[r] shape) => (float[] y) {
          shaped = Reshape(x, shape)
          y = Softmax<axis = 0>(shaped)
        }""",
        [{"x": normal(12), "shape": np.array(s)} for s in ([12], [3, 4], [2, -1, 2], [4, 3])],
    ),
    "a loop that counts, carries and stacks": (
        """g (int64 trips, float[n] x) => (float[n] y, float[t, n] all) {
          y, all = Loop(trips, "", x) <
            body = b (int64 i, bool go, float[n] last) => (bool on, float[n] next, float[n] each) {
              on = Identity(go)
              step = Cast<to = 1>(i)
              shifted = Add(last, step)
              next = Mul(shifted, x)
              each = Neg(next)
            }>
        }""",
        [trips(count, x=normal(n)) for count, n in [(3, 4), (1, 1), (9, 2), (2, 0)]],
    ),
    "a loop that ends on its data, and grows": (
        """g (float[n] x, bool start) => (float[m] y) <float most = {100}> {
          y = Loop("", start, x) <
            body = b (int64 i, bool go, float[k] last) => (bool on, float[l] next) {
              sum = ReduceL1(last)
              next = Concat<axis = 0>(last, sum)
              total = Squeeze(sum)
              on = Less(total, most)
            }>
        }""",
        [{"x": normal(n), "start": start} for n, start in [(1, TRUE), (5, TRUE), (3, FALSE)]],
    ),
    "a carried value that changes its rank": (
        """g (int64 trips, float[2] x) => (float[] y) <int64[1] first = {0}> {
          y = Loop(trips, "", x) <
            body = b (int64 i, bool go, float[] last) => (bool on, float[] next) {
              on = Identity(go)
              next = Unsqueeze(last, first)
            }>
        }""",
        [trips(count, x=normal(2)) for count in (0, 3, 1)],
    ),
    "a loop in a branch in a loop": (
        """g (int64 trips, float[n] x) => (float[n] y) <int64 two = {2}> {
          y = Loop(trips, "", x) <
            body = b (int64 i, bool go, float[n] last) => (bool on, float[n] next) {
              on = Identity(go)
              rest = Mod(i, two)
              odd = Cast<to = 9>(rest)
              next = If(odd) <
                then_branch = c () => (float[n] summed) {
                  summed = Loop(i, "", last) <
                    body = d (int64 j, bool go2, float[n] sum) => (bool on2, float[n] more) {
                      on2 = Identity(go2)
                      more = Add(sum, x)
                    }>
                },
                else_branch = e () => (float[n] bent) { bent = Tanh(last) }>
            }>
        }""",
        [trips(count, x=normal(3)) for count in (6, 0, 1)],
    ),
    "a scan in both directions and along other axes": (
        """g (float[2] start, float[2, t] a, float[t, 2] b) => (float[2] y, float[2, t] all) {
          y, all = Scan(start, a, b) <
            num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = s (float[2] last, float[2] p, float[2] q) => (float[2] next, float[2] each) {
              scaled = Mul(last, p)
              next = Sub(scaled, q)
              each = Abs(next)
            }>
        }""",
        [{"start": normal(2), "a": normal(2, t), "b": normal(t, 2, seed=1)} for t in (4, 1, 7)],
    ),
    "a sequence that a loop fills": (
        """g (int64 trips, float[n] x) => (float[m] y, float[k] last, int64 length)
          <int64[1] zero = {0}, int64 end = {-1}, int64 front = {0}> {
          none = SequenceEmpty()
          filled = Loop(trips, "", none) <
            body = b (int64 i, bool go, seq(float[]) list) => (bool on, seq(float[]) longer) {
              on = Identity(go)
              stop = Unsqueeze(i, zero)
              part = Slice(x, zero, stop)
              longer = SequenceInsert(list, part)
            }>
          shorter = SequenceErase(filled, front)
          y = ConcatFromSequence<axis = 0>(shorter)
          last = SequenceAt(filled, end)
          length = SequenceLength(filled)
        }""",
        [trips(count, x=normal(6)) for count in (2, 5)],
    ),
    "a function over the parts of a tensor": (
        """g (float[n, 3] x, int64[k] lengths) => (float[k, 3] y) <int64[1] rows = {0}> {
          parts = SplitToSequence(x, lengths)
          sums = SequenceMap(parts) <
            body = b (float[r, 3] part) => (float[3] sum) {
              sum = ReduceSum<keepdims = 0>(part, rows)
            }>
          y = ConcatFromSequence<axis = 0, new_axis = 1>(sums)
        }""",
        [{"x": normal(6, 3), "lengths": np.array(s)} for s in ([1, 2, 3], [6], [5, 1])],
    ),
    "an optional that one branch fills": (
        """g (bool given, float[2] x) => (float[2] y) {
          maybe = If(given) <
            then_branch = a () => (optional(float[2]) some) { some = Optional(x) },
            else_branch = b () => (optional(float[2]) none) {
              none = Optional<type: type_proto = float[2]>()
            }>
          has = OptionalHasElement(maybe)
          y = If(has) <
            then_branch = c () => (float[2] got) { got = OptionalGetElement(maybe) },
            else_branch = d () => (float[2] other) { other = Neg(x) }>
        }""",
        [{"given": given, "x": normal(2)} for given in (TRUE, FALSE)],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_onnx_runtime_before_and_after_export(daemon, tmp_path, case):
    text, requests = CASES[case]
    model = parse(text)
    daemon.load("first", model, poison="true")
    exported = daemon.run("export", "first", tmp_path / "model.quern")
    assert exported.returncode == 0, exported.stderr
    daemon.load("again", (tmp_path / "model.quern").read_bytes(), "model.quern", optimize="false")
    for inputs in requests:
        for name in ("first", "again"):
            assert_close(daemon.infer(name, inputs), expected_outputs(model, inputs))


@pytest.mark.parametrize(
    ("node", "code", "cause"),
    [
        ("bad = Reshape(x, five)", "INVALID_ARGUMENT", "Reshape"),
        ("bad = NoSuchOperator(x)", "UNIMPLEMENTED", "NoSuchOperator"),
        ("far = Gather(five, five) bad = Cast<to = 1>(far)", "INVALID_ARGUMENT", "Gather"),
    ],
)
def test_a_branch_that_cannot_run_fails_only_the_requests_that_take_it(daemon, node, code, cause):
    model = parse(f"""g (bool wrong, float[2] x) => (float[n] y) <int64[1] five = {{5}}> {{
          y = If(wrong) <
            then_branch = a () => (float[n] bad) {{ {node} }},
            else_branch = b () => (float[2] good) {{ good = Neg(x) }}>
        }}""")
    daemon.load("model", model)
    x = normal(2)
    with refused(code, cause):
        daemon.infer("model", {"wrong": TRUE, "x": x})
    assert_close(daemon.infer("model", {"wrong": FALSE, "x": x}), {"y": -x})


def test_an_input_with_an_initializer_is_a_constant_unless_it_is_called_optional(daemon):
    model = parse(
        "g (float[2] x, float[2] b) => (float[2] y) <float[2] b = {1, 2}> { y = Add(x, b) }"
    )
    x, b = np.float32([10, 20]), np.float32([5, 5])
    daemon.load("model", model)
    assert daemon.infer("model", {"x": x})["y"].tolist() == [11, 22]
    with refused("INVALID_ARGUMENT", "'b'"):
        daemon.infer("model", {"x": x, "b": b})

    ports = [{"name": n, "data_type": "TYPE_FP32", "dims": [2], "optional": n == "b"} for n in "xb"]
    daemon.load("model", model, config={"input": ports})
    assert daemon.infer("model", {"x": x, "b": b})["y"].tolist() == [15, 25]
    assert daemon.infer("model", {"x": x})["y"].tolist() == [11, 22]


def loop(step):
    """`step` makes `next` from `last`. It also stacks `next` if the graph has that output."""
    return parse(f"""g (int64 trips, float[n] x) => (float[m] y, float[t, k] all) {{
          y, all = Loop(trips, "", x) <
            body = b (int64 i, bool go, float[k] last) => (bool on, float[l] next, float[k] each) {{
              on = Identity(go)
              {step}
            }}>
        }}""")


ENDLESS = loop("next = Neg(last) each = Constant<value = float[0] {}>()")


def test_a_loop_stops_at_its_deadline_and_when_it_is_cancelled(daemon):
    daemon.load("endless", ENDLESS)
    forever = trips(2**62, x=normal(1))
    with refused("DEADLINE_EXCEEDED"):
        daemon.infer("endless", forever, client_timeout=0.2)
    call = daemon.client.async_infer("endless", tensors(forever), lambda result, error: None)
    time.sleep(0.1)
    call.cancel()
    until(lambda: daemon.statistics("endless").fail.count == 2)
    assert daemon.infer("endless", trips(3, x=np.float32([2])), client_timeout=30)["y"] == -2


@pytest.mark.parametrize(
    "step",
    [
        "next = Concat<axis = 0>(last, last) each = Identity(x)",
        "next = Neg(last) each = Identity(next)",
        "next = Identity(last) each = Constant<value = float[0] {}>()",
    ],
    ids=["growing", "stacking", "stacking nothing"],
)
def test_a_loop_stops_at_the_memory_limit(step):
    with Daemon("--memory-limit=8MiB") as daemon:
        daemon.load("greedy", loop(step))
        with refused("RESOURCE_EXHAUSTED", "8.0 MiB"):
            daemon.infer("greedy", trips(2**62, x=normal(100)), client_timeout=60)
        assert len(daemon.infer("greedy", trips(2, x=normal(100)))["all"]) == 2


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("list = SequenceConstruct(x) y = SequenceAt(list, i)", "position"),
        ("list = SequenceEmpty() y = ConcatFromSequence<axis = 0>(list)", "empty"),
        ("none = Optional<type: type_proto = float[2]>() y = OptionalGetElement(none)", "empty"),
        ("list = SplitToSequence(x, i) y = ConcatFromSequence<axis = 0>(list)", "add up to 2"),
    ],
)
def test_misusing_a_container_names_the_cause(daemon, nodes, cause):
    with refused("INVALID_ARGUMENT", cause):
        daemon.load("model", parse(f"g (float[2] x, int64 i) => (float[2] y) {{ {nodes} }}"))
        daemon.infer("model", {"x": normal(2), "i": np.array(-7)})
