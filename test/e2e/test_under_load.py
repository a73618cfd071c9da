"""A moment of the soak, which also gives the thread sanitizer everything at once."""

from soak import jobs, traffic


def test_mixed_traffic_gets_right_answers():
    counts, _ = traffic.drive(seconds=4, clients=8)
    assert counts["unary"] > 0


def test_whole_jobs_get_right_answers_while_their_workers_are_killed():
    counts, _ = jobs.drive(seconds=5, clients=4)
    assert min(counts["sequence"], counts["responses"], counts["kills"]) > 0
