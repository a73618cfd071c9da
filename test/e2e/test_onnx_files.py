"""What ONNX files hold besides operators: functions, branches, odd names and external data."""

import subprocess

import numpy as np
import onnx
import pytest
from checks import assert_close, assert_matches_onnx_runtime, refused, small_network
from harness import ROOT
from harness.daemon import Daemon
from harness.graphs import Builder, normal
from harness.oracle import expected_outputs
from onnx import helper, parser

X = {"x": normal(2, 3)}
IMAGE = {"x": normal(1, 3, 20, 20)}


def parse(text, opset=18):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return parser.parse_model(header + text).SerializeToString()


def function(text):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {text}'


def test_the_list_of_operators_is_current():
    listed = subprocess.check_output(ROOT / "bazel-bin/tools/list_operators", text=True)
    assert (ROOT / "docs/onnx-operators.md").read_text() == listed, "run ./dev docs"


def test_functions_nest_and_take_attributes_defaults_and_optional_inputs(daemon):
    model = parse(
        """g (float[N,3] x) => (float[N,3] y, float[N,3] z, float[N,3] same) {
            top = Constant<value_float = 0.5>()
            y, same = local.Outer<slope = 0.25>(x, top)
            z, unused = local.Outer(y)
        }"""
        + function("""Outer <slope: float = 2.0> (x, top) => (y, same) {
            z = local.Inner<alpha: float = @slope>(x)
            y = Clip(z, , top)
            same = Identity(x)
        }""")
        + function("Inner <alpha> (z) => (x) { x = LeakyRelu<alpha: float = @alpha>(z) }")
    )
    daemon.load("model", model)
    x = X["x"]
    y = np.minimum(np.where(x < 0, x / 4, x), 0.5)
    assert_close(daemon.infer("model", X), {"y": y, "z": np.where(y < 0, 2 * y, y), "same": x})


def test_functions_that_never_end_or_explode_are_refused(daemon):
    main = "g (float[2,3] x) => (float[2,3] y) { y = local.F0(x) }"
    with refused("RESOURCE_EXHAUSTED", "nest more than"):
        daemon.load("model", parse(main + function("F0 (x) => (y) { y = local.F0(x) }")))
    doubling = (
        f"F{i} (x) => (y) {{ t = local.F{i + 1}(x) y = local.F{i + 1}(t) }}" for i in range(30)
    )
    last = function("F30 (x) => (y) { y = Identity(x) }")
    with refused("RESOURCE_EXHAUSTED", "more than 1000000 nodes"):
        daemon.load("model", parse(main + "".join(map(function, doubling)) + last))


def test_one_message_lists_all_that_is_missing_wherever_it_is(daemon):
    model = parse(
        """g (float[2,3] x, bool c) => (float[2,3] y) {
            a = made.up.First(x)
            b = local.Used(a)
            y = If(c) <then_branch = t () => (float[2,3] t) { t = made.up.Branch(b) },
                       else_branch = e () => (float[2,3] e) { e = local.Absent(b) }>
        }"""
        + function("Used (x) => (y) { y = made.up.Called(x) }")
        + function("Unused (x) => (y) { y = made.up.Uncalled(x) }")
    )
    missing = (
        "made.up.First (node 'a'), made.up.Called (node 'y'), local.Absent (node 'e'), "
        "made.up.Branch (node 't')"
    )
    with refused("UNIMPLEMENTED", f"unsupported operators: {missing}"):
        daemon.load("model", model)


def test_an_unknown_operator_in_the_default_branch_of_a_function_is_named(daemon):
    model = parse(
        "g (float[2,3] x, bool c) => (float[2,3] y) { y = local.F(x, c) }"
        + function("""F <branch: graph = b () => (float[2,3] b) { b = made.up.Op(x) }>
            (x, c) => (y) {
            y = If(c) <then_branch: graph = @branch, else_branch: graph = @branch>
        }""")
    )
    with refused("UNIMPLEMENTED", "node 'b' (Op): the operator is not supported"):
        daemon.load("model", model)


def test_a_branch_that_is_not_taken_may_not_even_fit_the_shapes(daemon):
    model = parse("""g (float[N,3] x) => (float[A,B] y) {
        one = Constant<value_ints = [1]>()
        rows = Shape<end = 1>(x)
        single = Equal(rows, one)
        y = If(single) <
            then_branch = t () => (float[A,B] t) {
                s = Constant<value_ints = [3, 1]>()
                t = Reshape(x, s)
            },
            else_branch = e () => (float[A,B] e) { s = Exp(x) e = Neg(s) }>
    }""")
    assert_matches_onnx_runtime(daemon, model, *({"x": normal(n, 3)} for n in (1, 4, 1, 0)))


def test_branches_on_constants_and_on_data(daemon):
    model = parse("""g (float[2,3] x) => (float[6] y) {
        yes = Constant<value = bool {1}>()
        flat = If(yes) <
            then_branch = t () => (float[6] t) {
                s = Constant<value_ints = [6]>()
                t = Reshape(x, s)
            },
            else_branch = e () => (float[2,3] e) { e = Identity(x) }>
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value_float = 0.0>()
        positive = Greater(total, zero)
        y = If(positive) <then_branch = t2 () => (float[6] t2) { t2 = Exp(flat) },
                          else_branch = e2 () => (float[6] e2) { e2 = Abs(flat) }>
    }""")
    daemon.load("model", model)
    size = abs(X["x"])
    assert_close(daemon.infer("model", {"x": size}), {"y": np.exp(size).ravel()})
    assert_close(daemon.infer("model", {"x": -size}), {"y": size.ravel()})


def test_a_computed_condition_guards_its_branch(daemon):
    model = parse("""g (float[2,3] x, int64[2] rows) => (float[2,3] y) {
        last = ReduceMax<keepdims = 0>(rows)
        two = Constant<value_int = 2>()
        fits = Less(last, two)
        y = If(fits) <then_branch = t () => (float[2,3] t) { t = Gather(x, rows) },
                      else_branch = e () => (float[2,3] e) { e = Neg(x) }>
    }""")
    requests = ({**X, "rows": np.array(rows)} for rows in ([1, 0], [9, 0]))
    assert_matches_onnx_runtime(daemon, model, *requests)


def test_a_fixed_extent_survives_the_shape_arithmetic_of_exporters(daemon):
    model = parse("""g (float[N,3] x) => (float[N,3] y) {
        rows = Shape<end = 1>(x)
        narrow = Cast<to = 6>(rows)
        one = Constant<value = int32[1] {1}>()
        joined = Concat<axis = 0>(narrow, one)
        shape = Cast<to = 7>(joined)
        rest = Constant<value_int = -1>()
        kept = Equal(shape, rest)
        ones = Constant<value_ints = [1, 1]>()
        target = Where(kept, ones, shape)
        indices = Expand(rest, target)
        y = GatherND(x, indices)
    }""")
    assert_matches_onnx_runtime(daemon, model, X, {"x": normal(5, 3)})


def test_a_large_attribute_cannot_be_copied_without_end(daemon):
    copies = " ".join(f"c{i} = Constant<value_floats: floats = @big>()" for i in range(200))
    main = "g (float[2,3] x) => (float[2,3] y) { y = local.F(x) }"
    model = onnx.load_from_string(
        parse(main + function(f"F <big> (x) => (y) {{ {copies} y = Neg(x) }}"))
    )
    big = normal(1 << 18).tolist()
    model.graph.node[0].attribute.append(helper.make_attribute("big", big))
    with refused("UNIMPLEMENTED", "more than 128 MiB"):
        daemon.load("model", model.SerializeToString())


@pytest.mark.parametrize("opset", range(7, 28))
def test_every_opset(daemon, opset):
    graph = Builder(opset)
    x = graph.node("Softmax", graph.conv(graph.input("x", [1, 3, 20, 20]), 3, 4), axis=1)
    assert_matches_onnx_runtime(daemon, graph.model(graph.node("Selu", x)), IMAGE)


def test_opsets_out_of_range_are_refused(daemon):
    assert onnx.defs.onnx_opset_version() == 27
    for opset, message in [(5, "needs opset 6 or later"), (28, "opset up to 27, got 28")]:
        with refused("UNIMPLEMENTED", message):
            daemon.load("model", parse("g (float[2] x) => (float[2] y) { y = Relu(x) }", opset))


def test_weights_listed_as_inputs_stale_annotations_and_any_names(daemon):
    graph = Builder()
    x, y = graph.input("in put/0:0", ["n", 3]), '../"выход"\n%s{}#1'
    weights = graph.input(graph.weights(3, 4), [3, 4])
    product = graph.node("MatMul", x, weights, name=" ")
    graph.node("Relu", product, name=y)
    expected = expected_outputs(graph.model(y), {x: normal(5, 3)})
    graph.graph.value_info.append(
        helper.make_tensor_value_info(product, onnx.TensorProto.INT8, [9])
    )
    graph.graph.output.append(helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, [1, 7]))
    daemon.load("model", graph.model())
    assert_close(daemon.infer("model", {x: normal(5, 3)}), expected)


def save_external(folder, **options):
    folder.mkdir(exist_ok=True)
    file = folder / "model.onnx"
    onnx.save(
        onnx.load_from_string(small_network()),
        file,
        save_as_external_data=True,
        size_threshold=0,
        **options,
    )
    return file


def relocate(file, **entries):
    model = onnx.load(file, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    file.write_bytes(model.SerializeToString())


def upload(daemon, folder):
    files = {
        f"file:1/{file.relative_to(folder)}": file.read_bytes()
        for file in folder.rglob("*")
        if file.is_file()
    }
    daemon.client.load_model("model", config="{}", files=files)


@pytest.mark.parametrize(
    "options", [{"location": "wei ghts.data"}, {"all_tensors_to_one_file": False}]
)
def test_external_data_comes_from_the_folder_or_the_upload(daemon, tmp_path, options):
    file, expected = save_external(tmp_path, **options), expected_outputs(small_network(), IMAGE)
    for load in (lambda: daemon.query("load", file), lambda: upload(daemon, tmp_path)):
        load()
        assert_close(daemon.infer("model", IMAGE), expected)
        daemon.client.unload_model("model")


def test_a_hub_cache_links_both_files_to_one_folder(daemon, tmp_path):
    save_external(tmp_path / "blobs", location="data")
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to(f"../blobs/{name}")
    daemon.query("load", snapshot / "model.onnx")
    assert_close(daemon.infer("model", IMAGE), expected_outputs(small_network(), IMAGE))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../outside"}, "inside the model's folder"),
        ({"location": "sub/../../outside"}, "inside the model's folder"),
        ({"location": "{outside}"}, "inside the model's folder"),
        ({"location": "absent"}, "absent"),
        ({"offset": "1000000"}, "truncated"),
        ({"offset": str(2**63 - 1)}, "truncated"),
        ({"offset": "-1"}, "offset"),
        ({"length": "5"}, "got 5"),
    ],
)
def test_bad_external_data_is_refused_with_its_cause(daemon, tmp_path, entries, cause):
    file, outside = save_external(tmp_path / "model", location="data"), tmp_path / "outside"
    outside.write_bytes(bytes(10_000))
    relocate(file, **{key: value.format(outside=outside) for key, value in entries.items()})
    result = daemon.run("load", file)
    assert result.returncode != 0
    assert cause in result.stderr
    with refused("INVALID_ARGUMENT", cause):
        upload(daemon, file.parent)


def test_a_link_may_not_lead_out_of_the_folder(daemon, tmp_path):
    file = save_external(tmp_path / "model", location="data")
    (file.parent / "data").symlink_to((file.parent / "data").rename(tmp_path / "model2"))
    assert "not a file inside the model's folder" in daemon.run("load", file).stderr


def test_external_data_counts_against_the_memory_limit(tmp_path):
    graph = Builder()
    file = tmp_path / "model.onnx"
    model = onnx.load_from_string(
        graph.model(graph.node("Add", graph.input("x", [1]), graph.weights(4 << 20)))
    )
    onnx.save(model, file, save_as_external_data=True)
    with Daemon("--memory-limit=8MiB") as daemon:
        assert "the weights: it needs 16.0 MiB" in daemon.run("load", file).stderr
