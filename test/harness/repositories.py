"""Writes small model repositories, each model as its files by their paths."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

Files = dict[str, str | bytes]
# A model's name, and then its input_map and its output_map.
Step = tuple[str, Mapping[str, str], Mapping[str, str]]


def write_files(folder: Path, files: Mapping[str, str | bytes]) -> None:
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)


def port(role: str, name: str, kind: str = "FP32", dims: str = "-1", more: str = "") -> str:
    return f'{role} {{ name: "{name}" data_type: TYPE_{kind} dims: [{dims}] {more} }}\n'


X_TO_Y = port("input", "x") + port("output", "y")
DECOUPLED = "model_transaction_policy { decoupled: true }\n"


def ensemble(name: str, ports: str, *steps: Step) -> Files:
    def entries(field: str, pairs: Mapping[str, str]) -> str:
        return "".join(f' {field} {{ key: "{k}" value: "{v}" }}' for k, v in pairs.items())

    listed = "".join(
        f'step {{ model_name: "{model}" model_version: -1'
        f"{entries('input_map', inputs)}{entries('output_map', outputs)} }}"
        for model, inputs, outputs in steps
    )
    config = f'platform: "ensemble" {ports} ensemble_scheduling {{ {listed} }}'
    return {f"{name}/config.pbtxt": config}


def chain(name: str, *models: str, ports: str = X_TO_Y) -> Files:
    """An ensemble in which each model's `y` is the next one's `x`."""
    names = ["x", *(f"t{i}" for i in range(1, len(models))), "y"]
    steps = [(model, {"x": names[i]}, {"y": names[i + 1]}) for i, model in enumerate(models)]
    return ensemble(name, ports, *steps)


def python_model(name: str, methods: str, config: str = X_TO_Y) -> Files:
    """The methods see `pb`, and `x(request)` and `y(array)` for the usual tensors."""
    source = f"""import json, os, threading, time
import numpy as np
import triton_python_backend_utils as pb
FINAL = pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL
def x(request): return pb.get_input_tensor_by_name(request, "x").as_numpy()
def y(array): return pb.InferenceResponse([pb.Tensor("y", np.asarray(array, np.float32))])
class TritonPythonModel:
{textwrap.indent(textwrap.dedent(methods), "    ")}
"""
    return {f"{name}/1/model.py": source, f"{name}/config.pbtxt": f'backend: "python" {config}'}
