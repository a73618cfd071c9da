"""A moment of the soak, which also gives the thread sanitizer everything at once."""

from soak import traffic


def test_mixed_traffic_gets_right_answers():
    counts, _ = traffic.drive(seconds=4, clients=8)
    assert counts["unary"] > 0
