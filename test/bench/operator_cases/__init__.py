"""Each operator in its common types, at the sizes that real models give it."""

from bench.operator_cases import (
    control_flow,
    elementwise,
    fused,
    layers,
    learners,
    movement,
    quantized,
    signals,
    text,
)

FAMILIES = control_flow, elementwise, fused, layers, learners, movement, quantized, signals, text
CASES = [case for family in FAMILIES for case in family.CASES]
