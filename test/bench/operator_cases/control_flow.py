"""Branches, loops and containers. Each graph stands for all the operators that it is named for."""

import numpy as np

from bench.operator_models import Random, graph

ROWS = Random((128, 1536))

CASES = [
    *graph(
        "If",
        "one of two functions",
        """g (bool flag, float[128, 1536] x) => (float[128, 1536] y) {
          y = If(flag) <
            then_branch = a () => (float[128, 1536] p) { p = Tanh(x) },
            else_branch = b () => (float[128, 1536] q) { q = Relu(x) }>
        }""",
        flag=np.array(True),
        x=ROWS,
    ),
    *graph(
        "Loop",
        "128 trips over a row",
        """g (int64 trips, float[128, 1536] x) => (float[128, 1536] y) {
          y = Loop(trips, "") <
            body = b (int64 i, bool go) => (bool on, float[1536] each) {
              on = Identity(go)
              row = Gather(x, i)
              each = Tanh(row)
            }>
        }""",
        trips=np.array(128),
        x=ROWS,
    ),
    *graph(
        "Scan",
        "128 trips over a row",
        """g (float[1536] start, float[128, 1536] x) => (float[1536] y) {
          y = Scan(start, x) <
            num_scan_inputs = 1,
            body = b (float[1536] last, float[1536] row) => (float[1536] next) {
              sum = Add(last, row)
              next = Tanh(sum)
            }>
        }""",
        start=Random((1536,)),
        x=ROWS,
    ),
    *graph(
        "SplitToSequence SequenceMap ConcatFromSequence",
        "128 rows",
        """g (float[128, 1536] x) => (float[128, 1536] y) {
          rows = SplitToSequence(x)
          bent = SequenceMap(rows) <
            body = b (float[1, 1536] row) => (float[1, 1536] t) { t = Tanh(row) }>
          y = ConcatFromSequence<axis = 0>(bent)
        }""",
        x=ROWS,
    ),
    *graph(
        "SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength",
        "three tensors",
        """g (float[128, 1536] x) => (float[128, 1536] y) {
          none = SequenceEmpty()
          zero = SequenceLength(none)
          two = SequenceConstruct(x, x)
          three = SequenceInsert(two, x)
          fewer = SequenceErase(three)
          y = SequenceAt(fewer, zero)
        }""",
        x=ROWS,
    ),
    *graph(
        "Optional OptionalGetElement OptionalHasElement",
        "one tensor",
        """g (float[128, 1536] x) => (float[128, 1536] y, bool has) {
          maybe = Optional(x)
          has = OptionalHasElement(maybe)
          y = OptionalGetElement(maybe)
        }""",
        x=ROWS,
    ),
]
