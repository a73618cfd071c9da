"""SIGKILL at random moments of uploads, each of which also writes the algorithm cache, and of
updates of state."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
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


def counter(size: int) -> bytes:
    """Adds `x` to every element of two variables, and answers with the extremes of both."""
    graph = Builder()
    x = graph.input("x", [1])
    updated = [
        graph.quern("AddUpdate", graph.quern("Variable", graph.constant(np.zeros(n))), x)
        for n in (size, 1)
    ]
    ends = [graph.node(op, value) for value in updated for op in ("ReduceMin", "ReduceMax")]
    return graph.model(graph.node("Concat", *ends, axis=0, name="y"))


def count(daemon: Daemon, name: str, step: int) -> int:
    ends = set(daemon.infer(name, {"x": np.full(1, step, np.float32)})["y"].tolist())
    if len(ends) != 1:
        raise SystemExit(f"model {name} has a mixture of the states {ends}")
    return int(ends.pop())


def count_until_killed(daemon: Daemon, name: str, acknowledged: int) -> int:
    with suppress(InferenceServerException):
        while True:
            acknowledged = count(daemon, name, 1)
    return acknowledged


def during_updates(kills: int) -> None:
    random = np.random.default_rng(0)
    # A kill is likely to tear the large one's record, or the file that is to replace its log.
    sizes = {"small": 1, "large": 1 << 20}
    acknowledged = dict.fromkeys(sizes, 0)
    with tempfile.TemporaryDirectory() as data, ThreadPoolExecutor(len(sizes)) as pool:
        for started in range(kills + 1):
            with Daemon(f"--data-dir={data}") as daemon:
                for name, last in acknowledged.items():
                    if started == 0:
                        daemon.load(name, counter(sizes[name]))
                    # The update that was cut off may or may not have been stored.
                    if (found := count(daemon, name, 0)) not in (last, last + 1):
                        raise SystemExit(f"model {name} has {found}, but {last} was acknowledged")
                    acknowledged[name] = found
                if started == kills:
                    break
                threading.Timer(random.uniform(0, 0.4), daemon.process.kill).start()
                counting = {
                    name: pool.submit(count_until_killed, daemon, name, last)
                    for name, last in acknowledged.items()
                }
                acknowledged = {name: future.result() for name, future in counting.items()}
                daemon.process.wait()
    print(f"{kills} kills lost none of {sum(acknowledged.values())} acknowledged updates of state.")


def during_uploads(kills: int) -> None:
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
                    "warning" in daemon.log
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
