"""`quern report`, as Chromium understands and draws it."""

import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from harness.daemon import Daemon
from harness.graphs import Builder
from PIL import Image

MODEL = "<b>\"&'"
LAYER = "</title></svg><script>document.write('x')</script><img src=x>&amp;\"é"
ACTIVATION_COLOR = (0x4C, 0x86, 0xD4)


class Page(HTMLParser):
    """Each element as its tag, its attributes and the text that follows its start."""

    def __init__(self, markup):
        super().__init__()
        self.elements = []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, "text": "", **dict(attributes)})

    def handle_data(self, data):
        if self.elements:
            self.elements[-1]["text"] += data

    def all(self, tag):
        return [element for element in self.elements if element["tag"] == tag]


def chromium(file, action):
    # The page is a file, and nothing else is to be fetched.
    flags = ["--headless", "--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += [f"--user-data-dir={file.parent}/chromium", "--window-size=1150,900"]
    command = ["chromium", *flags, action, file.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    graph = Builder()
    x = graph.conv(graph.input("x", ["batch", 3, 32, 32]), 3, 16, name=LAYER)
    y = graph.node(
        "Softmax", graph.conv(graph.node("Add", graph.conv(x, 16, 16), x), 16, 8), axis=1
    )
    file = tmp_path_factory.mktemp("report") / "report.html"
    with Daemon() as daemon:
        daemon.load(MODEL, graph.model(y), shapes="x=2,3,32,32")
        assert daemon.query("report", MODEL, "-o", file) == {}
        plan, profile = daemon.query("plan", MODEL), daemon.query("profile", MODEL)
    return file, Page(chromium(file, "--dump-dom")), plan, profile


def test_names_stay_text_and_nothing_is_fetched(report):
    _, page, _, _ = report
    assert [element["text"] for element in page.all("h1")] == [MODEL]
    assert LAYER in [element["text"] for element in page.all("span")]
    assert any(element["text"].startswith(f"{LAYER}: ") for element in page.all("title"))
    assert [e for e in page.elements if e["tag"] in ("script", "b") or {"src", "href"} & {*e}] == []


def test_the_boxes_are_the_plan(report):
    _, page, plan, _ = report
    used = [b for b in plan["buffers"] if b["storage"] == "ARENA" and b["first_step"] >= 0]
    spans = [(b["first_step"], b["last_step"] + 1, b["offset"], b["bytes"]) for b in used]
    for i, step in enumerate(plan["steps"]):
        if step["workspace_bytes"]:
            spans.append((i, i + 1, step["workspace_offset"], step["workspace_bytes"]))
    lines = [path["d"][1:].replace("H", " ").split() for path in page.all("path")]
    (left, bottom, right), (_, top, _) = np.float64([lines[0], lines[-1]])
    across, up = len(plan["steps"]) / (right - left), 1 / (bottom - top)
    assert len(page.all("rect")) == len(spans) > 2
    for box, (first, end, offset, size) in zip(page.all("rect"), spans, strict=True):
        x, y, width, height = (float(box[key]) for key in ("x", "y", "width", "height"))
        drawn = [(x - left) * across, width * across, (bottom - y - height) * up, height * up]
        shares = [offset / plan["arena_bytes"], size / plan["arena_bytes"]]
        assert drawn == pytest.approx([first, end - first, *shares], abs=1e-3)


def test_each_layer_has_its_winner_and_a_verdict_on_the_rest(report):
    _, page, _, profile = report
    rows = [page.elements[i : i + 5] for i, e in enumerate(page.elements) if e["tag"] == "tr"]
    rows = [(row[0]["class"], row[1]["text"], row[4]["text"]) for row in rows if "class" in row[0]]
    winners = [name for kind, name, _ in rows if kind == "chosen"]
    assert winners == [node["algorithm"] for node in profile["nodes"]]
    verdicts = {(name, verdict) for _, name, verdict in rows}
    assert len(rows) == sum(len(node["candidates"]) for node in profile["nodes"])
    assert all(verdict for _, verdict in verdicts)
    assert ("cpu/naive", "is the reference, and is not timed") in verdicts
    assert any(verdict.endswith("times as long") for _, verdict in verdicts)


def test_it_is_drawn(report):
    file = report[0]
    chromium(file, f"--screenshot={file.with_suffix('.png')}")
    pixels = np.asarray(Image.open(file.with_suffix(".png")).convert("RGB"))
    assert (pixels == ACTIVATION_COLOR).all(axis=-1).sum() > 10_000
