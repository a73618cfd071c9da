"""Dumps small networks with random weights, and MegEngine's own answers for two requests each.

It needs megengine==1.13.0, which runs on Python 3.9 with NumPy below 1.24. NAME.VARIANT.vN.mge has
container version N, and goes with NAME.npz, whose keys are in.K.INPUT and out.VARIANT.K.OUTPUT for
request K. The other files here have the same form, and came from the same release.
"""

from pathlib import Path

import megengine as mge
import megengine.functional as F
import megengine.module as M
import numpy as np
from megengine.core._imperative_rt.core2 import apply
from megengine.core.ops import builtin
from megengine.core.tensor import dtype
from megengine.jit import trace
from megengine.utils.comp_graph_tools import GraphInference

HERE = Path(__file__).parent
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def layer(inputs, outputs, size, **options):
    conv = M.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    norm = M.BatchNorm2d(outputs)
    conv.weight[...] = normal(*conv.weight.shape) / size
    for statistic in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        statistic[...] = 1 + normal(*statistic.shape) / 5
    both = M.Sequential(conv, norm)
    both.eval()
    return both


def mobile():
    first, depthwise = layer(3, 16, 3, stride=2), layer(16, 16, 3, groups=16)
    grouped, last = layer(16, 16, 1, groups=2), layer(16, 8, 1)

    def network(x):
        stem = F.max_pool2d(F.relu(first(x)), 2)
        return {"y": last(F.relu(grouped(F.hswish(depthwise(stem))) + stem)).mean([2, 3])}

    return network


def detector():
    stem = layer(6, 4, 3)

    def network(x):
        x = F.silu(stem(F.concat([x[..., ::2, ::2], x[..., 1::2, 1::2]], 1)))
        n, _, h, w = x.shape
        x = x.reshape(n, 2, 2, h, w).transpose(0, 2, 1, 3, 4).reshape(n, 4, h, w)
        widths = ((0, 0), (0, 0), (1, 2), (2, 0))
        return {
            "nearest": F.nn.interpolate(x, size=(7, 15), mode="nearest"),
            "linear": F.nn.interpolate(x, scale_factor=1.5, mode="bilinear", align_corners=False),
            "constant": F.nn.pad(x, widths, constant_value=2.0),
            "reflected": F.nn.pad(x, widths, mode="reflect"),
            "replicated": F.nn.pad(x, widths, mode="replicate"),
            "mean": F.adaptive_avg_pool2d(x, (3, 2)),
            "most": F.adaptive_max_pool2d(x, (2, 3)),
            "best": F.argmax(x, 1),
            "worst": F.argmin(x, 3, keepdims=True),
            "grid": x + F.arange(w),
        }

    return network


def transformer():
    table, weights = mge.tensor(normal(20, 8)), mge.tensor(normal(8, 8))
    gain, shift = mge.tensor(normal(8)), mge.tensor(normal(8))

    def network(tokens):
        x = F.nn.layer_norm(F.nn.embedding(tokens, table), (8,), True, gain, shift)
        scores = F.softmax(F.matmul(x, x, transpose_b=True) / 8, -1)
        return {"y": F.gelu(F.linear(F.matmul(scores, x), weights)), "first": x[:, 0]}

    return network


def formulas(x, n):
    left, right = F.split(x, [2], 1)
    unary = [F.hsigmoid, F.softplus, F.logsigmoid, F.square, F.sign, F.tan, F.sinh, F.cosh]
    unary += [F.asinh, F.relu6, F.leaky_relu, F.round, F.expm1]
    return {
        "unary": F.stack([f(x) for f in unary] + [F.prelu(x, x[:1, :1]), F.clip(x, -0.5, 0.25)]),
        "binary": F.stack([x // 0.3, x % 0.3, F.logaddexp(x, -x), F.where(x > 0, x, x**2)]),
        "integers": F.stack([n % 3, n // 3, n % -3, F.maximum(n, 0), n << 2]),
        "compared": (x != x[:1]) & (x <= 0.3) & ~F.isnan(x) & ~F.isinf(x) & (x == x),
        "cut": left[::-1] * right[-1, -2:].sum() + x[1:, 4:0:-2].max(),
        "taken": F.cond_take(x > 0, x)[0],
    }


# Its scales are powers of two, so that many of its values are ties.
def ties(x):
    q = x.astype(dtype.qint8(0.5))
    pooled = F.avg_pool2d(q, (2, 3), 1)
    shifted = x.astype(dtype.quint8(0.5, 100))
    results = {"rounded": q, "pooled": pooled, "coarser": q.astype(dtype.qint8(2)), "asym": shifted}
    results["asym_pooled"] = F.avg_pool2d(shifted, 2, 1, 1, mode="average")
    results["padded"] = F.nn.pad(q, ((0, 0), (0, 0), (1, 0), (0, 0)), constant_value=3.0)
    return {name: result.astype("float32") for name, result in results.items()}


# The lengths of the parts are constants, so the axis cannot change.
def halves(x):
    left, right = apply(builtin.Split(axis=1, nsections=0), x, mge.tensor([4]), mge.tensor([4]))
    return {"y": left * right}


def warped(x):
    return {"y": F.nn.interpolate(x, size=(9, 9), mode="bilinear", align_corners=True)}


def dump(name, network, requests, variants):
    """Each variant has container versions and the options of its dump. The answers come from
    running the last file, since a dump may compute otherwise than the trace did."""
    inputs = list(map(mge.tensor, requests[0].values()))
    outputs = list(network(*inputs))
    answers = {f"in.{k}.{n}": x for k, request in enumerate(requests) for n, x in request.items()}
    for variant, (versions, options) in variants.items():
        traced = trace(lambda *x: tuple(network(*x).values()), capture_as_const=True, symbolic=True)
        traced(*inputs)
        for version in versions:
            file = str(HERE / f"{name}.{variant}.v{version}.mge")
            traced.dump(
                file,
                arg_names=list(requests[0]),
                output_names=outputs,
                dump_format="FBS" if version == 1 else "FBS_V2",
                **options,
            )
        for k, request in enumerate(requests):
            results = GraphInference(file).run(inp_dict=request)
            answers.update({f"out.{variant}.{k}.{n}": y for n, y in results.items()})
    np.savez_compressed(HERE / f"{name}.npz", **answers)


def images(*shapes):
    return [{"x": normal(*shape)} for shape in shapes]


def integers(low, high, *shape):
    return random.integers(low, high, shape).astype(np.int32)


PLAIN = {"plain": ((1, 2), {"optimize_for_inference": False})}
BLOCKED = {
    layout: ((version,), {f"enable_{layout}": True, "enable_fuse_conv_bias_nonlinearity": True})
    for layout, version in [("nchw88", 1), ("nchw44", 2)]
}
dump("mobile", mobile(), images((1, 3, 16, 16), (2, 3, 12, 20)), BLOCKED)
dump("detector", detector(), images((1, 3, 8, 10), (2, 3, 10, 8)), PLAIN)
tokens = [{"tokens": integers(0, 20, *shape)} for shape in [(1, 5), (3, 7)]]
dump("transformer", transformer(), tokens, PLAIN)
numbers = [{"x": normal(rows, 6), "n": integers(-9, 9, 2 * rows)} for rows in (3, 5)]
APART = {name: ((version,), PLAIN["plain"][1]) for name, version in [("modes", 1), ("spelled", 2)]}
dump("formulas", formulas, numbers, APART)
dump("halves", halves, images((1, 8), (3, 8)), PLAIN)
quarters = [{"x": integers(-300, 300, n, 4, 6, 7).astype(np.float32) / 4} for n in (1, 2)]
dump("ties", ties, quarters, PLAIN)
dump("warped", warped, images((1, 1, 2, 2)), PLAIN)
(HERE / "warped.npz").unlink()
