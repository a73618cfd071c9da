"""A model is warm by the time it is ready."""

import numpy as np
import pytest
from checks import assert_close, refused
from harness.daemon import Daemon
from harness.graphs import Builder, normal, parse
from harness.oracle import expected_outputs
from harness.repositories import write_files

MIB = 1 << 20


def two_products(second_is_in_a_branch):
    graph = Builder()
    x = graph.input("x", ["batch", "length", 512])
    first, second = graph.node("MatMul", x, graph.weights(512, 512)), graph.weights(512, 512)
    if not second_is_in_a_branch:
        return graph.model(graph.node("MatMul", first, second))
    taken, other = Builder(), Builder()
    taken.graph.output.add(name=taken.node("MatMul", first, second, name="product"))
    other.graph.output.add(name=other.node("Neg", first, name="negated"))
    rare = graph.node("Less", graph.node("ReduceMin", x, keepdims=0), graph.constant(0))
    return graph.model(graph.node("If", rare, then_branch=taken.graph, else_branch=other.graph))


@pytest.mark.parametrize("second_is_in_a_branch", [False, True])
def test_weights_are_packed_at_load_and_stay_so_when_idle(second_is_in_a_branch):
    model, inputs = two_products(second_is_in_a_branch), {"x": normal(1, 20, 512)}
    with Daemon("--log-level=debug") as daemon:

        def used_mib():
            return daemon.metric("quern_memory_used_bytes") // MIB

        daemon.load("model", model, tuning="heuristic", plan_idle_time="50ms")
        daemon.wait_for_log("dropped idle plans")
        assert used_mib() == 2
        assert_close(daemon.infer("model", inputs), expected_outputs(model, inputs))
        assert used_mib() == 2


LOOKUP = parse("""g (int64[n, k] ids) => (float[n, k] y) <float[3] table = {1, 2, 3}> {
                    y = Gather(table, ids)
                  }""")


def serve(folder, sample, max_batch_size=4, **files):
    config = f"max_batch_size: {max_batch_size} model_warmup {{ name: 'sample' {sample} }}"
    warm_up = {f"model/warmup/{name}": content for name, content in files.items()}
    write_files(folder, {"model/config.pbtxt": config, "model/1/model.onnx": LOOKUP, **warm_up})
    return Daemon(f"--model-repository={folder}", wait=False)


def ids(source, dims="[5]", key="ids"):
    return f"inputs {{ key: '{key}' value {{ data_type: TYPE_INT64 dims: {dims} {source} }} }}"


FROM_FILE = "input_data_file: 'ids'"


@pytest.mark.parametrize("source", ["zero_data: true", "random_data: true", FROM_FILE])
def test_a_sample_is_planned_and_tuned_at_load_but_not_counted(tmp_path, source):
    sample = f"batch_size: 3 count: 2 {ids(source)}"
    with serve(tmp_path, sample, ids=np.int64([2, 1, 0, 1, 2]).tobytes()) as daemon:
        daemon.wait_for_log("loaded model 'model'")
        assert "ignoring" not in daemon.log
        assert daemon.statistics("model").success.count == 0
        # Only a plan that was made at load has cost no request any time.
        assert daemon.query("profile", "model", "--shape=ids=3,5")["planning_seconds"] == 0
        assert daemon.query("profile", "model", "--shape=ids=3,6")["planning_seconds"] > 0


@pytest.mark.parametrize(
    ("sample", "content", "cause"),
    [
        (f"batch_size: 1 {ids(FROM_FILE)}", np.int64([0, 0, 7, 0, 0]), "7"),
        (f"batch_size: 1 {ids(FROM_FILE)}", np.int64([0, 0]), "warmup/ids"),
        (f"batch_size: 5 {ids('zero_data: true')}", np.int64([]), "at most 4"),
        (f"batch_size: 1 {ids('zero_data: true', dims='[-1]')}", np.int64([]), "no -1"),
        (f"batch_size: 1 {ids('zero_data: true', key='idz')}", np.int64([]), "idz"),
        (f"batch_size: 1 {ids('')}", np.int64([]), "zero_data"),
        ("batch_size: 1", np.int64([]), "ids"),
    ],
)
def test_a_sample_that_fails_fails_the_load(tmp_path, sample, content, cause):
    with serve(tmp_path, sample, ids=content.tobytes()) as daemon:
        daemon.wait_for_log("cannot load model")
        with refused("INVALID_ARGUMENT", "model_warmup 'sample'", cause):
            daemon.client.load_model("model")


def test_a_sample_reads_no_file_outside_its_model(tmp_path):
    (tmp_path / "secret").write_bytes(bytes(40))
    with serve(tmp_path, f"""batch_size: 1 {ids("input_data_file: '../../secret'")}""") as daemon:
        daemon.wait_for_log("cannot load model")
        assert not daemon.client.is_model_ready("model")


def test_a_sample_with_a_batch_of_zero_is_skipped(tmp_path):
    with serve(tmp_path, f"batch_size: 0 {ids(FROM_FILE)}") as daemon:
        daemon.wait_for_log("loaded model 'model'")
        assert daemon.client.is_model_ready("model")
