"""Small models and repositories for the tests of sequences, ensembles and Python models."""

import contextlib
import sys
import textwrap

import numpy as np
from checks import write_files
from harness.daemon import Daemon
from harness.graphs import parse

# A running sum, which an `i` of FAILS makes fail after the sum has been worked out.
ADDER = parse("""g (float[b, 2] x, int64[b, 1] i, float[b, 2] total) => (float[b, 2] y, float[b, 2] next) {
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


def port(role, name, kind="FP32", dims="-1", more=""):
    return f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: [{dims}] {more} }}\n'


X_TO_Y = port("input", "x") + port("output", "y")
DECOUPLED = "model_transaction_policy { decoupled: true }\n"


def ensemble(name, ports, *steps):
    """A step is a model's name, and then its two maps as dictionaries."""

    def maps(field, pairs):
        return "".join(
            f' {field} {{ key: "{key}" value: "{value}" }}' for key, value in pairs.items()
        )

    listed = "".join(
        f'step {{ model_name: "{model}" model_version: -1 {maps("input_map", i)} {maps("output_map", o)} }}'
        for model, i, o in steps
    )
    return {
        f"{name}/config.pbtxt": f'platform: "ensemble" {ports} ensemble_scheduling {{ {listed} }}'
    }


def python_model(name, methods, config=X_TO_Y):
    """The methods see `pb`, and `x(request)` and `y(array)` for the usual tensors."""
    source = f"""import json, os, threading, time
import numpy as np
import triton_python_backend_utils as pb
FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
def x(request): return pb.get_input_tensor_by_name(request, "x").as_numpy()
def y(array): return pb.InferenceResponse([pb.Tensor("y", np.float32(array))])
class TritonPythonModel:
{textwrap.indent(textwrap.dedent(methods), "    ")}
"""
    return {f"{name}/1/model.py": source, f"{name}/config.pbtxt": f'backend: "python" {config}'}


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
