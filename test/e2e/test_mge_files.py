"""Files that MegEngine 1.13.0 dumped, held to its own answers. See golden/mge/dump.py."""

import pickle
import random
import struct

import numpy as np
import pytest
from checks import assert_close, refused
from harness import ROOT
from harness.daemon import Daemon
from harness.repositories import write_files
from tritonclient.utils import InferenceServerException

FOLDER = ROOT / "test/e2e/golden/mge"
SAMPLES = sorted(f.name for f in FOLDER.glob("*.mge") if not f.name.startswith("warped"))
# Their outputs are integers times a scale.
EXACT = ("ties", "batch_conv")


def read(sample):
    return (FOLDER / sample).read_bytes()


def requests_of(sample):
    """Each with MegEngine's answer. The second has another batch or image size than the trace."""
    name, variant = sample.split(".")[:2]
    with np.load(FOLDER / f"{name}.npz") as arrays:

        def under(prefix):
            return {k.removeprefix(prefix): arrays[k] for k in arrays if k.startswith(prefix)}

        pairs = [(under(f"in.{k}."), under(f"out.{variant}.{k}.")) for k in range(3)]
    assert pairs[1][0]
    return [pair for pair in pairs if pair[0]]


def assert_answers_as_megengine(daemon, model, sample):
    for inputs, expected in requests_of(sample):
        assert_close(daemon.infer(model, inputs), expected, 0 if sample.startswith(EXACT) else 1e-5)


def load(daemon, content, name="mge", **options):
    daemon.load(name, content, "model.mge", tuning="heuristic", **options)


@pytest.mark.parametrize("optimize", ["true", "false"])
@pytest.mark.parametrize("sample", SAMPLES)
def test_it_answers_as_megengine_does(daemon, sample, optimize):
    load(daemon, read(sample), sample, optimize=optimize)
    assert_answers_as_megengine(daemon, sample, sample)
    daemon.client.unload_model(sample)


def test_it_loads_by_command_and_from_a_repository_and_exports(tmp_path):
    sample = "resnet_int8.plain.v1.mge"
    write_files(tmp_path, {"models/stored/1/model.mge": read(sample), "models/stored/1/notes": ""})
    with Daemon(f"--model-repository={tmp_path}/models", "--tuning-budget=2s") as daemon:
        daemon.run("load", FOLDER / sample, "--name=sent").check_returncode()
        daemon.run("export", "sent", tmp_path / "exported.txtpb").check_returncode()
        daemon.run("load", tmp_path / "exported.txtpb").check_returncode()
        for model in ("stored", "sent", "exported"):
            assert_answers_as_megengine(daemon, model, sample)


@pytest.mark.parametrize(
    ("sample", "shapes"),
    [
        ("mobile.nchw88.v1.mge", {"x": [-1, 3, -1, -1]}),
        ("transformer.plain.v2.mge", {"tokens": [-1, -1]}),
        ("halves.plain.v2.mge", {"x": [-1, 8]}),
        ("add_update.plain.v2.mge", {"x": [-1, 3]}),
        (
            "batch_conv.plain.v1.mge",
            {"x": [-1, 2, -1, -1, 4], "w": [-1, 8, 2, 3, 3, 4], "z": [-1, 2, -1, -1, 4]},
        ),
    ],
)
def test_the_axes_that_can_change_are_open(daemon, sample, shapes):
    load(daemon, read(sample))
    assert {i.name: list(i.shape) for i in daemon.client.get_model_metadata("mge").inputs} == shapes


def test_it_is_prepared_for_its_traced_shape_unless_that_is_ruled_out(daemon):
    sample = "mobile.nchw44.v2.mge"
    load(daemon, read(sample))
    assert daemon.query("profile", "mge")["shapes"] == "x=1,3,16,16"
    other = {"name": "x", "data_type": "TYPE_FP32", "dims": [3, 12, 20]}
    load(daemon, read(sample), config={"max_batch_size": 4, "input": [other]})
    inputs, expected = requests_of(sample)[1]
    assert_close(daemon.infer("mge", inputs), expected)


@pytest.mark.parametrize("sample", ["resnet_int8.plain.v1.mge", "resnet_int8.nchw4.v2.mge"])
def test_ties_away_keep_the_fused_kernels(daemon, sample):
    load(daemon, read(sample))
    nodes = daemon.query("profile", "mge")["nodes"]
    assert [node["name"] for node in nodes if "naive" in node["algorithm"]] == []
    convolutions = [node["operators"] for node in nodes if "Convolution" in node["operators"]]
    # The shortcut's sums go straight into the layer that adds them.
    assert len(convolutions) == 6
    assert sum(operators[-1] == "TypeCvt" for operators in convolutions) >= 5


def test_blocked_layers_follow_each_other_with_no_copy(daemon):
    load(daemon, read("mobile.nchw88.v1.mge"))
    operators = [node["operators"][0] for node in daemon.query("profile", "mge")["nodes"]]
    last = max(i for i, operator in enumerate(operators) if operator == "Convolution")
    assert "Copy" not in operators[operators.index("Convolution") : last]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"MGBS" + bytes(40), "MegEngine 1.7 or earlier"),
        (b"mgb0001" + bytes(40), "old binary container"),
        (b"mgbtest0" + bytes(40), "a graph with test cases"),
        *[(pickle.dumps({"weight": 1}, protocol), "Python pickle") for protocol in (2, 4, 5)],
        (read("warped.plain.v1.mge"), "(WarpPerspectiveV2): Quern does not support"),
        (read("warped.plain.v2.mge"), "(WarpPerspectiveV2): Quern does not support"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_it_cannot_run_is_refused_by_name(daemon, content, cause):
    with refused("UNIMPLEMENTED", cause):
        load(daemon, content)


@pytest.mark.parametrize("sample", ["dynamic.plain.v1.mge", "dynamic.plain.v2.mge"])
def test_a_truncated_file_is_called_that(daemon, sample):
    content = read(sample)
    for length in [1, 4, 11, 12, 23, 24, *range(25, len(content) - 8, 97)]:
        with refused("INVALID_ARGUMENT", "truncated"):
            load(daemon, content[:length])


@pytest.mark.parametrize("sample", ["batch_conv.plain.v1.mge", "dynamic.plain.v2.mge"])
def test_a_damaged_file_loads_or_is_refused(sample):
    chance, outcomes = random.Random(0), set()
    with Daemon("--max-tensor-size=1MiB") as daemon:
        for _ in range(150):
            content = bytearray(read(sample))
            word = chance.choice([0, 1, 2, 7, 100, 2**31 - 1, 2**31, 2**32 - 1])
            struct.pack_into("<I", content, chance.randrange(len(content) // 4) * 4, word)
            try:
                load(daemon, bytes(content))
                outcomes.add("OK")
            except InferenceServerException as error:
                outcomes.add(error.status().removeprefix("StatusCode."))
    assert {"OK", "INVALID_ARGUMENT"} <= outcomes
    assert outcomes <= {"OK", "INVALID_ARGUMENT", "UNIMPLEMENTED", "RESOURCE_EXHAUSTED"}


def test_a_file_with_too_many_nodes_is_refused():
    with Daemon("--max-nodes=5") as daemon, refused("RESOURCE_EXHAUSTED", "--max-nodes"):
        load(daemon, read("dynamic.plain.v2.mge"))
