"""`quern profile`, `plan` and `report` through every stage, and the options for passes."""

import json
import re
import unicodedata

import numpy as np
import pytest
from checks import assert_plan_is_sound, small_network
from harness.graphs import Builder, normal
from onnx import TensorProto, helper

# Three of its elements are positive.
SEARCHED = np.float32([[1, 0, -2], [3, 4, 0]])
# A Softmax of this many elements costs more than the loop around it.
WIDTH = 1 << 16


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def search():
    """Only the data decides the shape of `after`, so that is in a second stage."""
    graph = Builder()
    before = graph.node("Relu", graph.input("x", ["rows", "columns"]), name="before")
    return graph.model(graph.node("Neg", graph.node("NonZero", before), name="after"))


def value(name, element_type=TensorProto.FLOAT, shape=(WIDTH,)):
    return helper.make_tensor_value_info(name, element_type, shape)


def loop():
    graph = Builder()
    trips, x = graph.input("trips", [], np.int64), graph.input("x", [WIDTH])
    go, again = (value(name, TensorProto.BOOL, []) for name in ("go", "again"))
    body = helper.make_graph(
        [
            helper.make_node("Identity", ["go"], ["again"]),
            helper.make_node("Softmax", ["carried"], ["step"], "step"),
        ],
        "body",
        [value("i", TensorProto.INT64, []), go, value("carried")],
        [again, value("step")],
    )
    return graph.model(graph.node("Loop", trips, graph.constant(True, bool), x, body=body))


def branches():
    graph = Builder()
    condition, x = graph.input("condition", [], bool), graph.input("x", [WIDTH])
    bodies = {
        key: helper.make_graph([helper.make_node(op, [x], [name], name)], key, [], [value(name)])
        for key, op, name in [("then_branch", "Softmax", "yes"), ("else_branch", "Tanh", "no")]
    }
    return graph.model(graph.node("If", condition, **bodies))


def named(items, name):
    """Whatever prefix a node in a body gets, its own name ends it."""
    return [item for item in items if re.search(rf"\b{name}$", item["name"])]


def printed(daemon, *arguments):
    result = daemon.run(*arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def brief(daemon, *arguments):
    """Also checks that it fits one screen."""
    text = printed(daemon, "profile", *arguments, "--brief")
    lines = text.removesuffix("\n").split("\n")
    assert len(lines) <= 24, text
    for line in lines:
        assert line.isprintable()
        assert sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in line) <= 100, line
    return text


@pytest.fixture(params=["--request=request.npz", "--last"])
def choose(request, daemon):
    """Returns a function that gives the flag for a request to the model `staged`."""

    def flag(**inputs):
        if request.param == "--last":
            daemon.infer("staged", inputs)
        else:
            np.savez("request.npz", **inputs)
        return request.param

    return flag


def test_a_profile_covers_every_stage(daemon, choose, tmp_path):
    daemon.load("staged", search())
    flag = choose(x=SEARCHED)
    profile = daemon.query("profile", "staged", flag, "--trace=trace.json")
    nodes = profile["nodes"]
    [before], [after] = named(nodes, "before"), named(nodes, "after")
    assert (before["stage"], after["stage"], after["runs"], profile["later_stages"]) == (0, 1, 1, 0)
    assert sum(node["share"] for node in nodes) == pytest.approx(1)
    assert profile["planning_seconds"] > 0

    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(e["name"], int(e["args"]["stage"])) for e in events if e["ph"] == "X"] == [
        (node["name"], node["stage"]) for node in nodes
    ]
    assert re.search(
        r"^STAGE +RUNS +NODE", table := printed(daemon, "profile", "staged", flag), re.M
    )
    assert re.search(r"^ +1 +1 +after ", table, re.M)
    assert "2 stages" in brief(daemon, "staged", flag)


def test_a_plan_covers_every_stage(daemon, choose):
    daemon.load("staged", search())
    flag = choose(x=SEARCHED)
    plan = daemon.query("plan", "staged", flag)
    [later] = plan["later_plans"]
    assert plan["later_stages"] == 0
    assert [tensor["shape"] for tensor in named(later["tensors"], "after")] == [[2, 3]]
    assert_plan_is_sound(plan)
    assert_plan_is_sound(later)
    first, second = printed(daemon, "plan", "staged", flag).split("\nStage 1\n")
    assert first.startswith("Stage 0\n")
    assert "before" in first
    assert "after" in second
    assert "not shown" not in second


def test_a_report_covers_every_stage(daemon, choose, tmp_path):
    daemon.load("staged", search())
    printed(daemon, "report", "staged", choose(x=SEARCHED), "-o", "report.html")
    memory, layers = (tmp_path / "report.html").read_text().split("Time per layer")
    assert memory.count("<svg") == 2
    assert re.search("Stage 0.*>before<.*Stage 1.*>after<", layers)
    assert "not shown" not in memory + layers


def test_a_loop_is_shown_once_with_its_runs(daemon, choose):
    daemon.load("staged", loop())
    flag = choose(trips=np.array(5), x=normal(WIDTH))
    [step] = named(daemon.query("profile", "staged", flag)["nodes"], "step")
    assert step["runs"] == 5
    assert re.search(r"^ +\d+ +5 +\S*step ", printed(daemon, "profile", "staged", flag), re.M)
    assert "step (5 runs)" in brief(daemon, "staged", flag)
    plan = daemon.query("plan", "staged", flag)
    assert sum(len(named(stage["steps"], "step")) for stage in [plan, *plan["later_plans"]]) == 1


@pytest.mark.parametrize("condition", [True, False])
def test_only_the_branch_that_is_taken_is_shown(daemon, choose, condition):
    daemon.load("staged", branches())
    flag = choose(condition=np.array(condition), x=normal(WIDTH))
    nodes = daemon.query("profile", "staged", flag)["nodes"]
    assert (bool(named(nodes, "yes")), bool(named(nodes, "no"))) == (condition, not condition)


def test_a_request_is_converted_to_the_models_types(daemon):
    daemon.load("staged", loop())
    np.savez_compressed("request.npz", trips=np.int8(3), x=np.zeros(WIDTH, np.float64))
    [step] = named(daemon.query("profile", "staged", "--request=request.npz")["nodes"], "step")
    assert step["runs"] == 3


def test_a_plan_says_how_to_reach_the_stages_that_it_leaves_out(daemon, tmp_path):
    daemon.load("staged", search())
    note = "not shown: 1. On a loaded model, --request FILE.npz or --last reaches them."
    assert note in printed(daemon, "plan", "staged", "--shape=x=2,3")
    printed(daemon, "report", "staged", "--shape=x=2,3", "-o", "report.html")
    assert note in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("command", ["profile", "plan"])
def test_a_shape_by_its_named_axes(daemon, command):
    daemon.load("staged", search())
    result = daemon.query(command, "staged", "--shape=rows=5", "--shape=columns=7")
    assert result["shapes"] == "x=5,7"


def test_one_stage_needs_no_stage_numbers(daemon):
    daemon.load("plain", small_network())
    assert "STAGE" not in printed(daemon, "profile", "plain")
    assert "Stage" not in printed(daemon, "plan", "plain")


def test_mistakes_in_choosing_a_request(daemon, tmp_path):
    daemon.load("staged", search())
    (tmp_path / "search.onnx").write_bytes(search())
    np.savez("request.npz", x=SEARCHED)
    np.savez("unknown.npz", y=SEARCHED)
    np.savez("empty.npz")
    np.save("array.npy", SEARCHED)
    cases = [
        (f"{command} staged {flags}", status, message)
        for command in ("profile", "plan", "report -o report.html")
        for flags, status, message in [
            ("--last --request=request.npz", 2, "excludes"),
            ("--last --shape=x=2,3", 2, "excludes"),
            ("--request=request.npz --shape=x=2,3", 2, "excludes"),
            ("--request=unknown.npz", 1, "unknown.npz: array 'y' matches no input"),
            ("--request=empty.npz", 1, "empty.npz: it holds no arrays"),
            ("--request=array.npy", 1, "array.npy: it is no .npz file"),
        ]
    ]
    for arguments, status, message in [
        *cases,
        ("profile --op=Softmax --last", 2, "excludes"),
        ("plan search.onnx --last", 1, "need a loaded model"),
        ("plan search.onnx --request=request.npz", 1, "need a loaded model"),
        ("plan staged --dump-passes=all", 1, "needs a file"),
    ]:
        result = daemon.run(*arguments.split())
        assert (result.returncode, message in result.stderr) == (status, True), arguments


@pytest.mark.parametrize(
    "name",
    ["layer", "/encoder/block" * 30, "層" * 90, "\x1b[2J\n" * 40],
    ids=["short", "long", "wide", "control"],
)
def test_a_brief_profile_fits_one_screen_whatever_the_names(daemon, name):
    graph = Builder()
    x = graph.input(name, [1, 8, 16, 16])
    for i in range(8):
        x = graph.conv(x, 8, 8, name=f"{name}conv{i}")
        x = graph.node("MaxPool", x, kernel_shape=[2, 2], name=f"{name}pool{i}")
        x = graph.node("Softmax", x, name=f"{name}softmax{i}")
        x = graph.node("LRN", x, size=3, name=f"{name}lrn{i}")
        x = graph.node("CumSum", x, graph.constant(1, np.int64), name=f"{name}sum{i}")
    daemon.load("long", graph.model(x), tuning="heuristic")
    text = brief(daemon, "long")
    for part in ["Reference kernels", "Planning", "OPERATOR", "NODE\n", "What to try\n- "]:
        assert part in text
    in_brief, in_full = (daemon.query("profile", "long", *flags) for flags in (["--brief"], []))
    assert [n["name"] for n in in_brief["nodes"]] == [n["name"] for n in in_full["nodes"]]
    assert any(node["candidates"] for node in in_brief["nodes"])


def convolution():
    graph = Builder()
    return graph.model(graph.conv(graph.input("x", [1, 32, 24, 24]), 32, 32, name="conv"))


def test_a_brief_profile_gives_the_share_of_reference_kernels(daemon):
    daemon.load("slow", convolution(), **{"pin.conv": "naive"})
    nodes = daemon.query("profile", "slow")["nodes"]
    [node] = (node for node in nodes if "Convolution" in node["operators"])
    assert node["on_reference_kernel"]
    assert float(re.search(r"Reference kernels ([\d.]+)%", brief(daemon, "slow"))[1]) > 50


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"pin.conv": "naive"}, "without --pin"),
        ({"forbid": "WINOGRAD"}, "without --forbid"),
        ({"require": "NAIVE"}, "without --require"),
        ({"workspace_limit": "1"}, "larger --workspace-limit"),
    ],
)
def test_advice_names_the_option_that_is_in_the_way(daemon, options, advice):
    daemon.load("slow", convolution(), **options)
    assert advice in brief(daemon, "slow")


def test_a_brief_profile_of_an_operator(daemon):
    assert "Softmax" in brief(daemon, "--op=Softmax", "--input=8,64")


def twins(name="twin"):
    """The pass merge-common-nodes leaves one of its two Softmax nodes."""
    graph = Builder()
    x = graph.input("x", [4, 8])
    pair = [graph.node("Softmax", x, name=f"{name}{i}") for i in range(2)]
    return graph.model(graph.node("Add", *pair))


def test_a_pass_is_disabled_by_name(daemon, tmp_path):
    def softmaxes(*arguments):
        steps = daemon.query("plan", *arguments)["steps"]
        return sum("Softmax" in step["operators"] for step in steps)

    (tmp_path / "twins.onnx").write_bytes(twins())
    flag = "--disable-passes=merge-common-nodes,fold-padding"
    assert (softmaxes("twins.onnx"), softmaxes("twins.onnx", flag)) == (1, 2)
    daemon.query("load", "twins.onnx", flag)
    assert softmaxes("twins") == 2
    assert daemon.query("profile", "--op=Softmax", "--input=4,8", flag)["nodes"]
    assert (
        "no-such-pass" in daemon.run("load", "twins.onnx", "--disable-passes=no-such-pass").stderr
    )


def test_passes_are_dumped_before_the_tables(daemon, tmp_path):
    (tmp_path / "twins.onnx").write_bytes(twins("\x1b[2Jtwin"))
    flag = "--dump-passes=merge-common-nodes"
    chosen = daemon.query("plan", "twins.onnx", flag)["dumps"]
    assert {dump["pass"] for dump in chosen} == {"merge-common-nodes"}
    assert len(daemon.query("plan", "twins.onnx", "--dump-passes=all")["dumps"]) > len(chosen)
    assert daemon.query("plan", "twins.onnx")["dumps"] == []
    text = printed(daemon, "plan", "twins.onnx", flag)
    assert text.startswith("After pass merge-common-nodes\n")
    assert "Softmax" in text[: text.index("\nTENSOR ")]
    assert "\x1b" not in text
