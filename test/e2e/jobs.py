"""Small models and repositories for the tests of sequences, ensembles and Python models."""

import contextlib
import sys

import numpy as np
from harness.daemon import Daemon
from harness.graphs import parse
from harness.repositories import write_files

# A running sum, which an `i` of FAILS makes fail after the sum has been worked out.
ADDER = parse("""g (float[b, 2] x, int64[b, 1] i, float[b, 2] total)
        => (float[b, 2] y, float[b, 2] next) {
    next = Add(total, x)
    y = GatherElements<axis = 1>(next, picked)
    both = Constant<value = int64[1, 2] {0, 1}>()
    picked = Add(both, i)
}""")
FAILS = 5


def adding(value, index=0):
    return {"x": np.float32([[value, -value]]), "i": np.int64([[index]])}


def add(daemon, sequence, value, start=False, end=False, index=0, name="adder", **options):
    """Returns the sequence's sum."""
    flags = {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}
    return daemon.infer(name, adding(value, index), **flags, **options)["y"][0, 0]


def unary(name, op):
    return {f"{name}/1/model.onnx": parse(f"g (float[n] x) => (float[n] y) {{ y = {op}(x) }}")}


@contextlib.contextmanager
def serving(folder, *models, flags=()):
    for files in models:
        write_files(folder, files)
    with Daemon(
        f"--model-repository={folder}", f"--python={sys.executable}", "--tuning=heuristic", *flags
    ) as daemon:
        yield daemon


def states(daemon):
    return {
        model.name: model.reason or model.state
        for model in daemon.client.get_model_repository_index().models
    }
