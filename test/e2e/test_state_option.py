"""The option `state`, and caches that grow in place."""

import json

import numpy as np
import pytest
import tritonclient.grpc as triton
from checks import assert_close, refused, until
from harness.daemon import Daemon
from harness.graphs import normal, parse
from harness.oracle import expected_outputs
from jobs import ADDER, FAILS, add

ATTENDING = """
    present_keys = Concat<axis = 2>(past_keys, x)
    doubled = Add(x, x)
    present_values = Concat<axis = 2>(past_values, doubled)
    across = Transpose<perm = [0, 1, 3, 2]>(present_keys)
    scores = MatMul(x, across)
    weights = Softmax(scores)
    mixed = MatMul(weights, present_values)
    y = Gather<axis = 3>(mixed, i)
"""
CACHE = "float[b, 3, ?, 16]"
DECODER = parse(f"""g ({CACHE} x, int64[k] i, {CACHE} past_keys, {CACHE} past_values)
    => (float[b, 3, ?, k] y, {CACHE} present_keys, {CACHE} present_values) {{ {ATTENDING} }}""")


def asking(*names):
    return [triton.InferRequestedOutput(name) for name in names]


class Twin:
    """One sequence in the daemon, beside ONNX Runtime, which is handed the caches."""

    def __init__(self, daemon, model, sequence, caches, name="stateful"):
        self.daemon, self.model, self.sequence, self.name = daemon, model, sequence, name
        self.caches, self.starts = caches, True

    def step(self, inputs, *also):
        flags = {"sequence_id": self.sequence, "sequence_start": self.starts}
        actual = self.daemon.infer(self.name, inputs, outputs=asking("y", *also), **flags)
        expected = expected_outputs(self.model, {**inputs, **self.caches})
        assert_close(actual, {name: expected[name] for name in actual})
        self.starts = False
        self.caches = {name: expected[name.replace("past", "present")] for name in self.caches}


def decoding(daemon, sequence, batch=1):
    empty = np.zeros((batch, 3, 0, 16), "f4")
    return Twin(daemon, DECODER, sequence, {"past_keys": empty, "past_values": empty})


def tokens(count, seed, index=0):
    return {"x": normal(1, 3, count, 16, seed=seed) / 2, "i": np.int64([index, 5])}


@pytest.mark.parametrize("options", [{}, {"optimize": "false"}, {"poison": "true"}])
def test_caches_give_what_onnx_runtime_gives(daemon, options):
    daemon.load("stateful", DECODER, state="past_*=present_*", tuning="heuristic", **options)
    twins = [decoding(daemon, 1), decoding(daemon, 2)]
    # They pass from the heap to a mapping, and outgrow that.
    for seed, count in enumerate([1, 1, 7, 1, 300, 1, 1, 0, 600, 1, 500, 1]):
        for twin in twins:
            twin.step(
                tokens(count, seed + 100 * twin.sequence),
                *["present_keys"] * (seed % 3 == 0 and count > 0),
            )
        with refused("INVALID_ARGUMENT", "out of range"):
            daemon.infer("stateful", tokens(2, 0, index=16), sequence_id=1)


def test_no_step_copies_the_cache(daemon):
    daemon.load("stateful", DECODER, state="past_*=present_*", tuning="heuristic")
    twin = decoding(daemon, 1)
    for seed, count in enumerate([200, 1, 1]):
        twin.step(tokens(count, seed))
    plan = daemon.query("plan", "stateful", "--last")
    caches = [i for i, buffer in enumerate(plan["buffers"]) if buffer["name"].startswith("past_")]
    assert len(caches) == 2
    assert not [step["name"] for step in plan["steps"] if set(step["reads"]) & set(caches)]
    assert plan["arena_bytes"] < 200 * 3 * 16 * 4


def test_caches_of_one_length_share_a_batch(gated):
    graph = parse(f"""g ({CACHE} x, {CACHE} past_keys, {CACHE} past_values)
        => ({CACHE} y, {CACHE} present_keys, {CACHE} present_values)
        {{ {ATTENDING.replace("Gather<axis = 3>(mixed, i)", "Identity(mixed)")} }}""")
    gated.load("stateful", graph, config={"max_batch_size": 4}, state="past_*=present_*")
    empty = np.zeros((1, 3, 0, 16), "f4")
    twins = [
        Twin(gated, graph, own, {"past_keys": empty, "past_values": empty}) for own in (1, 2, 3)
    ]
    for twin, count in zip(twins, (5, 5, 6), strict=True):
        twin.step({"x": normal(1, 3, count, 16, seed=twin.sequence)})
    with gated.busy():
        steps = [
            gated.pool.submit(twin.step, {"x": normal(1, 3, 1, 16, seed=10 + twin.sequence)})
            for twin in twins
        ]
        until(lambda: gated.pending() == len(twins))
    for step, twin in zip(steps, twins, strict=True):
        step.result()
        for seed in (20, 21):
            twin.step({"x": normal(1, 3, 1, 16, seed=seed)}, "present_values")
    assert gated.batches("stateful")[2] == 1


@pytest.mark.parametrize(
    "body",
    [
        # Two results extend one cache.
        "present = Concat<axis = 1>(past, x) n = Neg(x) y = Concat<axis = 1>(past, n)",
        # The cache is read again after it has been extended.
        "present = Concat<axis = 1>(past, x) y = Concat<axis = 1>(present, past)",
        "present = Concat<axis = 1>(x, past) y = Neg(present)",
        # A later stage, and a node of the host's, get the grown tensor.
        """present = Concat<axis = 1>(past, x) s = SequenceConstruct(present, present)
           y = ConcatFromSequence<axis = 0>(s)""",
        # Each trip extends the same cache, or what the trip before it made.
        """three = Constant<value = int64 {3}>() go = Constant<value = bool {1}>()
           present, y = Loop<body = b (int64 i, bool c, float[2, ?, 3] p)
                   => (bool d, float[2, ?, 3] q, float[2, ?, 3] r) {
               d = Identity(c) q = Concat<axis = 1>(p, x) f = Cast<to = 1>(i) m = Mul(x,
                       f) r = Concat<axis = 1>(past, m)
           }>(three, go, past)""",
    ],
)
def test_growing_never_changes_an_answer(daemon, body):
    rank = "?, ?, ?, ?" if "Loop" in body else "?, ?, ?"
    graph = parse(
        f"g (float[2, ?, 3] x, float[2, ?, 3] past) "
        f"=> (float[{rank}] y, float[2, ?, 3] present) {{ {body} }}"
    )
    daemon.load("stateful", graph, state="past=present", tuning="heuristic")
    twin = Twin(daemon, graph, 1, {"past": np.zeros((2, 1, 3), "f4")})
    for seed, count in enumerate([2, 1, 1, 3, 1]):
        twin.step({"x": normal(2, count, 3, seed=seed)}, *["present"] * (seed % 2))


def test_an_empty_output_keeps_its_state_and_a_lone_input_what_was_sent(daemon):
    graph = parse("""g (float[b, n] fresh, float[b, m] memory, float[b, t] past)
            => (float[b, ?] y, float[b, n] present) {
        present = Neg(fresh) y = Concat<axis = 1>(memory, past) }""")
    daemon.load("stateful", graph, state=" past = present, memory ")

    def step(fresh, sequence=1, start=False, **sent):
        inputs = {name: np.float32([values]) for name, values in {"fresh": fresh, **sent}.items()}
        answer = daemon.infer("stateful", inputs, sequence_id=sequence, sequence_start=start)
        assert list(answer) == ["y"]
        return answer["y"][0].tolist()

    assert step([1, 2], start=True, memory=[7]) == [7]
    assert step([], sequence=2, start=True) == []
    assert step([]) == [7, -1, -2]
    assert step([3], memory=[8, 9]) == [8, 9, -1, -2]
    assert step([]) == [8, 9, -3]
    assert step([], start=True) == []
    config = daemon.client.get_model_config("stateful").config
    assert [(t.name, t.optional) for t in config.input] == [("fresh", False), ("memory", True)]
    assert config.HasField("sequence_batching")


def test_a_state_of_strings_is_kept(daemon):
    graph = parse(
        "g (string[1] x, string[1] past) => (string[1] y, string[1] present) "
        "{ present = StringConcat(past, x) y = Identity(present) }"
    )
    daemon.load("stateful", graph, state="past=present")
    steps = [
        daemon.infer(
            "stateful", {"x": np.array([word], object)}, sequence_id=1, sequence_start=word == b"a"
        )
        for word in (b"a", b"b", b"c")
    ]
    assert [step["y"][0] for step in steps] == [b"a", b"ab", b"abc"]


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("absent=next", "'absent' matches no input"),
        ("total=absent", "unknown output 'absent'"),
        ("tot*=next", "one * in each name"),
        ("total=", "INPUT=OUTPUT"),
        ("total=next,total", "two states"),
        ("i=next", "but output 'next' is float32"),
    ],
)
def test_a_pair_that_does_not_fit_fails_the_load(daemon, option, cause):
    with refused("INVALID_ARGUMENT", cause):
        daemon.load("adder", ADDER, state=option)


def test_the_command_loads_steps_and_profiles_such_a_model(tmp_path):
    (tmp_path / "adder.onnx").write_bytes(ADDER)
    np.savez(tmp_path / "request.npz", x=np.float32([[2, 3]]), i=np.int64([[0]]))
    with Daemon(f"--data-dir={tmp_path}/data") as daemon:
        daemon.query("load", tmp_path / "adder.onnx", "--state", "total=next", "--state", "i")
        infer = "infer", "adder", tmp_path / "request.npz", "--sequence=4"
        assert "y FP32[1,2]: 2 3" in daemon.run(*infer, "--start").stdout
        assert daemon.query("profile", "adder", "--request", tmp_path / "request.npz")["nodes"]
        assert "y FP32[1,2]: 8 12" in daemon.run(*infer, "--repeat=3", "--end").stdout
    with Daemon(f"--data-dir={tmp_path}/data", "--sequence-idle-time=100ms") as daemon:
        with refused("INVALID_ARGUMENT", "out of range"):
            add(daemon, 1, 1, start=True, index=FAILS)
        assert add(daemon, 1, 1, start=True) == 1
        until(lambda: daemon.metric("quern_live_sequences") == 0)


def test_a_batched_state_of_any_rank_starts_with_its_batch_axis(daemon):
    model = parse("g (float[b] x, float[] kept) => (float[b] y) { y = Add(x, kept) }")
    config = {"max_batch_size": 4, "parameters": {"quern.state": {"string_value": "kept"}}}
    daemon.client.load_model("any", config=json.dumps(config), files={"file:1/model.onnx": model})
    assert daemon.infer("any", {"x": np.float32([3])}, sequence_id=1, sequence_start=True)["y"] == 3
