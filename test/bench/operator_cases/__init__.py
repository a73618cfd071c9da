"""Each operator in its common types, at the sizes that real models give it."""

from bench.operator_cases import control_flow, elementwise, layers, movement

CASES = [case for family in (control_flow, elementwise, layers, movement) for case in family.CASES]
