"""Each operator in its common types, at the sizes that real models give it."""

from bench.operator_cases import control_flow, elementwise, layers, movement, quantized

CASES = [
    case
    for family in (control_flow, elementwise, layers, movement, quantized)
    for case in family.CASES
]
