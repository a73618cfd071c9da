"""Times engines side by side."""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from harness.daemon import Daemon
from harness.graphs import Arrays, relative_error
from harness.oracle import onnx_runtime

# Runs once and returns the seconds that count.
Runner = Callable[[], float]

TOLERANCE = 1e-4


def engine_seconds(daemon: Daemon, name: str) -> float:
    """The total of the model's requests so far. Their planning is in `compute_input`."""
    totals = daemon.statistics(name)
    return float(totals.compute_input.ns + totals.compute_infer.ns) / 1e9


def quern_runner(daemon: Daemon, name: str, inputs: Arrays) -> Runner:
    def run() -> float:
        before = engine_seconds(daemon, name)
        daemon.infer(name, inputs)
        return engine_seconds(daemon, name) - before

    return run


def wait_until_tuned(daemon: Daemon) -> None:
    trials = -1.0
    while trials != (trials := daemon.metric("quern_tuning_trials_total")):
        time.sleep(3)


def wall_seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def seconds_between_answers(callers: Sequence[Callable[[], object]], requests: int) -> float:
    """The callers share the requests equally, and each waits for its last answer."""
    each = requests // len(callers)

    def call(caller: Callable[[], object]) -> None:
        for _ in range(each):
            caller()

    with ThreadPoolExecutor(len(callers)) as pool:
        return wall_seconds(lambda: list(pool.map(call, callers))) / (each * len(callers))


def interleave(runners: Sequence[Runner], rounds: int, runs: int = 5) -> list[float]:
    """Returns each runner's median."""
    samples: list[list[float]] = [[] for _ in runners]
    for _ in range(rounds):
        for runner, own in zip(runners, samples, strict=True):
            # The last engine's idle workers are still spinning, and this one's caches are cold.
            time.sleep(0.3)
            runner()
            runner()
            own.extend(runner() for _ in range(runs))
    return [statistics.median(own) for own in samples]


def beside_onnx_runtime(
    daemon: Daemon, name: str, model: bytes, inputs: Arrays, rounds: int
) -> tuple[list[float], float]:
    """Returns the seconds of ONNX Runtime on one thread and of the loaded model, and its error."""
    session = onnx_runtime(model, threads=1)
    expected = session.run(None, dict(inputs))[0]
    error = relative_error(next(iter(daemon.infer(name, inputs).values())), expected)
    if not error <= TOLERANCE:
        raise SystemExit(f"{name} differs from ONNX Runtime by {error:.2g} relative L2")
    peer = partial(wall_seconds, partial(session.run, None, dict(inputs)))
    return interleave([peer, quern_runner(daemon, name, inputs)], rounds), error


class Table:
    """Prints Markdown, a row at a time."""

    def __init__(self, title: str, *headings: str) -> None:
        print(f"\n{title}\n")
        self.row(*headings)
        self.row(*("---" for _ in headings))

    def row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def ms(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms"
