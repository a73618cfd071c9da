"""Valid nodes, nudged to extreme shapes, values and attributes.

Each must be refused or run, and if it runs the tuned kernels must agree with the naive ones.
"""

import contextlib
import os
import random

import numpy as np
from harness.daemon import Daemon
from harness.graphs import normal
from operator_cases import CASES, IMAGE, ints, one_node
from tritonclient.utils import InferenceServerException

ROUNDS = int(os.environ.get("QUERN_ODD_NODES", "3000"))
EXTREMES = [0, 0, 1, 1, -1, 2, 3, 7, -5, 40, 2**16, 2**31 - 1, 2**31, 2**62, 2**63 - 1, -(2**63)]
TYPES = [np.float16, np.float64, np.int8, np.uint8, np.int32, np.int64, np.bool_]


def quern(op, operands, **attributes):
    return op, operands, {"domain": "quern", **attributes}


BYTES = np.ones((4, 1, 3, 3, 4), np.int8)
OWN_CASES = [
    quern("BatchConvBias", [IMAGE, (2, 4, 6, 3, 3), (1, 4, 1, 1)], strides=[1, 2], pads=[1] * 4),
    quern("Convolution", [BYTES, BYTES], format="NCHW4", groups=1, dilations=[1, 1]),
    quern("ConvolutionBackwardData", [BYTES, BYTES], format="NCHW4", strides=[2, 2]),
    quern("Convolution", [IMAGE, (4, 3, 3, 11)], format="NHWC", strides=[1, 1]),
    quern("CondTake", [(3, 4), (3, 4)], mode="GT", value=0.0),
    quern("Reduce", [IMAGE, ints(9, 1)], mode="MEAN"),
    quern("TypeCvt", [IMAGE], to="uint8", scale=0.5, zero_point=3),
    quern("PowC", [IMAGE], exponent=2.0),
    quern("AssertEqual", [(2, 3), normal(2, 3)], tolerance=1.0),
    quern("VirtualDep", [(2, 3), (4,)]),
]


def nudged_shape(generator, shape):
    shape = list(shape)
    if shape and generator.random() < 0.8:
        shape[generator.randrange(len(shape))] = generator.choice([0, 1, 1, 2, 17])
    else:
        shape = generator.choice([shape[1:], [1, *shape], [*shape, 1], []])
    return tuple(shape)


def nudged(generator, value):
    match value:
        case tuple():
            return nudged_shape(generator, value)
        case int():
            return generator.choice(EXTREMES)
        case float():
            return generator.choice([0.0, -1.0, 1e-30, 1e30, np.inf, np.nan])
        case list():
            index = generator.randrange(len(value))
            return [nudged(generator, v) if i == index else v for i, v in enumerate(value)]
        case np.ndarray() if 0 < value.size <= 8 and value.ndim == 1 and generator.random() < 0.8:
            return np.array(nudged(generator, value.tolist())).astype(value.dtype)
        case np.ndarray() if generator.random() < 0.7:
            return np.resize(value, nudged_shape(generator, value.shape))
        case np.ndarray():
            return value.astype(generator.choice(TYPES))
    return value


def odd_node(generator):
    op, operands, attributes = generator.choice(CASES + OWN_CASES * 4)
    operands, attributes = list(operands), dict(attributes)
    for _ in range(generator.randint(1, 3)):
        key = generator.choice([*range(len(operands)), *sorted(attributes.keys() - {"opset"})])
        holder = attributes if isinstance(key, str) else operands
        with np.errstate(all="ignore"):
            holder[key] = nudged(generator, holder[key])
    return op, operands, attributes


def test_odd_nodes_are_refused_or_right():
    compared = 0
    with Daemon("--memory-limit=8MiB", "--tuning=heuristic") as daemon:
        for seed in range(ROUNDS):
            node = odd_node(random.Random(seed))
            model, inputs = one_node(*node)
            results = []
            for options in [{"poison": "true"}, {"require": "NAIVE", "optimize": "false"}]:
                with contextlib.suppress(InferenceServerException):
                    daemon.load("odd", model, **options)
                    results.append(np.float64(daemon.infer("odd", inputs)["y"]))
            assert daemon.process.poll() is None, f"seed {seed}: {node}"
            if len(results) == 2 and np.isfinite(results[1]).all():
                compared += 1
                scale = np.abs(results[1]).max(initial=1)
                np.testing.assert_allclose(
                    *results, atol=1e-5 * scale, err_msg=f"seed {seed}: {node}"
                )
    assert compared > ROUNDS / 4
