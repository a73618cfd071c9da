"""SIGKILL at random moments of uploads, each of which also writes the algorithm cache."""

import re
import tempfile
import threading
from contextlib import suppress

import numpy as np
from harness.daemon import Daemon
from harness.graphs import Builder
from tritonclient.utils import InferenceServerException

NAMES = ["a", "b", "c"]
X = {"x": np.ones((1, 256), np.float32)}


def numbered(number: int) -> bytes:
    """Answers with its number. Its width makes it a new problem for the cache."""
    graph = Builder()
    weights = graph.constant(np.full((256, 2000 + number), number / 256))
    return graph.model(graph.node("MatMul", graph.input("x", [1, 256]), weights, name="y"))


def run(kills: int) -> None:
    random = np.random.default_rng(0)
    acknowledged: dict[str, int] = {}
    # `number` is the upload that was cut off, which may or may not have been stored.
    number = records = 0
    with tempfile.TemporaryDirectory() as data:
        for remaining in range(kills, -1, -1):
            with Daemon(f"--data-dir={data}") as daemon:
                for name, last in acknowledged.items():
                    found = round(float(daemon.infer(name, X)["y"][0, -1]))
                    if found != last and (found, name) != (number, NAMES[number % len(NAMES)]):
                        raise SystemExit(
                            f"model {name} is upload {found}, but {last} was acknowledged"
                        )
                    acknowledged[name] = found
                if (
                    re.search("warning (?!skipped plugin)", daemon.log)
                    or len(daemon.query("cache", "list")["records"]) < records
                ):
                    raise SystemExit(f"something was damaged:\n{daemon.log}")
                if remaining == 0:
                    break
                threading.Timer(random.uniform(0, 0.4), daemon.process.kill).start()
                with suppress(InferenceServerException):
                    while True:
                        number += 1
                        daemon.load(name := NAMES[number % len(NAMES)], numbered(number))
                        acknowledged[name] = number
                        records += 1
                daemon.process.wait()
    print(f"{kills} kills lost none of {records} acknowledged uploads, nor their cache records.")
