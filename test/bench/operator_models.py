"""Describes a model of one operator, and builds it only when its turn comes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from harness.graphs import Array, Arrays, Builder, parse
from onnx import helper


@dataclass(frozen=True)
class Random:
    """A tensor of uniform values from `low` up to `high`."""

    shape: tuple[int, ...]
    dtype: Any = np.float32
    low: float = -2
    high: float = 2
    is_constant: bool = False

    def draw(self, seed: int) -> Array:
        values = np.random.default_rng(seed).uniform(self.low, self.high, self.shape)
        if self.dtype is bool:
            return np.asarray(values > 0)
        return np.asarray(
            np.floor(values) if np.issubdtype(self.dtype, np.integer) else values, self.dtype
        )


def weights(*shape: int, dtype: Any = np.float32, size: float = 0.1) -> Random:
    return Random(shape, dtype, 0 if dtype is np.uint8 else -size, size, is_constant=True)


@dataclass(frozen=True)
class Sent:
    """These very values, as an input."""

    values: Array


# An array is a constant, and None is an input that is left out.
Operand = Random | Sent | Array | np.generic | None


@dataclass(frozen=True)
class Case:
    operator: str
    label: str
    build: Callable[[], tuple[bytes, Arrays]]
    # Of the relative L2 error. None for random results.
    tolerance: float | None = 1e-4


def _describe(operand: Operand) -> str:
    tensor = operand.values if isinstance(operand, Sent) else operand
    return "" if tensor is None else f"{np.dtype(tensor.dtype).name}{list(tensor.shape)}"


def node(
    operator: str,
    *operands: Operand,
    outputs: int = 1,
    opset: int = 24,
    note: str = "",
    tolerance: float | None = 1e-4,
    **attributes: Any,
) -> Case:
    """An attribute may be a function that gives it, and its name may end in an underscore."""
    domain, _, name = operator.rpartition(".")

    def build() -> tuple[bytes, Arrays]:
        graph, inputs = Builder(opset), {}

        def add(index: int, operand: Operand) -> str:
            if operand is None:
                return ""
            if isinstance(operand, Random):
                operand = operand.draw(index) if operand.is_constant else Sent(operand.draw(index))
            if not isinstance(operand, Sent):
                return graph.constant(operand, operand.dtype)
            inputs[f"x{index}"] = operand.values
            return graph.input(f"x{index}", operand.values.shape, operand.values.dtype)

        names, results = (
            [add(*item) for item in enumerate(operands)],
            [f"y{i}" for i in range(outputs)],
        )
        values = {
            key.rstrip("_"): value() if callable(value) else value
            for key, value in attributes.items()
        }
        graph.graph.node.append(helper.make_node(name, names, results, domain=domain, **values))
        model = onnx.load_from_string(graph.model(*results))
        if domain:
            model.opset_import.append(helper.make_opsetid(domain, _domain_version(operator)))
        return model.SerializeToString(), inputs

    label = " ".join([*map(_describe, operands[:1]), note]).strip()
    is_narrow = any(getattr(operand, "dtype", None) is np.float16 for operand in operands)
    return Case(operator, label, build, tolerance and max(tolerance, 2e-3 * is_narrow))


def _domain_version(operator: str) -> int:
    return {"ai.onnx.ml.TreeEnsemble": 5}.get(
        operator, 3 if operator.startswith("ai.onnx.ml") else 1
    )


def graph(operators: str, label: str, text: str, **inputs: Random | Array) -> list[Case]:
    """For operators that cannot stand alone, in ONNX's text syntax."""

    def build() -> tuple[bytes, Arrays]:
        drawn = {k: v.draw(0) if isinstance(v, Random) else v for k, v in inputs.items()}
        return parse(text), drawn

    return [Case(operator, label, build) for operator in operators.split()]


def ints(*values: int) -> Array:
    return np.array(values, np.int64)
