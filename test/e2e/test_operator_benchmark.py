from bench.operator_cases import CASES
from bench.operators import registered_operators


def test_it_has_a_case_for_every_operator_and_for_no_other():
    assert {case.operator for case in CASES} == set(registered_operators())
